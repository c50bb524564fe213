import json
import os
import re
import shutil
import subprocess
import sys
from collections import Counter
from unittest import mock

import keras
import numpy as np
import onnx
import pytest
import tensorflow as tf
from PIL import Image

import keras_msf as msf
from keras_msf.core.depth import to_millimetres
from keras_msf.core.frame import Size
from keras_msf.data.rooms import render_room
from keras_msf.export.targets import onnx as target
from keras_msf.export.targets.base import ExportJob
from tests.support import ROOT, perturb, python, save, unavailable
from tests.tiny import SHIPPED, Tiny, small

FILES = [target.FLOAT_FILE, target.INT8_FILE]
# Those that we use, of the operators that onnx-tensorrt's docs/operators.md marks as supported for TensorRT 10.0.
TENSORRT = """
Abs Add ArgMax AveragePool Cast Ceil Concat Constant Conv DepthToSpace DequantizeLinear Div Erf Exp Gather Gemm
GlobalAveragePool Greater GreaterOrEqual LayerNormalization LeakyRelu Less Log MatMul Max MaxPool Min Mul Neg Not Pad
QuantizeLinear Reciprocal ReduceMax ReduceMean ReduceSum Relu Reshape Resize Sigmoid Slice Softmax SpaceToDepth Split
Sqrt Squeeze Sub Tanh Transpose Unsqueeze Where
"""


def assert_tensorrt_can_parse(path):
    onnx.checker.check_model(model := onnx.load(path), full_check=True)
    assert [(opset.domain, opset.version) for opset in model.opset_import] == [("", 17)]
    graph = onnx.shape_inference.infer_shapes(model).graph
    assert {node.op_type for node in graph.node} <= set(TENSORRT.split())
    # It takes uint8 only as an input or output, and quantises only around 0.
    assert onnx.TensorProto.UINT8 not in {value.type.tensor_type.elem_type for value in graph.value_info}
    weights = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    zero_points = [weights[node.input[2]] for node in graph.node if node.op_type.endswith("uantizeLinear")]
    assert {(zero.dtype.name, bool(zero.any())) for zero in zero_points} == (
        {("int8", False)} if "int8" in path.name else set()
    )
    return Counter(node.op_type for node in graph.node)


@pytest.mark.parametrize("name", FILES)
def test_the_file_follows_the_contract(every_format, tiny, room, name):
    assert_tensorrt_can_parse(every_format / name)
    graph = onnx.load(every_format / name).graph
    assert [value.name for value in (*graph.input, *graph.output)] == ["rgb", "depth", "labels", "confidence"]
    segmenter, keras_model = msf.Segmenter(every_format / name), msf.Segmenter(tiny / "run")
    assert (segmenter.info, segmenter.frame_size) == (keras_model.info, (160, 120))
    np.testing.assert_array_equal(segmenter.trained_on(), keras_model.trained_on())
    result, expected = segmenter(room.rgb, room.depth), keras_model(room.rgb, room.depth)
    assert np.mean(result.labels == expected.labels) >= (0.97 if "int8" in name else 0.999)
    assert np.abs(result.confidence.astype(int) - expected.confidence).mean() < (5 if "int8" in name else 0.01)
    assert (room.depth == 0).any()
    for hole in (np.nan, np.inf):
        inputs = {"rgb": room.rgb[None], "depth": np.where(room.depth == 0, np.float32(hole), room.depth)[None]}
        np.testing.assert_array_equal(segmenter.backend.run(inputs)["labels"][0], result.labels)


@pytest.mark.slow
@pytest.mark.parametrize("name", SHIPPED)
def test_every_network_converts(name, tmp_path):
    # At these sizes, a scale in place of a size would lose a pixel, and nearest resizing has ties.
    perturb(network := small(name, 5, (70, 42)))
    frames = [render_room(seed, Size(64, 48)) for seed in range(2)]
    job, inputs = (
        ExportJob(network.folded(), Size(64, 48), frames, frames[0], tmp_path),
        (frames[0].rgb, frames[0].depth),
    )
    inputs = inputs if network.uses_depth else inputs[:1]
    expected = msf.Segmenter(network)(*inputs)
    for kind in (target.Onnx(), target.OnnxInt8()):
        kind.check(network.info)
        kind.write(job, path := tmp_path / kind.file_name)
        operators, result = assert_tensorrt_can_parse(path), msf.Segmenter(path)(*inputs)
        assert np.mean(result.labels == expected.labels) >= (0.6 if kind.quantized else 0.98)
    if "Erf" in operators:
        # Four blocks. Each has one product for query, key and value, and a GELU in the form that runtimes fuse.
        assert (operators["LayerNormalization"], operators["QuantizeLinear"], operators["Gemm"]) == (8, 16, 0)
        nodes = onnx.load(path).graph.node
        assert {nodes[i - 1].op_type for i, node in enumerate(nodes) if node.op_type == "Erf"} == {"Div"}


def test_a_merged_model_of_ones_own_with_gelu_converts_and_an_unknown_operation_is_named(room, tmp_path):
    def written(activation):
        rgb = keras.Input((36, 48, 3))
        x = keras.layers.Conv2D(8, 3, activation=activation)(keras.layers.Rescaling(1 / 64, -2)(rgb))
        network = msf.wrap(keras.Model(rgb, keras.layers.Conv2D(3, 1)(x)), list("abc"))
        merged = msf.merge_classes(network, {"ab": ["a", "b"], "c": ["c"]})
        target.Onnx().write(ExportJob(merged.folded(), Size(160, 120), [], room, tmp_path), tmp_path / FILES[0])
        return msf.Segmenter(merged)(room.rgb)

    expected = written("gelu")
    assert_tensorrt_can_parse(tmp_path / FILES[0])
    np.testing.assert_allclose(msf.Segmenter(tmp_path / FILES[0])(room.rgb).confidence, expected.confidence, atol=1)
    with (
        mock.patch.object(keras.ops, "exp", tf.math.lgamma),
        pytest.raises(msf.InputError, match="ONNX lacks this model's Lgamma"),
    ):
        written("relu")


def test_it_runs_without_tensorflow_and_sends_no_usage_data(every_format):
    script = """
import os, sys, keras_msf as msf
del os.environ["ORT_DISABLE_TELEMETRY"]
def on_import(event, args):
    if event == "import" and args[0] == "onnxruntime":
        print(os.environ["ORT_DISABLE_TELEMETRY"])
sys.addaudithook(on_import)
msf.Segmenter(sys.argv[1])
print(*{"tensorflow", "keras", "onnx"} & set(sys.modules))
"""
    assert python("-c", script, every_format / FILES[1], ORT_DISABLE_TELEMETRY="1").stdout.split() == ["1"]


@pytest.mark.parametrize(
    ("installed", "delegate", "expected"),
    [
        (["Azure", "CPU"], None, ["CPU"]),
        (["Tensorrt", "CUDA", "CPU"], None, ["Tensorrt", "CUDA", "CPU"]),
        (["Tensorrt", "CUDA", "CPU"], "cuda", ["CUDA", "CPU"]),
        (["CUDA", "CPU"], "cpu", ["CPU"]),
    ],
)
def test_the_fastest_installed_provider_comes_first(every_format, installed, delegate, expected):
    runtime = sys.modules["onnxruntime"]
    session = runtime.InferenceSession(every_format / FILES[0], providers=["CPUExecutionProvider"])
    session.get_providers = lambda: [f"{expected[0]}ExecutionProvider"]
    with (
        mock.patch.object(
            runtime, "get_available_providers", return_value=[f"{name}ExecutionProvider" for name in installed]
        ),
        mock.patch.object(runtime, "InferenceSession", return_value=session) as opened,
    ):
        msf.Segmenter(every_format / FILES[0], delegate=delegate)
    assert [name.removesuffix("ExecutionProvider") for name, _ in opened.call_args.args[2]] == expected


def test_bad_files_and_delegates_are_refused(every_format, tmp_path):
    for delegate, message in (("cuda", "lacks cuda"), ("gpu", "Choose from: tensorrt, cuda, cpu")):
        with pytest.raises(msf.InputError, match=message):
            msf.Segmenter(every_format / FILES[0], delegate=delegate)
    foreign = onnx.load(every_format / FILES[0])
    del foreign.metadata_props[:]
    for content in (b"", (every_format / FILES[0]).read_bytes()[:-100], foreign.SerializeToString()):
        (tmp_path / "model.onnx").write_bytes(content)
        with pytest.raises(msf.InputError, match="is damaged, or was not written by msf export"):
            msf.Segmenter(tmp_path / "model.onnx")


def test_a_folder_keeps_its_formats(every_format, tmp_path):
    for name in ("export.json", FILES[0]):
        shutil.copy(every_format / name, tmp_path)
    with (
        mock.patch.object(target, "find_spec", return_value=None),
        pytest.raises(msf.InputError, match=r"\[onnx\].*Or remove"),
    ):
        msf.export_model(Tiny(2), tmp_path)
    msf.export_model(Tiny(2), tmp_path)
    assert len(msf.Segmenter(tmp_path / FILES[0]).classes) == 2
    assert (tmp_path / "earlier/1" / FILES[0]).read_bytes() == (every_format / FILES[0]).read_bytes()


@pytest.mark.slow
def test_the_cpp_example(every_format, room, tmp_path):
    prefix = os.environ.get("MSF_ONNXRUNTIME") or unavailable(
        "MSF_ONNXRUNTIME, a folder with conda-forge's onnxruntime-cpp"
    )
    for name, source in {"serving": ROOT / "serving", FILES[1]: every_format / FILES[1]}.items():
        (tmp_path / name).symlink_to(source)
    counts = to_millimetres(room.depth)
    save(tmp_path / "frame.ppm", room.rgb)
    save(tmp_path / "depth.pgm", counts)
    (commands,) = re.findall(r"```sh\n(g\+\+.*?)```", (ROOT / "docs/robots.md").read_text(), re.DOTALL)
    options = {"cwd": tmp_path, "capture_output": True, "text": True, "env": os.environ | {"ORT": prefix}}
    done = subprocess.run(["bash", "-ec", commands], check=False, **options)
    assert done.returncode == 0, done.stderr
    segmenter = msf.Segmenter(every_format / FILES[1], "mm")
    assert json.loads(done.stdout)["classes"] == list(segmenter.classes)
    assert np.mean(np.equal(Image.open(tmp_path / "labels.pgm"), segmenter(room.rgb, counts).labels)) > 0.99
    done = subprocess.run(["./segment", FILES[1], "depth.pgm", "other.pgm"], check=False, **options)
    assert (done.returncode, done.stderr) == (2, "depth.pgm must be an 8-bit PPM of 160x120.\n")
