import pytest

from keras_msf.core import InputError, as_input_error


@pytest.mark.parametrize("cause", ["bad header", "bad header."])
def test_a_cause_from_a_library_ends_in_one_full_stop(cause):
    with pytest.raises(InputError) as raised, as_input_error((OSError,), "a.png is damaged", "Copy it again."):
        raise OSError(cause)
    assert str(raised.value) == "a.png is damaged: bad header. Copy it again."
