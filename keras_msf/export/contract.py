"""What every form of a model offers, whether it runs on Keras, from a file or on a server.

| Signature | Inputs | Outputs |
|---|---|---|
| `serving_default` | `rgb` uint8 [B, H, W, 3]; `depth` float32 metres [B, H, W] | `labels`, `confidence`: uint8 maps |
| `encoded` | `rgb_bytes`, `depth_bytes`: image files | `labels_bytes`: PNG files |
| `info` | `index`: int32 [B], any values | `info`: `ModelInfo` as JSON; `trained_on`: fingerprints |

Every format has the first, and a SavedModel has all three. An RGB model has no depth input.
"""

from typing import Protocol

import numpy as np

from keras_msf.core import Array, ModelInfo, Size, resize_nearest, resize_smooth
from keras_msf.core.outlines import resize_labels

DEFAULT_SIGNATURE, ENCODED_SIGNATURE, INFO_SIGNATURE = "serving_default", "encoded", "info"


class Backend(Protocol):
    """Runs one form of a model."""

    info: ModelInfo
    frame_size: Size | None
    """The only frame size that it accepts, or None for any."""

    def trained_on(self) -> Array:
        """Return the fingerprints of the model's training frames."""

    def run(self, inputs: dict[str, Array]) -> dict[str, Array]:
        """Run the default signature on a batch of one."""


def batch_of_one(rgb: Array, metres: Array | None, size: Size, uses_depth: bool) -> dict[str, Array]:
    """Return the default signature's inputs for a frame, resized to `size`. Absent depth becomes zeros."""
    inputs = {"rgb": resize_smooth(rgb, size)[None]}
    if uses_depth:
        depth = np.zeros(size[::-1], np.float32) if metres is None else resize_nearest(metres, size)
        inputs["depth"] = depth[None]
    return inputs


def run_frame(backend: Backend, rgb: Array, metres: Array | None) -> dict[str, Array]:
    """Return a back end's outputs for a frame of any size, at that size."""
    size = Size.of(rgb)
    outputs = backend.run(batch_of_one(rgb, metres, backend.frame_size or size, backend.info.uses_depth))
    maps = {name: output[0] for name, output in outputs.items()}
    labels = resize_labels(maps.pop("labels"), maps.get("confidence"), size)
    return {"labels": labels} | {name: resize_nearest(plane, size) for name, plane in maps.items()}
