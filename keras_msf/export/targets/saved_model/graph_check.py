"""Refusing a SavedModel whose graph is damaged, or would run Python, need XLA or access files."""

import zlib
from pathlib import Path
from typing import Any

from tensorflow.core.protobuf import saved_model_pb2

from keras_msf.core import InputError
from keras_msf.export.targets.saved_model.versions import GRAPH_FILE

_CHECKSUM_FILE = "assets.extra/saved_model.crc32"
_FORBIDDEN_IN_NAMES = ("PyFunc", "Xla", "File", "Reader", "Writer", "Dataset", "Print", "Debug", "Save", "Checkpoints")


def _operations_that_run(meta_graph: Any) -> set[str]:
    """Follow the graph back from its signatures and its restore step. The saver never runs, so is left out."""
    graph = meta_graph.graph_def
    nodes = {node.name: node for node in graph.node}
    functions = {function.signature.name: function.node_def for function in graph.library.function}

    def node_of(tensor: str) -> Any:
        return nodes[tensor.lstrip("^").split(":")[0]]

    roots = [output.name for signature in meta_graph.signature_def.values() for output in signature.outputs.values()]
    roots += [name for collection in meta_graph.collection_def.values() for name in collection.node_list.value]
    pending = [(node_of(root), True) for root in (*roots, meta_graph.saver_def.restore_op_name) if root]
    visited, operations = set(), set()
    while pending:
        node, top_level = pending.pop()
        if top_level:
            if node.name in visited:
                continue
            visited.add(node.name)
            pending += [(node_of(tensor), True) for tensor in node.input]
        called = [node.op, *(f.name for value in node.attr.values() for f in (value.func, *value.list.func))]
        pending += [(inner, False) for name in called for inner in functions.pop(name, ())]
        operations.add(node.op)
        if "_XlaMustCompile" in node.attr and node.attr["_XlaMustCompile"].b:
            operations.add("XlaCompile")
    return operations


def write_checksum(path: Path) -> None:
    """TensorFlow checks its variables, but not the graph, which holds weights too."""
    (path / _CHECKSUM_FILE).parent.mkdir(exist_ok=True)
    (path / _CHECKSUM_FILE).write_text(f"{zlib.crc32((path / GRAPH_FILE).read_bytes()):08x}")


def check_graph(path: Path) -> None:
    content = (path / GRAPH_FILE).read_bytes()
    # Exports of 0.4.0 have no checksum.
    if (path / _CHECKSUM_FILE).exists() and int((path / _CHECKSUM_FILE).read_text(), 16) != zlib.crc32(content):
        raise InputError(f"{path} is damaged: its checksum differs.", "Copy or export it again.")
    saved = saved_model_pb2.SavedModel.FromString(content)
    operations = {op for meta_graph in saved.meta_graphs for op in _operations_that_run(meta_graph)}
    if forbidden := sorted(op for op in operations if any(part in op for part in _FORBIDDEN_IN_NAMES)):
        raise InputError(f"{path} holds operations that keras_msf does not run: {', '.join(forbidden)}.")
