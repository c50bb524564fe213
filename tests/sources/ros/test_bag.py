from contextlib import nullcontext

import numpy as np
import pytest

from keras_msf import InputError
from keras_msf.imaging.encoding import encode_png
from keras_msf.sources.ros.bags.reader import Message
from keras_msf.sources.ros.bags.timeline import Timeline
from tests.bags import ALIGNED, COLOUR, DEPTH, Recording, distances, millimetres, read
from tests.support import imported, photo, python, shared, tiled


@pytest.mark.parametrize("kind", ["ros1", "sqlite3", "mcap"])
def test_colour_and_depth_pair_by_their_stamps(tmp_path, kind, capsys):
    bag = Recording(tmp_path, kind)
    for ms in (0, 100, 200, 300):
        bag.image(COLOUR, photo(ms), "rgb8", ms)
        bag.image("/camera/infra1/image_rect_raw", tiled([9]), "mono8", ms)
    for ms in (10, 80, 105, 290):
        bag.compressed(
            f"{DEPTH}/compressedDepth", "16UC1; compressedDepth", bytes(12) + encode_png(millimetres(1000 + ms)), ms
        )
    path = bag.done()
    frames = read(path)
    assert distances(frames) == [1.01, 1.105, None, 1.29]
    np.testing.assert_array_equal(frames["000001_100.100000000"][0], photo(100))
    assert "1 of 4 colour frames have no depth within 50 ms" in capsys.readouterr().err
    assert distances(read(path if kind == "ros1" else next(path.glob("run*")), "required")) == [1.01, 1.105, 1.29]
    assert distances(read(path, depth_topic="none")) == [None] * 4
    with pytest.raises(InputError, match="share a clock"):
        read(path, "required", max_gap_ms=1)


@pytest.mark.parametrize(
    ("colour", "depth", "wanted"),
    [
        ([0, 9, 0, 9], [0, 9, 0, 9], [0, 1, 2, 3]),
        ([0, 5, 0, 5], [0, 5, 6, 7, 0, 5], [0, 1, 4, 5]),
        ([3, 4], [0, 0, 1, 2, 3, 3.5, 4], [4, 6]),
        ([0, 1], [], [None, None]),
        ([0, 1, 2, 3], [0, 3600, 2, 1.999, 3], [0, None, 2, 4]),
        ([0, 19, 2], range(20), [0, 19, 2]),
    ],
)
def test_pairing_survives_odd_stamps_and_a_clock_that_starts_again(colour, depth, wanted):
    def messages(seconds):
        return (
            Message(int(second * 1e9), index * 10**10 // len(seconds), index) for index, second in enumerate(seconds)
        )

    timeline = Timeline(lambda: messages(depth), 50)
    assert [found and found.fields for found in map(timeline.nearest, messages(colour))] == wanted


@pytest.mark.parametrize("kind", ["ros1", "mcap"])
def test_registered_depth_is_chosen_and_other_depth_explained(tmp_path, kind):
    bag = Recording(tmp_path, kind)
    bag.image(COLOUR, photo(0), "rgb8")
    bag.compressed(f"{COLOUR}/compressed", "rgb8; png compressed bgr8", encode_png(photo(1)))
    bag.image(DEPTH, millimetres(1000), "16UC1")
    bag.image(ALIGNED, tiled([2.5], "float32"), "32FC1")
    bag.image("/small/depth", millimetres(1000)[:3], "16UC1")
    bag.image("/other/depth", millimetres(1000), "16UC1", frame="other")
    for topic, focal in ((COLOUR, 600), (DEPTH, 390), (ALIGNED, 601)):
        bag.lens(topic, focal)
    path = bag.done()
    assert distances(read(path)) == [2.5]
    for topic, reason in (
        (DEPTH, "focal length 390"),
        ("/small/depth", "it is 8x3"),
        ("/other/depth", "frame is other"),
    ):
        with pytest.raises(InputError, match=f"{topic} is not registered to {COLOUR}: .*{reason}"):
            read(path, depth_topic=topic)
    assert distances(read(path, depth_topic=DEPTH, assume_registered=True, depth_unit="l515")) == [0.25]


def test_two_cameras_need_a_choice(tmp_path):
    bag = Recording(tmp_path)
    for seed, side in enumerate(["left", "right"]):
        bag.image(f"/{side}/color/image_raw", photo(seed), "rgb8", frame=side)
        bag.image(f"/{side}/depth/image_raw", millimetres(1000 + seed), "16UC1", frame=side)
    path = bag.done()
    with pytest.raises(InputError, match="`rgb_topic=`: /left/color/image_raw, /right/color/image_raw"):
        read(path)
    assert distances(read(path, rgb_topic="/right/color/image_raw")) == [1.001]


def test_realsenses_recorder_stores_its_unit_and_adds_a_field(tmp_path):
    bag = Recording(tmp_path)
    bag.add("/device_0/sensor_0/option/Depth Units/value", "std_msgs/msg/Float32", data=0.0001)
    bag.image("/device_0/sensor_0/Color_0/image/data", photo(0), "rgb8", tail=bytes(4))
    bag.image("/device_0/sensor_0/Depth_0/image/data", millimetres(3000), "mono16", tail=bytes(4))
    assert distances(read(bag.done())) == [0.3]


def test_the_real_bag_is_labelled_from_colour_and_says_why(capsys):
    ((rgb, depth),) = read(shared("data/samples/rosbag/single_depth_color_640x480.bag")).values()
    assert (rgb.shape, rgb[0, 0].tolist(), depth) == ((480, 640, 3), [172, 150, 115], None)
    assert "is not registered" in capsys.readouterr().err


@pytest.mark.parametrize("kind", ["ros1", "sqlite3", "mcap"])
def test_a_bag_without_one_whole_message_is_named(tmp_path, kind):
    bag = Recording(tmp_path, kind)
    bag.image(COLOUR, photo(0), "rgb8")
    path = bag.done()
    file = path if path.is_file() else next(path.glob("run*"))
    file.write_bytes(file.read_bytes()[:200])
    with pytest.raises(InputError, match="cannot be read as a ROS bag"):
        read(path)


@pytest.mark.parametrize(
    ("topic", "frame", "reason"),
    [
        ("/rear/aligned_depth_to_color/image_raw", "rear", "belongs with /rear/color/image_raw"),
        ("/front/depth/image_rect_raw", "front_depth", "its frame is front_depth"),
        ("/front/confidence/confidence_map", "front", "has no depth topic"),
        ("/front/aligned_depth_to_color/image_raw", "front_aligned", None),
    ],
)
def test_matching_intrinsics_are_not_enough(tmp_path, topic, frame, reason):
    bag = Recording(tmp_path)
    for side in ("front", "rear"):
        bag.image(f"/{side}/color/image_raw", photo(0), "rgb8", frame=side)
    bag.image(topic, millimetres(1000), "16UC1", frame=frame)
    for image_topic in ("/front/color/image_raw", topic):
        bag.lens(image_topic, 385)
    with pytest.raises(InputError, match=reason) if reason else nullcontext():
        assert distances(read(bag.done(), "required", rgb_topic="/front/color/image_raw")) == [1]


def test_realsenses_recorder_shows_lenses_apart(tmp_path):
    bag = Recording(tmp_path)
    make = bag.types.types
    for stream, pixels, encoding, x in (("Color", photo(0), "rgb8", 0.059), ("Depth", millimetres(900), "mono16", 0)):
        bag.image(f"/device_0/sensor_0/{stream}_0/image/data", pixels, encoding)
        pose = {
            "translation": make["geometry_msgs/msg/Vector3"](x, 0, 0),
            "rotation": make["geometry_msgs/msg/Quaternion"](0, 0, 0, 1),
        }
        bag.add(f"/device_0/sensor_0/{stream}_0/tf/0", "geometry_msgs/msg/Transform", **pose)
    with pytest.raises(InputError, match="59 mm from the colour's"):
        read(bag.done(), "required")


def test_what_cv_bridge_writes_after_an_empty_first_message(tmp_path):
    bag = Recording(tmp_path)
    bag.image(COLOUR, np.ascontiguousarray(photo(0)[..., ::-1]), "8UC3", 100)
    bag.compressed(f"{COLOUR}/zstd", "zstd", b"")
    bag.compressed(DEPTH, "png", encode_png(millimetres(1000))[:30], 0)
    bag.compressed(DEPTH, "png", encode_png(millimetres(1200)), 100)
    # Only 16UC1 has a prescribed unit.
    with pytest.raises(InputError, match="needs its unit"):
        read(path := bag.done())
    frames = read(path, depth_unit="mm")
    assert distances(frames) == [1.2]
    np.testing.assert_array_equal(frames["000000_100.100000000"][0], photo(0))


def realsense_db3(folder, unit="0.000100", focal=615, baseline=0.0):
    """The topics that the SDK's 2.59 recorder writes, for a wall 4,000 counts away."""
    bag = Recording(folder, "sqlite3")
    if unit:
        bag.add("/device_0/sensor_0/option/Depth_Units/value", "std_msgs/msg/String", data=unit)
    for stream, pixels, encoding, fx, x in (
        ("sensor_0/Depth", millimetres(4000), "mono16", focal, 0),
        ("sensor_1/Color", photo(0), "rgb8", 615, baseline),
    ):
        bag.image(f"/device_0/{stream}_0/image/data", pixels, encoding, frame=stream[9:])
        notes = {
            "camera_info": f"fx={fx};ppx=4;fy={fx};ppy=3;coeffs=0,0",
            "tf/ref_1": f"rotation=1,0;translation={x},0,0",
        }
        for topic, text in notes.items():
            bag.add(f"/device_0/{stream}_0/{topic}", "std_msgs/msg/String", data=text)
    return bag.done()


def test_realsenses_db3_gives_its_unit_and_is_registered(tmp_path):
    assert distances(read(realsense_db3(tmp_path), "required")) == [0.4]


@pytest.mark.parametrize(("change", "reason"), [({"focal": 390}, "focal length 390"), ({"baseline": 0.015}, "15 mm")])
def test_realsenses_db3_shows_unregistered_depth(tmp_path, change, reason):
    with pytest.raises(InputError, match=reason):
        read(realsense_db3(tmp_path, **change), "required")


@pytest.mark.parametrize("unit", [None, "fine", "0"])
def test_a_realsense_unit_that_cannot_be_read_is_asked_for(tmp_path, unit):
    with pytest.raises(InputError, match="`depth_unit=`"):
        read(path := realsense_db3(tmp_path, unit))
    assert distances(read(path, depth_unit="d405")) == [0.4]


@pytest.mark.slow
def test_the_sdks_own_recordings(tmp_path):
    imported("pyrealsense2")
    for name, camera in (("d405", (0.0001, 0, 615)), ("d435", (0.001, 0.015, 390))):
        assert python(shared("cases/record_realsense.py"), tmp_path / f"{name}.db3", *camera).returncode == 0
    assert set(distances(read(tmp_path / "d405.db3", "required"))) == {0.4}
    with pytest.raises(InputError, match="focal length 390"):
        read(tmp_path / "d435.db3", "required")
