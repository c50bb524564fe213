"""ROS bags, and the decoding of ROS image messages."""
