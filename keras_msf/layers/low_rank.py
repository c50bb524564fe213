"""Low-rank tuning of a dense layer (Hu et al., 2022)."""

from typing import Any

import keras
from keras import ops

from keras_msf.layers.base import Tensor

# The root mean square of a typical pretrained kernel, for which the usual learning rates were found.
_TYPICAL_KERNEL = 0.04


class TunableDense(keras.layers.Dense):
    """A linear layer whose `enable_lora` is Keras's, with three changes.

    Keras merges the update when it saves and zeroes both factors when it loads, so a run could not resume. It also
    multiplies them out in each step, which costs the gradient of a whole kernel. And our kernels have norms' gains
    folded in, so each output's update is scaled to its own kernel.
    """

    def _gains(self) -> Tensor:
        sizes = ops.sqrt(ops.mean(ops.square(ops.cast(self.weights[0], "float32")), axis=0))
        return sizes * (self.lora_alpha / self.lora_rank / _TYPICAL_KERNEL)

    def call(self, inputs: Tensor) -> Tensor:
        if not self.lora_enabled:
            return super().call(inputs)
        up = self.lora_kernel_b * ops.cast(ops.stop_gradient(self._gains()), self.compute_dtype)
        return ops.matmul(inputs, self.weights[0]) + self.bias + ops.matmul(ops.matmul(inputs, self.lora_kernel_a), up)

    def update(self) -> Tensor:
        """Return what a plain layer must add to its kernel to compute the same."""
        return ops.matmul(self.lora_kernel_a, self.lora_kernel_b * self._gains())

    def save_own_variables(self, store: Any) -> None:
        keras.Layer.save_own_variables(self, store)

    def load_own_variables(self, store: Any) -> None:
        keras.Layer.load_own_variables(self, store)
