import json

import numpy as np
import pytest
from scipy.special import softmax

import keras_msf as msf
from keras_msf.core.scores import Confusion
from keras_msf.data.groups_file import read_groups
from tests import support
from tests.support import cli, perturb, photo, write
from tests.tiny import Tiny, small

NAMES = ["wall", "floor", "mat", "chair", "no"]
GROUPS = {"drivable": ["floor", "mat"], "wall": "wall", "other": "*"}
RGB = photo(0, 36, 48)[None]


@pytest.fixture
def model():
    network = Tiny(NAMES)
    perturb(network)
    network.temperature = 0.5
    return network


def probabilities(network):
    return softmax(network(RGB).numpy() / network.temperature, -1)


def test_probabilities_are_summed_also_after_saving_and_merging_again(model, tmp_path):
    old = probabilities(model)
    wanted = np.stack([old[..., ids].sum(-1) for ids in ([1, 2], [0], [3, 4])], -1)
    msf.merge_classes(model, GROUPS).save(tmp_path / "merged.keras")
    merged = msf.load_model(tmp_path / "merged.keras")
    assert merged.classes.names == tuple(GROUPS)
    np.testing.assert_allclose(probabilities(merged), wanted, atol=1e-5)
    again = msf.merge_classes(merged, {"obstacle": "*", "free": ["drivable"]})
    np.testing.assert_allclose(probabilities(again)[..., 1], wanted[..., 0], atol=1e-5)


def test_fine_tuning_keeps_a_merged_class_and_can_take_one_out_of_it(model):
    merged, old = msf.merge_classes(model, GROUPS), model(RGB).numpy() / model.temperature
    np.testing.assert_allclose(msf.adapt(merged, list(GROUPS))(RGB), merged(RGB), atol=1e-5)
    logits = msf.adapt(merged, ["cable", "other", "chair", "drivable"])(RGB).numpy()
    wanted = [old[..., 4], old[..., 3], np.logaddexp(old[..., 1], old[..., 2])]
    np.testing.assert_allclose(logits[..., 1:], np.stack(wanted, -1), atol=1e-4)
    assert msf.adapt(merged, ["a", "b"]).info.groups is None


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: [flor]\nb: '*'", "no class 'flor'. Did you mean 'floor'"),
        ("a: [floor]\nb: [floor, wall]", "more than once: floor"),
        ("a: '*'\nb: '*'", r"more than once: \*"),
        ("a: [floor]\nb: [wall]", "No group has mat, chair, no"),
        ("a: [floor]\nb: *", "put quotes around"),
        ("a: [floor]\na: [wall]\nb: '*'", "duplicate key"),
        ("a: [floor]\nb:\n", "'b' needs a list"),
        ("a: '*'", "2 to 255 classes"),
        ("a: [wall, floor, mat, chair, no]\nb: '*'", "no class for b"),
    ],
)
def test_mistakes_in_the_file_are_named(tmp_path, text, message):
    with pytest.raises(msf.InputError, match=rf"(?s)groups\.yaml.*{message}"):
        read_groups(write(tmp_path / "groups.yaml", text), NAMES)


def test_the_command_writes_a_model_that_is_scored_on_the_old_records(small_records, tmp_path):
    source, out = tmp_path / "model.keras", tmp_path / "merged.keras"
    Tiny(small_records.classes).save(source)
    groups = write(tmp_path / "groups.yaml", "\ufeffother: '*'\r\nground:\r\n  - floor\r\n")
    for _ in range(2):
        assert "ground: floor\n" in cli("merge", source, groups, "--out", out).stdout
    frame, confusion = next(small_records.frames("test")), Confusion(2)
    confusion.add(np.where(frame.labels == 255, 255, frame.labels == 1), msf.Segmenter(out)(frame.rgb).labels)
    scores = json.loads(cli("evaluate", out, small_records.folder, "--json").stdout)
    assert (scores["miou"], list(scores["class_iou"])) == (confusion.miou, ["other", "ground"])
    assert msf.evaluate(Tiny(["other", "ground"]), small_records, groups=groups)["class_iou"].keys() == {
        "other",
        "ground",
    }
    with pytest.raises(msf.InputError, match="Merge the model's first"):
        msf.evaluate(source, small_records, groups=groups)
    perturb(trained := msf.load_model(out))
    trained.save(out)
    with pytest.raises(msf.InputError, match="could not make again"):
        cli("merge", source, groups, "--out", out)
    before = source.read_bytes()
    assert "could not make again" in support.msf("merge", source, groups, "--out", source).stderr
    assert source.read_bytes() == before


@pytest.mark.slow
def test_a_merged_network_exports_with_the_old_records(small_records, tmp_path):
    model = small("msfnet-nano", small_records.classes)
    perturb(model.body)
    report = msf.export_model(
        msf.merge_classes(model, {"a": ["floor"], "b": "*"}), tmp_path / "export", small_records, max_int8_loss=100
    )
    assert report["files"]["model.tflite"]["agreement"] >= 0.999
    assert msf.evaluate(tmp_path / "export/model.tflite", small_records)["class_iou"].keys() == {"a", "b"}
