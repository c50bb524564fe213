"""The ament_python package. It holds only the launch file and a script that starts the node."""

from setuptools import setup

NAME = "keras_msf_ros"

setup(
    name=NAME,
    version="0.1.0",
    packages=[],
    data_files=[
        ("share/ament_index/resource_index/packages", [f"resource/{NAME}"]),
        (f"share/{NAME}", ["package.xml"]),
        (f"share/{NAME}/launch", ["launch/segmentation.launch.py"]),
        # An entry point would be tied to colcon's Python, which cannot import from a virtual environment.
        (f"lib/{NAME}", ["scripts/segmentation"]),
    ],
)
