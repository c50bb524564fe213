import numpy as np

from keras_msf import layers

HEIGHT, WIDTH = 24, 32
# Rays of a 63 degree lens, through pixel centres.
ACROSS, DOWN = np.meshgrid(*((np.arange(n) - (n - 1) / 2) * 2 * 0.617 / WIDTH for n in (WIDTH, HEIGHT)))


def geometry_of(metres):
    return layers.DepthGeometry()(metres.astype("float32")[None, ..., None]).numpy()[0]


def test_a_slanted_plane_gives_its_normal_at_any_distance():
    normal = np.array([2, -3, 6]) / 7
    for distance in (0.5, 40):
        channels = geometry_of(distance / (normal[0] * ACROSS + normal[1] * DOWN + normal[2]))
        np.testing.assert_allclose(channels[1:-1, 1:-1, 3:] - normal, 0, atol=1e-3)


def test_a_floor_has_one_height_and_holes_are_zero():
    channels = geometry_of(np.where(DOWN > 0, 1.2 / DOWN, 0))
    np.testing.assert_allclose(channels[12:, :, 2], 2 * np.tanh(1.2 / 2), atol=1e-5)
    np.testing.assert_allclose(channels[13:-1, 1:-1, 3:] - [0, 1, 0], 0, atol=1e-3)
    assert not channels[:12].any()
    # The row beside the hole has no normal.
    assert not channels[12, :, 3:].any()


def test_dropout_spoils_the_stated_shares_in_training_only():
    depth, dropout = np.full((600, HEIGHT, WIDTH, 1), 2, "float32"), layers.DepthDropout(absent=0.2, spoilt=0.3)
    depth[:, 0, 0] = 4
    np.testing.assert_array_equal(dropout(depth), depth)
    seen = dropout(depth, training=True).numpy()
    absent, whole = (np.mean(same.all((1, 2, 3))) for same in (seen == 0, seen == depth))
    np.testing.assert_allclose([absent, whole], [0.2, 0.5], atol=0.06)
    assert np.abs(seen / depth - 1)[seen > 0].max() <= 0.0101
