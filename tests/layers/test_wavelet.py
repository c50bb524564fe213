import numpy as np
import pytest
import pywt

from keras_msf import layers
from tests.support import noise, perturb


def test_one_block_by_the_papers_equations():
    block = np.array([[1, 2], [4, 8]], "float32").reshape(1, 2, 2, 1)
    assert layers.DWT()(block).numpy().ravel().tolist() == [15, 9, 5, 3]


@pytest.mark.parametrize("size", [(8, 6), (15, 20), (7, 5), (1, 1)])
def test_matches_pywavelets_and_inverts(size):
    x = noise(2, *size, 3)
    low, (horizontal, vertical, diagonal) = pywt.dwt2(x, "haar", mode="zero", axes=(1, 2))
    bands = layers.DWT()(x)
    np.testing.assert_allclose(bands, 2 * np.concatenate([low, -horizontal, -vertical, diagonal], -1), atol=1e-5)
    np.testing.assert_allclose(layers.IWT(*size)(bands), x, atol=1e-6)


def test_iwt_refuses_what_no_dwt_gives():
    with pytest.raises(ValueError, match="divide by 4"):
        layers.IWT()(noise(1, 2, 2, 6))
    with pytest.raises(ValueError, match="cannot give an image of length 9"):
        layers.IWT(9, 4)(noise(1, 2, 2, 4))


def test_dwt_block_starts_as_average_pooling():
    x = np.abs(noise(1, 4, 6, 3))
    np.testing.assert_allclose(layers.DWTBlock()(x), x.reshape(1, 2, 2, 3, 2, 3).mean((2, 4)), atol=1e-6)


@pytest.mark.parametrize("fusion", [layers.WaveletFusion, layers.SEFusion, layers.AddFusion])
def test_a_new_fusion_returns_the_rgb_stream(fusion):
    rgb = noise(2, 15, 20, 8)
    np.testing.assert_allclose(fusion()([rgb, noise(2, 15, 20, 8, seed=1)]), rgb, atol=1e-6)


def test_wavelet_fusion_gates_each_sub_band_of_both_streams():
    rgb, depth = noise(1, 6, 8, 2), noise(1, 6, 8, 2, seed=1)
    fusion = layers.WaveletFusion()
    fusion([rgb, depth])
    gates = np.array([[1.5, 0.2], [0.4, 1.0], [0.9, 1.9], [0.1, 0.6]])
    fusion.depth_scale.assign([1, 1])
    fusion.excite.bias.assign(np.log(gates / (2 - gates)).ravel())

    (rgb_low, rgb_details), (depth_low, depth_details) = (pywt.dwt2(x, "haar", axes=(1, 2)) for x in (rgb, depth))
    details = tuple((a + b) * gate for a, b, gate in zip(rgb_details, depth_details, gates[1:], strict=True))
    wanted = pywt.idwt2(((rgb_low + depth_low) * gates[0], details), "haar", axes=(1, 2))
    np.testing.assert_allclose(fusion([rgb, depth]), wanted, atol=1e-5)


def test_gates_depend_on_their_own_frame_only():
    streams = [noise(3, 4, 4, 8), noise(3, 4, 4, 8, seed=1)]
    fusion = layers.WaveletFusion()
    fusion(streams)
    perturb(fusion)
    np.testing.assert_allclose(fusion(streams)[:1], fusion([x[:1] for x in streams]), atol=1e-6)
