from tensorflow.core.protobuf import saved_model_pb2

from keras_msf.export.targets.saved_model.writer import write_saved_model
from tests.tiny import Tiny


def test_the_network_is_stored_once_with_constant_kernels(tmp_path):
    write_saved_model(Tiny(3).folded(), tmp_path)
    (graph,) = saved_model_pb2.SavedModel.FromString((tmp_path / "saved_model.pb").read_bytes()).meta_graphs
    functions = [function.node_def for function in graph.graph_def.library.function]
    (nodes,) = [nodes for nodes in functions if any(node.op == "Conv2D" for node in nodes)]
    operations = {node.name: node.op for node in nodes}
    assert {operations[node.input[1].split(":")[0]] for node in nodes if node.op == "Conv2D"} == {"Const"}
