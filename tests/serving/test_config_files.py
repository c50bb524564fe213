import os
import re
import subprocess
import sys

import pytest
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format
from ruamel.yaml import YAML
from tensorflow.core.protobuf import config_pb2, named_tensor_pb2
from tensorflow_serving.config import model_server_config_pb2

from tests.support import ROOT

SERVING = ROOT / "serving"
COMPOSE = YAML(typ="safe").load(SERVING / "compose.yaml")["services"]
DEPLOYMENT, SERVICE = YAML(typ="safe").load_all(SERVING / "kubernetes.yaml")
(CONTAINER,) = DEPLOYMENT["spec"]["template"]["spec"]["containers"]


def parse(name, message):
    return text_format.Parse((SERVING / "config" / name).read_text(), message())


@pytest.fixture(params=["table", "source"])
def unpackaged(request, tmp_path):
    """BatchingParameters and MonitoringConfig, which tensorflow-serving-api leaves out."""
    if request.param == "table":
        file = descriptor_pb2.FileDescriptorProto(name="unpackaged.proto")
        sizes = ("max_batch_size", "batch_timeout_micros", "max_enqueued_batches", "num_batch_threads")
        for message, fields in {
            "Wrapped": {"value": {"type": "TYPE_INT64"}},
            "Batching": {name: {"type_name": "Wrapped"} for name in sizes}
            | {"allowed_batch_sizes": {"type": "TYPE_INT64", "label": "LABEL_REPEATED"}},
            "Prometheus": {"enable": {"type": "TYPE_BOOL"}, "path": {"type": "TYPE_STRING"}},
            "Monitoring": {"prometheus_config": {"type_name": "Prometheus"}},
        }.items():
            numbered = [{"name": name, "number": n, **fields[name]} for n, name in enumerate(fields, 1)]
            file.message_type.add(name=message, field=numbered)
        classes = message_factory.GetMessages([file])
        return classes["Batching"], classes["Monitoring"]
    source = os.environ.get("MSF_SERVING_SOURCE") or pytest.skip("needs MSF_SERVING_SOURCE, a checkout of TF Serving")
    pytest.importorskip("grpc_tools")
    # TensorFlow's own messages come from its package.
    imported, pending = {}, [config_pb2.DESCRIPTOR, named_tensor_pb2.DESCRIPTOR]
    for file in pending:
        imported[file.name] = descriptor_pb2.FileDescriptorProto.FromString(file.serialized_pb)
        pending += file.dependencies
    (tmp_path / "imported").write_bytes(descriptor_pb2.FileDescriptorSet(file=imported.values()).SerializeToString())
    files = ["config/monitoring_config.proto", "servables/tensorflow/session_bundle_config.proto"]
    options = [
        f"-I{source}",
        f"--descriptor_set_in={tmp_path / 'imported'}",
        "--include_imports",
        f"-o{tmp_path / 'set'}",
    ]
    options += [f"tensorflow_serving/{name}" for name in files]
    subprocess.run([sys.executable, "-m", "grpc_tools.protoc", *options], check=True)
    pool = descriptor_pool.DescriptorPool()
    for file in descriptor_pb2.FileDescriptorSet.FromString((tmp_path / "set").read_bytes()).file:
        pool.Add(file)
    found = (
        pool.FindMessageTypeByName(f"tensorflow.serving.{name}") for name in ("BatchingParameters", "MonitoringConfig")
    )
    return tuple(map(message_factory.GetMessageClass, found))


def test_the_model_config_points_where_the_export_is_mounted():
    (model,) = parse("models.config", model_server_config_pb2.ModelServerConfig).model_config_list.config
    assert (model.name, model.model_platform, model.model_version_policy.latest.num_versions) == (
        "msf",
        "tensorflow",
        2,
    )
    assert {service["volumes"][0]["target"] for service in COMPOSE.values()} == {model.base_path}
    assert CONTAINER["volumeMounts"][0]["mountPath"] == model.base_path
    assert CONTAINER["readinessProbe"]["httpGet"]["path"] == f"/v1/models/{model.name}/metadata"


def test_the_batching_and_monitoring_configs(unpackaged):
    batching, monitoring = parse("batching.config", unpackaged[0]), parse("monitoring.config", unpackaged[1])
    assert (batching.max_batch_size.value, monitoring.prometheus_config.enable) == (8, True)
    # The server refuses to start otherwise.
    assert batching.allowed_batch_sizes[-1] == batching.max_batch_size.value
    annotations = DEPLOYMENT["spec"]["template"]["metadata"]["annotations"]
    assert annotations["prometheus.io/path"] == monitoring.prometheus_config.path


def test_one_release_is_pinned_and_reached_from_this_machine_only():
    images = {service["image"] for service in (COMPOSE["cpu"], CONTAINER)}
    assert images == {"tensorflow/serving:2.20.0"}
    assert {port.split(":")[0] for service in COMPOSE.values() for port in service["ports"]} == {"127.0.0.1"}
    assert SERVICE["spec"]["type"] == "ClusterIP"
    assert SERVICE["spec"]["selector"] == DEPLOYMENT["spec"]["template"]["metadata"]["labels"]


def test_every_flag_has_its_file():
    (generated,) = YAML(typ="safe").load(SERVING / "kustomization.yaml")["configMapGenerator"]
    assert re.findall(r"=/(config/\S+)", " ".join(CONTAINER["args"])) == generated["files"]
    for flags in (" ".join(service["command"]) for service in COMPOSE.values()):
        assert all((SERVING / name).is_file() for name in re.findall(r"=/(config/\S+)", flags))
        # The server refuses to start with the file alone.
        assert ("--batching_parameters_file" in flags) == ("--enable_batching" in flags)


def test_tls_leaves_no_plain_port_and_asks_clients_for_a_certificate():
    (service,) = YAML(typ="safe").load(SERVING / "compose.tls.yaml")["services"].values()
    assert {"--rest_api_port=0", f"--ssl_config_file={service['volumes'][-1]['target']}"} <= set(service["command"])
    assert (service["ports"], service["image"]) == (["${MSF_ADDRESS:-127.0.0.1}:8500:8500"], COMPOSE["cpu"]["image"])
    (example,) = re.findall(r"```text\n(.*?)```", (ROOT / "docs/serving.md").read_text(), re.DOTALL)
    assert re.findall(r"^\w+", example, re.MULTILINE) == ["server_key", "server_cert", "custom_ca", "client_verify"]
    assert "client_verify: true" in example
