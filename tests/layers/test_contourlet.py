import numpy as np
import pytest
import tensorflow as tf

from keras_msf import layers
from keras_msf.layers.contourlet import filter_channels
from keras_msf.layers.contourlet_filters import directional_filters
from keras_msf.models.backbones.resnet import max_pool
from tests.support import noise, shared


@pytest.fixture
def toolbox():
    """Outputs of the MATLAB toolbox by the transform's authors."""
    return np.load(shared("reference/nsct.npz"))


def test_pyramid_matches_the_toolbox(toolbox):
    bands = layers.NSCT(levels=2, directions=1, dtype="float64")(toolbox["image"][None, ..., None]).numpy()[0]
    for index, name in enumerate(("pyramid_low", "pyramid_fine", "pyramid_coarse")):
        np.testing.assert_allclose(bands[..., index], toolbox[name], atol=1e-8)


def test_directional_tree_matches_the_toolbox(toolbox):
    image = tf.constant(toolbox["image"][None, ..., None])
    wedges = directional_filters((toolbox["fan_0"], toolbox["fan_1"]), 4)
    bands = [filter_channels(image, wedge, periodic=True)[0, ..., 0] for wedge in wedges]
    np.testing.assert_allclose(bands, toolbox["directions"], atol=1e-8)


@pytest.mark.parametrize(("levels", "directions"), [(1, 4), (2, 2), (3, 4)])
@pytest.mark.parametrize("size", [(16, 16), (15, 9), (3, 2)])
def test_inverse_rebuilds_the_input(levels, directions, size):
    x = noise(2, *size, 3)
    bands = layers.NSCT(levels, directions)(x)
    np.testing.assert_allclose(layers.InverseNSCT(levels, directions)(bands), x, atol=2e-5)


def test_four_orientations_land_in_four_bands():
    rows, columns = np.mgrid[:64, :64]
    strongest = set()
    for down, across in ((24, 10), (24, -10), (10, 24), (-10, 24)):
        stripes = np.cos(2 * np.pi * (down * rows + across * columns) / 64).astype("float32")
        energy = (layers.NSCT()(stripes[None, ..., None]).numpy()[0, ..., 1:] ** 2).mean((0, 1))
        assert energy.max() > 0.6 * energy.sum()
        strongest.add(energy.argmax())
    assert len(strongest) == 4


@pytest.mark.parametrize("band", range(5))
def test_pooling_takes_every_second_sample_of_the_transform(band):
    x = noise(1, 41, 44, 2)
    pooling = layers.NSCTPooling(detail_channels=2)
    pooling(x)
    pooling.mix.set_weights([np.eye(2).reshape(1, 1, 2, 2), np.zeros(2)])
    # The bias lifts the band clear of the ReLU.
    pooling.project.set_weights([np.eye(10)[None, None, :, 2 * band : 2 * band + 2], np.full(2, 10)])
    wanted = layers.NSCT()(x)[:, ::2, ::2, 2 * band : 2 * band + 2]
    np.testing.assert_allclose(pooling(x)[:, 5:-5, 5:-5] - 10, wanted[:, 5:-5, 5:-5], atol=1e-5)


def test_pooling_with_the_maximum_starts_as_resnets_own():
    x = np.abs(noise(1, 7, 10, 3))
    np.testing.assert_allclose(layers.NSCTPooling(include_max=True)(x), max_pool(x), atol=1e-6)


def test_other_numbers_of_directions_are_refused():
    with pytest.raises(ValueError, match="directions must be one of"):
        layers.NSCT(directions=8)
