.PHONY: demo test test-all lint lock protos reference notebooks

demo test test-all lint:
	python3 run.py $@

reference:
	.venv/bin/python docs/write_reference.py
	.venv/bin/python benchmarks/publish.py

notebooks:
	.venv/bin/python notebooks/refresh.py

# Needs uv. This old generator's code loads on every protobuf release that we allow.
protos:
	uv run --no-project --with grpcio-tools==1.63.0 --with protobuf==5.26.1 --with 'setuptools<80' python -m grpc_tools.protoc -I. --python_out=. $$(git ls-files '*.proto')

# Needs uv.
lock:
	uv pip compile pyproject.toml --extra dev --universal --python-version 3.11 --no-header --no-annotate -o requirements.lock
	uv pip compile serving/ros2/requirements.in --universal --python-version 3.10 --fork-strategy fewest --no-emit-package numpy --no-header --no-annotate -o serving/ros2/requirements.txt
