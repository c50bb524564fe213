"""Settling a source's classes: what lies outside its shapes, and ids that stay as labels are added."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from keras_msf.core.classes import VOID, Classes
from keras_msf.core.errors import InputError, check_choice
from keras_msf.core.frame import Array
from keras_msf.core.logs import warn_about
from keras_msf.data.sample import Part, Source

UNLABELLED = ("void", "background")
ASK_FOR_UNLABELLED = (
    "Say what pixels outside every shape are (unlabelled= in Python): --unlabelled void if nobody has labelled them, "
    "or --unlabelled background if they hold none of the classes."
)
_MAX_BLANK_FRACTION = 0.1


def _mapped(read: Callable[[], Array], table: Array) -> Array:
    return table[read()]


def _with_classes(source: Source, names: Sequence[str]) -> Source:
    """Return the source with these of its classes, in this order. The rest become void."""
    old_ids = [source.classes.names.index(name) for name in names]
    table = np.full(256, VOID, np.uint8)
    table[old_ids] = range(len(names))
    splits = {
        split: [replace(s, labels=Part(s.labels.origin, partial(_mapped, s.labels.read, table))) for s in samples]
        for split, samples in source.splits.items()
    }
    own_colours = Classes(tuple(names), tuple(source.classes.colours[i] for i in old_ids))
    return replace(
        source,
        classes=Classes.of(names) if source.ids_are_ours else own_colours,
        splits=splits,
        if_absent={int(table[i]): error for i, error in source.if_absent.items() if table[i] != VOID},
    )


def settle_unlabelled(source: Source, choice: str | None) -> Source:
    """Apply the user's choice. Without one, refuse shapes that make background implausible."""
    if choice is not None:
        check_choice("meaning of unlabelled", choice, UNLABELLED)
    if not (shapes := source.shapes):
        if choice:
            raise InputError("These masks give every pixel's class, and 255 is void. Leave out --unlabelled.")
        return source
    if choice == "background":
        return replace(source, shapes=None)
    names = [sample.name for samples in source.splits.values() for sample in samples]
    blank = [name for name in names if name in shapes.blank]
    if not choice and shapes.mostly_strokes:
        raise InputError("Most of the shapes are lines or points, as scribbles are.", ASK_FOR_UNLABELLED)
    if not choice and len(blank) > _MAX_BLANK_FRACTION * len(names):
        fault = f"{len(blank):,} of the {len(names):,} images have no annotations, such as {blank[0]}."
        raise InputError(fault, ASK_FOR_UNLABELLED)
    warn_about("images have no annotations and are left out; --unlabelled background keeps them", blank)
    splits = {split: [s for s in samples if s.name not in shapes.blank] for split, samples in source.splits.items()}
    source = replace(source, splits=splits, shapes=None if choice else shapes)
    if not choice or shapes.background_is_drawn:
        return source
    drawn = [name for class_id, name in enumerate(source.classes) if class_id != shapes.background]
    if len(drawn) < 2:
        fault = f"With --unlabelled void, {drawn[0]} is the only class."
        raise InputError(fault, "Mark some of its surroundings with another label, or give --unlabelled background.")
    return _with_classes(replace(source, assumes_void=False), drawn)


def keep_ids(source: Source, earlier: Classes) -> Source:
    """Give new classes the ids after the earlier records' where we may, and name each class whose id changes."""
    if source.ids_are_ours:
        kept = [name for name in earlier if name in source.classes]
        shapes, names = source.shapes, list(dict.fromkeys([*kept, *source.classes]))
        if shapes:
            shapes = shapes._replace(background=names.index(source.classes[shapes.background]))
        source = replace(_with_classes(source, names), shapes=shapes)
    warn_about("classes have other ids than in the earlier records", source.classes.renumbered_from(earlier))
    return source
