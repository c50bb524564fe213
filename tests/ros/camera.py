"""Start the node with real rclpy, play a camera to it, and save what it publishes. test_robot.py runs this.

python camera.py FOLDER ROS_ARGUMENT...    (in a network namespace, because discovery reaches other hosts)

FOLDER has frame.npz, with `rgb` and 16-bit `depth`. Depth goes raw, and colour as a PNG on /camera/image/compressed.
"""

import array
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import rclpy
from rclpy.qos import qos_profile_sensor_data
from sensor_msgs.msg import CameraInfo, CompressedImage, Image, PointCloud2

from keras_msf.imaging.encoding import encode_png

folder = Path(sys.argv[1])
rgb, counts = (np.load(folder / "frame.npz")[name] for name in ("rgb", "depth"))
height, width = counts.shape
colour = CompressedImage(format="rgb8; png compressed bgr8", data=array.array("B", encode_png(rgb)))
depth = Image(width=width, height=height, step=2 * width, encoding="16UC1", data=array.array("B", counts.tobytes()))
lens = CameraInfo(width=width, height=height, k=[100.0, 0.0, width / 2, 0.0, 100.0, height / 2, 0.0, 0.0, 1.0])

rclpy.init(args=[])
node, received = rclpy.create_node("camera"), {}
topics = {"camera/image/compressed": colour, "depth/image_raw": depth, "color/camera_info": lens}
# The node must match both kinds of publisher.
publishers = {
    type(message): node.create_publisher(type(message), topic, qos_profile_sensor_data if message is depth else 5)
    for topic, message in topics.items()
}
for name in ("mask", "confidence", "overlay", "points"):
    node.create_subscription(
        PointCloud2 if name == "points" else Image,
        f"segmentation/{name}",
        lambda message, name=name: received.setdefault(message.header.stamp.sec, {}).update({name: message}),
        qos_profile_sensor_data,
    )


def exchange():
    """Repeat the frame with new stamps, until one stamp has every answer."""
    for stamp in range(1, 1000):
        for message in topics.values():
            message.header.stamp.sec, message.header.frame_id = stamp, "optical"
            publishers[type(message)].publish(message)
        end = time.monotonic() + 0.1
        while time.monotonic() < end:
            rclpy.spin_once(node, timeout_sec=0.02)
        for answered, answers in received.items():
            if len(answers) == 4:
                assert 1 <= answered <= stamp
                assert {message.header.frame_id for message in answers.values()} == {"optical"}
                return answers
        assert process.poll() is None
    sys.exit("The node did not answer.")


with subprocess.Popen([sys.executable, "-m", "keras_msf.ros", "--ros-args", *sys.argv[2:]]) as process:
    try:
        found = exchange()
    finally:
        process.terminate()
fields = [(field.name, field.offset, field.datatype) for field in found["points"].fields]
assert fields == [("x", 0, 7), ("y", 4, 7), ("z", 8, 7), ("label", 12, 6)]
arrays = {name: np.reshape(message.data, (message.height, message.width, -1)) for name, message in found.items()}
np.savez(folder / "published.npz", **arrays)
sys.exit(process.returncode)
