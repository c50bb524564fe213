"""The ROS 2 node: `python -m keras_msf.ros --ros-args -p model:=MODEL`. Only `node.py` imports rclpy."""
