"""Adjusting a source's classes: what lies outside its shapes, and keeping ids and colours as labels are added."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import cv2
import numpy as np

from keras_msf.core import VOID, Classes, InputError, warn_about
from keras_msf.data.sample import Part, Sample, Shapes, Source

ASK_FOR_UNLABELLED = (
    'Say what pixels outside every shape are: `unlabelled="void"` if nobody has labelled them, '
    'or `unlabelled="background"` if they hold none of the classes.'
)
# A stroke is narrower than this fraction of the frame's shorter side.
_STROKE_WIDTH, _MAX_SOLID_FRACTION = 0.06, 0.25
_PROBED_FRAMES = 8


def _with_classes(source: Source, names: Sequence[str]) -> Source:
    """Return the source with these of its classes, in this order. The rest become void."""
    old_ids = [source.classes.names.index(name) for name in names]
    table = np.full(256, VOID, np.uint8)
    table[old_ids] = range(len(names))

    def relabel(sample: Sample) -> Sample:
        labels = sample.labels
        return replace(sample, labels=Part(labels.origin, lambda: table[labels.read()])) if labels else sample

    own_colours = Classes(tuple(names), tuple(source.classes.colours[i] for i in old_ids))
    return replace(
        source.map(relabel),
        classes=Classes.of(names) if source.classes.has_default_colours else own_colours,
        if_absent={int(table[i]): error for i, error in source.if_absent.items() if table[i] != VOID},
    )


def _looks_scribbled(source: Source, shapes: Shapes) -> bool:
    """Tell whether little of what was painted in a few frames is wider than a stroke."""
    samples, painted, solid = [sample.labels for sample in source.samples if sample.labels], 0, 0
    for part in samples[:: max(1, len(samples) // _PROBED_FRAMES)]:
        with suppress(InputError):
            inside = (~np.isin(part.read(), (shapes.background, VOID))).astype(np.uint8)
            square = np.ones([int(_STROKE_WIDTH * min(inside.shape)) + 1] * 2, np.uint8)
            painted += int(inside.sum())
            solid += int(cv2.morphologyEx(inside, cv2.MORPH_OPEN, square).sum())
    return solid < _MAX_SOLID_FRACTION * painted


def apply_unlabelled(source: Source, choice: str | None) -> Source:
    """Apply the user's `unlabelled=`. Without it, refuse shapes that are unlikely to cover every object."""
    if not (shapes := source.shapes):
        if choice:
            raise InputError("These masks give every pixel's class, and 255 is void. Leave out `unlabelled=`.")
        return source
    choice = choice or shapes.default
    if choice == "background":
        return replace(source, shapes=None)
    if not choice and shapes.is_painted and _looks_scribbled(source, shapes):
        raise InputError("Most of the brush masks are thin, as scribbles are.", ASK_FOR_UNLABELLED)
    blank = [sample.name for sample in source.samples if sample.name in shapes.blank]
    warn_about('images have no annotations and count as unlabelled; `unlabelled="background"` learns from them', blank)
    source = source.map(lambda sample: replace(sample, labels=None) if sample.name in shapes.blank else sample)
    source = replace(source, shapes=None if choice else shapes)
    if not choice or shapes.background_is_drawn:
        return source
    drawn = [name for class_id, name in enumerate(source.classes) if class_id != shapes.background]
    if len(drawn) < 2:
        remedy = 'Mark some of its surroundings with another label, or give `unlabelled="background"`.'
        raise InputError(f"With undrawn pixels as void, {drawn[0]} is the only class.", remedy)
    return _with_classes(replace(source, assumes_void=False), drawn)


def keep_ids_and_colours(source: Source, earlier: Classes) -> Source:
    """Keep the earlier records' ids and colours, unless the dataset sets its own. Warn of any id that changes."""
    if source.can_renumber:
        kept = [name for name in earlier if name in source.classes]
        shapes, names = source.shapes, list(dict.fromkeys([*kept, *source.classes]))
        if shapes:
            shapes = shapes._replace(background=names.index(source.classes[shapes.background]))
        source = replace(_with_classes(source, names), shapes=shapes)
    classes = source.classes
    warn_about("classes have other ids than in the earlier records", classes.renumbered_from(earlier))
    if classes.has_default_colours:
        classes = replace(classes, colours=earlier.colours[: len(classes)] + classes.colours[len(earlier) :])
    return replace(source, classes=classes)
