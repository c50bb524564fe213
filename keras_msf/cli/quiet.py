"""Keeping libraries' own logging out of the command line's output."""

import os

import cv2

from keras_msf.cli import status
from keras_msf.core.threads import limited_cores

# OpenCV's numbers for them, which its Python module does not name.
_AVX2, _AVX512 = 11, 13


def silence_opencv() -> None:
    """Our own messages say when a video or camera fails."""
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")
    if "OPENCV_LOG_LEVEL" not in os.environ:
        # 0 is silent. A ROS system's older OpenCV has the function at its top level.
        getattr(cv2.utils, "logging", cv2).setLogLevel(0)


def start_tensorflow() -> None:
    """Import TensorFlow silently, unless the user has chosen a log level."""
    # Only training runs on other back ends.
    os.environ["KERAS_BACKEND"] = "tensorflow"
    if cv2.checkHardwareSupport(_AVX2) and not cv2.checkHardwareSupport(_AVX512):
        # TensorFlow turns oneDNN on for Intel's newer desktop CPUs, where its convolutions are far slower.
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
    if quota := limited_cores():
        for name in ("TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS"):
            os.environ.setdefault(name, str(quota))
    if "TF_CPP_MIN_LOG_LEVEL" in os.environ:
        return
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
    # Its libraries log as they load, before they read that setting.
    standard_error = os.dup(2)
    status.announce("Starting TensorFlow")
    try:
        with open(os.devnull, "w") as nowhere:  # noqa: PTH123
            os.dup2(nowhere.fileno(), 2)
        import tensorflow as tf

        tf.config.list_physical_devices()
    finally:
        os.dup2(standard_error, 2)
        os.close(standard_error)
        status.announce()
    tf.get_logger().setLevel("ERROR")
