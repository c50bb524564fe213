"""The node's parameters. They are read once, when it starts."""

import re
from dataclasses import dataclass, fields
from typing import Any

from keras_msf.core import InputError, check_choice
from keras_msf.core.depth import metres_per_unit
from keras_msf.runtime.segmenter import Segmenter

_TYPES_IN_WORDS: dict[Any, str] = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}


@dataclass(frozen=True)
class Parameters:
    model: str = ""
    color_transport: str = "raw"
    depth_transport: str = "raw"
    depth_unit: str = ""
    max_gap_ms: float = 20.0
    depth_timeout: float = 0.5
    assume_registered: bool = False
    min_confidence: float = 0.0
    rotate: int = 0
    live: bool = True
    threads: int = 0
    delegate: str = ""

    def __post_init__(self) -> None:
        for field in fields(self):
            # ROS takes a parameter's type from its spelling, so `min_confidence:=1` arrives as an integer.
            value, kind = getattr(self, field.name), _TYPES_IN_WORDS[field.type]
            if type(value) in (int, float) and (field.type in (float, str) or (field.type is int and not value % 1)):
                object.__setattr__(self, field.name, field.type(value))
            elif type(value) is not field.type:
                raise InputError(f"`{field.name}=` must be {kind}; got {value!r}.")
        if not self.model:
            raise InputError("The node needs a model.", "Give `model=FILE` or `model=grpc://HOST:PORT/NAME`.")
        check_choice("color_transport", self.color_transport, ("raw", "compressed"))
        check_choice("depth_transport", self.depth_transport, ("raw", "compressedDepth", "compressed", "none"))
        if self.depth_unit:
            metres_per_unit(self.depth_unit)
        if not (self.max_gap_ms >= 0 and self.depth_timeout > 0):
            raise InputError("`max_gap_ms=` must be 0 or more, and `depth_timeout=` more than 0.")

    def open_segmenter(self) -> Segmenter:
        segmenter = Segmenter(
            self.model,
            "m",
            threads=self.threads or None,
            delegate=self.delegate or None,
            min_confidence=self.min_confidence,
            rotate=self.rotate,
            live=self.live,
        )
        if segmenter.info.needs_depth and self.depth_transport == "none":
            raise InputError(f"This {segmenter.info.network} model needs depth.", "Leave out `depth_transport=none`.")
        return segmenter


def with_parameter_names(message: str) -> str:
    """Turn the library's `depth_unit=` into ROS's depth_unit:=."""
    return re.sub(r"`(\w+)=([^`]*)`", r"\1:=\2", message)
