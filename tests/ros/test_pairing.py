from types import SimpleNamespace

import pytest

from keras_msf.ros.pairing import Pairing
from tests.ros.fakes import header


def play(colours, depths, model_ms=1, wants_depth=True, end=3000):
    """Deliver (arrival, stamp) in milliseconds. Return (time, colour's stamp, depth's stamp) for each frame taken."""
    now, free_at, taken = 0, 0, []
    pairing = Pairing(20, 0.5, lambda: now / 1000)
    streams = ((pairing.add_colour, dict(colours)), (pairing.add_depth, dict(depths)))
    for now in range(end):
        for add, stamps in streams:
            if now in stamps:
                add(SimpleNamespace(header=header(stamps[now]), stamp=stamps[now]))
        if now >= free_at and (frame := pairing.take(lambda: wants_depth, 0)):
            taken.append((now, frame[0].stamp, frame[1] and frame[1].stamp))
            free_at = now + model_ms
    return taken


def camera(start=0, end=2000, period=33, lag=0):
    return [(stamp + lag, stamp) for stamp in range(start, end, period)]


@pytest.mark.parametrize(("colour_lag", "depth_lag"), [(0, 0), (0, 10), (10, 0), (0, 150), (150, 0)])
def test_equal_stamps_are_paired_as_soon_as_both_are_there(colour_lag, depth_lag):
    taken = play(camera(lag=colour_lag), camera(lag=depth_lag))
    assert taken == [(stamp + max(colour_lag, depth_lag), stamp, stamp) for _, stamp in camera()]


def test_unsynchronised_cameras_give_the_nearest_depth():
    depths = camera(7, 2100, 31)
    taken = play(camera(), depths)
    nearest = [min(abs(stamp - other) for _, other in depths) for _, stamp in camera()]
    assert [abs(colour - depth) for _, colour, depth in taken] == nearest


def test_a_slow_model_gets_the_newest_frame():
    taken = play(camera(), camera(), model_ms=200)
    assert taken == [(now, now // 33 * 33, now // 33 * 33) for now in range(0, 2001, 200)]


@pytest.mark.parametrize(("colour_period", "depth_period"), [(33, 198), (700, 700)])
def test_slow_topics_are_not_taken_for_stopped_depth(colour_period, depth_period):
    taken = play(camera(0, 1981, colour_period), camera(0, 1981, depth_period, lag=5))
    assert taken == [(stamp + 5, stamp, stamp) for stamp in range(0, 1981, depth_period)]


@pytest.mark.parametrize("lag", [0, 100])
def test_colour_goes_alone_when_depth_stops_and_is_paired_again_when_it_is_back(lag):
    taken = play(camera(end=2900), camera(0, 500, lag=lag) + camera(1980, 2900, lag=lag))
    alone = [(now, colour) for now, colour, depth in taken if depth is None]
    assert 995 + lag < alone[0][0] <= 1030 + lag
    assert [colour for _, colour in alone] == list(range(alone[0][1], alone[-1][1] + 1, 33))
    assert all(colour == depth for now, colour, depth in taken if now > 1980 + lag)
    assert taken[-1] == (2871 + lag, 2871, 2871)
    stamps = [colour for _, colour, _ in taken]
    assert stamps == sorted(set(stamps))


def test_unwanted_depth_is_not_waited_for():
    assert play(camera(), [], wants_depth=False) == [(now, stamp, None) for now, stamp in camera()]


def test_an_old_stamp_is_dropped_but_a_restarted_clock_is_followed():
    again = [(now + 2000, stamp) for now, stamp in camera(end=300)]
    taken = play([*camera(), (1000, 66), *again], camera() + again)
    assert taken == [(now, stamp, stamp) for now, stamp in camera() + again[2:]]


def test_a_stamp_from_the_future_does_not_block_the_frames_after_it():
    taken = play([*camera(), (1000, 10**9)], camera())
    assert [colour for _, colour, _ in taken] == [stamp for _, stamp in camera() if stamp not in (1023, 1056)]


def test_old_depth_is_not_used_for_ever_by_a_camera_without_stamps():
    taken = play([(now, 0) for now, _ in camera()], [(0, 0)])
    assert {depth for now, _, depth in taken if now > 500} == {None}
