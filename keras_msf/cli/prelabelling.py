"""What `sample --prelabel` and `predict --prelabel` share."""

from typing import Annotated

from typer import Option

from keras_msf.core import check_choice
from keras_msf.core.text import printable
from keras_msf.labelling.folder import LabellingFolder, Prelabeller, Written
from keras_msf.labelling.prelabels import FORMATS
from keras_msf.runtime.segmenter import Segmenter

Tool = Annotated[
    str | None,
    Option(help=f"The tool that opens the pre-labels: {FORMATS[0]} (the default), {' or '.join(FORMATS[1:])}."),
]


def checked_tool(tool: str | None) -> str:
    check_choice("tool", tool := (tool or FORMATS[0]).lower(), FORMATS)
    return tool


def prelabeller(segmenter: Segmenter, tool: str) -> Prelabeller:
    # The folder keeps depth for a later model, even if this one has no use for it.
    segment, uses_depth = segmenter.for_metres(), segmenter.info.uses_depth
    return Prelabeller(lambda rgb, metres: segment(rgb, metres if uses_depth else None).labels, segmenter.classes, tool)


def print_summary(folder: LabellingFolder, written: Written) -> None:
    count, total = len(written.names), len(folder.images())
    frames = "1 frame" if count == 1 else f"{count:,} frames"
    print(printable(f"Wrote {frames} to {folder.path / 'rgb'}, which now holds {total:,}."))
    print(printable(written.advice or "Label them in LabelMe, CVAT or Label Studio."))
    print(printable(f"Save the labels in {folder.path}, and then run msf prepare on that folder."))
