import math

import numpy as np
import pytest
from safetensors.numpy import save_file

import keras_msf as msf
from keras_msf.imaging import fingerprints
from tests.support import noise, perturb, random_frames, write

SIZE = (56, 42)


@pytest.fixture
def network(tiny_encoder):
    model = msf.MSFNetFast(["wall", "floor", "chair"], SIZE, backbone="tiny-vit")
    perturb(model.body)
    return model


def test_a_loaded_block_equals_the_unfolded_one(tiny_encoder):
    def part(name):
        return tiny_encoder[f"encoder.layer.3.{name}"]

    def dense(x, name):
        return x @ part(f"{name}.weight").T + part(f"{name}.bias")

    def norm(x, name):
        unit = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-6)
        return unit * part(f"{name}.weight") + part(f"{name}.bias")

    x = tokens = noise(5, 64)
    query, key, value = (dense(norm(x, "norm1"), f"attention.attention.{name}") for name in ("query", "key", "value"))
    scores = np.exp(query @ key.T / 8)
    x = x + part("layer_scale1.lambda1") * dense(scores / scores.sum(1)[:, None] @ value, "attention.output.dense")
    wide = dense(norm(x, "norm2"), "mlp.fc1")
    x = x + part("layer_scale2.lambda1") * dense(wide * (1 + np.vectorize(math.erf)(wide / 2**0.5)) / 2, "mlp.fc2")

    block = msf.MSFNetFast(2, SIZE, backbone="tiny-vit").encoder.get_layer("backbone_block_4")
    np.testing.assert_allclose(block(tokens[None])[0], x, atol=1e-5)


def test_no_depth_is_the_same_however_it_is_said(network):
    frames = random_frames(1, 42, 56)
    wanted = network(frames | {"depth": 0 * frames["depth"]}).numpy()
    assert np.abs(network(frames) - wanted).max() > 1e-3
    np.testing.assert_array_equal(network({"rgb": frames["rgb"]}), wanted)
    colour_only = msf.adapt(network, network.classes, use_depth=False)
    assert (network.info.depth, colour_only.info.depth) == ("optional", "unused")
    np.testing.assert_allclose(colour_only(frames), wanted, atol=1e-6)


@pytest.mark.slow
def test_plain_fit_leaves_the_encoder_alone_unless_asked(network, small_records):
    model = msf.adapt(network, small_records.classes)
    model.compile(msf.Ranger(5e-4), msf.SegmentationLoss(small_records.class_weights))
    decoder = len(model.body.trainable_weights) + len(model.upsampler.weights)
    assert len(model.trainable_weights) == decoder
    first, *_, last = model.fit(small_records.dataset("train"), epochs=6, verbose=0, shuffle=False).history["loss"]
    assert last < first
    np.testing.assert_array_equal(model.encoder.weights[-1], network.encoder.weights[-1])
    model.encoder.trainable = True
    assert len(model.clone().trainable_weights) == decoder + 3 + 4 * 12


def test_a_preset_holds_the_body_alone_and_only_fits_its_encoder(network, tiny_encoder, tmp_path):
    path, frames = tmp_path / "own.safetensors", random_frames(1, 42, 56)
    network.trained_on = fingerprints.stack([fingerprints.fingerprint(frames["rgb"][0])])
    msf.save_preset(network, path)
    assert path.stat().st_size == pytest.approx(2 * network.body.count_params(), rel=0.03)
    assert path.stat().st_mode == write(tmp_path / "any.txt", "").stat().st_mode
    wanted, loaded = network(frames).numpy(), msf.load_model(path)
    np.testing.assert_allclose(loaded(frames), wanted, atol=3e-3 * np.abs(wanted).max())
    np.testing.assert_array_equal(loaded.trained_on, network.trained_on)

    encoder_file = tmp_path / "encoders/tiny-vit/model.safetensors"
    with pytest.raises(msf.InputError, match="not written by msf"):
        msf.save_preset(network, encoder_file)
    network.encoder.weights[0].assign(network.encoder.weights[0] * 1.01)
    with pytest.raises(msf.InputError, match="differs from the published"):
        msf.save_preset(network, path)
    tiny_encoder["embeddings.cls_token"] += 1
    save_file(tiny_encoder, encoder_file)
    with pytest.raises(msf.InputError, match="is not the published"):
        msf.load_model(path)


def test_mistakes_are_named(tiny_encoder, tmp_path):
    with pytest.raises(msf.InputError, match="For 320x240, use 322x238"):
        msf.MSFNetFast(3, (320, 240))
    with pytest.raises(msf.InputError, match="limit of 8,192 patches"):
        msf.MSFNetFast(3, (1400, 1400))
    with pytest.raises(msf.InputError, match="does not hold dinov2-base"):
        msf.MSFNetLarge(3, SIZE, weights=tmp_path / "encoders/dinov2-small")
