import hashlib
import zipfile

import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_msf as msf
from keras_msf.models import NETWORKS
from keras_msf.models.backbones import vit as dinov2
from tests.support import assert_same_logits, perturb, python, random_frames

NAMES = ["wall", "floor", "chair"]


def small(name="msfnet", **options):
    defaults = {"backbone": "resnet18"} if name == "msfnet" else {}
    size = (56, 42) if name.startswith("msfnet-") else (50, 37)
    return NETWORKS[name](NAMES, size, weights=None, **defaults | options)


@pytest.fixture(scope="module", autouse=True)
def narrow_transformers():
    """At full width, their files would take most of these tests' time."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(dinov2, "WIDTHS", {"dinov2-small": 64, "dinov2-base": 128})
        yield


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


def test_stored_weights_keep_their_layout(network, saved):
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
    assert "classifier for Chair, wall.\nStarting anew: the classifier for robot." in capsys.readouterr().err


@pytest.mark.parametrize("name", [name for name in NETWORKS if name != "msfnet-large"])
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
    frames = random_frames(1, 37, 50)
    seen = []
    model = small()
    model.all_logits = lambda given, training: seen.append(given["depth"]) or [given["depth"]]
    model(frames)
    np.testing.assert_array_equal(seen[0], frames["depth"])


def test_side_outputs_are_weighted_one_to_four_in_training_only():
    model, frames = small(), random_frames(2, 37, 50)
    labels = tf.zeros((2, 37, 50))
    # A loss that tells the outputs apart: their widths are 2, 4, 7 and 50.
    model.compile(loss=lambda truth, logits: tf.cast(tf.shape(truth)[2], tf.float32) + 0 * logits[..., 0])
    training = model.compute_loss(frames, labels, model(frames, training=True))
    assert float(training) == pytest.approx((1 * 2 + 2 * 4 + 3 * 7 + 4 * 50) / 10)
    assert float(model.compute_loss(frames, labels, model(frames), training=False)) == pytest.approx(50)


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("msfnet", {"fusion": "add", "pooling": "max", "context": "none"}, {"AddFusion"}),
        ("msfnet", {"fusion": "se-add", "pooling": "dwt", "context": "aspp"}, {"SEFusion", "DWTBlock", "MPM"}),
        (
            "msfnet",
            {"backbone": "resnet34", "pooling": "nsct-alone", "pyramid_parts": 10},
            {"WaveletFusion", "NSCTPooling", "MPM"},
        ),
        ("rt-segnet", {"use_clfmf": False, "use_drm": False, "lightweight_decoder": False}, {"CLFMF"}),
    ],
)
def test_ablations_build_run_and_keep_their_arguments(name, options, expected):
    model = small(name, **options)
    used = {type(layer).__name__ for layer in model.body.layers} & set(msf.layers.__all__)
    assert used - {"ConvBlock", "MSFDecoder", "LightweightDecoder"} == expected
    assert model(random_frames(1, 37, 50)).shape == (1, 37, 50, 3)
    assert options.items() <= model.get_config().items()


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
    keras.Sequential([keras.Input((1,)), keras.layers.Lambda(lambda x: x)]).save(tmp_path / "model.keras")
    with pytest.raises(msf.InputError, match="cannot be loaded"):
        msf.load_model(tmp_path)
