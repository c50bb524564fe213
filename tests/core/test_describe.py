import json
import zipfile

import pytest

from keras_msf.core import Classes, DepthUse, catalog


@pytest.mark.parametrize(
    ("class_name", "arguments", "expected"),
    [
        ("MSFNet", {"depth": 4}, DepthUse.REQUIRED),
        ("SegNet", {"depth": [2, 2]}, DepthUse.UNUSED),
        ("WrappedNetwork", {"depth": "optional"}, DepthUse.OPTIONAL),
        ("MSFNetFast", {"use_depth": False}, DepthUse.UNUSED),
    ],
)
def test_the_use_of_depth_is_not_confused_with_a_number_of_layers(tmp_path, class_name, arguments, expected):
    config = {"format_version": 1, "size": [64, 48], **Classes.of(2).to_json(), **arguments}
    with zipfile.ZipFile(tmp_path / "model.keras", "w") as archive:
        archive.writestr("config.json", json.dumps({"class_name": class_name, "config": config}))
    assert catalog.describe(tmp_path / "model.keras").depth is expected
