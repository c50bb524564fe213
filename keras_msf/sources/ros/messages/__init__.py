"""Decoding ROS image messages, from a bag or a live topic. Nothing here imports rosbags."""
