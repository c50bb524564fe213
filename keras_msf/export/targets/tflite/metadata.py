"""A `.tflite` file's metadata. It is a zip archive after the flatbuffer, which is the convention for label maps."""

import io
import json
import zipfile
import zlib
from pathlib import Path

from keras_msf.core import Array, InputError, ModelInfo, as_input_error
from keras_msf.imaging import fingerprints

_INFO, _CHECKSUM, _FRAMES = "info.json", "model.crc32", "trained_on.txt"


def write_tflite(path: Path, converted: bytes, info: ModelInfo, trained_on: Array) -> None:
    # Not at the top, since the schema is slow to import and reading needs none.
    from keras_msf.export.targets.tflite.flatbuffer import described
    from keras_msf.export.targets.tflite.standard_metadata import LABELS_FILE

    flatbuffer = described(converted, info)
    entries = {
        _INFO: json.dumps(info.to_json()),
        _CHECKSUM: f"{zlib.crc32(flatbuffer):08x}",
        _FRAMES: fingerprints.to_text(trained_on),
        LABELS_FILE: "".join(f"{' '.join(name.splitlines())}\n" for name in info.classes),
    }
    path.write_bytes(flatbuffer)
    with zipfile.ZipFile(path, "a") as archive:
        for name, text in entries.items():
            archive.writestr(zipfile.ZipInfo(name), text)


def read_tflite(path: Path) -> tuple[bytes, ModelInfo, Array]:
    """Return the file's bytes, description and `trained_on`. Overwriting a mapped file would crash the process."""
    content = path.read_bytes()
    failures = (zipfile.BadZipFile, KeyError, ValueError, TypeError)
    with as_input_error(failures, f"{path} is damaged, or was not written by msf export"):
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            entries = {name: archive.read(name) for name in (_INFO, _CHECKSUM, _FRAMES) if name in archive.namelist()}
            flatbuffer = memoryview(content)[: archive.getinfo(_INFO).header_offset]
        # Files of 0.4.0 have no checksum or fingerprints.
        if _CHECKSUM in entries and int(entries[_CHECKSUM], 16) != zlib.crc32(flatbuffer):
            raise InputError(f"{path} is damaged: its checksum differs.", "Copy or export it again.")
        info = ModelInfo.from_json(json.loads(entries[_INFO]))
        return content, info, fingerprints.from_text(entries.get(_FRAMES, b""))
