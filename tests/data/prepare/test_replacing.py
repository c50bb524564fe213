"""Preparing again loses no other dataset, and no run."""

import gc
import json
import shutil

import numpy as np
import pytest

import keras_msf as msf
from keras_msf.training import trainer
from tests.support import cli, history, photo, save, write
from tests.tiny import RECIPE, at_step


def change_photos(rooms, count=12):
    for number in range(count):
        save(rooms / f"rgb/room{number:04d}.png", photo(number, 36, 48))


def test_two_folders_of_one_name_get_their_own_records(rooms, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(rooms, "kitchen/frames")
    change_photos(shutil.copytree(rooms, tmp_path / "garage/frames"))
    for place in ("kitchen", "garage", "kitchen", "garage"):
        cli("prepare", f"{place}/frames", "--depth-unit", "mm")
    assert sorted(path.name for path in (tmp_path / "tfrecords").iterdir()) == ["frames", "garage-frames"]
    np.testing.assert_array_equal(next(msf.Records("tfrecords/garage-frames").frames("test")).rgb, photo(11, 36, 48))
    assert msf.Records("tfrecords/frames").manifest == msf.prepare(rooms, "again", "mm").manifest


@pytest.mark.parametrize("source_is_saved", [True, False])
def test_another_dataset_is_refused_and_a_moved_one_is_not(rooms, small_records, tmp_path, source_is_saved):
    if not source_is_saved:
        (small_records.folder / ".msf-source").unlink()
    change_photos(other := shutil.copytree(rooms, tmp_path / "other"))
    with pytest.raises(msf.InputError, match="lacks 12 of their frames"):
        msf.prepare(other, small_records.folder, "mm")
    assert msf.Records(small_records.folder).manifest == small_records.manifest
    assert msf.prepare(rooms.rename(tmp_path / "moved"), small_records.folder, "mm").manifest == small_records.manifest
    (small_records.folder / "manifest.json").unlink()
    assert msf.prepare(other, small_records.folder, "mm").manifest != small_records.manifest


def test_the_same_photos_with_other_classes_are_another_dataset(rooms, small_records, tmp_path):
    other = shutil.copytree(rooms, tmp_path / "other")
    (other / "classes.txt").write_text("\n".join("abcdef"))
    with pytest.raises(msf.InputError, match="has other classes"):
        msf.prepare(other, small_records.folder, "mm")


def test_a_dataset_in_use_survives_preparing_again(rooms, small_records):
    batches = small_records.batches("train", 4, seed=0)
    wanted = batches[1][0]["rgb"]
    for count in (6, 12):
        change_photos(rooms, count)
        again = msf.prepare(rooms, small_records.folder, "mm")
    np.testing.assert_array_equal(batches.subset(batches.indices)[1][0]["rgb"], wanted)
    del batches
    msf.prepare(rooms, small_records.folder, "mm")
    assert {path.name for path in again.folder.glob("*.tfrecord")} == set(again.manifest.shards)
    with pytest.raises(msf.InputError, match="has been prepared again"):
        small_records.batches("train")


@pytest.mark.slow
def test_a_run_continues_and_resumes_with_the_frames_that_it_started_with(rooms, small_records, tmp_path, monkeypatch):
    def prepare_again(_):
        change_photos(rooms)
        msf.prepare(rooms, small_records.folder, "mm")

    def interrupt(_):
        raise KeyboardInterrupt

    trainer.train(small_records, tmp_path / "whole", RECIPE)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        steps = at_step(2, prepare_again), at_step(6, interrupt)
        patch.setattr(msf.Run, "on_train_batch_begin", lambda run, *_, **__: [step(run) for step in steps])
        trainer.train(small_records, tmp_path / "run", RECIPE)
    gc.collect()
    moved = (tmp_path / "run").rename(tmp_path / "moved")
    trainer.train(msf.prepare(rooms, small_records.folder, "mm"), moved, RECIPE)
    assert history(moved, "loss") == pytest.approx(history(tmp_path / "whole", "loss"), rel=1e-5)
    gc.collect()
    again = msf.prepare(rooms, small_records.folder, "mm")
    assert {path.name for path in again.folder.glob("*.tfrecord")} == set(again.manifest.shards)


def test_records_keep_their_colours_unless_the_dataset_has_its_own(rooms, small_records):
    old = [[shade] * 3 for shade in range(6)]
    write(small_records.folder / "manifest.json", json.dumps(small_records.manifest.to_json() | {"colours": old}))
    write(rooms / "classes.txt", "\n".join([*small_records.classes, "cable"]))
    colours = msf.prepare(rooms, small_records.folder, "mm").classes.to_json()["colours"]
    assert colours == [*old, list(msf.Classes.of(7).colours[6])]
    greys = {name: [class_id] * 3 for class_id, name in enumerate(small_records.classes)}
    greys["wall"], greys["floor"] = greys["floor"], greys["wall"]
    write(rooms / "msf.yaml", json.dumps({"rgb": "rgb", "labels": "labels", "colours": greys}))
    assert msf.prepare(rooms, small_records.folder).classes.to_json()["colours"] == list(greys.values())
