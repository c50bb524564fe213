"""Frames from a ROS bag: each colour image with the depth image nearest to it in time."""

from collections import Counter
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np

from keras_msf.core import Array, InputError, logger
from keras_msf.core.depth import DepthConverter
from keras_msf.sources.ros.bags.files import stem_of
from keras_msf.sources.ros.bags.reader import BagReader, Message
from keras_msf.sources.ros.bags.timeline import Timeline
from keras_msf.sources.ros.bags.topics import Topics
from keras_msf.sources.ros.messages import images
from keras_msf.sources.stream import DEFAULT_FPS, LazyFrame, Request, Stream

_MAX_FPS = 120
_STAMPS_FOR_RATE = 61


def _read(rgb: Callable[[], Array], depth: Message | None, to_metres: DepthConverter) -> tuple[Array, Array | None]:
    return rgb(), None if depth is None else to_metres(images.depth(depth.fields))


def _frame_rate(messages: Iterator[Message]) -> float:
    """Take the median interval of the first stamps, which a pause or a restarted clock does not move."""
    times = np.array([(message.stamped, message.recorded) for message in islice(messages, _STAMPS_FOR_RATE)])
    # Some drivers repeat one stamp for ever.
    for intervals in np.diff(times, axis=0).T:
        if intervals.size and (median := float(np.median(intervals))) > 0:
            return min(max(1e9 / median, 1), _MAX_FPS)
    return DEFAULT_FPS


@contextmanager
def open_bag(path: Path, request: Request) -> Iterator[Stream]:
    with ExitStack() as stack:
        bag = BagReader(path, stack)
        topics = Topics(bag)
        colour_topic = topics.colour(request.rgb_topic)
        depth_topic = topics.depth(colour_topic, request)
        logger.info(f"Reading {colour_topic} with {depth_topic}" if depth_topic else f"Reading {colour_topic}")
        unit = request.depth_unit or (topics.metres_per_count(depth_topic) if depth_topic else None)
        to_metres, bits = DepthConverter(unit), topics.colour_bits(colour_topic)
        paired_only = bool(depth_topic) and (request.needs_depth or request.paired_only)
        paired: Counter[bool] = Counter()

        def frames() -> Generator[LazyFrame, None, None]:
            depths = Timeline(partial(bag.messages, depth_topic), request.max_gap_ms) if depth_topic else None
            for index, colour in enumerate(bag.messages(colour_topic)):
                depth = depths.nearest(colour) if depths else None
                paired[depth is not None] += 1
                if depth or not paired_only:
                    name = "{:06d}_{}.{:09d}".format(index, *divmod(colour.stamped, 10**9))
                    rgb = partial(images.colour, colour.fields, bits)
                    yield LazyFrame(name, partial(_read, rgb, depth, to_metres), index, rgb)
            if paired_only and not paired[True]:
                remedy = "Check that both topics share a clock, or raise `max_gap_ms=`."
                if request.needs_depth:
                    raise InputError(f"No frame of {path} has depth, which this model needs.", remedy)
                raise InputError(f"No frame of {path} has depth.", f'{remedy} `depth_topic="none"` leaves depth out.')

        try:
            with closing(frames()) as opened:
                yield Stream(
                    stem_of(path.resolve().name),
                    f"{path.resolve()} {colour_topic}",
                    opened,
                    bag.count(colour_topic),
                    _frame_rate(bag.messages(colour_topic)),
                    intrinsics=topics.intrinsics(colour_topic),
                )
        finally:
            if depth_topic and paired[False]:
                count, gap = f"{paired[False]:,} of {paired.total():,}", f"{request.max_gap_ms:g} ms"
                outcome = "left out" if paired_only else "labelled from colour alone"
                logger.warning(f"{count} colour frames have no depth within {gap}, and were {outcome}.")
