import shutil
from dataclasses import replace

import huggingface_hub.constants
import keras
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import keras_msf as msf
from benchmarks.backbone_parity import ported_features, probe_image, summary
from keras_msf.core.catalog import BACKBONES
from keras_msf.models.backbones import make_backbone
from tests.support import hub_weights, noise
from tests.tiny import TINY_VIT

# From timm and transformers themselves; benchmarks/backbone_parity.py prints them.
SOURCE_SUMMARIES = {
    "dinov2-small": [0.2474, 0.1455, -0.1451, -0.0898, 0.1877, 0.6102, -0.046, 0.1533],
    "dinov2-base": [-0.1084, 0.4599, 0.5827, 1.4418, 0.9007, 1.5612, 0.1175, 0.6124],
    "dinov2-with-registers-small": [-0.0325, -0.4886, -0.9232, 0.836, -0.4266, -0.046, 0.0283, 0.0925],
    "dinov2-large": [0.8175, 0.2713, -0.3144, -0.0749, -0.5171, 0.2579, -1.0577, -0.2402],
    "resnet18": [0.7635, 0.3279, 1.799, 0.603, 0.0667, 0.4024, 0.0, 0.0437, 1.9941, 0.3354],
    "resnet34": [0.4757, 0.2062, 0.3532, 0.0034, 0.055, 0.2226, 0.0616, 0.1277, 0.1152, 1.4756],
    "resnet50": [0.408, 0.6165, 0.0801, 0.1753, 0.0713, 0.1988, 0.1139, 0.0, 0.8274, 0.3757],
    "vgg16": [0.8432, 1.307, 0.5526, 1.8583, 8.7521, 3.0765, 7.3529, 0.1713, 0.0, 1.4321],
}


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in BACKBONES if name != "tiny-vit"])
def test_each_backbone_matches_its_source_and_describes_its_maps(name):
    spec = BACKBONES[name]
    hub_weights(spec.repository)
    maps, backbone, (_, height, width, _) = ported_features(spec), make_backbone(spec), probe_image(spec).shape
    np.testing.assert_allclose(summary(maps), SOURCE_SUMMARIES[name], atol=1e-3)
    described = zip(backbone.strides, backbone.channels, strict=True)
    assert [x.shape[1:] for x in maps] == [(height // step, width // step, channels) for step, channels in described]


def test_a_row_is_all_that_a_new_transformer_takes(monkeypatch, tmp_path):
    config = {"patch": 8, "width": 24, "depth": 2, "heads": 3, "taps": [1, 2], "registers": 2, "grid": 5}
    monkeypatch.setitem(BACKBONES, "toy", replace(TINY_VIT, name="toy", config=config))
    msf.MSFNetFast(2, (48, 32), weights=None, backbone="toy").save(tmp_path / "toy.keras")
    model = msf.load_model(tmp_path / "toy.keras")
    assert (model.encoder.output.shape, model.valid_size(61, 10)) == ((None, 4, 6, 48), (64, 32))
    assert model(np.zeros((1, 9, 11, 3), "uint8")).shape == (1, 9, 11, 2)
    with pytest.raises(msf.InputError, match="msfnet cannot take the backbone 'toy'\\. It takes: resnet18"):
        msf.MSFNet(2, (32, 32), "toy")


@pytest.mark.parametrize(("name", "kernels"), [("tiny-vit", 4 * 6), ("resnet18", 20), ("vgg16", 13)])
def test_low_rank_tuning_starts_as_the_backbone_and_trains_only_its_updates(name, kernels):
    backbone, images, x = make_backbone(BACKBONES[name]), keras.Input((42, 42, 3)), noise(1, 42, 42, 3)
    model = keras.Model(images, backbone(images)[-1])
    before = model(x).numpy()
    backbone.enable_lora(2)
    np.testing.assert_array_equal(model(x), before)
    assert [weight.name for weight in model.trainable_weights] == ["lora_kernel_a", "lora_kernel_b"] * kernels
    model.trainable_weights[-1].assign(noise(*model.trainable_weights[-1].shape))
    assert np.abs(model(x) - before).max() > 0.01


@pytest.mark.slow
def test_a_local_file_fills_both_streams():
    path = hub_weights("timm/resnet18.tv_in1k")
    body = msf.MSFNet(2, (32, 32), "resnet18", weights=path).body
    stem = load_file(path)["conv1.weight"].transpose(2, 3, 1, 0)
    np.testing.assert_array_equal(body.get_layer("backbone_rgb_conv1").conv.kernel, stem)
    np.testing.assert_allclose(body.get_layer("backbone_depth_conv1").conv.kernel, stem.sum(2, keepdims=True))


@pytest.mark.parametrize(
    ("tensor", "message"),
    [("conv1.weight", "conv1 has shape"), ("other", "no conv1.weight")],
)
def test_another_networks_weights_are_refused(tensor, message, tmp_path):
    save_file({tensor: np.zeros((8, 3, 3, 3), "float32")}, tmp_path / "other.safetensors")
    with pytest.raises(msf.InputError, match=message):
        msf.MSFNet(2, (32, 32), "resnet18", weights=tmp_path / "other.safetensors")


def test_a_missing_or_pickled_file_is_refused(tmp_path):
    with pytest.raises(msf.InputError, match="not a file"):
        msf.SegNet(2, (32, 32), weights="weights/vgg.safetensors")
    (tmp_path / "vgg.pth").write_bytes(b"\x80\x02}q\x00.")
    with pytest.raises(msf.InputError, match="not a safetensors file"):
        msf.SegNet(2, (32, 32), weights=tmp_path / "vgg.pth")


def test_a_checkpoint_with_weights_that_we_would_not_use_is_refused(tiny_encoder, tmp_path):
    save_file(
        tiny_encoder | {"embeddings.register_tokens": np.zeros((1, 4, 64), "float32")}, tmp_path / "more.safetensors"
    )
    with pytest.raises(msf.InputError, match=r"also has embeddings\.register_tokens"):
        msf.MSFNetFast(2, (42, 42), weights=tmp_path / "more.safetensors")


@pytest.mark.slow
def test_a_deeper_resnet_is_refused():
    path = hub_weights("timm/resnet34.tv_in1k")
    with pytest.raises(msf.InputError, match=r"also has layer1\.2"):
        msf.MSFNet(2, (32, 32), "resnet18", weights=path)


def test_hub_files_are_pinned_and_a_cached_one_needs_no_request(tiny_encoder, tmp_path, monkeypatch):
    def download(repository, name, revision):
        asked.append(revision)
        (snapshot := tmp_path / f"hub/models--{repository.replace('/', '--')}/snapshots/{revision}").mkdir(parents=True)
        return shutil.copy(tmp_path / "encoders/dinov2-small" / name, snapshot)

    asked = []
    monkeypatch.delenv("MSF_ENCODERS")
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    for _ in range(2):
        msf.MSFNetFast(2, (42, 42))
    assert asked == ["ed25f3a31f01632728cabb09d1542f84ab7b0056"]
