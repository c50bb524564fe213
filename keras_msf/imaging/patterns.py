"""Finding a dataset's files by patterns such as `scenes/*/color/*.png`. What the stars match names the frame."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from keras_msf.core import InputError
from keras_msf.imaging.decoding import PLANE_SUFFIXES
from keras_msf.imaging.folders import ALL_LEVELS, by_name, frame_name, relative_name, walk

_MAX_STARS = 4


class Pattern:
    """A folder, for all the images below it, or a path in which `*` is any text within one name."""

    def __init__(self, base: Path, text: str) -> None:
        self.text = frame_name(text).replace("\\", "/")
        if "**" in self.text or self.text.count("*") > _MAX_STARS:
            raise InputError(f"{text} has too many stars. Write one * for each folder or name, {_MAX_STARS} at most.")
        fixed = self.text.partition("*")[0]
        fixed = fixed[: fixed.rfind("/") + 1] if "*" in self.text else fixed
        self.folder = Path(os.path.normpath(base / Path(fixed).expanduser()))
        rest, suffix = self.text[len(fixed) :], Path(self.text).suffix
        self._suffixes = {suffix.lower()} if suffix.lower() in PLANE_SUFFIXES and rest else PLANE_SUFFIXES
        stem = rest.removesuffix(suffix) if suffix.lower() in self._suffixes or suffix == ".*" else rest
        self._levels = rest.count("/") if rest else ALL_LEVELS
        self._stem = re.compile("([^/]+)".join(map(re.escape, stem.split("*"))) if rest else "(.+)", re.IGNORECASE)
        self.specificity = (len(str(self.folder.absolute())) + len(stem.replace("*", "")), -len(self._suffixes))

    def __str__(self) -> str:
        return self.text

    def matches(self) -> dict[Path, str]:
        """Return each file with its frame's name."""
        if not self.folder.is_dir():
            raise InputError(f"The folder {self.folder} does not exist.")
        paths = walk(self.folder, self._suffixes, self._levels)
        stems = ((path, relative_name(path.with_suffix(""), self.folder)) for path in paths)
        return {path: "/".join(match.groups()) for path, stem in stems if (match := self._stem.fullmatch(stem))}


def find_files(patterns: Mapping[str, Pattern]) -> dict[str, dict[str, Path]]:
    """Return each pattern's files by frame name. A file that matches several goes to the most specific."""
    found = {}
    taken: set[Path] = set()
    for key, pattern in sorted(patterns.items(), key=lambda item: item[1].specificity, reverse=True):
        own = {path: name for path, name in pattern.matches().items() if path not in taken}
        if not own:
            raise InputError(f"`{key}: {pattern}` fits no image of its own in {pattern.folder}.")
        taken.update(own)
        found[key] = by_name((name, path) for path, name in own.items())
    return found
