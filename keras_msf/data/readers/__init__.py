"""One reader for each folder layout, and the choice among them."""

from pathlib import Path

from keras_msf.data.readers import camvid, nyuv2, plain
from keras_msf.data.sample import Source
from keras_msf.frames.errors import InputError


def read_source(root: Path) -> Source:
    if not root.is_dir():
        raise InputError(f"The folder {root} does not exist.")
    for reader in (plain, nyuv2, camvid):
        if (root / reader.MARKER).is_dir():
            source: Source = reader.read(root)
            return source
    raise InputError(
        f"{root} is in no known layout. Your own data needs rgb/, labels/ and classes.txt; "
        "NYUv2 has rgb/, depth/ and label40/; CamVid has train/ and trainannot/."
    )
