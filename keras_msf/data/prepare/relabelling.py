"""Adjusting a source's classes: what lies outside its shapes, and keeping ids and colours as labels are added."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from keras_msf.core import VOID, Classes, InputError, warn_about
from keras_msf.data.sample import Part, Sample, Source

ASK_FOR_UNLABELLED = (
    'Say what pixels outside every shape are: `unlabelled="void"` if nobody has labelled them, '
    'or `unlabelled="background"` if they hold none of the classes.'
)
_MAX_BLANK_FRACTION = 0.1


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


def apply_unlabelled(source: Source, choice: str | None) -> Source:
    """Apply the user's `unlabelled=`. Without it, refuse shapes that are unlikely to cover every object."""
    if not (shapes := source.shapes):
        if choice:
            raise InputError("These masks give every pixel's class, and 255 is void. Leave out `unlabelled=`.")
        return source
    if choice == "background":
        return replace(source, shapes=None)
    blank, total = [sample.name for sample in source.samples if sample.name in shapes.blank], len(source.samples)
    if not choice and shapes.mostly_strokes:
        raise InputError("Most of the shapes are lines or points, as scribbles are.", ASK_FOR_UNLABELLED)
    if not choice and len(blank) > _MAX_BLANK_FRACTION * total:
        fault = f"{len(blank):,} of the {total:,} images have no annotations, such as {blank[0]}."
        raise InputError(fault, ASK_FOR_UNLABELLED)
    warn_about('images have no annotations and are left out; `unlabelled="background"` keeps them', blank)
    splits = {split: [s for s in samples if s.name not in shapes.blank] for split, samples in source.splits.items()}
    source = replace(source, splits=splits, shapes=None if choice else shapes)
    if not choice or shapes.background_is_drawn:
        return source
    drawn = [name for class_id, name in enumerate(source.classes) if class_id != shapes.background]
    if len(drawn) < 2:
        remedy = 'Mark some of its surroundings with another label, or give `unlabelled="background"`.'
        raise InputError(f'With `unlabelled="void"`, {drawn[0]} is the only class.', remedy)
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
