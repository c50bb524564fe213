"""The TensorFlow operations that tf2onnx lacks, or whose results its translations would change."""

from typing import Any

import numpy as np


def _replace(graph: Any, node: Any, result: str) -> None:
    graph.replace_all_inputs(node.output[0], result)
    graph.remove_node(node.name)


def _select(graph: Any, node: Any, *_: Any) -> None:
    """It would multiply by the condition, which lets NaN and infinite depth through."""
    node.type = "Where"


def _erfc(graph: Any, node: Any, *_: Any) -> None:
    """Keras's GELU uses it."""
    one = graph.make_const(f"{node.name}/one", np.ones((), np.float32)).output[0]
    _replace(graph, node, graph.make_node("Sub", [one, graph.make_node("Erf", node.input[:1]).output[0]]).output[0])


def _resize_nearest(graph: Any, node: Any, *_: Any) -> None:
    """ONNX's Resize rounds ties differently, and would read other pixels."""
    x, sides = node.input[0], graph.get_shape(node.input[0])[1:3]
    offset = 0.5 if node.get_attr_value("half_pixel_centers") else 0
    for axis, (present, length) in enumerate(zip(sides, node.inputs[1].get_tensor_value(), strict=True), 1):
        sources = (np.arange(length, dtype=np.float32) + offset) * (np.float32(present) / np.float32(length))
        indices = graph.make_const(f"{node.name}/sources_{axis}", sources.astype(np.int64))
        x = graph.make_node("Gather", [x, indices.output[0]], {"axis": axis}).output[0]
    _replace(graph, node, x)


def _resize_bilinear(graph: Any, node: Any, *_: Any) -> None:
    """It would give scales in place of sizes, and a scale that is rounded down loses a pixel."""
    batch, _, _, channels = graph.get_shape(node.input[0])
    sizes = graph.make_const(f"{node.name}/sizes", np.array([batch, channels, *node.inputs[1].get_tensor_value()]))
    corners = "align_corners" if node.get_attr_value("align_corners") else "asymmetric"
    mode = "half_pixel" if node.get_attr_value("half_pixel_centers") else corners
    x = graph.make_node("Transpose", node.input[:1], {"perm": [0, 3, 1, 2]}).output[0]
    options = {"mode": "linear", "coordinate_transformation_mode": mode}
    x = graph.make_node("Resize", [x, "", "", sizes.output[0]], options).output[0]
    _replace(graph, node, graph.make_node("Transpose", [x], {"perm": [0, 2, 3, 1]}).output[0])


HANDLERS: dict[str, Any] = {
    "Erfc": (_erfc, []),
    "SelectV2": (_select, []),
    "ResizeNearestNeighbor": (_resize_nearest, []),
    "ResizeBilinear": (_resize_bilinear, []),
}
