"""A tiny trained and exported RGB-D network, which stands in for the slow `demo` in the deployment tests.

A folder's conftest.py imports these fixtures, and so replaces the ones of the same names that use `demo`.
"""

from functools import cache

import keras
import pytest

import keras_msf as msf
from keras_msf.layers import ConvBlock, WaveletFusion
from keras_msf.serving.server import Server

__all__ = ["every_format", "room", "server", "tiny", "trained"]


def tiny_fusion(classes):
    """A user's own model, whose layer that stays float in int8 is inside another model, and is called twice."""

    def inputs():
        return [keras.Input((None, None, 3), name="rgb"), keras.Input((None, None, 1), name="depth")]

    planes = inputs()
    scaled = [keras.layers.Rescaling(1 / 128, -1)(planes[0]), keras.layers.Rescaling(1 / 3, -1)(planes[1])]
    stems = [ConvBlock(16, strides=2)(plane) for plane in scaled]
    fusion = WaveletFusion(name="fusion")
    inner = keras.Model(planes, fusion([fusion(stems), stems[1]]), name="inner")
    planes = inputs()
    x = ConvBlock(16, name="fusion_conv")(inner(planes))
    return msf.wrap(keras.Model(planes, keras.layers.Conv2D(len(classes), 1)(x)), classes, (96, 72))


@cache
def _train_and_export(out):
    keras.utils.set_random_seed(0)
    records = msf.prepare(msf.render_rooms(out / "rooms", 40, (160, 120)), out / "records", "mm")
    network = tiny_fusion(records.classes)
    network.compile(keras.optimizers.Adam(0.02), msf.SegmentationLoss())
    network.fit(records.batches("train", 4, network.size, augmentation=None, seed=0), epochs=8, verbose=0)
    (out / "run").mkdir()
    network.save(out / "run/model.keras")
    msf.export_model(out / "run", out / "export", records)
    return out


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """A folder laid out like the demo's: records/, run/ and export/."""
    return _train_and_export(tmp_path_factory.getbasetemp() / "tiny")


@cache
def _export_every_format(tiny):
    msf.export_model(tiny / "run", tiny / "formats", tiny / "records", onnx=True, npu=True, compat=True)
    return tiny / "formats"


@pytest.fixture(scope="session")
def every_format(tiny):
    return _export_every_format(tiny)


@pytest.fixture(scope="module", params=["tiny", pytest.param("demo", marks=pytest.mark.slow)])
def trained(request):
    """The tiny network's folder, and in the slow tier also the demo's, with its real MSFNet."""
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def room(tiny):
    return next(msf.Records(tiny / "records").frames("test"))


@pytest.fixture(scope="session")
def server(tiny):
    with Server(tiny / "export", port=0) as running:
        yield running
