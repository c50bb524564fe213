import pytest

import keras_msf as msf
from keras_msf.core.frame import Size


@pytest.mark.parametrize("text", ["640", "640x0", "-1x4", "640*480", "9000x9000"])
def test_bad_sizes_are_refused(text):
    with pytest.raises(msf.InputError):
        Size.parse(text)
