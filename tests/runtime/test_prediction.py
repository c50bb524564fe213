import itertools
import re
from pathlib import Path
from unittest import mock

import cv2
import numpy as np
import pytest
from PIL import Image

from keras_msf import InputError
from keras_msf.runtime.backends.replicas import Replicas
from keras_msf.runtime.prediction import predict
from keras_msf.sources import open_stream
from keras_msf.sources.stream import Request
from keras_msf.sources.video import open_file
from tests.support import cli, photo, save, shared, stand_in_segmenter, tiled

RED, GREEN, BLUE = np.eye(3, dtype="uint8") * 220


def strongest_channel(rgb, _):
    return rgb.argmax(-1)


def run(source, out, label=strongest_channel, request=None, **options):
    with open_stream(str(source), request or Request("optional")) as stream:
        return predict(lambda: stand_in_segmenter(label), stream, out, **options)


def labels_in(out):
    return {path.stem: Image.open(path).getpixel((0, 0)) for path in sorted((out / "labels").iterdir())}


def write_video(path, images, codec="mp4v"):
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*codec), 25, images[0].shape[1::-1])
    for image in images:
        writer.write(image[..., ::-1])
    writer.release()
    return path


def plain(colour):
    return tiled([colour], height=48, width=64)


def test_a_video_gives_labels_and_a_video_at_its_rate(tmp_path):
    clip = write_video(tmp_path / "clip é.MP4", [plain(colour) for colour in (RED, BLUE, GREEN)])
    for _ in range(2):
        run(clip, tmp_path / "out", video=True)
    assert labels_in(tmp_path / "out") == {"clip é_000000": 0, "clip é_000001": 2, "clip é_000002": 1}
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["clip é_overlay.mp4", "labels"]
    written = cv2.VideoCapture(str(tmp_path / "out/clip é_overlay.mp4"))
    assert (written.get(cv2.CAP_PROP_FRAME_COUNT), written.get(cv2.CAP_PROP_FPS)) == (3, 25)
    expected = stand_in_segmenter(strongest_channel)(plain(RED)).overlay()[20, 20]
    assert written.read()[1][20, 20, ::-1].tolist() == pytest.approx(expected.tolist(), abs=10)


@pytest.mark.parametrize(("name", "options"), [("clip_overlay.mp4", {"video": True}), ("labels/clip_000001.png", {})])
def test_a_users_file_is_never_replaced(tmp_path, name, options):
    clip = write_video(tmp_path / "clip.mp4", [plain(RED)] * 2)
    (tmp_path / "labels").mkdir()
    (tmp_path / name).write_bytes(b"mine, and long enough to end in a stamp")
    with pytest.raises(InputError, match="would be replaced"):
        run(clip, tmp_path, **options)
    assert (tmp_path / name).read_bytes().startswith(b"mine")


def test_a_video_cut_short_is_labelled_as_far_as_it_goes(tmp_path, capsys):
    clip = write_video(tmp_path / "clip.avi", [photo(seed, 48, 64) for seed in range(20)], "MJPG")
    clip.write_bytes(clip.read_bytes()[: clip.stat().st_size // 2])
    run(clip, tmp_path / "out")
    assert "of the 20 frames in its header" in capsys.readouterr().err
    assert 5 < len(labels_in(tmp_path / "out")) < 12


def test_a_damaged_frame_is_named_and_the_rest_are_labelled(tmp_path):
    clip = write_video(tmp_path / "clip.avi", [photo(seed, 48, 64) for seed in range(5)], "MJPG")
    content = bytearray(clip.read_bytes())
    starts = [match.start() for match in re.finditer(b"\xff\xd8\xff", content)]
    content[starts[2] : starts[3] - 8] = bytes(starts[3] - 8 - starts[2])
    clip.write_bytes(content)
    with pytest.raises(InputError, match=r"1 of 5 frames.*\n  clip_000002"):
        run(clip, tmp_path / "out")
    assert [name[-1] for name in labels_in(tmp_path / "out")] == list("0134")


def test_a_name_that_would_crash_opencv_is_refused():
    with pytest.raises(InputError, match="not UTF-8"), open_file(Path("caf\udce9.mp4")):
        pass


@pytest.fixture
def camera():
    with mock.patch("cv2.VideoCapture") as capture:
        capture.return_value.get.return_value = 30
        yield capture


def test_ctrl_c_ends_a_camera_and_keeps_the_video(camera, tmp_path):
    def interrupt_the_third(rgb, _):
        if next(calls) == 2:
            raise KeyboardInterrupt
        return rgb.argmax(-1)

    calls = itertools.count()
    camera.return_value.read.return_value = True, plain(BLUE[::-1])
    _, video = run(2, tmp_path, interrupt_the_third, video=True)
    camera.assert_called_once_with(2)
    camera.return_value.release.assert_called_once()
    assert list(labels_in(tmp_path).values()) == [2, 2]
    assert b"moov" in video.read_bytes()


def test_a_camera_stops_at_max_frames_and_an_absent_one_is_named(camera, tmp_path):
    camera.return_value.read.return_value = True, plain(GREEN)
    run(0, tmp_path, max_frames=3)
    assert list(labels_in(tmp_path).values()) == [1, 1, 1]
    camera.return_value.isOpened.return_value = False
    with pytest.raises(InputError, match="Camera 0 cannot be opened"):
        run(0, tmp_path)


def test_confidence_and_a_legend_beside_the_frame(tmp_path):
    rgb = photo(0, 120, 160)
    run(save(tmp_path / "a.b.png", rgb), tmp_path / "out", confidence=True)
    np.testing.assert_array_equal(Image.open(tmp_path / "out/confidence/a.b.png"), rgb[..., 1])
    written = np.asarray(Image.open(tmp_path / "out/overlays/a.b.png"))
    np.testing.assert_array_equal(written[:, :160], stand_in_segmenter(strongest_channel)(rgb).overlay())
    assert written[:, 160:].max() > 200


def test_real_frames_in_one_folder_pair_by_pattern(tmp_path):
    folder = shared("data/samples/realsense")
    request = Request("optional", depth=f"{folder}/*-depth.png", depth_unit="mm")
    run(f"{folder}/*-color.png", tmp_path, lambda _, metres: metres > 0.9005, request)
    counts = np.asarray(Image.open(folder / "000001-depth.png"))
    np.testing.assert_array_equal(Image.open(tmp_path / "labels/000001-color.png"), counts > 900)


def test_depth_of_another_size_is_called_unregistered(tmp_path):
    np.save(tmp_path / "depth.npy", np.ones((3, 4)))
    with pytest.raises(InputError, match="not registered to colour"):
        run(
            save(tmp_path / "a.png", photo(0)),
            tmp_path / "out",
            request=Request("optional", depth=str(tmp_path / "depth.npy")),
        )


@pytest.mark.parametrize(("colour", "depth"), [("*.png", "*_depth.png"), ("*", "*_depth.png"), ("*", "*_depth.npy")])
def test_a_loose_pattern_does_not_take_depth_for_colour(colour, depth, tmp_path):
    save(tmp_path / "in/a.png", photo(0))
    counts, file = tiled([500, 1500], "uint16"), tmp_path / "in" / depth.replace("*", "a")
    np.save(file, counts) if file.suffix == ".npy" else save(file, counts)
    request = Request("optional", depth=f"{tmp_path}/in/{depth}", depth_unit="mm")
    run(f"{tmp_path}/in/{colour}", tmp_path / "out", lambda _, metres: metres > 1, request)
    (labels,) = (tmp_path / "out/labels").iterdir()
    np.testing.assert_array_equal(Image.open(labels), counts > 1000)


def test_another_inputs_results_of_the_same_name_are_kept(tmp_path):
    for place, colour in (("kitchen", RED), ("garage", BLUE)):
        save(tmp_path / place / "frames/a.png", plain(colour))
        write_video(tmp_path / place / "clip.mp4", [plain(colour)])
    for source in ("frames", "frames/a.png", "clip.mp4"):
        run(tmp_path / "kitchen" / source, tmp_path / "out")
        with pytest.raises(InputError, match="not predictions for this input"):
            run(tmp_path / "garage" / source, tmp_path / "out")
    assert labels_in(tmp_path / "out") == {"a": 0, "clip_000000": 0}


def test_no_stale_file_stays_beside_new_labels(tmp_path):
    def images(out):
        video = cv2.VideoCapture(str(out / "a_overlay.mp4")).read()[1]
        return [video, *(np.asarray(Image.open(out / name / "a.png")) for name in ("labels", "overlays", "confidence"))]

    source = save(tmp_path / "a.png", plain(RED))
    for out, colour in ((tmp_path / "out", RED), (tmp_path / "fresh", GREEN)):
        save(source, plain(colour))
        run(source, out, confidence=True)
        run(source, out, video=True)
    run(source, tmp_path / "out")
    for found, expected in zip(images(tmp_path / "out"), images(tmp_path / "fresh"), strict=True):
        np.testing.assert_array_equal(found, expected)


def test_a_finished_video_is_not_replaced_by_part_of_one_unless_asked(tmp_path):
    def interrupt(rgb, _):
        if rgb[0, 0, 2] > 100:
            raise KeyboardInterrupt
        return rgb.argmax(-1)

    clip = write_video(tmp_path / "clip.mp4", [plain(RED), plain(BLUE)])
    before = run(clip, tmp_path / "out", video=True)[-1].read_bytes()
    with pytest.raises(InputError, match="would no longer match"):
        run(clip, tmp_path / "out", max_frames=1)
    with pytest.raises(KeyboardInterrupt):
        run(clip, tmp_path / "out", interrupt)
    assert (tmp_path / "out/clip_overlay.mp4").read_bytes() == before


def test_what_pillow_reads_is_labelled_and_the_rest_is_named(tmp_path, capsys):
    for name in ("a.avif", "b.gif", "c.ppm", "d.jfif", "e.jp2", "f.jpg"):
        save(tmp_path / "in" / name, plain(BLUE))
    for name in ("f.HEIC", "g.HEIC", "h.xyz", "notes.txt"):
        (tmp_path / "in" / name).write_bytes(b"\0\0\0\x18ftypheic")
    with pytest.raises(InputError, match=r"1 of 7 frames.*\n.*g.HEIC is HEIC"):
        run(tmp_path / "in", tmp_path / "out")
    assert labels_in(tmp_path / "out") == dict.fromkeys("abcdef", 2)
    assert "not read as images: f.HEIC, h.xyz\n" in capsys.readouterr().err


def test_depth_for_a_model_that_ignores_it_is_refused(tmp_path):
    request = Request("unused", depth=str(save(tmp_path / "depth.png", tiled([900], "uint16"))), depth_unit="mm")
    with pytest.raises(InputError, match="would ignore depth"):
        run(save(tmp_path / "a.png", photo(0)), tmp_path / "out", request=request)
    with pytest.warns(UserWarning, match="ignores depth"):
        stand_in_segmenter(strongest_channel, depth="unused")(photo(0), tiled([0.9], "float32"))


def test_far_depth_in_a_stated_unit_is_not_checked_again(tmp_path):
    np.save(tmp_path / "depth.npy", tiled([90], "float32"))
    request = Request("optional", depth=str(tmp_path / "depth.npy"), depth_unit="m")
    run(save(tmp_path / "a.png", photo(0)), tmp_path / "out", lambda _, metres: metres, request)
    assert labels_in(tmp_path / "out") == {"a": 90}


def test_the_command_rotates_for_the_model_and_leaves_doubtful_pixels_void(tmp_path):
    # The stand-in's confidence is the green channel.
    rgb, top_half = photo(0, 120, 160), stand_in_segmenter(lambda rgb, _: np.indices(rgb.shape[:2])[0] < 60)
    flags = ["--out", tmp_path / "out", "--rotate", 180, "--min-confidence", 0.4]
    with (
        mock.patch("keras_msf.runtime.segmenter.open_backend", return_value=top_half.backend),
        mock.patch("keras_msf.runtime.backends.describe", return_value=top_half.info),
    ):
        cli("predict", "grpc://stand-in:1/model", save(tmp_path / "a.png", rgb), *flags)
    expected = np.where(rgb[..., 1] < 0.4 * 255, 255, np.indices((120, 160))[0] >= 60)
    np.testing.assert_array_equal(Image.open(tmp_path / "out/labels/a.png"), expected)


def test_copies_of_a_tflite_file_label_every_frame_as_one_does(tiny, tmp_path):
    arguments = (
        tiny / "export/model.tflite",
        tiny / "rooms/rgb",
        "--depth",
        tiny / "rooms/depth",
        "--depth-unit",
        "mm",
    )
    with mock.patch.object(Replicas, "run", autospec=True, side_effect=Replicas.run) as run:
        for threads in (1, 3):
            cli("predict", *arguments, "--threads", threads, "--max-frames", 10, "--out", tmp_path / str(threads))
    assert (run.call_count, run.call_args.args[0].count) == (10, 3)
    alone, together = ({p.name: p.read_bytes() for p in (tmp_path / name / "labels").iterdir()} for name in "13")
    assert alone == together
    assert len(set(alone.values())) == 10
