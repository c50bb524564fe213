"""From the shapes of LabelMe, CVAT and Label Studio to a dataset. A folder may hold exports of several rounds."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import partial
from pathlib import Path

from keras_msf.core import VOID, Array, InputError, logger, refuse_all, warn_about
from keras_msf.data import prelabel_marks
from keras_msf.data.readers.helpers.class_lists import read_names
from keras_msf.data.readers.helpers.json_files import background_among, expecting
from keras_msf.data.readers.helpers.pairing import add_depth, file_part
from keras_msf.data.readers.helpers.sample_folder import find_marks, read_note, root_of
from keras_msf.data.readers.helpers.split_lists import divide, find_lists
from keras_msf.data.readers.helpers.text_files import make_classes
from keras_msf.data.sample import Part, ReaderOptions, Sample, Shapes, Source
from keras_msf.imaging.decoding import IMAGE_SUFFIXES, Photo, read_photo
from keras_msf.imaging.folders import child, folder_in, natural_order, relative_name, walk

IGNORE, _BACKGROUND = "__ignore__", "_background_"


class Kind(Enum):
    AREA = auto()
    BOX = auto()
    BRUSH = auto()
    STROKE = auto()
    """A line or a point."""


@dataclass(frozen=True)
class Drawing:
    """What one file says about one photo.

    Attributes:
        shapes: Each shape's label and kind.
        draw: Returns the class ids, given each label's id and that of undrawn pixels. None if nobody has labelled it.
        file: The file, if it belongs to this frame alone and therefore names it.
        saved: When the tool saved it, as a POSIX time.
    """

    origin: Path | str
    photo: Part[Photo]
    shapes: list[tuple[str, Kind]] = field(default_factory=list)
    draw: Callable[[Mapping[str, int], int], Array] | None = None
    file: Path | None = None
    split: str | None = None
    saved: float | None = None
    model_labelled: bool = False

    @property
    def has_strokes(self) -> bool:
        return any(kind == Kind.STROKE and label != IGNORE for label, kind in self.shapes)


@dataclass
class Listing:
    """What the tools' files hold. `classes` are those that the files declare, `marks` those of pre-labels."""

    drawings: list[Drawing] = field(default_factory=list)
    classes: list[str] = field(default_factory=list)
    problems: list[InputError] = field(default_factory=list)
    marks: set[str] = field(default_factory=set)

    @contextmanager
    def collecting(self, kind: str, path: Path) -> Iterator[None]:
        """Note a file's fault and go on, so that all are reported at once."""
        try:
            with expecting(kind, path):
                yield
        except InputError as error:
            self.problems.append(error.at(path))


def _mark(drawing: Drawing) -> str:
    assert drawing.draw
    names = list(dict.fromkeys(label for label, _ in drawing.shapes if label != IGNORE))[:VOID]
    id_of = defaultdict(lambda: VOID, {name: class_id for class_id, name in enumerate(names)})
    return prelabel_marks.mark_of(drawing.draw(id_of, VOID), names)


def _choose(versions: list[Drawing], marks: frozenset[str]) -> Drawing:
    """Of one photo's drawings, take a person's, and of those the last. Pre-labels count until an export lacks them."""
    edited = [version for version in versions if version.shapes and not version.model_labelled]
    by_mark = {_mark(version): version for version in sorted(edited, key=lambda version: version.saved or 0)}
    if not (own := [version for mark, version in by_mark.items() if mark not in marks]):
        return max(reversed(versions), key=lambda version: (not version.shapes, version.draw is not None))
    times = {version.saved for version in own}
    if len(own) > 1 and (None in times or len(times) < len(own)):
        fault = f"{own[0].origin} and {own[1].origin} label one photo differently."
        raise InputError(fault, "Move the older file away, or choose one tool with `layout=`.")
    return max(own, key=lambda version: version.saved or 0)


def _absolute(path: Path) -> Path:
    """Unlike `resolve`, this keeps the name of a photo that is a link."""
    return Path(os.path.normpath(path.absolute()))


def _path(drawing: Drawing) -> Path | None:
    return _absolute(origin) if isinstance(origin := drawing.photo.origin, Path) else None


def _one_for_each_photo(listing: Listing, marks: frozenset[str]) -> list[Drawing]:
    by_photo: dict[object, list[Drawing]] = defaultdict(list)
    for drawing in listing.drawings:
        by_photo[_path(drawing) or drawing.origin].append(drawing)
    chosen = []
    for versions in by_photo.values():
        try:
            are_apart = len(versions) == 1 or all(version.file for version in versions)
            chosen += versions if are_apart else [_choose(versions, marks)]
        except InputError as error:
            listing.problems.append(error)
    return chosen


def _other_photos(root: Path, drawings: list[Drawing], is_sampled: bool) -> list[Drawing]:
    """Return the photos that no file mentions, from those folders of the dataset that hold one that is mentioned."""
    used = {path.with_suffix("") for drawing in drawings if (path := _path(drawing))}
    folders = {path.parent for path in used if path.is_relative_to(_absolute(root))}
    if is_sampled and (rgb := folder_in(root, "rgb")):
        folders.add(_absolute(rgb))
    paths = (path for folder in sorted(folders) for path in walk(folder, IMAGE_SUFFIXES, 0))
    others = {path.with_suffix(""): path for path in paths if path.with_suffix("") not in used}
    return [Drawing(path, file_part(path, read_photo)) for path in others.values()]


def _named(root: Path, drawings: list[Drawing]) -> dict[str, Drawing]:
    """Name each frame after its own file or else its photo, without the folders that all such files share."""
    tops = [
        Path(os.path.commonpath([path.absolute().parent for path in paths if path] or [root]))
        for paths in ([drawing.file for drawing in drawings], map(_path, drawings))
    ]
    named: dict[str, Drawing] = {}
    for drawing in drawings:
        path, top = (drawing.file, tops[0]) if drawing.file else (_path(drawing), tops[1])
        name = relative_name(path.with_suffix(""), top) if path else str(drawing.origin)
        named[relative_name(path, root) if path and name in named else name] = drawing
    return dict(sorted(named.items(), key=lambda item: natural_order(item[0])))


def _class_names(used_in: dict[str, object], declared: list[str]) -> list[str]:
    names = list(dict.fromkeys([*declared, *sorted(filter(None, used_in), key=natural_order)]))
    spelling: dict[str, str] = {}
    clashes = [
        f"{name} in {used_in[name]}, and {other} in {used_in.get(other, 'the declared labels')}"
        for name in names
        if (other := spelling.setdefault(name.casefold(), name)) != name and name not in declared
    ]
    refuse_all("These labels differ only in letter case. Spell them alike, or list both in labels.txt:", clashes)
    return names


def _draw(drawing: Drawing, id_of: dict[str, int], class_file: Path | None, outside: int) -> Array:
    assert drawing.draw
    if unknown := sorted({label for label, _ in drawing.shapes} - id_of.keys()):
        remedy = f"Add them to {class_file}, or fix the shapes." if class_file else "Give every shape a label."
        raise InputError(f"{drawing.origin} has labels that name no class: {unknown}.", remedy)
    return drawing.draw(id_of, outside)


def _default_outside(drawn: list[Drawing], classes: int, is_ours: bool) -> str | None:
    """Return what undrawn pixels are, where the shapes or the folder show it, and say so."""
    with_strokes = [drawing.origin for drawing in drawn if drawing.has_strokes]
    unless = '`unlabelled="background"` makes them a class, if every object is drawn.'
    if 2 * len(with_strokes) >= len(drawn) or (is_ours and classes > 1):
        logger.warning(f"Pixels outside every shape are void: they are neither learnt nor scored. {unless}")
        return "void"
    warn_about("frames have lines or points, so their undrawn pixels are void, not background", with_strokes)
    if is_ours:
        logger.info("Only one class is drawn, so pixels outside its shapes are background.")
        return "background"
    return None


def read_drawings(layout: str, src: Path, listing: Listing, options: ReaderOptions) -> Source:
    root, marks = root_of(src), find_marks(src) | listing.marks
    is_sampled = read_note(root) is not None
    drawings = _one_for_each_photo(listing, marks)
    drawn = [drawing for drawing in drawings if drawing.shapes]
    used_in: dict[str, object] = {label: drawing.origin for drawing in drawn for label, _ in drawing.shapes}
    used_in.pop(IGNORE, None)
    if len(used_in) < 2:
        refuse_all("Nothing was written, because of these files:", listing.problems)
    if not used_in:
        raise InputError(f"No frame in {src} has a shape yet.", "Label some frames, and save or export them.")
    kinds = {kind for drawing in drawn for _, kind in drawing.shapes}
    if kinds == {Kind.BOX} and not (options.unlabelled or is_sampled):
        remedy = "Draw polygons or masks. If each box does hold one class alone, give `unlabelled=`."
        raise InputError(f"{src} has only boxes, as a dataset for object detection has.", remedy)

    class_file = child(root, "labels.txt", "classes.txt", "class_names.txt")
    ordered = read_names(class_file) if class_file else prelabel_marks.read_ledger(root)["classes"]
    names = ordered if class_file else _class_names(used_in, [*ordered, *listing.classes])
    names = [name for name in names if name != IGNORE]
    background = background_among(names) or (_BACKGROUND if layout == "labelme" else "background")
    if background not in ordered:
        names = [background, *(name for name in names if name != background)]
    if not (ordered or listing.classes):
        logger.info(f"New records may number the labels differently. To pin their ids, list them in {root}/labels.txt.")
    background_id = names.index(background)
    id_of = {_BACKGROUND: background_id, IGNORE: VOID} | {name: class_id for class_id, name in enumerate(names)}

    default = None if options.unlabelled else _default_outside(drawn, len(used_in), is_sampled or bool(marks))
    named = _named(root, [*drawings, *_other_photos(root, drawings, is_sampled)])
    samples = {}
    for name, drawing in named.items():
        is_partial = (options.unlabelled or default) == "void" or (drawing.has_strokes and not options.unlabelled)
        draw = partial(_draw, drawing, id_of, class_file, VOID if is_partial else background_id)
        labels = Part(drawing.origin, draw) if drawing.draw and (drawing.shapes or not default) else None
        samples[name] = Sample(name, drawing.photo, labels, model_labelled=drawing.model_labelled)
    subsets = {name: drawing.split for name, drawing in named.items() if drawing.split}
    shapes = Shapes(
        background_id,
        any(id_of.get(label) == background_id for label in used_in),
        frozenset(name for name, sample in samples.items() if sample.labels and not named[name].shapes),
        default,
        is_painted=Kind.BRUSH in kinds,
    )
    return Source(
        layout,
        make_classes(class_file or root, names),
        divide(add_depth(root, samples, options), find_lists(root), subsets),
        shapes=shapes,
        can_renumber=not class_file,
        problems=listing.problems,
        prelabel_marks=marks,
    )
