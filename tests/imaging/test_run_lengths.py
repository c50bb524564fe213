import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from keras_msf.core import Size
from keras_msf.imaging import run_lengths

MASK = np.array([[0, 0, 0, 0, 0, 0], [0, 0, 1, 1, 1, 0], [0, 0, 1, 1, 1, 0], [1, 0, 0, 0, 0, 0]], bool)
# From label-studio-sdk 2.1.6's mask2rle.
STREAM = [0, 0, 0, 96, 57, 27, 254, 31, 0, 183, 255, 108, 2, 223, 252, 96, 17, 255, 225, 48, 0]


def test_label_studios_own_bytes():
    assert run_lengths.to_bit_stream(MASK) == STREAM
    np.testing.assert_array_equal(run_lengths.from_bit_stream(STREAM, Size(6, 4)), MASK)


def test_only_alpha_counts_and_soft_edges_are_cut_at_half():
    # One literal run of 12 values: an opaque pixel, a faint one, and a transparent white one.
    values = [0, 0, 0, 200, 9, 9, 9, 90, 255, 255, 255, 0]
    bits = f"{12:032b}{7:05b}{2:04b}{3:04b}{7:04b}{15:04b}" + f"001{11:04b}" + "".join(f"{v:08b}" for v in values)
    stream = np.packbits(list(map(int, bits))).tolist()
    assert run_lengths.from_bit_stream(stream, Size(3, 1)).tolist() == [[True, False, False]]


@settings(max_examples=25, derandomize=True, deadline=None)
@given(arrays("bool", (3, 4)), st.sampled_from([1, 3, 130]))
def test_any_mask_comes_back(cells, zoom):
    mask = cells.repeat(zoom, 0).repeat(zoom, 1)
    np.testing.assert_array_equal(run_lengths.from_bit_stream(run_lengths.to_bit_stream(mask), Size.of(mask)), mask)
    np.testing.assert_array_equal(run_lengths.from_runs(run_lengths.to_runs(mask), Size.of(mask)), mask)


@pytest.mark.parametrize(("stream", "message"), [(STREAM[:9], "cut short"), ([255, *STREAM[1:]], "not of a 6x4")])
def test_damaged_streams_are_refused(stream, message):
    with pytest.raises(ValueError, match=message):
        run_lengths.from_bit_stream(stream, Size(6, 4))
