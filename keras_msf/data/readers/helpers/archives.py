"""Reading a zip from anywhere, without letting it write outside its folder or fill the disk."""

import logging
import os
import shutil
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PureWindowsPath

from keras_msf.core import InputError, as_input_error, logger, storage

# Masks alone compress further than this, but not together with their photos.
_MAX_RATIO, _ALWAYS_ALLOWED_BYTES = 200, 256_000_000
_MAX_FILES, _BLOCK_BYTES = 1_000_000, 4096
_UTF8_FLAG, _ENCRYPTED_FLAG = 0x800, 0x1
_UNPACK = "If you trust it, unpack it yourself and give the folder."


@contextmanager
def _opened(path: Path) -> Iterator[zipfile.ZipFile]:
    """Python stops each member at its declared size, so those sizes bound the work."""
    failures = (zipfile.BadZipFile, zlib.error, EOFError, UnicodeDecodeError, NotImplementedError)
    with (
        as_input_error(failures, f"{path} cannot be read as a zip", "Download or export it again."),
        zipfile.ZipFile(path) as archive,
    ):
        members = archive.infolist()
        total = sum(member.file_size for member in members)
        if total > max(_ALWAYS_ALLOWED_BYTES, _MAX_RATIO * path.stat().st_size):
            raise InputError(f"{path} would unpack to {total:,} bytes, over {_MAX_RATIO} times its size.", _UNPACK)
        if len(members) > _MAX_FILES:
            raise InputError(f"{path} holds over {_MAX_FILES:,} files.", _UNPACK)
        if any(member.flag_bits & _ENCRYPTED_FLAG for member in members):
            raise InputError(f"{path} needs a password.", _UNPACK)
        # The other methods' decoders have no limit on the memory of one step.
        if any(member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for member in members):
            raise InputError(f"{path} is compressed by another method than Deflate.", _UNPACK)
        yield archive


def read_member(path: Path, name: str) -> bytes:
    with _opened(path) as archive, archive.open(name) as file:
        return file.read(archive.getinfo(name).file_size)


def _parts(member: zipfile.ZipInfo, path: Path) -> tuple[str, ...]:
    # macOS and Linux store a name's own bytes without saying so, and Python takes those for a DOS code page.
    name = member.filename if member.flag_bits & _UTF8_FLAG else os.fsdecode(member.filename.encode("cp437"))
    inner = PureWindowsPath(name)
    if inner.anchor or ".." in inner.parts:
        raise InputError(f"{path} holds {name}, which would lie outside its folder.", "Make the zip again without it.")
    return inner.parts


def _unpack(path: Path, folder: Path) -> None:
    """A link becomes an ordinary file, so nothing can be written through it."""
    with _opened(path) as archive:
        files = [(member, _parts(member, path)) for member in archive.infolist()]
        needed = sum(member.file_size + _BLOCK_BYTES * len(parts) for member, parts in files)
        if needed > shutil.disk_usage(folder).free:
            raise InputError(f"Unpacking {path} needs {needed:,} bytes beside the records.", "Free some space.")
        for member, parts in files:
            if parts and not member.filename.endswith(("/", "\\")):
                target = folder.joinpath(*parts)
                if os.path.lexists(target):
                    raise InputError(f"{path} holds {member.filename} twice.", "Make the zip again with one of them.")
                with storage.writing(target):
                    target.parent.mkdir(parents=True, exist_ok=True)
                    with archive.open(member) as packed, target.open("xb") as file:
                        shutil.copyfileobj(packed, file)


@contextmanager
def unpacked(path: Path, parent: Path) -> Iterator[Path]:
    """Yield a scratch folder below `parent` with the zip's files. Meanwhile, messages call that folder by `path`."""
    with storage.staging_folder(parent) as staging:
        folder = staging.resolve() / "unpacked"
        folder.mkdir()

        def reword(text: str) -> str:
            return text.replace(str(folder), str(path))

        def reword_record(record: logging.LogRecord) -> bool:
            record.msg = reword(record.msg)
            return True

        logger.filters.insert(0, reword_record)
        try:
            _unpack(path, folder)
            yield folder
        except InputError as error:
            raise type(error)(reword(error.fault), reword(error.remedy)) from error
        finally:
            logger.removeFilter(reword_record)
