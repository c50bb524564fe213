"""A user's own Keras model as a network that trains, exports and runs like ours."""

import json
import tempfile
from typing import Any, Self

import keras
import numpy as np
from keras import ops

from keras_msf.core import ClassesLike, InputError
from keras_msf.layers.base import Tensor, register
from keras_msf.models.backbones.pretrained import Weights
from keras_msf.models.network import SegmentationNetwork
from keras_msf.models.preprocessing import clean_depth, resize


def _input_names(model: keras.Model) -> list[str]:
    """A model's only input is the colour, whatever its name."""
    if not getattr(model, "inputs", None):
        raise InputError("msf.wrap takes a functional or Sequential model that starts from keras.Input.")
    names = [tensor.name for tensor in model.inputs]
    if len(names) > 1 and sorted(names) != ["depth", "rgb"]:
        raise InputError(f'The model\'s inputs must be named "rgb" and "depth"; got {names}.')
    return names if len(names) > 1 else ["rgb"]


def _without_mixed_precision(part: dict[str, Any]) -> dict[str, Any]:
    """Without a stored policy, a layer follows the global one. Layers in float32 may need it, and keep it."""
    is_mixed = isinstance(part.get("dtype"), dict) and "mixed_" in str(part["dtype"].get("config"))
    return {key: value for key, value in part.items() if not (key == "dtype" and is_mixed)}


@register
class WrappedNetwork(SegmentationNetwork):
    network_name = "wrapped"
    can_change_classes = False

    def __init__(
        self, classes: ClassesLike, size: tuple[int, int], model: keras.Model, depth: str, name: str | None = None
    ) -> None:
        super().__init__(classes, size, name, depth)
        inputs = {}
        for key, tensor in zip(_input_names(model), model.inputs, strict=True):
            shape = (self.size.height, self.size.width, *((3,) if key == "rgb" else (1,) * (len(tensor.shape) - 3)))
            if len(shape) + 1 != len(tensor.shape) or any(
                a not in (None, b) for a, b in zip(tensor.shape[1:], shape, strict=True)
            ):
                raise InputError(
                    f"At {self.size}, the model's {key} input must take {shape}; it takes {tensor.shape[1:]}."
                )
            inputs[key] = keras.Input(shape, dtype=tensor.dtype, name=key)
        tensors = list(inputs.values())
        logits = model(keras.tree.pack_sequence_as(getattr(model, "input", tensors[0]), tensors))
        shapes = [output.shape for output in keras.tree.flatten(logits)]
        if len(shapes) != 1 or len(shapes[0]) != 4 or shapes[0][3] != len(self.classes):
            raise InputError(
                f"The model must give one map of logits, [B, h, w, {len(self.classes)}]; it gives {shapes}."
            )
        self.set_body(tensors, keras.tree.flatten(logits))

    def normalise(self, frames: dict[str, Tensor]) -> list[Tensor]:
        planes = {"rgb": resize(ops.cast(frames["rgb"], "float32"), *self.size[::-1], "bilinear")}
        if self.info.uses_depth:
            planes["depth"] = clean_depth(frames, self.size)
        return [ops.reshape(planes[tensor.name], (-1, *tensor.shape[1:])) for tensor in self.body.inputs]

    def without_padding(self, logits: Tensor) -> Tensor:
        return logits

    def get_config(self) -> dict[str, Any]:
        stored = json.dumps(keras.saving.serialize_keras_object(self.body.layers[-1]))
        model = json.loads(stored, object_hook=_without_mixed_precision)
        return super().get_config() | {"model": model, "depth": self.info.depth.value}

    @classmethod
    def from_config(cls, config: dict[str, Any], weights: Weights = None) -> Self:
        model = keras.saving.deserialize_keras_object(config["model"], safe_mode=True)
        if not model.built:
            # While it loads a file, Keras leaves a Sequential model to be built later.
            model.build_from_config(config["model"]["build_config"])
        return super().from_config(config | {"model": model})


def wrap(
    keras_model: keras.Model, classes: ClassesLike, size: tuple[int, int] | None = None, optional_depth: bool = False
) -> SegmentationNetwork:
    """Turn your own Keras model into a network that can be trained, evaluated, exported, served and run on a robot.

    The network resizes frames of any size to the working size, and passes them to your model as they are: `rgb` from
    0 to 255, and `depth` in metres with 0 for holes. Any normalisation belongs in your model. The two share weights.

    Args:
        keras_model: A functional or Sequential model with an input `rgb` [B, H, W, 3], and optionally one named
            `depth`, [B, H, W] or [B, H, W, 1]. Its output is logits [B, h, w, classes] of any size, without a softmax.
        classes: The classes, their names or their number.
        size: The working (width, height). By default, that of the model's input.
        optional_depth: Accept frames without depth, and give the model zeros for them. Train it for that, for
            example with `msf.layers.DepthDropout`.

    Returns:
        An uncompiled network.

    Example:
        >>> images = keras.Input((48, 64, 3), name="rgb")
        >>> x = msf.layers.ConvBlock(16, strides=2)(keras.layers.Rescaling(1 / 255)(images))
        >>> network = msf.wrap(keras.Model(images, keras.layers.Conv2D(2, 1)(x)), ["floor", "other"])
        >>> msf.Segmenter(network)(rgb).labels.shape
        (48, 64)
    """
    names = _input_names(keras_model)
    size = size or keras_model.inputs[names.index("rgb")].shape[2:0:-1]
    if None in size:
        raise InputError("The model's input has no fixed size. Give a working size, as in size=(320, 240).")
    depth = "unused" if "depth" not in names else "optional" if optional_depth else "required"
    network = WrappedNetwork(classes, size, keras_model, depth)
    try:
        with tempfile.TemporaryDirectory() as folder:
            network.save(f"{folder}/model.keras")
            clone = keras.saving.load_model(f"{folder}/model.keras").clone()
    except (TypeError, ValueError, NotImplementedError) as error:
        raise InputError(
            "This model could not be loaded again once saved. Replace any Lambda layer, and give each layer of your "
            "own a `get_config` and @keras.saving.register_keras_serializable()."
        ) from error
    shape = (1, *network.size[::-1])
    probe = {"rgb": np.full((*shape, 3), 128, "uint8"), "depth": np.ones(shape, "float32")}
    outputs, copied = (ops.convert_to_numpy(one.coarse_logits(probe)) for one in (network, clone))
    # The tolerance allows for a model in mixed precision.
    if np.abs(outputs - copied).max() > 0.1 * np.abs(outputs).max():
        raise InputError("A copy of this model gives other results. Keep each layer's state in its config or weights.")
    if outputs.min() >= 0 and np.allclose(outputs.sum(-1), 1, atol=0.01):
        raise InputError("The model gives probabilities, and must give logits. Remove its last softmax.")
    return network
