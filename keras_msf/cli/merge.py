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
    out: Annotated[Path, Option(metavar="FILE.keras", help="The new model. Only a merged model is replaced.")],
) -> None:
    """Make a model with fewer classes, without training."""
    from keras_msf.core import catalog
    from keras_msf.data.groups_file import read_groups

    info = catalog.describe(model)
    grouping, classes = read_groups(groups, info.classes.names)
    if out.suffix != ".keras":
        raise InputError(f"--out must end in .keras; got {out}.")
    # A merged model that has been trained since has its own temperature, and cannot be made again.
    if out.exists() and (out.resolve() == Path(model).resolve() or not _is_only_merged(out)):
        raise InputError(f"{out} holds a model that msf merge could not make again. Choose another --out.")

    start_tensorflow()
    from keras_msf.models.merging import merge_classes

    merged = merge_classes(model, groups)
    with storage.writing(out), storage.replacing(out) as temporary:
        merged.save(temporary)
    for name, ids in zip(classes, grouping.members, strict=True):
        print(printable(f"{name}: {', '.join(info.classes[i] for i in ids)}"))
    print(f"Wrote {out}")


def _is_only_merged(path: Path) -> bool:
    from keras_msf.core import catalog, runs

    _, config = catalog.read_config(path)
    return "merged_from" in config and config["temperature"] == 1 and not runs.read_description(path.parent)
