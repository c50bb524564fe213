import numpy as np
import pytest
from PIL import Image

import keras_msf as msf
from keras_msf.data.readers.helpers.label_table import LabelTable


def test_a_grey_palette_is_read_only_where_it_agrees_with_its_indices(tmp_path):
    mask = Image.fromarray(np.array([[0, 1]], "uint8"))
    mask.putpalette([0, 0, 0, 1, 1, 1])
    mask.save(tmp_path / "mask.png")
    table = LabelTable({0: 0, 1: 1, 4: 1}, "")
    assert table.read(tmp_path / "mask.png").tolist() == [[0, 1]]
    mask.putpalette([0, 0, 0, 4, 4, 4])
    mask.save(tmp_path / "mask.png")
    with pytest.raises(msf.InputError, match="either could be the ids"):
        table.read(tmp_path / "mask.png")
