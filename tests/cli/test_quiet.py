import os
from unittest import mock

import cv2
import pytest

from keras_msf.cli.quiet import start_tensorflow


@pytest.mark.parametrize(
    ("features", "chosen", "wanted"),
    [({"AVX2"}, None, "0"), ({"AVX2"}, "1", "1"), ({"AVX2", "AVX512F"}, None, None), ({"NEON"}, None, None)],
)
def test_onednn_is_off_where_its_convolutions_are_slow(monkeypatch, features, chosen, wanted):
    monkeypatch.setattr(cv2, "checkHardwareSupport", lambda number: cv2.getHardwareFeatureName(number) in features)
    settings = {"TF_CPP_MIN_LOG_LEVEL": "3"} | ({"TF_ENABLE_ONEDNN_OPTS": chosen} if chosen else {})
    with mock.patch.dict(os.environ, settings, clear=True):
        start_tensorflow()
        assert os.environ.get("TF_ENABLE_ONEDNN_OPTS") == wanted
