"""Writing and reading small ROS bags."""

import numpy as np
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_typestore

from keras_msf.sources import open_stream
from keras_msf.sources.stream import Request
from tests.support import tiled

COLOUR, DEPTH = "/camera/color/image_raw", "/camera/depth/image_rect_raw"
ALIGNED = "/camera/aligned_depth_to_color/image_raw"


class Recording:
    """Writes a bag. Messages are recorded in the order given, well after they were stamped."""

    def __init__(self, folder, kind="ros1", compression=None):
        self.ros1, self.links, self.clock = kind == "ros1", {}, 500 * 10**9
        self.types = get_typestore(Stores.ROS1_NOETIC if self.ros1 else Stores.ROS2_JAZZY)
        folder.mkdir(parents=True, exist_ok=True)
        self.path = folder / ("run.bag" if self.ros1 else "run")
        if self.ros1:
            self.bag = rosbag1.Writer(self.path)
        else:
            self.bag = rosbag2.Writer(self.path, version=9, storage_plugin=rosbag2.StoragePlugin[kind.upper()])
        if compression and self.ros1:
            self.bag.set_compression(rosbag1.Writer.CompressionFormat[compression])
        elif compression:
            self.bag.set_compression(rosbag2.CompressionMode[compression], rosbag2.CompressionFormat.ZSTD)
        self.bag.open()

    def add(self, topic, name, ms=0, frame="optical", tail=b"", **fields):
        make = self.types.types
        if name.startswith("sensor"):
            stamp = make["builtin_interfaces/msg/Time"](100 + ms // 1000, ms % 1000 * 10**6)
            fields["header"] = make["std_msgs/msg/Header"](*[0] * self.ros1, stamp, frame)
        if topic not in self.links:
            self.links[topic] = self.bag.add_connection(topic, name, typestore=self.types)
        serialise = self.types.serialize_ros1 if self.ros1 else self.types.serialize_cdr
        self.clock += 10**8
        self.bag.write(self.links[topic], self.clock, bytes(serialise(make[name](**fields), name)) + tail)

    def image(self, topic, pixels, encoding, ms=0, **options):
        data = pixels.view("uint8").ravel()
        layout = {"height": len(pixels), "width": pixels.shape[1], "step": len(data) // len(pixels), "is_bigendian": 0}
        self.add(topic, "sensor_msgs/msg/Image", ms, encoding=encoding, data=data, **layout, **options)

    def compressed(self, topic, form, content, ms=0):
        self.add(topic, "sensor_msgs/msg/CompressedImage", ms, format=form, data=np.frombuffer(content, "uint8"))

    def lens(self, image_topic, focal, width=8, height=6):
        arrays = {
            "d": np.zeros(5),
            "k": np.array([focal, 0, 4, 0, focal, 3, 0, 0, 1.0]),
            "r": np.zeros(9),
            "p": np.zeros(12),
        }
        fields = {name.upper() if self.ros1 else name: value for name, value in arrays.items()}
        fields |= {"height": height, "width": width, "distortion_model": "", "binning_x": 0, "binning_y": 0}
        region = self.types.types["sensor_msgs/msg/RegionOfInterest"](0, 0, 0, 0, False)
        self.add(f"{image_topic.rpartition('/')[0]}/camera_info", "sensor_msgs/msg/CameraInfo", roi=region, **fields)

    def done(self):
        self.bag.close()
        return self.path


def read(path, model_depth="optional", **options):
    with open_stream(str(path), Request(model_depth, **options)) as stream:
        return {frame.name: frame.read() for frame in stream.frames}


def distances(frames):
    return [None if depth is None else round(float(depth[0, 0]), 4) for _, depth in frames.values()]


def millimetres(value):
    return tiled([value], "uint16")
