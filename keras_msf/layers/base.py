"""The types, registration and base class that everything made of Keras shares."""

import inspect
from typing import Any, TypeAlias

import keras

Tensor: TypeAlias = Any
Shape: TypeAlias = tuple[Any, ...]

register = keras.saving.register_keras_serializable(package="keras_msf")


def constructor_arguments(instance: keras.Layer) -> dict[str, Any]:
    """Return the constructor arguments that are kept as attributes of the same name."""
    classes = (cls for cls in type(instance).__mro__ if "__init__" in vars(cls) and cls not in keras.Model.__mro__)
    names = (name for cls in classes for name in inspect.signature(vars(cls)["__init__"]).parameters)
    return {name: vars(instance)[name] for name in names if name in vars(instance) and name != "name"}


class Layer(keras.Layer):
    """Its config holds every argument. Keras's automatic one omits defaults, which a later release might change."""

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | constructor_arguments(self)
