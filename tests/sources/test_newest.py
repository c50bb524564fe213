import itertools
import threading

import pytest

import keras_msf as msf


def test_frames_that_arrive_during_the_work_are_dropped_but_the_last():
    working, arrived = threading.Event(), threading.Event()

    def camera():
        yield 0
        working.wait(60)
        yield from range(1, 10)
        arrived.set()
        raise ConnectionError("unplugged")

    frames = msf.newest(camera())
    assert next(frames) == 0
    working.set()
    arrived.wait(60)
    assert next(frames) == 9
    with pytest.raises(ConnectionError, match="unplugged"):
        next(frames)


def test_leaving_the_loop_ends_the_reading():
    before = set(threading.enumerate())
    frames = msf.newest(itertools.count())
    assert next(frames) < next(frames)
    frames.close()
    assert set(threading.enumerate()) <= before
