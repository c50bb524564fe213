import numpy as np
import pytest
from PIL import Image

import keras_msf as msf
from keras_msf.data.cityscapes_labels import CLASSES, LABELS
from tests.support import imported, perturb, python, save, stand_in_segmenter, tiled, write

# From cityscapesscripts 2.3.0, on `streets`.
OFFICIAL = {
    "miou": 0.5506783073049699,
    "mean_iiou": 0.6499594545019777,
    "category_miou": 0.5842464540741827,
    "category_mean_iiou": 0.6813760793879888,
}
THEIR_KEYS = {
    "miou": "averageScoreClasses",
    "mean_iiou": "averageScoreInstClasses",
    "category_miou": "averageScoreCategories",
    "category_mean_iiou": "averageScoreInstCategories",
    "class_iou": "classScores",
    "class_iiou": "classInstScores",
    "category_iou": "categoryScores",
    "category_iiou": "categoryInstScores",
}


def red_channel(rgb, _):
    return rgb[..., 0]


@pytest.fixture
def streets(src):
    """Boxes of every label, with instances and crowds. The photos' red is a shifted, noisy prediction."""
    random = np.random.RandomState(0)
    train_ids = np.zeros(34, "uint8")
    train_ids[[label.label_id for label in LABELS]] = range(19)
    for frame in range(3):
        instances = np.full((120, 200), 7, "uint16")
        for number, label_id in enumerate([*random.permutation(34), *random.randint(24, 34, 20)]):
            top, left, height, width = random.randint([0, 0, 4, 4], [110, 190, 50, 60])
            is_instance = label_id >= 24 and number % 5
            instances[top : top + height, left : left + width] = label_id * 1000 + number if is_instance else label_id
        label_ids = np.where(instances > 1000, instances // 1000, instances).astype("uint8")
        noise = random.randint(19, size=label_ids.shape)
        predicted = np.where(random.rand(*noise.shape) < 0.1, noise, np.roll(train_ids[label_ids], 3, 1))
        save(src / f"leftImg8bit/val/a/a_{frame}_0_leftImg8bit.png", np.dstack([predicted] * 3).astype("uint8"))
        save(src / f"gtFine/val/a/a_{frame}_0_gtFine_labelIds.png", label_ids)
        save(src / f"gtFine/val/a/a_{frame}_0_gtFine_instanceIds.png", instances)
    return src


def test_cityscapes_scores_are_the_official_ones(streets, prepare):
    scores = msf.evaluate(stand_in_segmenter(red_channel, CLASSES), prepare())
    assert {key: scores[key] for key in OFFICIAL} == pytest.approx(OFFICIAL, abs=1e-12)
    assert (scores["class_iiou"]["road"], scores["category_iiou"]["flat"]) == (None, None)


def test_every_score_equals_cityscapesscripts(streets, prepare, tmp_path, monkeypatch):
    theirs = imported("cityscapesscripts.evaluation.evalPixelLevelSemanticLabeling")
    # It still calls a name that NumPy has dropped.
    monkeypatch.setattr(np, "in1d", np.isin, raising=False)
    theirs.args.exportFile, theirs.args.quiet = str(tmp_path / "result.json"), True
    label_ids = np.array([label.label_id for label in LABELS], "uint8")
    photos = sorted(streets.rglob("*Img8bit.png"))
    predictions = [str(save(tmp_path / path.name, label_ids[np.asarray(Image.open(path))[..., 0]])) for path in photos]
    result = theirs.evaluateImgLists(predictions, sorted(map(str, streets.rglob("*labelIds.png"))), theirs.args)
    scores = msf.evaluate(stand_in_segmenter(red_channel, CLASSES), prepare())
    for key, their_key in THEIR_KEYS.items():
        if key in OFFICIAL:
            assert result[their_key] == pytest.approx(OFFICIAL[key], abs=1e-12)
        else:
            expected = {name: score for name, score in result[their_key].items() if not np.isnan(score)}
            assert {name: score for name, score in scores[key].items() if score is not None} == pytest.approx(
                expected, abs=1e-12
            )


def test_without_instances_there_are_categories_but_no_iiou(streets, prepare):
    for path in streets.rglob("*instanceIds.png"):
        path.unlink()
    scores = msf.evaluate(stand_in_segmenter(red_channel, CLASSES), prepare())
    assert (scores["category_miou"], "mean_iiou" in scores) == (pytest.approx(OFFICIAL["category_miou"]), False)


def test_scores_by_class_worked_by_hand(src, prepare):
    save(src / "rgb/a.png", tiled([(0, 0, 0), (0, 0, 0), (1, 0, 0), (1, 0, 0)]))
    save(src / "labels/a.png", tiled([0, 1, 1, 255]))
    write(src / "classes.txt", "a\nb\nc")
    scores = msf.evaluate(stand_in_segmenter(red_channel), prepare())
    assert scores["class_iou"] == {"a": 0.5, "b": 0.5, "c": None}
    assert scores["class_accuracy"] == {"a": 1, "b": 0.5, "c": None}


def test_flip_and_scales_average_the_networks_probabilities(small_records, tiny_encoder):
    network = msf.MSFNetFast(small_records.classes, size=(56, 42))
    perturb(network.body)
    frame = next(small_records.frames("test"))
    total = 0
    for clone in (network, network.clone((84, 56))):
        for step in (1, -1):
            logits = np.asarray(clone({"rgb": frame.rgb[None, :, ::step], "depth": frame.depth[None, :, ::step]}))
            total += (np.exp(logits) / np.exp(logits).sum(-1, keepdims=True))[0, :, ::step]
    segmenter = msf.Segmenter(network)
    result = segmenter.averaged(flip=True, scales=[1, 1.45])(frame.rgb, frame.depth)
    assert (
        np.mean(result.labels == total.argmax(-1))
        > 0.995
        > np.mean(segmenter(frame.rgb, frame.depth).labels == result.labels)
    )
    np.testing.assert_allclose(result.confidence, 255 * total.max(-1) / 4, atol=0.6)
    scores = msf.evaluate(segmenter, small_records, flip=True, scales=[1, 1.45])
    assert scores["pixel_accuracy"] == pytest.approx(np.mean(result.labels == frame.labels))
    with pytest.raises(msf.InputError, match=r"each from 0\.25 to 4"):
        segmenter.averaged(False, [75])


def test_scoring_imports_no_reader():
    modules = python("-c", "import sys, keras_msf.evaluation.scores; print(*sys.modules)").stdout.split()
    assert "keras_msf.data.cityscapes_labels" in modules
    assert "keras_msf.data.readers" not in modules


def test_an_export_cannot_average(small_records):
    with pytest.raises(msf.InputError, match="which an export does not give"):
        msf.evaluate(stand_in_segmenter(red_channel, small_records.classes), small_records, flip=True)
