import io
import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from PIL import Image
from tensorflow.core.protobuf import saved_model_pb2
from tensorflow_serving.apis import prediction_log_pb2

import keras_msf as msf
from benchmarks.deployment import outside_xnnpack
from keras_msf.core.frame import Size
from keras_msf.data.rooms import render_room
from keras_msf.export import directory, verification
from keras_msf.export.frames import records_of_run
from keras_msf.export.graph import NetworkBackend
from keras_msf.export.targets.saved_model import warm_up
from keras_msf.export.targets.saved_model.backend import SavedModelBackend
from keras_msf.export.targets.saved_model.graph_check import check_graph
from keras_msf.export.targets.tflite.writer import TFLiteWriter
from keras_msf.imaging.encoding import encode_png
from keras_msf.layers import ConvBlock
from tests.exported import tiny_fusion
from tests.support import ROOT, perturb, random_frames
from tests.tiny import Tiny

TFLITE_FILES = ["model.tflite", "model_int8.tflite"]


@pytest.fixture(scope="module")
def saved_model(trained):
    return SavedModelBackend(trained / "export/saved_model/1")


def test_signatures_follow_the_contract(saved_model):
    def described(tensors):
        return {name: (tf.as_dtype(t.dtype).name, [d.size for d in t.tensor_shape.dim]) for name, t in tensors.items()}

    maps, strings = ("uint8", [-1, -1, -1]), ("string", [-1])
    assert {name: (described(s.inputs), described(s.outputs)) for name, s in saved_model.signatures.items()} == {
        "serving_default": (
            {"rgb": ("uint8", [-1, -1, -1, 3]), "depth": ("float32", [-1, -1, -1])},
            {"labels": maps, "confidence": maps},
        ),
        "encoded": ({"rgb_bytes": strings, "depth_bytes": strings}, {"labels_bytes": strings}),
        "info": ({"index": ("int32", [-1])}, {"info": strings, "trained_on": strings}),
    }


def test_any_batch_and_size_gives_the_keras_models_answer(saved_model, trained):
    frames = random_frames(3, 47, 85)
    network = msf.load_model(trained / "run")
    probabilities = tf.nn.softmax(network(frames) / network.temperature).numpy()
    outputs = saved_model.run(frames)
    assert np.mean(outputs["labels"] == probabilities.argmax(-1)) >= 0.999
    assert np.abs(outputs["confidence"] - 255 * probabilities.max(-1)).max() < 0.55


def test_temperature_changes_confidence_and_not_labels(room, tmp_path):
    perturb(network := tiny_fusion(list("abcdef")))
    logits = network({"rgb": room.rgb[None], "depth": room.depth[None]})[0].numpy()
    network.temperature = 2.5
    msf.export_model(network, tmp_path, frame_size=(160, 120))
    forms = [msf.Segmenter(form) for form in (network, tmp_path, tmp_path / "model.tflite")]
    for segmenter in (*forms, forms[0].averaged(False, [1])):
        result = segmenter(room.rgb, room.depth)
        assert np.mean(result.labels == logits.argmax(-1)) >= 0.999
        np.testing.assert_allclose(result.confidence, 255 * tf.nn.softmax(logits / 2.5).numpy().max(-1), atol=0.55)


@pytest.mark.slow
@pytest.mark.parametrize("network", [msf.SegNet, msf.RTSegNet])
def test_the_rgb_networks_export(network, tmp_path):
    report = msf.export_model(network(3, (40, 32), weights=None), tmp_path, frame_size=(51, 33))
    assert min(check["agreement"] for check in report["files"].values()) >= 0.999


def test_info_answers_each_row(saved_model):
    first, second = map(json.loads, saved_model.call("info", {"index": [0, 7]})["info"])
    assert first == second
    assert (first["classes"][:2], first["depth"]) == (["wall", "floor"], "required")
    assert first["working_size"] == {"width": 96, "height": 72}


def test_encoded_takes_mixed_formats_and_sizes_and_empty_depth(saved_model, room):
    jpeg = io.BytesIO()
    Image.fromarray(room.rgb[:50, :70]).save(jpeg, "JPEG")
    depth = encode_png(np.rint(room.depth * 1000).astype("uint16"))
    request = {"rgb_bytes": [encode_png(room.rgb), jpeg.getvalue()], "depth_bytes": [depth, b""]}
    masks = saved_model.call("encoded", request)["labels_bytes"]
    raw = [(room.rgb, room.depth), (np.asarray(Image.open(jpeg)), np.zeros((50, 70), "float32"))]
    for mask, (rgb, metres) in zip(masks, raw, strict=True):
        expected = saved_model.run({"rgb": rgb[None], "depth": metres[None]})["labels"][0]
        np.testing.assert_array_equal(Image.open(io.BytesIO(mask)), expected)


def test_encoded_refuses_what_it_would_misread(saved_model, room):
    rgb, huge = encode_png(room.rgb), encode_png(np.zeros((5001, 5000), bool))
    for rgb_bytes, depth_bytes, message in [
        ([rgb], [encode_png(room.labels)], "16-bit grey PNG"),
        ([rgb], [encode_png(np.ones((4, 4), "uint16"))], "size of rgb"),
        ([rgb], [b"", b""], "same number of files"),
        ([b"GIF89a" + bytes(40)], [b""], "JPEG or PNG"),
        ([huge], [b""], "over the limit"),
    ]:
        with pytest.raises(tf.errors.InvalidArgumentError, match=message):
            saved_model.call("encoded", {"rgb_bytes": rgb_bytes, "depth_bytes": depth_bytes})


@pytest.mark.parametrize("name", TFLITE_FILES)
def test_litert_alone_runs_the_file(trained, name):
    room = next(msf.Records(trained / "records").frames("test"))
    runner = Interpreter(str(trained / "export" / name)).get_signature_runner("serving_default")
    outputs = runner(rgb=room.rgb[None], depth=room.depth[None])
    assert {key: (value.dtype, value.shape) for key, value in outputs.items()} == dict.fromkeys(
        ("labels", "confidence"), ("uint8", (1, 120, 160))
    )
    expected = msf.Segmenter(trained / "run")(room.rgb, room.depth)
    assert np.mean(outputs["labels"] == expected.labels) >= (0.97 if "int8" in name else 0.999)
    assert np.abs(outputs["confidence"].astype(int) - expected.confidence).mean() < (5 if "int8" in name else 0.01)
    for hole in (np.nan, np.inf):
        depth = np.where(room.depth == 0, hole, room.depth).astype("float32")
        np.testing.assert_array_equal(runner(rgb=room.rgb[None], depth=depth[None])["labels"], outputs["labels"])


@pytest.mark.parametrize("name", TFLITE_FILES)
def test_the_network_runs_on_xnnpack(trained, name):
    at_the_edges = {"ARG_MAX", "CAST", "GREATER", "RESIZE_NEAREST_NEIGHBOR", "SELECT"}
    assert {"ARG_MAX"} <= set(outside_xnnpack(trained / "export" / name)) <= at_the_edges


def test_only_the_float_layers_convolutions_stay_float(trained):
    interpreter = Interpreter(str(trained / "export/model_int8.tflite"))
    is_float = [op["result_types"][0] != np.int8 for op in interpreter._get_ops_details() if "CONV" in op["op_name"]]
    if trained.name == "tiny":
        # Two in each call of the inner model's fusion, and not the layer whose name starts alike.
        assert (sum(is_float), len(is_float)) == (4, 8)
    else:
        # Two in each of five fusions, and four in each of two poolings.
        assert sum(is_float) == 18 < len(is_float) / 5


def test_batch_norm_is_folded_out_of_the_saved_model(trained):
    assert b"Rsqrt" not in (trained / "export/saved_model/1/saved_model.pb").read_bytes()


def test_without_records_a_new_version_is_added_and_int8_is_skipped(tmp_path, capsys):
    (tmp_path / "saved_model" / "9").mkdir(parents=True)
    (tmp_path / "export.json").write_text('{"format_version": 1, "files": {"saved_model/8": {}}}')
    network = Tiny(3)
    report = msf.export_model(network, tmp_path, frame_size=(51, 33))
    assert list(report["files"]) == ["saved_model/10", "model.tflite"]
    assert "int8 is skipped" in capsys.readouterr().err
    assert set(SavedModelBackend(tmp_path / "saved_model/10").signatures["encoded"].inputs) == {"rgb_bytes"}
    assert msf.Segmenter(tmp_path / "model.tflite")(np.zeros((20, 90, 3), "uint8")).labels.shape == (20, 90)


def test_an_export_that_disagrees_is_not_put_in_place(tmp_path, monkeypatch):
    network = Tiny(5)
    perturb(network)
    monkeypatch.setattr(ConvBlock, "fold", lambda block: block.conv.kernel.assign(-block.conv.kernel))
    with pytest.raises(msf.InputError, match="agrees with the Keras model on"):
        msf.export_model(network, tmp_path)
    assert list(tmp_path.iterdir()) == []


def test_one_frame_that_rounds_differently_does_not_fail_an_export(tmp_path, monkeypatch):
    run = NetworkBackend.run

    def with_a_patch_moved(backend, inputs):
        outputs = {name: np.array(output) for name, output in run(backend, inputs).items()}
        if np.array_equal(inputs["rgb"][0], render_room(0, Size(100, 100)).rgb):
            outputs["labels"][0, :4, :5] ^= 1
        return outputs

    monkeypatch.setattr(NetworkBackend, "run", with_a_patch_moved)
    report = msf.export_model(Tiny(2), tmp_path, frame_size=(100, 100))
    assert report["files"]["saved_model/1"]["agreement"] == pytest.approx(1 - 20 / 40_000, abs=1e-4)


def test_signatures_that_disagree_are_refused(saved_model, room, monkeypatch):
    warm_up.require_same_signatures(saved_model, replace(room, depth=None))
    monkeypatch.setattr(warm_up, "encode_png", lambda pixels: encode_png(pixels[::-1]))
    with pytest.raises(msf.InputError, match="encoded signature agrees with the default one on"):
        warm_up.require_same_signatures(saved_model, room)


@pytest.mark.slow
def test_int8_survives_a_layer_that_only_outputs_zeros(small_records, tmp_path):
    network = msf.RTSegNet(small_records.classes, (32, 32), weights=None)
    network.body.get_layer("backbone_vgg_19").norm.beta.assign(np.full(512, -100.0))
    writer = TFLiteWriter(network.folded(), small_records.frame_size, tmp_path / "scratch")
    writer.write_int8(tmp_path / "model.tflite", list(small_records.frames("val")))
    scales = [tensor["quantization"][0] for tensor in Interpreter(str(tmp_path / "model.tflite")).get_tensor_details()]
    assert min(scale for scale in scales if scale) > 1e-4
    assert "CONV_2D" not in outside_xnnpack(tmp_path / "model.tflite")


def test_a_damaged_report_is_found_before_the_work(tmp_path):
    (tmp_path / "export.json").touch()
    with pytest.raises(msf.InputError, match=r"export\.json is damaged"):
        msf.export_model("no such model", tmp_path)


def test_int8s_loss_is_limited():
    verification.require_small_loss("int8", 0.019, 2)
    with pytest.raises(msf.InputError, match=r"loses 2\.10 mIoU points"):
        verification.require_small_loss("int8", 0.021, 2)


def test_a_run_does_not_take_other_records_for_its_own(tiny, tmp_path, capsys):
    network, own = msf.load_model(tiny / "run"), msf.Records(tiny / "records")
    description = {"format_version": 1, "records": str(own.folder), "records_fingerprint": own.manifest.fingerprint}
    (tmp_path / "run.json").write_text(json.dumps(description))
    assert records_of_run(tmp_path / "model.keras", network.info, Tiny(2).trained_on).manifest == own.manifest
    grown = msf.prepare(msf.render_rooms(tmp_path / "more", 30), tmp_path / "grown", "mm")
    (tmp_path / "run.json").write_text(json.dumps(description | {"records": str(grown.folder)}))
    assert records_of_run(tmp_path, network.info, network.trained_on).manifest == grown.manifest
    assert records_of_run(tmp_path, network.info, Tiny(2).trained_on) is None
    assert "no longer holds" in capsys.readouterr().err


def test_an_int8_file_of_another_model_is_never_left_beside_a_new_export(tiny, tmp_path):
    for name in ("export.json", "model_int8.tflite"):
        shutil.copy(tiny / "export" / name, tmp_path)
    with pytest.raises(msf.InputError, match="left from another model"):
        msf.export_model(Tiny(2), tmp_path)


@pytest.mark.parametrize(
    ("operation", "name"),
    [
        (lambda path: tf.io.write_file(path, "text"), "WriteFile"),
        (lambda path: tf.raw_ops.SaveV2(prefix=path, tensor_names=["a"], shape_and_slices=[""], tensors=[1]), "SaveV2"),
        (lambda path: tf.numpy_function(print, [path], []), "PyFunc"),
    ],
)
def test_a_saved_model_that_does_more_than_compute_is_refused(operation, name, tmp_path):
    @tf.function(input_signature=[tf.TensorSpec((), tf.string)], autograph=False)
    def info(path):
        operation(path)
        return {"info": path}

    tf.saved_model.save(tf.Module(), str(tmp_path), signatures={"info": info})
    with pytest.raises(msf.InputError, match=name):
        check_graph(tmp_path)


def test_warm_up_covers_every_signature_and_default_attributes_are_stripped(trained, saved_model):
    folder = trained / "export/saved_model/1"
    records = tf.data.TFRecordDataset(str(folder / "assets.extra/tf_serving_warmup_requests")).as_numpy_iterator()
    requests = [prediction_log_pb2.PredictionLog.FromString(record).predict_log.request for record in records]
    sent = {request.model_spec.signature_name: set(request.inputs) for request in requests}
    assert sent == {name: set(signature.inputs) for name, signature in saved_model.signatures.items()}
    batching = (ROOT / "serving/config/batching.config").read_text()
    batches = [tf.make_ndarray(request.inputs["rgb"]) for request in requests if "rgb" in request.inputs]
    assert f"allowed_batch_sizes: {[len(batch) for batch in batches]}" in batching
    assert {(batch.shape[1:], batch.dtype.name) for batch in batches} == {((120, 160, 3), "uint8")}
    (graph,) = saved_model_pb2.SavedModel.FromString((folder / "saved_model.pb").read_bytes()).meta_graphs
    convolutions = [node for f in graph.graph_def.library.function for node in f.node_def if node.op == "Conv2D"]
    assert graph.meta_info_def.stripped_default_attrs
    assert {"use_cudnn_on_gpu" in node.attr for node in convolutions} == {False}


def test_a_frames_answer_does_not_depend_on_its_batch(saved_model):
    frames = random_frames(3, 40, 56)
    together = saved_model.run(frames)["confidence"].astype(int)
    alone = saved_model.run({name: planes[1:2] for name, planes in frames.items()})["confidence"]
    assert np.abs(together[1:2] - alone).max() <= 1


def test_exports_at_once_each_get_a_version_and_none_is_used_again(tmp_path):
    def put(number):
        (staging := tmp_path / f".staging{number}").joinpath("saved_model").mkdir(parents=True)
        for name in ("saved_model/which", "model.tflite"):
            (staging / name).write_text(str(number))
        directory.put_in_place(
            staging, tmp_path, {"format_version": 1, "files": {"saved_model": {}, "model.tflite": {}}}
        )

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(put, range(8)))
    contents = [(tmp_path / f"saved_model/{version}/which").read_text() for version in range(1, 9)]
    assert (sorted(contents), (tmp_path / "model.tflite").read_text()) == (list("01234567"), contents[-1])
    shutil.rmtree(tmp_path / "saved_model/8")
    put(8)
    assert list(json.loads((tmp_path / "export.json").read_text())["files"]) == ["saved_model/9", "model.tflite"]
