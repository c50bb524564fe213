"""The TFLite files as other runtimes, compilers and languages see them."""

import json
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from ai_edge_litert.tools import flatbuffer_utils
from flatbuffers.table import Table

import keras_msf as msf
from keras_msf.core.frame import Size
from keras_msf.data.rooms import render_room
from keras_msf.export.targets import tflite
from keras_msf.export.targets.base import ExportJob
from keras_msf.export.targets.tflite import runners
from tests.support import perturb, unavailable
from tests.tiny import Tiny, small

FILES = [tflite.FLOAT_FILE, tflite.INT8_FILE, tflite.COMPAT_FILE, tflite.NPU_FILE]


def written(network, targets, folder):
    frames = [render_room(seed, Size(64, 48)) for seed in range(2)]
    job = ExportJob(network.folded(), Size(64, 48), frames, frames[0], folder)
    for target in targets:
        target.write(job, folder / target.file_name)
    return frames[0]


@pytest.mark.parametrize("name", FILES)
def test_c_can_tell_the_tensors_apart_and_use_the_weights_in_place(every_format, name):
    content = (every_format / name).read_bytes()
    interpreter, depth = Interpreter(model_content=content), "log_depth" if "npu" in name else "depth"
    tensors = (*interpreter.get_input_details(), *interpreter.get_output_details())
    assert [tensor["name"] for tensor in tensors] == ["rgb", depth, "labels", "confidence"]
    model, start = schema.Model.GetRootAs(content), np.frombuffer(content, np.uint8).ctypes.data
    buffers = [buffer for buffer in map(model.Buffers, range(model.BuffersLength())) if buffer.DataLength()]
    assert {(buffer.DataAsNumpy().ctypes.data - start) % 16 for buffer in buffers} == {0}
    runtime = json.loads((every_format / "export.json").read_text())["files"][name]["min_runtime"]
    assert re.fullmatch(r"TFLite 2\.(\d|1[0-4])\.0", runtime)


def test_the_standard_metadata_names_the_label_file(every_format):
    model = flatbuffer_utils.read_model(every_format / FILES[0])
    (content,) = (
        bytes(model.buffers[entry.buffer].data) for entry in model.metadata if entry.name == b"TFLITE_METADATA"
    )

    def tables(table, number):
        field = table.Offset(4 + 2 * number)
        return [Table(content, table.Indirect(table.Vector(field) + 4 * i)) for i in range(table.VectorLen(field))]

    def name(table):
        return table.String(table.Pos + table.Offset(4)).decode()

    # The fields' numbers are those of metadata_schema.fbs.
    (subgraph,) = tables(Table(content, int.from_bytes(content[:4], "little")), 3)
    inputs, outputs = tables(subgraph, 2), tables(subgraph, 3)
    assert (content[4:8], list(map(name, inputs + outputs))) == (b"M001", ["rgb", "depth", "labels", "confidence"])
    (file,) = tables(outputs[0], 6)
    names = zipfile.ZipFile(every_format / FILES[0]).read(name(file)).decode().splitlines()
    assert names == list(msf.Segmenter(every_format / FILES[0]).classes)


def test_the_npu_file_has_no_floats_and_gives_the_models_labels(every_format, tiny, room):
    tensors = Interpreter(str(every_format / tflite.NPU_FILE)).get_tensor_details()
    assert {tensor["dtype"] for tensor in tensors} == {np.int8, np.int32}
    frame = room.resized(Size(96, 72))
    found, expected = (msf.Segmenter(m)(frame.rgb, frame.depth) for m in (every_format / tflite.NPU_FILE, tiny / "run"))
    assert np.mean(found.labels == expected.labels) > 0.93
    assert np.abs(found.confidence.astype(int) - expected.confidence).mean() < 10


def test_the_npu_file_needs_records(tmp_path):
    with pytest.raises(msf.InputError, match="needs frames to calibrate"):
        msf.export_model(Tiny(2), tmp_path, npu=True)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["rt-segnet", "msfnet", "segnet"])
def test_vela_compiles_the_npu_file(name, tmp_path):
    perturb(network := small(name, 5, (64, 48)))
    written(network, [tflite.TFLiteNpu()], tmp_path)
    assert np.float32 not in {tensor["dtype"] for tensor in Interpreter(str(tmp_path / FILES[3])).get_tensor_details()}
    command = [Path(sys.executable).with_name("vela"), "--accelerator-config", "ethos-u65-256", FILES[3]]
    output = subprocess.check_output(command, cwd=tmp_path, text=True)
    # An Ethos-U65 cannot compare, as SegNet's unpooling does.
    assert ("CPU operators = 0 " in output, "NPU operators = 0 " in output) == (name != "segnet", False)


@pytest.mark.slow
def test_the_compat_file_computes_the_same_on_tflite_runtime_2_14(tmp_path):
    perturb(network := small("msfnet-fast", 5))
    frame = written(network, [tflite.TFLiteInt8(), tflite.TFLiteCompat()], tmp_path)
    expected, found = (msf.Segmenter(tmp_path / name)(frame.rgb, frame.depth).labels for name in FILES[1:3])
    assert len(np.unique(expected)) > 1
    assert np.mean(found == expected) > 0.9
    install = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "--no-compile",
        "--target",
        tmp_path,
        "tflite-runtime==2.14.0",
        "numpy<2",
    ]
    if subprocess.run(install, check=False).returncode:
        unavailable("tflite-runtime 2.14")
    np.savez(tmp_path / "frame.npz", rgb=frame.rgb[None], depth=frame.depth[None])
    script = """
import sys, numpy as np, tflite_runtime.interpreter as old
np.save("labels.npy", old.Interpreter(sys.argv[1]).get_signature_runner()(**np.load("frame.npz"))["labels"][0])
"""
    statuses = [
        subprocess.run([sys.executable, "-c", script, name], cwd=tmp_path, check=False).returncode
        for name in FILES[1:3]
    ]
    assert statuses == [1, 0]
    assert np.mean(np.load(tmp_path / "labels.npy") == found) > 0.9


def test_compiled_model_gives_the_interpreters_labels_and_a_missing_npu_is_refused(every_format, room, monkeypatch):
    from ai_edge_litert import compiled_model

    with pytest.raises(msf.InputError, match=r"cannot run .* on the NPU"):
        msf.Segmenter(every_format / tflite.NPU_FILE, delegate="npu")
    options = compiled_model.Options
    monkeypatch.setattr(
        compiled_model, "Options", lambda _, **rest: options(compiled_model.HardwareAccelerator.CPU, **rest)
    )
    for name, accelerator in zip((tflite.FLOAT_FILE, tflite.NPU_FILE), runners.ACCELERATORS, strict=True):
        found, expected = (
            msf.Segmenter(every_format / name, delegate=d)(room.rgb, room.depth) for d in (accelerator, None)
        )
        np.testing.assert_array_equal((found.labels, found.confidence), (expected.labels, expected.confidence))
