import shutil

import huggingface_hub
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import keras_msf as msf
from benchmarks.backbone_parity import ported_features, ported_tokens, probe_image
from tests.support import hub_weights

# Means of the deepest map's first channels from timm itself; benchmarks/backbone_parity.py prints them.
TIMM_MEANS = {
    "resnet18": [1.71772, 0.22357, 0.0, 1.26981, 1.55727, 0.0],
    "resnet50": [0.66062, 0.25048, 0.01426, 0.08872, 0.3111, 0.0],
    "vgg16": [0.0, 0.55106, 0.78286, 0.0, 0.0, 0.0],
}


@pytest.mark.parametrize("architecture", TIMM_MEANS)
def test_features_match_timm(architecture):
    hub_weights(f"timm/{architecture}.tv_in1k")
    means = ported_features(architecture, probe_image())[-1].mean((0, 1, 2))
    np.testing.assert_allclose(means[:6], TIMM_MEANS[architecture], atol=3e-4)


# One token's values from transformers itself, by the same script.
SOURCE_TOKENS = {
    "dinov2-small": [-0.3926, -0.3364, 0.0315, -0.667, -0.1873, -1.5142, 0.2041, -0.8978],
    "dinov2-base": [1.5154, -0.21, 0.2961, 2.2311, 1.1854, 0.0013, 0.0531, -0.4063],
}


@pytest.mark.parametrize("architecture", SOURCE_TOKENS)
def test_tokens_match_transformers(architecture):
    hub_weights(f"facebook/{architecture}")
    token = ported_tokens(architecture)[0, 4, 7]
    np.testing.assert_allclose(token[:: len(token) // 8], SOURCE_TOKENS[architecture], atol=1e-3)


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


def test_a_deeper_resnet_is_refused():
    with pytest.raises(msf.InputError, match=r"also has layer1\.2"):
        msf.MSFNet(2, (32, 32), "resnet18", weights=hub_weights("timm/resnet34.tv_in1k"))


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
