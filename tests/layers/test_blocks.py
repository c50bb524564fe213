"""Cases worked by hand."""

import cv2
import numpy as np
import pytest

from keras_msf import layers
from tests.support import noise, perturb


def kernel_shapes(layer):
    return [tuple(weight.shape) for weight in layer.weights if weight.name == "kernel"]


def test_asymmetric_convolution_reaches_five_by_five():
    impulse = np.zeros((1, 9, 9, 1), "float32")
    impulse[0, 4, 4] = 1
    layer = layers.AsymmetricConv(1)
    layer(impulse)
    layer.blocks[0].conv.kernel.assign(np.reshape([1, 2, 3, 4, 5], (5, 1, 1, 1)))
    layer.blocks[1].conv.kernel.assign(np.reshape([1, 1, 2, 1, 3], (1, 5, 1, 1)))
    wanted = np.pad(np.outer([5, 4, 3, 2, 1], [3, 1, 2, 1, 1]), 2)
    np.testing.assert_allclose(layer(impulse)[0, ..., 0], wanted, rtol=1e-4)


def test_strided_convolution_is_centred_on_even_pixels():
    x = np.abs(noise(1, 6, 7, 1))
    block = layers.ConvBlock(1, strides=2, use_norm=False)
    block(x)
    block.conv.kernel.assign(np.pad([[1]], 1).reshape(3, 3, 1, 1))
    np.testing.assert_array_equal(block(x), x[:, ::2, ::2])


def test_blocks_that_share_an_initialiser_start_differently():
    first = layers.ConvBlock(4)
    second = layers.ConvBlock(4, kernel_initializer=first.kernel_initializer)
    assert not np.allclose(first(noise(1, 3, 3, 4)), second(noise(1, 3, 3, 4)))


def test_folding_keeps_the_result_and_can_be_repeated():
    x = noise(2, 5, 5, 3)
    block = layers.ConvBlock(4, separable=True)
    block(x)
    perturb(block)
    wanted = block(x)
    for _ in range(2):
        block.fold()
        np.testing.assert_allclose(block(x), wanted, atol=1e-5)


def test_clfmf_appends_the_pooled_input_to_the_main_branch():
    x = np.arange(9, dtype="float32").reshape(1, 3, 3, 1)
    layer = layers.CLFMF((4, 3), 1)
    layer(x)
    layer.side.conv.kernel.assign([[[[2.0]]]])
    assert layer(x).shape == (1, 2, 2, 4)
    np.testing.assert_allclose(layer(x)[0, ..., 3], [[8, 10], [14, 16]], rtol=1e-4)


def test_drm_narrows_in_three_steps():
    layer = layers.DRM(64)
    layer(noise(1, 2, 2, 512))
    assert kernel_shapes(layer) == [(1, 1, 512, 128), (3, 3, 128, 128), (1, 1, 128, 64)]


def test_mpm_shares_out_every_channel():
    layer = layers.MPM()
    layer.build((None, 15, 20, 2048))
    assert [pyramid.pointwise.conv.kernel.shape[2] for pyramid in layer.pyramids] == [341, 341, 342, 341, 341, 342]


def test_aspp_looks_at_its_rate_and_at_the_whole_map():
    impulse = np.zeros((1, 9, 9, 1), "float32")
    impulse[0, 4, 4] = 81
    layer = layers.ASPP(1, rates=[3])
    layer(impulse)
    for block in (layer.pointwise, layer.pooled, *layer.dilated):
        block.conv.kernel.assign(np.ones(block.conv.kernel.shape))
    merged, dilated = layer(impulse).numpy()[0].transpose(2, 0, 1)
    np.testing.assert_allclose(merged, impulse[0, ..., 0] + 1, rtol=1e-4)
    assert np.argwhere(dilated > 0).tolist() == [[row, column] for row in (1, 4, 7) for column in (1, 4, 7)]


def test_learned_upsampling_starts_as_bilinear():
    x = noise(1, 5, 7, 2)
    wanted = cv2.resize(x[0], (14, 10), interpolation=cv2.INTER_LINEAR)
    np.testing.assert_allclose(layers.LearnedUpsampling()(x)[0, 1:-1, 1:-1], wanted[1:-1, 1:-1], atol=1e-5)


def test_unpooling_puts_values_at_the_first_maximum():
    source = np.array([[0, 1, 5, 5, 2], [3, 2, 5, 0, 4]], "float32").reshape(1, 2, 5, 1)
    values = np.array([7, 8, 9], "float32").reshape(1, 1, 3, 1)
    assert layers.MaxUnpooling()([values, source]).numpy()[0, ..., 0].tolist() == [[0, 0, 8, 0, 0], [7, 0, 0, 0, 9]]


def test_token_dropout_hides_whole_cells_and_leaves_the_rest_unscaled():
    x, dropout = np.ones((8, 20, 20, 3), "float32"), layers.TokenDropout(0.25)
    sums = dropout(x, training=True).numpy().sum(-1)
    assert set(np.unique(sums)) == {0, 3}
    assert np.mean(sums == 0) == pytest.approx(0.25, abs=0.03)
    np.testing.assert_array_equal(dropout(x), x)
