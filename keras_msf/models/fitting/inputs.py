"""The forms in which a network takes frames and targets, and refusing those that would give wrong results silently."""

from collections.abc import Mapping
from typing import Any

import keras
import numpy as np

from keras_msf.core import VOID, Array, InputError, ModelInfo
from keras_msf.core.depth import to_metres

# Our own training batches carry those after depth.
_KEYS = ("rgb", "depth", "tokens", "token_scales", "points", "guide_rgb")
# Colour that was scaled to 1 or standardised stays under the first limit. Resizing may overshoot 255 a little.
_MAX_SCALED, _MAX_COLOUR = 4, 320
_FORMS = 'A network takes rgb, (rgb, depth) or {"rgb": rgb, "depth": depth}'


def _dtype(plane: Any) -> str:
    return keras.backend.standardize_dtype(plane.dtype)


def _has_rank(plane: Any) -> bool:
    """When TensorFlow saves a model, it probes it with a tensor of unknown rank, and passes only on a TypeError."""
    return hasattr(plane, "shape") and getattr(plane.shape, "rank", 0) is not None


def _values(plane: Any) -> Array | None:
    """Return the pixels, unless they are only a symbol in a graph."""
    try:
        return plane if isinstance(plane, np.ndarray) else keras.ops.convert_to_numpy(plane)
    except (TypeError, ValueError, NotImplementedError, AttributeError):
        return None


def _check_colour(rgb: Array) -> None:
    is_scaled = 0 < np.abs(rgb).max(initial=0) <= _MAX_SCALED and rgb.dtype.kind not in "iu"
    if is_scaled or rgb.max(initial=0) > _MAX_COLOUR:
        raise InputError(
            f"rgb must be uint8, from 0 to 255; got {rgb.dtype} up to {float(rgb.max()):.4g}.",
            "The network normalises it itself. Scale it to that range.",
        )


def _check_depth(depth: Any, rgb: Any) -> None:
    if len(depth.shape) != 3:
        raise InputError(
            f"depth must be [B, H, W] or [B, H, W, 1]; got {tuple(depth.shape)} for rgb {tuple(rgb.shape)}."
        )
    if not keras.backend.is_float_dtype(_dtype(depth)):
        raise InputError(
            "depth must be float32 metres; got integers.",
            'For millimetres, give depth.astype("float32") / 1000, with 0 in place of 65535.',
        )
    values = _values(depth)
    if values is not None and values.size:
        sample = values[:, ::4, ::4]
        try:
            to_metres(sample.reshape(-1, sample.shape[2]).astype(np.float32), "m")
        except InputError as error:
            raise InputError(f"depth must be in metres. {error.fault}", error.remedy) from error


def as_frames(x: Any) -> dict[str, Any]:
    """Return a network's inputs as a dict, with depth as [B, H, W]."""
    if isinstance(x, Mapping):
        frames = dict(x)
    else:
        planes = x if isinstance(x, tuple | list) else [x]
        frames = dict(zip(("rgb", "depth"), planes, strict=False)) if len(planes) <= 2 else {}
    if not frames or not all(map(_has_rank, frames.values())):
        raise TypeError(f"{_FORMS}, each one array for the whole batch; got {type(x).__name__}.")
    if "rgb" not in frames or frames.keys() - _KEYS:
        raise InputError(f"{_FORMS}; got the keys {list(frames)}.")
    if "depth" in frames and tuple(frames["depth"].shape[3:]) == (1,):
        frames["depth"] = frames["depth"][..., 0]
    return frames


def checked_frames(x: Any, info: ModelInfo) -> dict[str, Any]:
    """Like `as_frames`, with checks. In a compiled graph, only shapes and types are known."""
    frames = as_frames(x)
    rgb = frames["rgb"]
    if len(rgb.shape) != 4 or rgb.shape[3] not in (3, None):
        raise InputError(
            f"rgb must be [B, H, W, 3]; got {tuple(rgb.shape)}. Colour comes first. For one frame, give rgb[None]."
        )
    # AutoGraph converts this function, and warns about any `:=` in it.
    colours = None if _dtype(rgb) == "uint8" else _values(rgb)
    if colours is not None:
        _check_colour(colours[:, ::4, ::4])
    if info.uses_depth and "depth" in frames:
        _check_depth(frames["depth"], rgb)
    elif info.needs_depth:
        raise InputError(
            f"{info.network} needs depth, and these frames have none. Give them as a dict of rgb and depth."
        )
    return frames


def as_targets(y: Any) -> Mapping[str, Any]:
    """Return `labels`, and any `teacher_logits` and `colours`. Anything but a dict is the labels."""
    targets = y if isinstance(y, Mapping) else {"labels": y}
    if "labels" not in targets or targets.keys() - {"labels", "teacher_logits", "colours"}:
        raise InputError(
            f'Targets are the labels, or {{"labels": ..., "teacher_logits": ...}}; got the keys {list(y)}.'
        )
    return targets


def check_no_depth_among_targets(y: Any, frames: dict[str, Any], info: ModelInfo) -> None:
    """Keras takes a dataset's pairs for inputs and targets, so `predict` would drop the depth of (rgb, depth)."""
    if info.uses_depth and "depth" not in frames and isinstance(y, np.ndarray) and y.ndim in (3, 4) and np.any(y % 1):
        raise InputError(
            'In a dataset, a pair is inputs and targets. Give {"rgb": rgb, "depth": depth} for each batch.'
        )


def check_loss(loss: Any) -> None:
    """Keras's cross-entropies expect probabilities by default, and would train on logits without an error."""
    loss = keras.losses.get(loss) if isinstance(loss, str) else loss
    functions = (keras.losses.sparse_categorical_crossentropy, keras.losses.categorical_crossentropy)
    if loss in functions or (isinstance(loss, keras.Loss) and loss.get_config().get("from_logits") is False):
        raise InputError("The network gives logits. Use msf.SegmentationLoss(), or a Keras loss with from_logits=True.")


def check_labels(y: Any, frames: dict[str, Any], info: ModelInfo) -> None:
    """Refuse what `SegmentationLoss` cannot use. A GPU would give NaN for an unknown id, and not an error."""
    labels, shape = as_targets(y)["labels"], tuple(frames["rgb"].shape[:3])
    found = tuple(labels.shape) if hasattr(labels, "shape") else type(labels).__name__
    if not frames.keys() & {"tokens", "points"} and found not in (shape, (*shape, 1)):
        raise InputError(f"The labels must be class ids of shape {shape}, like rgb and not one-hot; got {found}.")
    # A frame at a time, since `labels` may be a whole dataset.
    ids = {value for plane in labels for value in np.unique(keras.ops.convert_to_numpy(plane)).tolist()}
    if unknown := ids - {*range(len(info.classes)), VOID}:
        raise InputError(f"The labels must be 0 to {len(info.classes) - 1}, or {VOID} for void; got {min(unknown)}.")
