"""Frames from a ROS bag: each colour image with the depth image nearest to it in time."""

from collections import Counter
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

from keras_msf.frames.depth import DepthUnit, to_metres
from keras_msf.frames.errors import InputError
from keras_msf.frames.frame import Array
from keras_msf.progress import say
from keras_msf.streams import ros_images
from keras_msf.streams.bag_reader import BagReader, Message
from keras_msf.streams.bag_topics import Topics
from keras_msf.streams.stream import DEFAULT_FPS, Request, Shot, Stream

_FASTEST_FPS = 120


def pair_by_time(
    colours: Iterator[Message], depths: Iterator[Message], max_gap_ms: float
) -> Iterator[tuple[Message, Message | None]]:
    """Walk both in the order of recording, holding two depth images at most."""
    nearest, following = next(depths, None), next(depths, None)
    previous = 0
    for colour in colours:

        def gap(depth: Message, now: int = colour.nanoseconds) -> int:
            return abs(depth.nanoseconds - now)

        # A simulator's clock may start again. Depth then skips to where its own does.
        restarted = nearest and colour.nanoseconds < previous - 1e9 and gap(nearest) > 1e9
        while restarted and nearest and following and following.nanoseconds >= nearest.nanoseconds:
            nearest, following = following, next(depths, None)
        while nearest and following and gap(following) <= gap(nearest):
            nearest, following = following, next(depths, None)
        previous = colour.nanoseconds
        yield colour, nearest if nearest and gap(nearest) <= max_gap_ms * 1e6 else None


def _read(
    colour: Message, depth: Message | None, unit: DepthUnit | None, count_unit: float
) -> tuple[Array, Array | None]:
    rgb = ros_images.colour(colour.fields)
    if depth is None:
        return rgb, None
    stored = ros_images.depth(depth.fields)
    return rgb, to_metres(stored, unit or (None if stored.dtype.kind == "f" else count_unit))


@contextmanager
def open_bag(path: Path, request: Request) -> Iterator[Stream]:
    # Two readers, so that each topic keeps its own place in the file.
    with closing(BagReader(path)) as bag, closing(BagReader(path)) as depth_bag:
        topics = Topics(bag)
        colour_topic = topics.colour(request.rgb_topic)
        depth_topic = topics.depth(colour_topic, request)
        say(f"Reading {colour_topic}" + (f" with {depth_topic}" if depth_topic else ""))
        count_unit = topics.metres_per_count(depth_topic or "")
        paired: Counter[bool] = Counter()

        def shots() -> Generator[Shot, None, None]:
            depths = depth_bag.messages(depth_topic) if depth_topic else iter(())
            for index, (colour, depth) in enumerate(
                pair_by_time(bag.messages(colour_topic), depths, request.max_gap_ms)
            ):
                paired[depth is not None] += 1
                if depth or not request.needs_depth:
                    name = "{:06d}_{}.{:09d}".format(index, *divmod(colour.nanoseconds, 10**9))
                    yield Shot(name, partial(_read, colour, depth, request.depth_unit, count_unit))

        length = bag.count(colour_topic)
        fps = min(max((length - 1) / bag.seconds, 1), _FASTEST_FPS) if bag.seconds > 0 else DEFAULT_FPS
        with closing(shots()) as opened:
            yield Stream(path.resolve().stem, opened, length, fps)
    if depth_topic and paired[False]:
        fault = f"{paired[False]:,} of {paired.total():,} colour frames have no depth within {request.max_gap_ms:g} ms"
        if request.needs_depth and not paired[True]:
            raise InputError(f"{fault}. Check that both topics share a clock, or raise --max-gap-ms.")
        say(f"{fault}, and were {'left out' if request.needs_depth else 'labelled from colour alone'}.")
