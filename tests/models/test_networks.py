import hashlib
import zipfile
from dataclasses import replace
from unittest import mock

import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_msf as msf
from keras_msf.core import catalog
from keras_msf.models.networks.wrapped import WrappedNetwork
from tests import tiny
from tests.support import assert_same_logits, perturb, python, random_frames

NAMES = ["wall", "floor", "chair"]
# The others have the same code paths, or the most weights to write.
NETWORKS = [
    pytest.param(name, marks=[] if name in ("msfnet-fast", "rt-segnet") else pytest.mark.slow) for name in tiny.SHIPPED
]


def small(name="msfnet", **options):
    return tiny.small(name, NAMES, (56, 42) if name.startswith("msfnet-") else (50, 37), **options)


@pytest.fixture(scope="module", params=NETWORKS)
def network(request):
    keras.utils.set_random_seed(0)
    model = small(request.param)
    perturb(model)
    return model


@pytest.fixture(scope="module")
def saved(network, tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "model.keras"
    network.save(path)
    return path


@pytest.mark.parametrize("size", [(37, 50), (21, 67)])
def test_returns_float32_logits_of_the_frames_size(network, size):
    logits = network(random_frames(2, *size))
    assert (logits.shape, logits.dtype) == ((2, *size, 3), "float32")


def test_every_kind_of_missing_depth_is_the_same(network):
    frames = random_frames(1, 37, 50)
    frames["depth"][0, 5:20] = 0
    wanted = network(frames)
    for hole in (np.nan, np.inf, -np.inf):
        frames["depth"][0, 5:20] = hole
        np.testing.assert_array_equal(network(frames), wanted)


def test_reloads_with_its_classes_and_size(network, saved):
    reloaded = msf.load_model(saved)
    assert (reloaded.classes.names, reloaded.size, reloaded.info) == (tuple(NAMES), network.size, network.info)
    assert catalog.describe(saved) == network.info
    frames = random_frames(1, 37, 50)
    np.testing.assert_array_equal(reloaded(frames), network(frames))


# Keras matches stored weights to layers by these paths. A change here needs a migration for users' files.
WEIGHT_LAYOUTS = {
    "msfnet": "bd83e34295d5",
    "rt-segnet": "f5ac44a83af4",
    "segnet": "97223221db5c",
    "msfnet-fast": "eb4a009606a3",
    "msfnet-large": "1f07e6fb4ae6",
}


def test_stored_weights_keep_their_layout(network, saved, monkeypatch, tmp_path):
    if network.network_name not in WEIGHT_LAYOUTS:
        pytest.skip("no release has stored this network yet")
    if network.frozen_encoder:
        # At full width, the transformers' files would take most of these tests' time.
        width = {"msfnet-fast": 64, "msfnet-large": 128}[network.network_name]
        config = catalog.BACKBONES["dinov2-small"].config | {"width": width, "heads": 1}
        monkeypatch.setitem(catalog.BACKBONES, "narrow", replace(tiny.TINY_VIT, config=config))
        small(network.network_name, backbone="narrow", fusion="wavelet", upsampling="bilinear").save(
            saved := tmp_path / "narrow.keras"
        )
    entries = []
    with zipfile.ZipFile(saved) as archive, h5py.File(archive.open("model.weights.h5")) as weights:
        weights.visititems(lambda path, item: entries.append((path, item.shape)) if hasattr(item, "shape") else None)
    assert hashlib.sha256(repr(sorted(entries)).encode()).hexdigest()[:12] == WEIGHT_LAYOUTS[network.network_name]


def test_folding_reaches_every_norm_and_keeps_the_logits(network):
    folded, frames = network.folded(), random_frames(4, 37, 50)
    norms = sum(weight.name == "moving_mean" for weight in network.weights)
    assert sum(block.folded for block in folded.conv_blocks()) == norms
    assert_same_logits(folded(frames).numpy(), network(frames).numpy(), network)


def test_adapting_keeps_what_the_classes_share(network, capsys):
    frames = random_frames(1, 37, 50)
    adapted = msf.adapt(network, ["Chair", "robot", "wall"])
    assert adapted.classes.names == ("Chair", "robot", "wall")
    got, wanted = adapted(frames).numpy(), network(frames).numpy()
    np.testing.assert_allclose(got[..., [0, 2]], wanted[..., [2, 0]], atol=1e-5 * np.abs(wanted).max())
    assert not np.allclose(got[..., 1], wanted[..., 1])
    assert "classifier for Chair, wall.\nNewly initialised: the classifier for robot." in capsys.readouterr().err


@pytest.mark.parametrize("name", NETWORKS)
def test_every_weight_gets_a_gradient_in_mixed_precision(name):
    keras.config.set_dtype_policy("mixed_bfloat16")
    model, frames = small(name), random_frames(2, 37, 50)
    model.compile(loss=msf.SegmentationLoss())
    with tf.GradientTape() as tape:
        logits = model(frames, training=True)
        loss = model.compute_loss(frames, tf.constant(frames["rgb"][..., 0] % 3), logits)
    assert (logits.dtype, loss.dtype, model.body.outputs[-1].dtype) == ("float32", "float32", "bfloat16")
    assert all(np.isfinite(gradient).all() for gradient in tape.gradient(loss, model.trainable_weights))


def test_depth_is_normalised_before_it_loses_precision():
    keras.config.set_dtype_policy("mixed_bfloat16")
    model, frames = tiny.TinyRGBD(2, (50, 37)), random_frames(1, 37, 50)
    # Around 2.49 m, where the result is 0, bfloat16 has steps of 16 mm in metres and far finer ones after.
    frames["depth"][0] = np.linspace(2.44, 2.54, 50)
    concatenate = model.body.layers[2]
    with mock.patch.object(concatenate, "call", wraps=concatenate.call) as spy:
        model(frames)
    found = np.float32(spy.call_args.args[0][1])[..., 0]
    np.testing.assert_allclose(found, (np.log1p(frames["depth"]) - 1.25) / 0.35, atol=3e-4)


def test_auxiliary_heads_are_weighted_one_to_four_in_training_only():
    model, frames = small(), random_frames(2, 37, 50)
    labels = tf.zeros((2, 37, 50))
    # A loss that tells the outputs apart: their widths are 2, 4, 7 and 50.
    model.compile(loss=lambda truth, logits: tf.cast(tf.shape(truth)[2], tf.float32) + 0 * logits[..., 0])
    training = model.compute_loss(frames, labels, model(frames, training=True))
    assert float(training) == pytest.approx((1 * 2 + 2 * 4 + 3 * 7 + 4 * 50) / 10)
    assert float(model.compute_loss(frames, labels, model(frames), training=False)) == pytest.approx(50)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"fusion": "add", "pooling": "max", "context": "none"}, {"AddFusion"}),
        ({"fusion": "se-add", "pooling": "dwt", "context": "aspp"}, {"SEFusion", "DWTBlock", "MPM"}),
        (
            {"backbone": "resnet34", "pooling": "nsct-alone", "pyramid_parts": 10},
            {"WaveletFusion", "NSCTPooling", "MPM"},
        ),
    ],
)
def test_ablations_build_run_and_keep_their_arguments(options, expected):
    model = small(**options)
    used = {type(layer).__name__ for layer in model.body.layers} & set(msf.layers.__all__)
    assert used - {"ConvBlock", "MSFDecoder"} == expected
    assert model(random_frames(1, 37, 50)).shape == (1, 37, 50, 3)
    assert options.items() <= model.get_config().items()


@pytest.mark.parametrize(
    ("switch", "side_branches", "reducers", "widest"),
    [
        ({}, 2, 4, 64),
        ({"use_clfmf": False}, 0, 4, 64),
        ({"use_drm": False}, 2, 0, 64),
        ({"lightweight_decoder": False}, 2, 4, 512),
    ],
)
def test_each_of_rt_segnets_switches_changes_its_own_part(switch, side_branches, reducers, widest):
    model = small("rt-segnet", **switch).clone()
    assert sum(hasattr(module, "side") for module in model.find_layers(msf.layers.CLFMF)) == side_branches
    assert len(model.find_layers(msf.layers.DRM)) == reducers
    assert max(block.conv.kernel.shape[-1] for block in model.body.get_layer("decoder").blocks) == widest
    assert model(random_frames(1, 37, 50)).shape == (1, 37, 50, 3)


@pytest.mark.slow
def test_frozen_norms_compute_the_same_and_learn_nothing(tmp_path):
    plain, frozen, frames = small(), small(freeze_norm=True), random_frames(2, 37, 50)
    perturb(plain)
    plain.save_weights(tmp_path / "plain.weights.h5")
    frozen.load_weights(tmp_path / "plain.weights.h5")
    wanted = plain(frames).numpy()
    np.testing.assert_allclose(frozen(frames), wanted, atol=1e-4 * np.abs(wanted).max())
    frozen(frames, training=True)
    norms = [model.body.get_layer("backbone_rgb_conv1").norm for model in (plain, frozen)]
    np.testing.assert_array_equal(norms[0].moving_mean, norms[1].moving_mean)
    # Two ResNet-18s have 20 norms each, with a gain and a bias.
    assert len(plain.trainable_weights) - len(frozen.clone().trainable_weights) == 2 * 20 * 2


def test_sizes_match_the_paper():
    rt_segnet = msf.RTSegNet(11, weights=None)
    assert rt_segnet.count_params() == pytest.approx(16.08e6, rel=0.1)
    assert len(rt_segnet.conv_blocks()) == 35
    assert msf.SegNet(11, weights=None).count_params() == pytest.approx(29.45e6, rel=0.002)


@pytest.mark.slow
def test_a_compiled_model_opens_in_a_new_process_with_plain_keras(tmp_path):
    model = small("rt-segnet")
    model.compile(msf.Ranger(), msf.SegmentationLoss([1, 2, 3]), metrics=[msf.MeanIoU(NAMES)])
    model.save(tmp_path / "model.keras")
    script = "import keras, keras_msf.models; print(keras.saving.load_model('model.keras').loss.class_weights)"
    assert python("-c", script, cwd=tmp_path).stdout == "[1.0, 2.0, 3.0]\n"


def test_mistakes_are_named(tmp_path):
    with pytest.raises(msf.InputError, match="Unknown fusion 'acnet'"):
        small(fusion="acnet")
    with pytest.raises(msf.InputError, match="sides of 32 or more"):
        msf.SegNet(NAMES, (16, 64))
    with pytest.raises(msf.InputError, match="Upgrade keras_msf"):
        msf.SegNet.from_config({"format_version": 2})
    (tmp_path / "model.keras").write_text("not a model")
    with pytest.raises(msf.InputError, match="cannot be loaded"):
        msf.load_model(tmp_path)


def test_loading_runs_no_code_from_the_file(tmp_path):
    model = keras.Sequential([keras.Input((32, 32, 3)), keras.layers.Lambda(lambda x: x)])
    WrappedNetwork(3, (32, 32), model, "unused").save(tmp_path / "model.keras")
    with pytest.raises(msf.InputError, match=r"cannot be loaded.*(lambda|Lambda)"):
        msf.load_model(tmp_path)
    model.save(tmp_path / "model.keras")
    with pytest.raises(msf.InputError, match=r"not a keras_msf network"):
        msf.load_model(tmp_path)


def test_rt_segnet_keeps_plain_skips_and_can_end_at_half_size():
    model = small("rt-segnet", use_drm=False, use_skips=True, decoder_widths=(16, 16, 16, 16, 24)).clone()
    decoder = model.body.get_layer("decoder")
    # Each convolution after the first also takes a whole map of the encoder.
    assert [block.conv.kernel.shape[2] for block in decoder.blocks] == [512, 16 + 512, 16 + 256, 16 + 128, 16 + 32]
    assert (len(decoder.reducers), model.body.outputs[0].shape[1:3]) == (0, (19, 25))
    assert model(random_frames(1, 42, 56)["rgb"]).shape == (1, 42, 56, len(NAMES))
