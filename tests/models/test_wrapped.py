import keras
import numpy as np
import pytest

import keras_msf as msf
from keras_msf.core import catalog
from keras_msf.serving.server import Server
from tests.support import cli, history, random_frames


def own_model(classes=6, size=(36, 48), depth_channels=(1,), activation=None):
    rgb, depth = keras.Input((*size, 3), name="rgb"), keras.Input((*size, *depth_channels), name="depth")
    colour = msf.layers.ConvBlock(8, strides=2)(keras.layers.Rescaling(1 / 255)(rgb))
    geometry = msf.layers.ConvBlock(8, strides=2)(depth if depth_channels else depth[..., None])
    logits = keras.layers.Conv2D(classes, 1, activation=activation)(msf.layers.WaveletFusion()([colour, geometry]))
    return keras.Model({"rgb": rgb, "depth": depth}, logits)


@pytest.mark.parametrize("depth_channels", [(1,), ()])
def test_the_model_gets_raw_colour_and_metres_also_once_saved(depth_channels, tmp_path):
    model, frames = own_model(depth_channels=depth_channels), random_frames(2, 36, 48)
    model.get_layer(index=-2).depth_scale.assign(np.ones(8))
    wanted = model(frames | {"depth": frames["depth"].reshape(2, 36, 48, *depth_channels)})
    network = msf.wrap(model, 6)
    network.save(tmp_path / "own.keras")
    msf.save_preset(network, tmp_path / "own.safetensors")
    for name, tolerance in (("own.keras", 1e-6), ("own.safetensors", 0.02)):
        loaded = msf.load_model(tmp_path / name)
        assert loaded.info == network.info == catalog.describe(tmp_path / name)
        np.testing.assert_allclose(loaded.coarse_logits(frames), wanted, atol=tolerance)
    assert (network.size, network.info.needs_depth, network(frames).shape) == ((48, 36), True, (2, 36, 48, 6))


def test_an_adapted_normalisation_survives_every_way_of_copying(tmp_path):
    rgb, normalisation = random_frames(2, 36, 48)["rgb"], keras.layers.Normalization()
    normalisation.adapt(rgb)
    network = msf.wrap(keras.Sequential([keras.Input((36, 48, 3)), normalisation, keras.layers.Dense(2)]), 2)
    msf.save_preset(network, tmp_path / "own.safetensors")
    for copy in (network.folded(), msf.adapt(network, 2), msf.load_model(tmp_path / "own.safetensors")):
        np.testing.assert_allclose(copy(rgb), network(rgb), atol=0.01)


def test_a_model_whose_state_a_copy_would_lose_is_refused():
    model = keras.Sequential([keras.Input((36, 48, 3)), keras.layers.Rescaling(1.0), keras.layers.Dense(2)])
    model.layers[0].call = lambda x: x / 255
    with pytest.raises(msf.InputError, match="A copy of this model gives other results"):
        msf.wrap(model, 2)


@pytest.mark.filterwarnings("error:The structure of")
def test_logits_finer_than_the_working_size_are_resized_and_not_cropped():
    rgb = keras.Input((32, 32, 3), name="rgb")
    network = msf.wrap(keras.Model({"rgb": rgb}, keras.layers.UpSampling2D()(rgb)), 3)
    frames = random_frames(1, 32, 32)
    np.testing.assert_allclose(network(frames["rgb"]), frames["rgb"], atol=1e-4)


def test_a_layer_in_float32_stays_so_under_mixed_precision(tmp_path):
    msf.wrap(keras.Sequential([keras.Input((32, 32, 3)), keras.layers.Dense(2, dtype="float32")]), 2).save(
        tmp_path / "a.keras"
    )
    keras.config.set_dtype_policy("mixed_float16")
    assert msf.load_model(tmp_path / "a.keras").body.outputs[0].dtype == "float32"


def test_a_sequential_model_in_mixed_precision_is_deployed_in_float32():
    keras.config.set_dtype_policy("mixed_bfloat16")
    model = keras.Sequential([keras.Input((None, None, 3)), msf.layers.ConvBlock(4), keras.layers.Conv2D(2, 1)])
    network = msf.wrap(model, 2, (40, 32))
    assert [one.body.outputs[0].dtype for one in (network, network.clone((64, 48)))] == ["bfloat16", "float32"]


def test_a_wrapped_model_trains_evaluates_exports_and_serves(small_records, tmp_path):
    network = msf.wrap(own_model(), small_records.classes, optional_depth=True)
    network.compile(keras.optimizers.Adam(0.03), msf.SegmentationLoss(), metrics=[msf.MeanIoU(network.classes)])
    logs = network.fit(
        small_records.dataset("train"), validation_data=small_records.dataset("val"), epochs=15, verbose=0
    ).history
    network.save(tmp_path / "own.keras")
    wanted = msf.evaluate(tmp_path / "own.keras", small_records.folder, "val")
    assert (wanted["miou"], wanted["pixel_accuracy"] > 0.5) == (pytest.approx(logs["val_miou"][-1], abs=0.002), True)
    msf.export_model(tmp_path / "own.keras", tmp_path / "export", small_records, max_int8_loss=5)
    with Server(tmp_path / "export", port=0) as server:
        for model, tolerance in ((server.url, 0.002), (tmp_path / "export/model_int8.tflite", 0.05)):
            assert msf.evaluate(msf.Segmenter(model), small_records, "val")["miou"] == pytest.approx(
                wanted["miou"], abs=tolerance
            )


def test_the_command_trains_a_wrapped_model(small_records, tmp_path):
    msf.wrap(own_model(), small_records.classes).save(tmp_path / "own.keras")
    cli("train", small_records.folder, "--out", tmp_path / "run", "--init", tmp_path / "own.keras", "--epochs", 8)
    first, *_, last = history(tmp_path / "run", "loss")
    assert (last < first, msf.load_model(tmp_path / "run").network_name) == (True, "wrapped")


@pytest.mark.parametrize(
    ("build", "size", "message"),
    [
        (lambda: own_model(5), None, r"\[B, h, w, 6\]"),
        (lambda: own_model(activation="softmax"), None, "Remove its last softmax"),
        (own_model, (64, 48), r"must take \(48, 64, "),
        (lambda: own_model(size=(None, None)), None, "no fixed size"),
        (keras.Sequential, None, "starts from keras.Input"),
        (
            lambda: keras.Model(x := [keras.Input((36, 48, 6), name=n) for n in "ab"], x[0] + x[1]),
            None,
            "must be named",
        ),
        (
            lambda: keras.Sequential(
                [keras.Input((36, 48, 3)), keras.layers.Lambda(lambda x: x), keras.layers.Dense(6)]
            ),
            None,
            "Lambda",
        ),
    ],
)
def test_mistakes_are_named(build, size, message):
    with pytest.raises(msf.InputError, match=message):
        msf.wrap(build(), 6, size)
