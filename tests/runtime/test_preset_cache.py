from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import keras_msf as msf
from keras_msf.core.catalog import NETWORKS
from keras_msf.core.frame import Size
from keras_msf.export.targets.tflite import writer
from keras_msf.runtime import preset_cache
from tests.cli.test_deployment_refusals import COMMAND
from tests.support import cli, perturb, python, save
from tests.tiny import Tiny, TinyRGBD


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("MSF_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    return tmp_path / "cache/presets"


def saved_preset(network, seed):
    perturb(network, seed)
    msf.save_preset(network, "mine.safetensors")
    return msf.Segmenter("mine.safetensors")


def test_later_uses_need_no_tensorflow_and_follow_the_presets_file(cache, room, tmp_path, monkeypatch):
    monkeypatch.setattr(preset_cache, "_MAX_FILES", 1)
    save(tmp_path / "photo.png", room.rgb)
    for seed in (0, 1):
        expected = saved_preset(Tiny(5), seed)(room.rgb).labels
        cli("predict", "mine.safetensors", "photo.png", "--out", seed)
        assert np.mean(np.equal(Image.open(f"{seed}/labels/photo.png"), expected)) > 0.999
    assert len(list(cache.iterdir())) == 1
    # The command line would not know the test's network, so this one also shows that it is not built.
    script = (
        f"import keras_msf.core.catalog as c; c.NETWORKS['tiny'] = c.NetworkSpec('tiny', 'none', 'listed'){COMMAND}"
    )
    done = python("-c", script, "predict", "mine.safetensors", "photo.png", "--out", "again", cwd=tmp_path)
    assert (done.returncode, done.stdout) == (0, "Wrote again/labels and again/overlays\n"), done.stderr


def test_a_damaged_file_is_made_again_and_an_unusable_cache_is_done_without(cache, room, tmp_path, monkeypatch):
    saved_preset(TinyRGBD(5), 0)
    monkeypatch.setitem(NETWORKS, "tiny-rgbd", replace(NETWORKS["tiny-rgbd"], summary="for tests"))
    command = ("predict", "mine.safetensors", save(tmp_path / "photo.png", room.rgb), "--out", "out")
    cli(*command)
    (file,) = cache.iterdir()
    file.write_bytes(b"damaged")
    cli(*command)
    assert len(msf.Segmenter(file).classes) == 5
    file.unlink()
    with mock.patch.object(writer, "save_signatures", side_effect=tf.errors.OutOfRangeError(None, None, "too large")):
        assert "cannot be cached" in cli(*command).stderr
    assert not list(cache.iterdir())
    monkeypatch.setenv("MSF_CACHE", str(tmp_path / "photo.png"))
    assert "cannot be cached" in cli(*command).stderr


@pytest.mark.slow
def test_a_guided_network_gives_keras_labels_at_any_size(cache, room, tmp_path, tiny_encoder):
    network = msf.MSFNetFast(5, (56, 42))
    perturb(network.body)
    msf.save_preset(network, "mine.safetensors")
    frames = [room.resized(Size(*size)).rgb for size in ((160, 120), (33, 201), (1, 1), (1031, 47))]
    for index, rgb in enumerate(frames):
        save(tmp_path / f"photos/{index}.png", rgb)
    cli("predict", "mine.safetensors", "photos", "--out", "out")
    keras_model = msf.Segmenter("mine.safetensors")
    assert len(list(cache.iterdir())) == 1
    for index, rgb in enumerate(frames):
        assert np.mean(np.equal(Image.open(f"out/labels/{index}.png"), keras_model(rgb).labels)) > 0.995
