"""Every public name documents its arguments and result, and has an example that runs."""

import doctest
import inspect

import keras
import numpy as np
import pytest

import keras_msf as msf
from keras_msf.models import SegmentationNetwork
from keras_msf.runtime.point_cloud import PointCloud
from keras_msf.runtime.segmenter import Result
from keras_msf.training.feature_cache import FeatureCache
from tests.tiny import TinyRGBD

PUBLIC = {name: getattr(msf, name) for name in msf.__all__ if name != "layers"}
PUBLIC |= {name: getattr(msf.layers, name) for name in msf.layers.__all__}
PUBLIC |= {returned.__name__: returned for returned in (SegmentationNetwork, FeatureCache, Result, PointCloud)}
SLOW = {"MSFNet", "MSFNetLarge", "SegNet", "cache_features", "FeatureCache"}


@pytest.mark.parametrize("name", PUBLIC)
def test_the_docstring_covers_every_argument_and_the_result(name):
    target, text = PUBLIC[name], inspect.cleandoc(PUBLIC[name].__doc__)
    assert "\nExample:\n    >>> " in text
    if target in (FeatureCache, Result, PointCloud):
        assert "\nAttributes:\n" in text
        return
    is_plain_class = inspect.isclass(target) and not issubclass(target, tuple)
    function = target.__init__ if is_plain_class else target
    if function is not keras.Layer.__init__:
        signature = inspect.signature(function)
        arguments = text.partition("\nArgs:\n")[2]
        assert [name for name in signature.parameters if name != "self" and f"{name}: " not in arguments] == []
        assert "\nReturns:\n" in text or inspect.isclass(target) or signature.return_annotation is None


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    folder = tmp_path_factory.mktemp("examples")
    msf.prepare(msf.render_rooms(folder / "rooms", 12, (64, 48)), folder / "records", "mm")
    return folder


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=pytest.mark.slow if name in SLOW else []) for name in PUBLIC]
)
def test_the_examples_run(name, workspace, tiny_encoder, monkeypatch):
    monkeypatch.chdir(workspace)
    records = msf.Records("records")
    frame = next(records.frames("val"))
    names = {"msf": msf, "np": np, "keras": keras, "records": records, "rgb": frame.rgb, "depth": frame.depth}
    runner, report = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS), []
    for example in doctest.DocTestFinder().find(
        PUBLIC[name], globs=names | {"model": TinyRGBD(records.classes, (64, 48))}
    ):
        runner.run(example, out=report.append)
    assert (runner.failures, runner.tries > 0) == (0, True), "".join(report)
