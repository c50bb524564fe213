"""A `.tflite` file: the flatbuffer, then a zip archive, which is how TFLite files carry their label maps."""

import io
import json
import zipfile
import zlib
from pathlib import Path
from typing import NamedTuple

from keras_msf.core.errors import InputError
from keras_msf.core.frame import Array
from keras_msf.core.model_info import ModelInfo
from keras_msf.imaging import fingerprints

_INFO, _CHECKSUM, _FRAMES = "info.json", "model.crc32", "trained_on.txt"


class TFLiteFile(NamedTuple):
    content: bytes
    info: ModelInfo
    trained_on: Array


def write_tflite(path: Path, flatbuffer: bytes, info: ModelInfo, trained_on: Array) -> None:
    entries = {
        _INFO: json.dumps(info.to_json()),
        _CHECKSUM: f"{zlib.crc32(flatbuffer):08x}",
        _FRAMES: fingerprints.to_text(trained_on),
    }
    path.write_bytes(flatbuffer)
    with zipfile.ZipFile(path, "a") as archive:
        for name, text in entries.items():
            archive.writestr(zipfile.ZipInfo(name), text)


def read_tflite(path: Path) -> TFLiteFile:
    """Read it whole. A mapped file would kill the process if another were copied over it."""
    content = path.read_bytes()
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            entries = {name: archive.read(name) for name in (_INFO, _CHECKSUM, _FRAMES) if name in archive.namelist()}
            flatbuffer = memoryview(content)[: archive.getinfo(_INFO).header_offset]
        # Files of 0.4.0 have the description alone.
        if _CHECKSUM in entries and int(entries[_CHECKSUM], 16) != zlib.crc32(flatbuffer):
            raise InputError(f"{path} is damaged: its checksum differs.", "Copy or export it again.")
        info = ModelInfo.from_json(json.loads(entries[_INFO]))
        return TFLiteFile(content, info, fingerprints.from_text(entries.get(_FRAMES, b"")))
    except InputError:
        raise
    except (zipfile.BadZipFile, KeyError, ValueError, TypeError) as error:
        raise InputError(f"{path} is damaged, or was not written by msf export.") from error
