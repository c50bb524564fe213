"""Frames from a ROS bag: each colour image with the depth image nearest to it in time."""

from collections import Counter
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

from keras_msf.core import Array, InputError, logger
from keras_msf.core.depth import DepthConverter
from keras_msf.sources.ros.bags.reader import BagReader, Message
from keras_msf.sources.ros.bags.timeline import Timeline
from keras_msf.sources.ros.bags.topics import Topics
from keras_msf.sources.ros.messages import images
from keras_msf.sources.stream import DEFAULT_FPS, LazyFrame, Request, Stream

_MAX_FPS = 120


def _read(colour: Message, depth: Message | None, to_metres: DepthConverter) -> tuple[Array, Array | None]:
    return images.colour(colour.fields), None if depth is None else to_metres(images.depth(depth.fields))


@contextmanager
def open_bag(path: Path, request: Request) -> Iterator[Stream]:
    # Two readers, so that each topic keeps its own place in the file.
    with closing(BagReader(path)) as bag, closing(BagReader(path)) as depth_bag:
        topics = Topics(bag)
        colour_topic = topics.colour(request.rgb_topic)
        depth_topic = topics.depth(colour_topic, request)
        logger.info(f"Reading {colour_topic} with {depth_topic}" if depth_topic else f"Reading {colour_topic}")
        unit = request.depth_unit or (topics.metres_per_count(depth_topic) if depth_topic else None)
        to_metres = DepthConverter(unit)
        paired: Counter[bool] = Counter()

        def frames() -> Generator[LazyFrame, None, None]:
            depths = Timeline(partial(depth_bag.messages, depth_topic), request.max_gap_ms) if depth_topic else None
            for index, colour in enumerate(bag.messages(colour_topic)):
                depth = depths.nearest(colour) if depths else None
                paired[depth is not None] += 1
                if depth or not request.needs_depth:
                    name = "{:06d}_{}.{:09d}".format(index, *divmod(colour.stamped, 10**9))
                    yield LazyFrame(name, partial(_read, colour, depth, to_metres))
            if request.needs_depth and not paired[True]:
                remedy = "Check that both topics share a clock, or raise `max_gap_ms=`."
                raise InputError(f"No frame of {path} has depth, which this model needs.", remedy)

        length = bag.count(colour_topic)
        fps = min(max((length - 1) / bag.seconds, 1), _MAX_FPS) if bag.seconds > 0 else DEFAULT_FPS
        try:
            with closing(frames()) as opened:
                yield Stream(path.resolve().stem, f"{path.resolve()} {colour_topic}", opened, length, fps)
        finally:
            if depth_topic and paired[False]:
                count, gap = f"{paired[False]:,} of {paired.total():,}", f"{request.max_gap_ms:g} ms"
                outcome = "left out" if request.needs_depth else "labelled from colour alone"
                logger.warning(f"{count} colour frames have no depth within {gap}, and were {outcome}.")
