import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import keras_msf
from benchmarks.deployment import outside_xnnpack
from keras_msf.core import catalog, presets
from keras_msf.core.frame import Size
from keras_msf.data.rooms import render_room
from keras_msf.export.targets.saved_model.backend import SavedModelBackend
from tests.support import cli, hub_weights, msf, save, shared
from tests.tiny import SHIPPED

NAMES = ["msfnet-fast.camvid", "msfnet-fast.nyuv2", "msfnet-large.nyuv2", "msfnet-nano.nyuv2"]


@pytest.fixture(scope="module")
def export(tmp_path_factory):
    hub_weights("facebook/dinov2-small")
    folder = tmp_path_factory.mktemp("export")
    keras_msf.export_model("msfnet-fast.nyuv2", folder, size=(238, 182))
    return folder


def test_models_lists_each_network_and_small_preset_with_its_card():
    listing = cli("models").stdout
    assert list(presets.available()) == NAMES
    assert [name for name in (*SHIPPED, "dinov2-large", "resnet34") if f" {name}" not in listing] == []
    for name, preset in presets.available().items():
        assert f"{name}  " in listing
        assert preset.path.stat().st_size < 10e6
        assert "far more than ImageNet" in preset.card.read_text()


def probe_logits(network):
    """Every class's logit at twelve places of a rendered room."""
    room = render_room(3, Size(320, 240))
    return np.asarray(network({name: plane[None] for name, plane in room.inputs.items()}))[0, 40::80, 40::80]


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_each_preset_gives_the_logits_that_it_was_scored_with(name):
    hub_weights(catalog.BACKBONES[catalog.read_config(name)[0].backbone].repository)
    # Written by the code on which the cards' scores were measured.
    wanted = np.load(Path(__file__).with_name("preset_logits.npz"))[name]
    assert wanted.std() > 0.5
    np.testing.assert_allclose(probe_logits(keras_msf.load_model(name)), wanted, atol=2e-3)


@pytest.mark.slow
def test_predict_asks_for_the_depth_unit_with_a_preset_too(tmp_path):
    hub_weights("facebook/dinov2-small")
    room = render_room(3, Size(160, 120))
    counts = np.rint(room.depth * 1000).astype("uint16")
    command = ("predict", "msfnet-fast.nyuv2", save(tmp_path / "photo.png", room.rgb), "--out", tmp_path / "out")
    command += ("--depth", save(tmp_path / "depth.png", counts))
    with pytest.raises(keras_msf.InputError, match="needs its unit"):
        cli(*command)
    cli(*command, "--depth-unit", "mm")
    wanted = keras_msf.Segmenter("msfnet-fast.nyuv2", "mm")(room.rgb, counts).labels
    np.testing.assert_array_equal(Image.open(tmp_path / "out/labels/photo.png"), wanted)


@pytest.mark.slow
def test_a_preset_exports_to_a_small_int8_file_on_xnnpack(export):
    report = json.loads((export / "export.json").read_text())
    assert report["frame_size"] == {"width": 640, "height": 480}
    assert (report["model"]["depth"], report["model"]["working_size"]) == ("optional", {"width": 238, "height": 182})
    assert (export / "model_int8.tflite").stat().st_size < 30e6
    # Cleaning the depth, choosing classes and resizing maps. No layer with weights may be among these.
    cheap = {"GREATER", "SELECT", "SELECT_V2", "CAST", "ARG_MAX", "GATHER", "RESIZE_NEAREST_NEIGHBOR", "SPLIT_V"}
    indices = {"ADD", "LESS", "RESHAPE", "TRANSPOSE"}
    assert set(outside_xnnpack(export / "model_int8.tflite")) <= cheap | indices


@pytest.mark.slow
def test_the_saved_model_takes_any_batch_and_size(export):
    rooms = [render_room(seed, Size(301, 203)) for seed in (1, 2)]
    frames = {"rgb": np.stack([room.rgb for room in rooms]), "depth": np.stack([room.depth for room in rooms])}
    model = keras_msf.load_model("msfnet-fast.nyuv2").clone((238, 182))
    logits = model(frames).numpy() / model.temperature
    outputs = SavedModelBackend(export / "saved_model/1").run(frames)
    # Only edges differ, since deployed models choose between two classes a cell.
    assert np.mean(outputs["labels"] == logits.argmax(-1)) > 0.97
    assert np.abs(outputs["confidence"] - 255 * np.exp(logits.max(-1)) / np.exp(logits).sum(-1)).mean() < 4


@pytest.mark.slow
def test_an_export_predicts_without_depth(export, tmp_path):
    room, model = render_room(3, Size(160, 120)), export / "model_int8.tflite"
    assert msf("predict", model, save(tmp_path / "photo.png", room.rgb), "--out", tmp_path / "out").returncode == 0
    wanted = keras_msf.Segmenter(model)(room.rgb, 0 * room.depth).labels
    np.testing.assert_array_equal(Image.open(tmp_path / "out/labels/photo.png"), wanted)


@pytest.mark.slow
def test_offline_the_message_says_where_the_encoder_goes(tmp_path):
    photo = save(tmp_path / "photo.png", np.zeros((8, 8, 3), "uint8"))
    empty = dict.fromkeys(("HF_HUB_CACHE", "MSF_CACHE"), str(tmp_path))
    done = msf("predict", NAMES[1], photo, "--out", tmp_path / "out", HF_HUB_OFFLINE="1", **empty)
    assert (done.returncode, "MSF_ENCODERS=FOLDER" in done.stderr) == (2, True)


@pytest.mark.slow
def test_a_presets_export_knows_the_frames_that_it_was_trained_on(export, src, prepare):
    for name in ("0003", "0004", "0001"):
        for part, suffix in (("rgb", "jpg"), ("label40", "png")):
            (src / part).mkdir(parents=True, exist_ok=True)
            shutil.copy(shared(f"data/nyuv2/{part}/{name}.{suffix}"), src / part)
    (src / "test.txt").write_text("0003\n0004\n0001")
    scores = keras_msf.evaluate(keras_msf.Segmenter(export / "model_int8.tflite"), prepare(depth_kind="none"))
    assert (scores["frames"], scores["trained_frames"]) == (1, 2)
