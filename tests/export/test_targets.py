"""A new format is one class and one row."""

import json
from types import SimpleNamespace

import numpy as np
import pytest

import keras_msf as msf
from keras_msf.core.model_info import ModelInfo
from keras_msf.export.targets import TARGETS
from keras_msf.export.targets.base import ExportTarget
from tests.support import perturb, photo, python
from tests.tiny import Tiny


class Npz(ExportTarget):
    """The weights in a NumPy archive, and a back end of its own that takes one frame size."""

    file_name = "model.npz"
    label_shift = 0

    def write(self, job, path):
        description = json.dumps({"info": job.network.info.to_json(), "frame_size": job.frame_size})
        np.savez(path, *job.network.get_weights(), description=description)

    def open(self, path, threads=None, delegate=None):
        with np.load(path) as archive:
            weights = [archive[f"arr_{index}"] for index in range(len(archive) - 1)]
            description = json.loads(str(archive["description"]))
        info = ModelInfo.from_json(description["info"])
        network = Tiny(info.classes).folded()
        network.set_weights(weights)

        def run(inputs):
            assert list(inputs["rgb"].shape[2:0:-1]) == description["frame_size"]
            labels = (np.argmax(network(inputs), -1) + self.label_shift) % len(info.classes)
            return {"labels": labels.astype("uint8")}

        return SimpleNamespace(info=info, frame_size=network.size, run=run, trained_on=list)


@pytest.fixture
def npz():
    TARGETS.append(target := Npz())
    yield target
    TARGETS.remove(target)


def test_a_new_target_is_exported_checked_and_run_by_segmenter(npz, tmp_path):
    perturb(network := Tiny(5))
    report = msf.export_model(network, tmp_path)
    assert list(report["files"]) == ["saved_model/1", "model.tflite", "model.npz"]
    assert report["files"]["model.npz"]["agreement"] >= 0.999
    segmenter, rgb = msf.Segmenter(tmp_path / "model.npz"), photo(0, 36, 48)
    expected = msf.Segmenter(network)(rgb).labels
    assert len(np.unique(expected)) > 1
    np.testing.assert_array_equal(segmenter(rgb).labels, expected)
    assert segmenter(photo(0, 50, 90)).labels.shape == (50, 90)
    with pytest.raises(msf.InputError, match="delegate only works"):
        msf.Segmenter(tmp_path / "model.npz", delegate="library.so")


def test_a_new_target_is_held_to_its_tolerance(npz, tmp_path):
    npz.label_shift = 1
    with pytest.raises(
        msf.InputError, match=r"model\.npz agrees with the Keras model on 0\.\d+% of pixels, and needs 99"
    ):
        msf.export_model(Tiny(5), tmp_path)
    assert list(tmp_path.iterdir()) == []


def test_the_targets_import_nothing_that_a_robot_lacks():
    script = "import sys, keras_msf.export.targets; print(*sys.modules)"
    modules = set(python("-c", script).stdout.split())
    assert "keras_msf.export.targets.tflite" in modules
    assert not modules & {"tensorflow", "keras", "scipy", "safetensors", "h5py", "jinja2"}
