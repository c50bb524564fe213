import numpy as np
import pytest

import keras_msf as msf
from keras_msf.core.depth import to_millimetres
from keras_msf.core.frame import Size
from keras_msf.data import rooms
from keras_msf.runtime.segmenter import Result

LENS = msf.Intrinsics(256, 256, 159.5, 119.5)
BALL, RADIUS = np.array([0.9, 0.3, 2.5]), 0.4


@pytest.fixture(scope="module")
def scene():
    """A level camera, 1.2 m above a floor and 5 m from a wall, with a crate and a ball. The renderer's y is up."""
    view, grey = rooms._View(Size(320, 240), yaw=0, pitch=0), np.full(3, 0.5)
    view.add_box((-9, -9, 5), (9, 9, 6), 0, grey)
    view.add_box((-9, -2, -9), (9, -1.2, 9), 1, grey)
    view.add_box((-1.5, -1.2, 3), (-0.5, -0.4, 4), 4, grey)
    view.add_ball(BALL, RADIUS, grey)
    return Result(view.labels, None, np.uint8(255 * view.colours), rooms.CLASSES), view.depth


def test_points_lie_on_the_surfaces(scene):
    cloud = msf.point_cloud(*scene, LENS)
    np.testing.assert_allclose(cloud.points[cloud.labels == 0, 2], 5, atol=1e-5)
    np.testing.assert_allclose(cloud.points[cloud.labels == 1, 1], 1.2, atol=1e-5)
    from_centre = np.linalg.norm(cloud.points[cloud.labels == 5] - BALL * [1, -1, 1], axis=1)
    np.testing.assert_allclose(from_centre, RADIUS, atol=1e-5)


def test_nearest_distances_are_the_scenes(scene):
    result, depth = scene
    nearest = msf.point_cloud(result, to_millimetres(depth), LENS, "mm").nearest(least_points=1)
    lowest_ray = 119.5 / 256
    expected = {
        "ball": np.linalg.norm(BALL) - RADIUS,
        "floor": np.hypot(1.2, 1.2 / lowest_ray),
        "crate": np.linalg.norm([0.5, 0.4, 3]),
        "wall": 5,
    }
    assert (list(nearest), nearest) == (list(expected), pytest.approx(expected, abs=0.004))


def test_holes_give_no_points_and_specks_are_ignored(scene):
    result, depth = scene[0], scene[1].copy()
    depth[result.labels == 5], depth[0, :3] = np.nan, 0.5
    cloud = msf.point_cloud(result, depth, LENS)
    assert ("ball" in cloud.nearest(), cloud.nearest(least_points=3)["wall"] < 0.7) == (False, True)
    assert cloud.nearest()["wall"] == pytest.approx(5, abs=0.001)
    assert cloud.nearest(least_points=4)["wall"] == pytest.approx(5, abs=0.001)


@pytest.mark.parametrize(("width", "height", "speck"), [(32, 24, 1), (640, 480, 4), (1920, 1080, 11)])
def test_a_speck_is_ignored_and_a_thin_cable_is_not(width, height, speck):
    """The larger specks are one wrong pixel of a 176x128 output, upsampled to the frame."""
    labels, depth = np.zeros((height, width), np.uint8), np.full((height, width), 4, np.float32)
    labels[:speck, :speck], depth[-1, -1] = 1, 0.3
    labels[height // 2, width // 3 : width // 2], depth[height // 2, width // 3 : width // 2] = 2, 1
    result = Result(labels, None, np.zeros((height, width, 3), np.uint8), msf.Classes.of(["wall", "person", "cable"]))
    nearest = msf.point_cloud(result, depth, (width, width, width / 2, height / 2)).nearest()
    assert nearest == pytest.approx({"cable": 1, "wall": 4}, abs=0.02)


@pytest.mark.parametrize("wall", ["wall", "void"])
def test_void_points_are_still_an_obstacle(scene, wall):
    labels = np.where(scene[0].labels == 5, 255, scene[0].labels).astype(np.uint8)
    result = Result(labels, None, scene[0].rgb, msf.Classes.of([wall, *"bcdef"]))
    nearest = msf.point_cloud(result, scene[1], LENS).nearest()
    assert next(iter(nearest.items())) == ("void", pytest.approx(np.linalg.norm(BALL) - RADIUS, abs=0.004))


def test_the_ply_file(scene, tmp_path):
    result = Result(scene[0].labels, None, scene[0].rgb, msf.Classes.of(["a\nend_header", *"bcde", "café"]))
    cloud = msf.point_cloud(result, scene[1], LENS)
    cloud.save_ply(tmp_path / "scene.ply")
    header, _, body = (tmp_path / "scene.ply").read_bytes().partition(b"\nend_header\n")
    assert header.decode("ascii").splitlines()[7:10] == [
        'comment label 5 "caf\\u00e9"',
        "element vertex 76800",
        "property float x",
    ]
    vertices = np.frombuffer(body, [("point", "<f4", 3), ("colour", "u1", 3), ("label", "u1")])
    np.testing.assert_array_equal(vertices["point"], cloud.points)
    np.testing.assert_array_equal(vertices["colour"], np.array(result.classes.colours)[result.labels.ravel()])
    np.testing.assert_array_equal(vertices["label"], result.labels.ravel())


@pytest.mark.parametrize("lens", [(512, 512, 319.5, 239.5), (256, 159.5, 256, 119.5), (0, 256, 159.5, 119.5)])
def test_intrinsics_of_another_size_or_order_are_refused(scene, lens):
    with pytest.raises(msf.InputError, match="cannot be fx, fy, cx and cy"):
        msf.point_cloud(*scene, lens)
