import pytest
from tensorflow.core.protobuf import saved_model_pb2

import keras_msf as msf
from keras_msf.export.targets.saved_model.writer import write_saved_model
from tests.tiny import Tiny


@pytest.mark.parametrize(("limit", "source"), [(20e6, "Const"), (10, "ReadVariableOp")])
def test_the_network_is_stored_once_and_small_kernels_as_constants(tmp_path, monkeypatch, limit, source):
    monkeypatch.setattr("keras_msf.export.targets.saved_model.writer._MAX_CONSTANT_BYTES", limit)
    write_saved_model(Tiny(3).folded(), tmp_path)
    (graph,) = saved_model_pb2.SavedModel.FromString((tmp_path / "saved_model.pb").read_bytes()).meta_graphs
    functions = [function.node_def for function in graph.graph_def.library.function]
    (nodes,) = [nodes for nodes in functions if any(node.op == "Conv2D" for node in nodes)]
    operations = {node.name: node.op for node in nodes}
    assert {operations[node.input[1].split(":")[0]] for node in nodes if node.op == "Conv2D"} == {source}


def test_a_damaged_kernel_is_refused(tmp_path):
    write_saved_model(network := Tiny(3).folded(), tmp_path)
    kernel = next(weight for weight in network.weights if weight.ndim == 4).numpy().tobytes()
    graph = tmp_path / "saved_model.pb"
    graph.write_bytes(graph.read_bytes().replace(kernel, bytes(len(kernel))))
    with pytest.raises(msf.InputError, match="checksum differs"):
        msf.Segmenter(tmp_path)
