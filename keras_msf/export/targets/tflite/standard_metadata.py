"""TFLite's own metadata, which Android Studio, Netron and the support library read.

No maintained package writes it alone, so the few tables that we need are written by their fields' numbers.
"""

from collections.abc import Sequence
from typing import Any

import flatbuffers

from keras_msf.core import ModelInfo

LABELS_FILE = "labels.txt"
# In the order in which a file lists them.
TENSORS = {
    "rgb": "Colour from 0 to 255, red first. It needs no normalising.",
    "depth": "Metres, registered to the colour, with 0 where it is missing.",
    "log_depth": "log(1 + metres), registered to the colour, with 0 where it is missing.",
    "labels": f"Each pixel's class id: a line of {LABELS_FILE}, counted from 0.",
    "confidence": "The probability of that class, with the type's highest value for certain.",
}
_FEATURE, _IMAGE = b"\x01", b"\x02"
_RGB, _VALUE_LABELS = b"\x01", b"\x03"


def _write(builder: flatbuffers.Builder, value: Any) -> int:
    """Write a string, a list of tables, or a table as a dict by field number. An enum is one byte."""
    if isinstance(value, str):
        return builder.CreateString(value)
    if isinstance(value, list):
        return builder.CreateVectorOfTables([_write(builder, item) for item in value])
    offsets = {number: _write(builder, field) for number, field in value.items() if not isinstance(field, bytes)}
    builder.StartObject(max(value, default=0) + 1)
    for number, field in value.items():
        if number in offsets:
            builder.PrependUOffsetTRelativeSlot(number, offsets[number], 0)
        else:
            builder.PrependUint8Slot(number, field[0], 0)
    return builder.EndObject()


def _tensor(name: str) -> dict[int, Any]:
    """Its name, description, content and associated files."""
    content = {0: _IMAGE, 1: {0: _RGB}} if name == "rgb" else {0: _FEATURE, 1: {}}
    files = {6: [{0: LABELS_FILE, 2: _VALUE_LABELS}]} if name == "labels" else {}
    return {0: name, 1: TENSORS[name], 3: content} | files


def model_metadata(info: ModelInfo, inputs: Sequence[str], outputs: Sequence[str]) -> bytes:
    subgraph = {2: list(map(_tensor, inputs)), 3: list(map(_tensor, outputs))}
    # Its name, description, subgraphs and oldest parser.
    model = {0: info.network, 1: "Semantic segmentation, exported by keras_msf.", 3: [subgraph], 7: "1.0.0"}
    builder = flatbuffers.Builder()
    builder.Finish(_write(builder, model), b"M001")
    return bytes(builder.Output())
