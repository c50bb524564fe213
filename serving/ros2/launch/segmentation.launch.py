"""ros2 launch keras_msf_ros segmentation.launch.py model:=MODEL color:=TOPIC depth:=TOPIC camera_info:=TOPIC"""

from launch import LaunchContext, LaunchDescription
from launch.actions import DeclareLaunchArgument, OpaqueFunction
from launch.substitutions import LaunchConfiguration
from launch_ros.actions import Node

TOPICS = {"color": "color/image_raw", "depth": "depth/image_raw", "camera_info": "color/camera_info"}
PARAMETERS = {
    "color_transport": "raw or compressed",
    "depth_transport": "raw, compressedDepth, compressed or none",
    "depth_unit": "mm, m, or metres per count",
    "max_gap_ms": "How far apart the stamps of colour and depth may be",
    "depth_timeout": "Seconds without depth before colour is used alone",
    "assume_registered": "Use depth even if its frame_id differs from the colour's",
    "min_confidence": "From 0 to 1. Less confident pixels become void",
    "rotate": "Clockwise degrees that make the image upright",
    "live": "Treat repeated images as a frozen camera",
    "threads": "CPU threads",
    "delegate": "For .tflite: gpu, npu or a delegate's library. For .onnx: cpu, cuda or tensorrt",
    "use_sim_time": "Use the simulator's clock",
}


def start(context: LaunchContext) -> list[Node]:
    # An empty argument is left out, so that the node's own default applies.
    given = [name for name in ("model", *PARAMETERS) if LaunchConfiguration(name).perform(context)]
    node = Node(
        package="keras_msf_ros",
        executable="segmentation",
        parameters=[{name: LaunchConfiguration(name) for name in given}],
        remappings=[(topic, LaunchConfiguration(name)) for name, topic in TOPICS.items()],
        output="screen",
    )
    return [node]


def generate_launch_description() -> LaunchDescription:
    arguments = [
        DeclareLaunchArgument("model", description="An exported file, or grpc://HOST:PORT/NAME"),
        *(DeclareLaunchArgument(name, default_value=topic, description="A topic") for name, topic in TOPICS.items()),
        *(DeclareLaunchArgument(name, default_value="", description=text) for name, text in PARAMETERS.items()),
    ]
    return LaunchDescription([*arguments, OpaqueFunction(function=start)])
