"""What a records folder already holds: whether a source may replace it, and which of its files may then go."""

import os
from pathlib import Path

from keras_msf.core import Array, InputError, storage, warn_about
from keras_msf.data.prepare.neighbours import appearances_of
from keras_msf.data.records import holds
from keras_msf.data.records.manifest import FILE_NAME, PAGE_NAME, SHARD_NAME, Manifest
from keras_msf.data.records.store import Records
from keras_msf.data.sample import Source
from keras_msf.imaging import fingerprints

_SOURCE_NAME = ".msf-source"
_MIN_FRAMES_KEPT = 0.9


def source_of(folder: Path) -> Path | None:
    path = folder / _SOURCE_NAME
    return Path(os.fsdecode(path.read_bytes())) if path.is_file() else None


def save_source_path(folder: Path, src: Path) -> None:
    storage.write_bytes(folder / _SOURCE_NAME, os.fsencode(src.resolve()))


def earlier_fingerprints(folder: Path) -> dict[str, Array]:
    """Return the frame fingerprints of each split. Damaged records have none, since preparing again is their remedy."""
    try:
        records = Records(folder)
        return {split: records.fingerprints(split) for split in records.splits}
    except InputError:
        return {}


def _fingerprints_file(folder: Path, fingerprint: str) -> Path:
    return folder / f".msf-frames-{fingerprint}.json"


def save_old_fingerprints(folder: Path, earlier: dict[str, Array]) -> None:
    """Models from 0.4.0 do not list their training frames, so save those records' fingerprints before they go."""
    if earlier and not source_of(folder):
        splits = {split: fingerprints.to_text(found) for split, found in earlier.items()}
        path = _fingerprints_file(folder, Manifest.read(folder).fingerprint)
        storage.write_json(path, {"format_version": 1, "splits": splits})


def fingerprints_as_of(folder: Path, fingerprint: str) -> dict[str, Array]:
    """Return each split's frame fingerprints from when the manifest had this `fingerprint`, if they are known."""
    if (path := _fingerprints_file(folder, fingerprint)).is_file():
        return {split: fingerprints.from_text(text) for split, text in storage.read_json(path, 1)["splits"].items()}
    return earlier_fingerprints(folder) if Manifest.read(folder).fingerprint == fingerprint else {}


def _difference(folder: Path, earlier: dict[str, Array], source: Source) -> str | None:
    """Say why the source seems to be another dataset than the folder's, if it does."""
    classes = Manifest.read(folder).classes
    if source_of(folder) and 2 * len(set(classes) & set(source.classes)) < len(classes):
        return "has other classes"
    if not earlier:
        return "cannot be compared with them, since they are damaged" if source_of(folder) else None
    offered = fingerprints.stack(appearance.fingerprint for appearance in appearances_of(source.samples))
    kept = fingerprints.among(fingerprints.union(*earlier.values()), offered)
    return f"lacks {(~kept).sum():,} of their frames" if kept.mean() < _MIN_FRAMES_KEPT else None


def check_same_dataset(folder: Path, earlier: dict[str, Array], src: Path, source: Source) -> None:
    """A source in another place may replace the records only if it has their frames and classes, as after a move."""
    if (origin := source_of(folder)) != src.resolve() and (difference := _difference(folder, earlier, source)):
        raise InputError(
            f"{folder} holds the records of {origin or 'another dataset'}, and {src} {difference}. "
            f"Choose another `out=` or, to replace them, delete {folder / FILE_NAME}."
        )


def remove_earlier_files(folder: Path, manifest: Manifest) -> None:
    # The page would go on showing the old records.
    if storage.is_our_page(folder / PAGE_NAME):
        (folder / PAGE_NAME).unlink()
    shards = [path for path in folder.iterdir() if SHARD_NAME.fullmatch(path.name)]
    waiting = holds.unfinished_runs(folder)
    earlier_runs = [run for run, held in waiting.items() if held.fingerprint != manifest.fingerprint]
    warn_about("unfinished runs keep the frames that they started with", earlier_runs)
    needed = {name for held in (manifest, *waiting.values()) for name in held.shards}
    # Shards that are being read stay until the folder is next prepared.
    if not any(map(holds.is_being_read, shards)):
        for path in (path for path in shards if path.name not in needed):
            path.unlink()
