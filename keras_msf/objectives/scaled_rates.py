"""Keras's AdamW and SGD with Ranger's `rate_scales`. `MultiOptimizer` has no single rate for a schedule to set."""

import math
from collections.abc import Mapping
from typing import Any

import keras

from keras_msf.layers.base import Tensor, register


def rate_scale(rate_scales: Mapping[str, float], variable: keras.Variable) -> float:
    return math.prod(scale for part, scale in rate_scales.items() if part in variable.path)


class _ScaledRates(keras.optimizers.Optimizer):
    def __init__(self, *arguments: Any, rate_scales: Mapping[str, float], **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.rate_scales = dict(rate_scales)

    def build(self, variables: list[keras.Variable]) -> None:
        if not self.built:
            super().build(variables)
            self._scales = [rate_scale(self.rate_scales, variable) for variable in variables]

    def update_step(self, gradient: Tensor, variable: keras.Variable, learning_rate: Tensor) -> None:
        super().update_step(gradient, variable, learning_rate * self._scales[self._get_variable_index(variable)])

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"rate_scales": dict(self.rate_scales)}


@register
class ScaledAdamW(_ScaledRates, keras.optimizers.AdamW):
    pass


@register
class ScaledSGD(_ScaledRates, keras.optimizers.SGD):
    pass
