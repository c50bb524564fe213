"""The node's topics and threads. ROS's executor only stores messages, so it keeps up however slow the model is."""

import logging
import os
import threading
import time
from contextlib import ExitStack
from dataclasses import fields
from pathlib import Path
from typing import Any

import rclpy
from rcl_interfaces.msg import ParameterDescriptor
from rclpy.clock import Clock, ClockType
from rclpy.executors import SingleThreadedExecutor
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from rclpy.qos_overriding_options import QoSOverridingOptions
from rclpy.signals import SignalHandlerOptions
from sensor_msgs.msg import CameraInfo, CompressedImage, Image, PointCloud2, PointField

from keras_msf.core import Classes, logger
from keras_msf.ros.messages import POINT_FIELDS
from keras_msf.ros.pairing import Pairing
from keras_msf.ros.parameters import Parameters, with_parameter_names
from keras_msf.ros.pipeline import OUTPUTS, WARNING_SECONDS, Pipeline

_POLL_SECONDS, _DISCOVERY_SECONDS = 0.1, 0.5
_QUEUE_LENGTH = 5


class _RosHandler(logging.Handler):
    def __init__(self, node: Any) -> None:
        super().__init__()
        self._logger = node.get_logger()

    def emit(self, record: logging.LogRecord) -> None:
        text = with_parameter_names(record.getMessage())
        # rclpy allows one severity for each line of source.
        if record.levelno >= logging.WARNING:
            self._logger.warning(text)
        else:
            self._logger.info(text)


def _subscribe(node: Any, kind: Any, topic: str, callback: Any) -> None:
    """Subscribe as reliably as the topic's publishers allow, and again whenever that changes.

    A reliable subscriber gets nothing from a best-effort publisher. A best-effort one loses every image that lacks a
    single fragment, which under load is many.
    """
    resolved, subscription = node.resolve_topic_name(topic), None

    def match_publishers() -> None:
        nonlocal subscription
        offered = {info.qos_profile.reliability for info in node.get_publishers_info_by_topic(resolved)}
        wanted = (
            ReliabilityPolicy.RELIABLE if offered == {ReliabilityPolicy.RELIABLE} else ReliabilityPolicy.BEST_EFFORT
        )
        if subscription is not None:
            if subscription.qos_profile.reliability == wanted:
                return
            node.destroy_subscription(subscription)
        subscription = node.create_subscription(
            kind, topic, callback, QoSProfile(depth=_QUEUE_LENGTH, reliability=wanted)
        )

    match_publishers()
    node.create_timer(_DISCOVERY_SECONDS, match_publishers, clock=Clock(clock_type=ClockType.STEADY_TIME))


class Segmentation:
    def __init__(self, node: Any) -> None:
        self._node = node
        parameters = Parameters(**{field.name: self._declare(field) for field in fields(Parameters)})
        segmenter = parameters.open_segmenter()
        self._pairing = Pairing(parameters.max_gap_ms, parameters.depth_timeout)
        self._topic = self._subscribe_images("color", parameters.color_transport, self._pairing.add_colour)
        self._pipeline = Pipeline(segmenter, parameters, self._topic)
        inputs = self._topic
        if parameters.depth_transport != "none":
            inputs += f" with {self._subscribe_images('depth', parameters.depth_transport, self._pairing.add_depth)}"
            _subscribe(node, CameraInfo, "color/camera_info", lambda info: setattr(self._pipeline, "camera_info", info))
        # A reliable publisher suits both kinds of subscriber: Nav2's are best effort, and RViz's reliable.
        self._publishers = {
            name: node.create_publisher(
                PointCloud2 if name == "points" else Image,
                f"segmentation/{name}",
                QoSProfile(depth=1),
                qos_overriding_options=QoSOverridingOptions.with_default_policies(),
            )
            for name in OUTPUTS
        }
        self._publish_label_info(segmenter.classes, parameters.min_confidence)
        logger.info(f"Labelling {inputs}: {segmenter.info.network}, {len(segmenter.classes)} classes.")

    def _declare(self, field: Any) -> Any:
        descriptor = ParameterDescriptor(read_only=True, dynamic_typing=True)
        return self._node.declare_parameter(field.name, field.default, descriptor).value

    def _subscribe_images(self, camera: str, transport: str, callback: Any) -> str:
        """As in image_transport, users remap the raw topic, and the transport's name is added to the result."""
        name = f"{camera}/image_raw"
        if transport != "raw":
            name = f"{self._node.resolve_topic_name(name)}/{transport}"
        _subscribe(self._node, Image if transport == "raw" else CompressedImage, name, callback)
        return self._node.resolve_topic_name(name)

    def _publish_label_info(self, classes: Classes, threshold: float) -> None:
        try:
            from vision_msgs.msg import LabelInfo, VisionClass
        except ModuleNotFoundError:
            logger.warning("There is no label_info, which Nav2 needs. Install ROS's vision_msgs package.")
            return
        class_map = [VisionClass(class_id=class_id, class_name=name) for class_id, name in enumerate(classes)]
        info = LabelInfo(class_map=class_map, threshold=threshold)
        info.header.stamp = self._node.get_clock().now().to_msg()
        latched = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
        self._node.create_publisher(LabelInfo, "segmentation/label_info", latched).publish(info)

    def _subscribed(self) -> list[str]:
        return [name for name, publisher in self._publishers.items() if publisher.get_subscription_count()]

    def publish(self, colour: Any, depth: Any) -> None:
        for name, content in self._pipeline.process(colour, depth, self._subscribed()):
            if name == "points":
                content["fields"] = [PointField(**field) for field in POINT_FIELDS]
            publisher = self._publishers[name]
            publisher.publish(publisher.msg_type(header=colour.header, **content))

    def work(self, executor: threading.Thread) -> None:
        last_seen = time.monotonic()
        while executor.is_alive():
            if frame := self._pairing.take(lambda: self._pipeline.wants_depth(self._subscribed()), _POLL_SECONDS):
                self.publish(*frame)
                last_seen = time.monotonic()
            elif time.monotonic() - last_seen > WARNING_SECONDS:
                logger.warning(f"No image has arrived on {self._topic} for {WARNING_SECONDS:g} s.")
                last_seen = time.monotonic()
        raise RuntimeError("ROS's executor has stopped.")


def _enlarge_shared_memory() -> None:
    """Give Fast DDS our profile, unless the user has configured it."""
    old, new = "FASTRTPS_DEFAULT_PROFILES_FILE", "FASTDDS_DEFAULT_PROFILES_FILE"
    if not os.environ.keys() & {old, new, "FASTDDS_BUILTIN_TRANSPORTS"}:
        # ROS names its releases alphabetically.
        variable = new if os.environ.get("ROS_DISTRO", "") >= "kilted" else old
        os.environ[variable] = str(Path(__file__).with_name("fastdds.xml"))


def run() -> None:
    """Run until interrupted."""
    _enlarge_shared_memory()
    with ExitStack() as stack:
        # rclpy's own signal handlers would destroy the publishers in the middle of a frame.
        rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
        stack.callback(rclpy.shutdown)
        node = rclpy.create_node("segmentation")
        stack.callback(node.destroy_node)
        logger.addHandler(handler := _RosHandler(node))
        stack.callback(logger.removeHandler, handler)
        segmentation, executor, stopping = Segmentation(node), SingleThreadedExecutor(), threading.Event()
        executor.add_node(node)

        def spin() -> None:
            while not stopping.is_set():
                executor.spin_once(_POLL_SECONDS)

        thread = threading.Thread(target=spin, daemon=True)
        thread.start()
        stack.callback(thread.join)
        stack.callback(stopping.set)
        segmentation.work(thread)
