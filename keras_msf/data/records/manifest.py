"""The description of a records folder. tfrecords/README.md specifies it."""

import re
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from keras_msf.core import Classes, InputError, Size, storage

FORMAT_VERSION = 1
FILE_NAME = "manifest.json"
SHARD_NAME = re.compile(r"(train|val|test|gap|unlabelled)-\d{5,}-[0-9a-f]{12}\.tfrecord")
PAGE_NAME = "inspect.html"
# It also marks the folder as ours, in case the first `prepare` is killed before it has a manifest.
LOCK_NAME = ".msf-records.lock"


@dataclass(frozen=True)
class SplitSummary:
    frames: int
    class_pixels: dict[str, int]
    shards: dict[str, int]
    """Each file's name and size in bytes, in the frames' order."""


@dataclass(frozen=True)
class Manifest:
    layout: str
    classes: Classes
    class_weights: list[float]
    frame_size: Size
    has_depth: bool
    fingerprint: str
    splits: dict[str, SplitSummary]

    def to_json(self) -> dict[str, Any]:
        converted = {**self.classes.to_json(), "frame_size": self.frame_size._asdict()}
        return {"format_version": FORMAT_VERSION} | asdict(self) | converted

    @classmethod
    def read(cls, folder: Path) -> "Manifest":
        path = folder / FILE_NAME
        if not path.is_file():
            raise InputError(f"{folder} holds no records. Make them with msf prepare, or msf.prepare in Python.")
        return cls.from_file(path)

    @classmethod
    def from_file(cls, path: Path) -> "Manifest":
        fields = storage.read_json(path, FORMAT_VERSION)
        try:
            manifest = cls(
                fields["layout"],
                Classes.from_json(fields),
                fields["class_weights"],
                Size(**fields["frame_size"]),
                fields["has_depth"],
                fields["fingerprint"],
                {name: SplitSummary(**split) for name, split in fields["splits"].items()},
            )
            shards = manifest.shards
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise InputError(f"{path} is damaged, or was not written by keras_msf.") from error
        # Preparing again deletes these files, so a manifest must not point anywhere else.
        if invalid := [name for name in shards if Path(name).name != name or not name.endswith(".tfrecord")]:
            raise InputError(f"{path} names {invalid[0]}, which is not a shard in its folder.")
        return manifest

    @property
    def shards(self) -> dict[str, int]:
        return {name: size for split in self.splits.values() for name, size in split.shards.items()}
