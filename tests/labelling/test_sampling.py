import itertools
import json
from unittest import mock

import cv2
import numpy as np
import pytest
from PIL import Image

from keras_msf import InputError
from keras_msf.labelling.appearance import Appearance
from keras_msf.labelling.choosing import Chooser
from tests.bags import COLOUR, DEPTH, Recording
from tests.support import cli, photo, python, save, stand_in_segmenter, tiled, write

HEIGHT, WIDTH = 96, 128


def scene(number):
    """Coloured blocks with sharp edges."""
    return photo(number, HEIGHT // 16, WIDTH // 16).repeat(16, 0).repeat(16, 1)


def noisy(rgb, seed):
    random = np.random.default_rng(seed)
    return np.clip(rgb * random.uniform(0.95, 1.05) + random.normal(0, 2, rgb.shape), 0, 255).astype("uint8")


def smeared(rgb):
    return cv2.blur(rgb, (15, 1))


def write_video(path, frames):
    path.parent.mkdir(exist_ok=True)
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"MJPG"), 25, (WIDTH, HEIGHT))
    for rgb in frames:
        writer.write(rgb[..., ::-1])
    writer.release()
    return path


def scenes_in(folder):
    """Return the number of the scene that each image shows."""
    images = {path.stem: np.asarray(Image.open(path), float) for path in sorted(folder.glob("rgb/*.png"))}
    return {name: min(range(12), key=lambda n: np.abs(rgb - scene(n)).mean()) for name, rgb in images.items()}


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != "sample.json"}


def choose(frames, count):
    chooser = Chooser(count)
    for index, rgb in enumerate(frames):
        chooser.add(Appearance.of(rgb), lambda index=index: index)
    return sorted(chooser.chosen())


@pytest.fixture
def model():
    """Any MODEL becomes one that labels each pixel by its strongest channel, and uses no depth."""
    segmenter = stand_in_segmenter(lambda rgb, _: rgb.argmax(-1), depth="unused")
    with (
        mock.patch("keras_msf.runtime.backends.describe", return_value=segmenter.info),
        mock.patch("keras_msf.cli.sample.load_segmenter", return_value=segmenter),
        mock.patch("keras_msf.cli.predict.load_for_frames", return_value=segmenter),
    ):
        yield "model.tflite"


def test_stops_blur_and_darkness_are_skipped_and_a_second_round_adds_the_rest(tmp_path):
    frames = [0 * scene(0)] * 10 + [noisy(scene(0), seed) for seed in range(60)]
    frames += [scene(1), smeared(scene(7)), smeared(scene(2)), scene(2), scene(3), scene(4), scene(0), scene(5)]
    clip, out = write_video(tmp_path / "clip.avi", frames), tmp_path / "out"
    cli("sample", clip, "--out", out, "--frames", 4)
    assert len(set(scenes_in(out).values())) == 4
    write(out / "rgb/notes.json", "a person's labels")
    before = contents(out)
    assert "Found only 2 of 4 frames" in cli("sample", clip, "--out", out, "--frames", 4).output
    assert sorted(scenes_in(out).values()) == [0, 1, 2, 3, 4, 5]
    assert scenes_in(out)["clip_000073"] == 2
    assert before.items() <= contents(out).items()
    assert json.loads((out / "sample.json").read_text())["frames"].keys() == scenes_in(out).keys()
    assert sorted(path.name for path in out.iterdir()) == ["rgb", "sample.json"]


def test_a_long_video_is_thinned_without_losing_the_frames_numbers(tmp_path):
    clip = write_video(tmp_path / "clip.avi", [scene(index // 100) for index in range(300)])
    with mock.patch.object(Appearance, "of", wraps=Appearance.of) as looked:
        cli("sample", clip, "--out", tmp_path / "out", "--frames", 1)
    ((name, number),) = scenes_in(tmp_path / "out").items()
    assert (looked.call_count, int(name[-6:]) // 100) == (60, number)


def test_each_kind_of_place_gets_a_frame_and_candidates_stay_bounded():
    class Kept(int):
        alive = most = 0

        def __init__(self, _):
            Kept.alive += 1
            Kept.most = max(Kept.most, Kept.alive)

        def __del__(self):
            Kept.alive -= 1

    places, chooser = [0] * 500 + [1] * 30 + [2] * 150 + [3] * 20, Chooser(4)
    for index, place in enumerate(places):
        rgb = cv2.addWeighted(scene(place), 0.8, scene(100 + index), 0.2, 0)[::2, ::2]
        chooser.add(Appearance.of(rgb), lambda place=place: Kept(place))
    assert sorted(chooser.chosen()) == [0, 1, 2, 3]
    assert Kept.most <= 201


def test_someone_passing_a_still_camera_is_worth_a_frame():
    frames = [noisy(scene(0), seed) for seed in range(9)]
    frames[5][40:60, 50:60] = 255 - frames[5][40:60, 50:60]
    chosen = choose(frames, 5)
    assert (len(chosen), 5 in chosen) == (2, True)


def test_a_soft_lens_is_not_blur_and_noise_is_not_detail():
    assert choose([cv2.GaussianBlur(scene(n), (0, 0), 3) for n in range(4)], 4) == [0, 1, 2, 3]
    assert choose([0 * scene(0), scene(1)], 2) == [1]
    assert choose([0 * scene(0)], 2) == [0]
    dark = [noisy((smeared(scene(n)) if n % 2 else scene(n)) // 3, n) for n in range(6)]
    assert choose(dark, 6) == [0, 2, 4]


@pytest.mark.parametrize(
    ("pixel", "encoding", "file", "millimetres"),
    [(1234, "16UC1", "png", 1234), (1.2345, "32FC1", "tif", 1234.5), (80, "32FC1", "tif", 80000)],
)
def test_a_bag_gives_exact_colour_and_depth_with_intrinsics(tmp_path, pixel, encoding, file, millimetres):
    bag, out = Recording(tmp_path), tmp_path / "out"
    depth = tiled([0, pixel, pixel, pixel, pixel], "uint16" if file == "png" else "float32", HEIGHT, WIDTH)
    bag.lens(COLOUR, 600, WIDTH, HEIGHT)
    for number in range(3):
        bag.image(COLOUR, scene(number), "rgb8", 200 * number)
        if number != 1:
            bag.image(DEPTH, depth, encoding, 200 * number)
    cli("sample", bag.done(), "--out", out, "--rotate", 90, *(["--depth-unit", "m"] if pixel == 80 else []))
    assert sorted(path.stem for path in (out / "rgb").iterdir()) == ["run_000000", "run_000002"]
    clockwise = cv2.ROTATE_90_CLOCKWISE
    np.testing.assert_array_equal(Image.open(out / "rgb/run_000002.png"), cv2.rotate(scene(2), clockwise))
    stored = np.asarray(Image.open(out / f"depth/run_000002.{file}"))
    np.testing.assert_allclose(stored, (cv2.rotate(depth, clockwise) > 0) * millimetres, rtol=1e-6)
    lens = {"width": HEIGHT, "height": WIDTH, "fx": 600, "fy": 600, "cx": HEIGHT - 1 - 3, "cy": 4}
    entry = {"source": "run", "frame": "000002_100.400000000", "intrinsics": lens}
    assert json.loads((out / "sample.json").read_text())["frames"]["run_000002"] == entry


def test_a_name_is_never_reused_for_another_picture(tmp_path):
    out = tmp_path / "out"
    for number, name in enumerate(["a.png", "A.bmp", "a.tif"]):
        cli("sample", save(tmp_path / name, scene(number)), "--out", out)
        # Its labels might still be in a tool's export.
        (out / "rgb/a.png").unlink(missing_ok=True)
    assert scenes_in(out) == {"A-2": 1, "a-3": 2}


def test_an_unreadable_image_is_skipped_and_named(tmp_path):
    save(tmp_path / "in/a.png", scene(0))
    write(tmp_path / "in/b.png", "not a picture")
    assert "b.png cannot be read" in cli("sample", tmp_path / "in", "--out", tmp_path / "out").output
    assert scenes_in(tmp_path / "out") == {"a": 0}


def test_refusals_write_nothing(tmp_path):
    image, out = save(tmp_path / "in/a.png", scene(0)), tmp_path / "out"
    depth = save(tmp_path / "depth.png", tiled([900], "uint16", HEIGHT, WIDTH))
    for arguments, text in (
        ([image, "--out", tmp_path / "in"], "already holds other files"),
        ([image, "--out", out, "--depth", depth], "needs its unit"),
        ([image, "--out", out, "--tool", "cvat"], "apply to pre-labels"),
        ([image, "--out", out, "--rotate", 45], "must be 0, 90"),
        ([write(tmp_path / "bad.png", "text"), "--out", out], "cannot be read as an image"),
    ):
        with pytest.raises(InputError, match=text):
            cli("sample", *arguments)
    assert not list(out.iterdir())


@pytest.mark.parametrize("ending", [KeyboardInterrupt(), (False, None)])
def test_a_camera_keeps_its_frames_however_it_ends(tmp_path, ending):
    frames = [(True, scene(number)[..., ::-1]) for number in itertools.islice(itertools.cycle(range(3)), 30)]
    with (
        mock.patch("cv2.VideoCapture") as capture,
        mock.patch("keras_msf.sources.video.newest", lambda frames: frames),
    ):
        capture.return_value.get.return_value = 5
        capture.return_value.read.side_effect = [*frames, ending]
        cli("sample", 0, "--out", tmp_path / "out")
    assert sorted(scenes_in(tmp_path / "out").values()) == [0, 1, 2]


def test_prelabels_never_replace_a_persons(tmp_path, model):
    clip, out = write_video(tmp_path / "clip.avi", map(scene, range(3))), tmp_path / "out"
    assert "in LabelMe" in cli("sample", clip, "--out", out, "--frames", 2, "--prelabel", model).output
    corrected, untouched = sorted(out.glob("rgb/*.json"))
    original = untouched.read_text()
    assert {shape["label"] for shape in json.loads(original)["shapes"]} == {"a", "b", "c"}
    corrected.write_text("corrected")
    for source in (clip, out / "rgb"):
        cli("predict", model, source, "--out", out, "--prelabel")
        assert scenes_in(out) == {f"clip_00000{number}": number for number in range(3)}
        assert (corrected.read_text(), untouched.read_text()) == ("corrected", original)
    assert len(list(out.glob("rgb/*.json"))) == 3
    with pytest.raises(InputError, match="would pass for a person's labels"):
        cli("predict", model, out / "rgb", "--out", out)


@pytest.mark.filterwarnings("error:This stand-in model")
def test_a_sampled_folder_is_prepared_without_options(tmp_path, model, prepare):
    for number in range(4):
        save(tmp_path / f"rgb/{number}.png", scene(number))
        save(tmp_path / f"depth/{number}.png", tiled([4000 + 5 * number], "uint16", HEIGHT, WIDTH))
    out = tmp_path / "out"
    depth = ["--depth", tmp_path / "depth", "--depth-unit", "d405"]
    cli("sample", tmp_path / "rgb", "--out", out, *depth, "--prelabel", model)
    for path in out.glob("rgb/*.json"):
        document = json.loads(path.read_text())
        path.write_text(json.dumps(document | {"shapes": document["shapes"][1:]}))
    records = prepare(out)
    frames = [frame for split in records.splits for frame in records.frames(split)]
    found = {frame.name.rpartition("/")[2]: float(frame.depth[0, 0]) for frame in frames}
    assert found == pytest.approx({"0": 0.4, "1": 0.4005, "2": 0.401, "3": 0.4015}, abs=1e-5)


def test_sampling_imports_no_tensorflow(tmp_path):
    arguments = ["sample", str(save(tmp_path / "a.png", scene(0))), "--out", str(tmp_path / "out")]
    block = "import sys; sys.modules['tensorflow'] = sys.modules['keras'] = None"
    done = python("-c", f"{block}; from keras_msf.cli.main import app; app({arguments})")
    assert scenes_in(tmp_path / "out") == {"a": 0}, done.stderr
