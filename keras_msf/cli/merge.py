"""`msf merge`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from keras_msf.cli.quiet import start_tensorflow
from keras_msf.core import InputError, storage
from keras_msf.core.text import printable


def merge(
    model: Annotated[str, Argument(metavar="MODEL", help="A preset, run directory or .keras file.")],
    groups: Annotated[
        Path, Argument(metavar="GROUPS.yaml", help="Each new class with a list of old ones, or '*' for the rest.")
    ],
    out: Annotated[Path, Option(metavar="FILE.keras", help="The new model. Only another merge of MODEL is replaced.")],
) -> None:
    """Make a model with fewer classes, without training."""
    from keras_msf.core import catalog
    from keras_msf.data.groups_file import read_groups

    info = catalog.describe(model)
    grouping, classes = read_groups(groups, info.classes.names)
    if out.suffix != ".keras":
        raise InputError(f"--out must end in .keras; got {out}.")
    occupied = InputError(f"{out} holds a model that msf merge could not make again. Choose another --out.")
    if out.exists() and (out.resolve() == Path(model).resolve() or not catalog.describe(out).groups):
        raise occupied

    start_tensorflow()
    from keras_msf.models import load_model
    from keras_msf.models.fitting.frame_model import weights_digest
    from keras_msf.models.merging import merge_classes

    merged = merge_classes(model, groups)
    if out.exists() and weights_digest(load_model(out, compile=False)) != weights_digest(merged):
        raise occupied
    with storage.writing(out), storage.replacing(out) as temporary:
        merged.save(temporary)
    for name, ids in zip(classes, grouping.members, strict=True):
        print(printable(f"{name}: {', '.join(info.classes[i] for i in ids)}"))
    print(f"Wrote {out}")
