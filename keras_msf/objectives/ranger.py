"""Ranger: RAdam (Liu et al., 2020) inside Lookahead (Zhang et al., 2019)."""

import math
from typing import Any, NamedTuple

import keras
from keras import ops

from keras_msf.layers.base import Tensor, constructor_arguments, register

_RECTIFY_FROM = 5.0


class _Factors(NamedTuple):
    """One step's scalars. The update is `step_size * momentum / (rms_scale * sqrt(velocity) + offset)`."""

    step_size: Tensor
    rms_scale: Tensor
    offset: Tensor
    slow_step: Tensor
    syncing: Tensor


def _first_rectified_step(beta_2: float) -> int:
    """Find the step in float64: with the default beta, step 5 is within float32 error of the threshold."""
    limit = 2 / (1 - beta_2) - 1
    step = 1
    while limit - 2 * step * beta_2**step / (1 - beta_2**step) < _RECTIFY_FROM:
        step += 1
    return step


@register
class Ranger(keras.optimizers.Optimizer):
    """The Ranger optimiser: RAdam inside Lookahead. It matches TensorFlow Addons' `Lookahead(RectifiedAdam())`.

    Args:
        learning_rate: A number or a Keras schedule.
        beta_1: The decay rate of the gradient's moving average.
        beta_2: The decay rate of the squared gradient's moving average.
        epsilon: Added to the denominator, for stability.
        sync_period: The number of steps between Lookahead's synchronisations.
        slow_step_size: How far the slow weights then move towards the model's, which they replace.
        rate_scales: Multiplies the learning rate of variables whose path contains a key, as in `{"backbone": 0.2}`.
            Their weight decay is not scaled.
        **kwargs: The arguments of any Keras optimiser. `weight_decay` is decoupled.

    Example:
        >>> model.compile(msf.Ranger(1e-3, rate_scales={"backbone": 0.1}), msf.SegmentationLoss())
    """

    def __init__(
        self,
        learning_rate: Any = 1e-3,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-7,
        sync_period: int = 6,
        slow_step_size: float = 0.5,
        rate_scales: dict[str, float] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate=learning_rate, **kwargs)
        if not (0 < beta_1 < 1 and 0.7 <= beta_2 < 1 and sync_period >= 1):
            raise ValueError("Ranger needs 0 < beta_1 < 1, 0.7 <= beta_2 < 1 and sync_period >= 1.")
        self.beta_1 = beta_1
        self.beta_2 = beta_2
        self.epsilon = epsilon
        self.sync_period = sync_period
        self.slow_step_size = slow_step_size
        self.rate_scales = dict(rate_scales or {})
        self._factors: dict[tuple[str, float], _Factors] = {}

    def build(self, variables: list[keras.Variable]) -> None:
        if self.built:
            return
        super().build(variables)
        self._momentums, self._velocities = self.add_optimizer_variables(variables, ["momentum", "velocity"])
        self._slow_weights = [
            self.add_variable_from_reference(
                variable, "slow", lambda shape, dtype, start=variable: ops.copy(start.value)
            )
            for variable in variables
        ]
        self._scales = [
            math.prod(scale for part, scale in self.rate_scales.items() if part in variable.path)
            for variable in variables
        ]

    def apply(self, grads: Any, trainable_variables: Any = None) -> Any:
        # Every variable shares a step's scalars; tracing them for each one takes seconds.
        self._factors.clear()
        result = super().apply(grads, trainable_variables)
        self._factors.clear()
        return result

    def _step_factors(self, learning_rate: Tensor, dtype: str, scale: float) -> _Factors:
        step = ops.cast(self.iterations + 1, dtype)
        # 1 - beta**step, without the cancellation that float32 would suffer.
        first_bias, second_bias = (-ops.expm1(step * math.log(beta)) for beta in (self.beta_1, self.beta_2))
        limit = 2 / (1 - self.beta_2) - 1
        length = ops.maximum(limit - 2 * step * (1 - second_bias) / second_bias, _RECTIFY_FROM)
        rectifier = ops.sqrt((length - 4) * (length - 2) * limit / ((limit - 4) * (limit - 2) * length))
        adaptive = ops.cast(step >= _first_rectified_step(self.beta_2), dtype)
        rate = ops.cast(learning_rate, dtype) * scale
        syncing = ops.equal((self.iterations + 1) % self.sync_period, 0)
        return _Factors(
            step_size=rate * (adaptive * rectifier + (1 - adaptive)) / first_bias,
            rms_scale=adaptive / ops.sqrt(second_bias),
            offset=adaptive * self.epsilon + (1 - adaptive),
            slow_step=ops.cast(syncing, dtype) * self.slow_step_size,
            syncing=syncing,
        )

    def update_step(self, gradient: Tensor, variable: keras.Variable, learning_rate: Tensor) -> None:
        index = self._get_variable_index(variable)
        momentum, velocity, slow = self._momentums[index], self._velocities[index], self._slow_weights[index]
        kind = (slow.dtype, self._scales[index])
        if kind not in self._factors:
            self._factors[kind] = self._step_factors(learning_rate, *kind)
        step_size, rms_scale, offset, slow_step, syncing = self._factors[kind]
        gradient = ops.cast(ops.convert_to_tensor(gradient, sparse=False), slow.dtype)

        self.assign_add(momentum, (gradient - momentum) * (1 - self.beta_1))
        self.assign_add(velocity, (gradient * gradient - velocity) * (1 - self.beta_2))
        fast = variable - momentum * step_size / (ops.sqrt(ops.convert_to_tensor(velocity)) * rms_scale + offset)
        self.assign_add(slow, (fast - slow) * slow_step)
        self.assign(variable, ops.where(syncing, ops.convert_to_tensor(slow), fast))

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | constructor_arguments(self) | {"rate_scales": dict(self.rate_scales)}
