"""Choosing mixed precision for the hardware."""

from collections.abc import Callable
from functools import cache
from pathlib import Path

import keras

from keras_msf.layers import TransformerBlock
from keras_msf.layers.base import Tensor

_CPU_INFO = Path("/proc/cpuinfo")
_CPU_BFLOAT16_FLAGS = {"avx512_bf16", "amx_bf16"}


def gpu_capability() -> float | None:
    """Return the oldest GPU's CUDA compute capability: 0 for a GPU of another make, None for no GPU."""
    backend = keras.config.backend()
    if backend == "tensorflow":
        import tensorflow as tf

        details = map(tf.config.experimental.get_device_details, tf.config.get_visible_devices("GPU"))
        found = [major + minor / 10 for major, minor in (d.get("compute_capability", (0, 0)) for d in details)]
    elif backend == "jax":
        import jax

        found = [float(getattr(d, "compute_capability", 0)) for d in jax.devices() if d.platform == "gpu"]
    else:
        import torch

        versions = map(torch.cuda.get_device_capability, range(torch.cuda.device_count()))
        found = [major + minor / 10 for major, minor in versions]
    return min(found, default=None)


def policy_for(capability: float | None, cpu_flags: set[str]) -> str:
    """Return the policy that the hardware computes natively; emulated ones are slower than float32."""
    if capability is None:
        return "mixed_bfloat16" if cpu_flags & _CPU_BFLOAT16_FLAGS else "float32"
    if capability >= 8:
        return "mixed_bfloat16"
    return "mixed_float16" if capability >= 7 else "float32"


@cache
def _fused(function: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    """TensorFlow passes over memory once for each operation and gradient. XLA fuses them, but its matmuls are slow."""
    import tensorflow as tf

    return tf.function(lambda x: tf.cast(function(tf.cast(x, "float32")), x.dtype), jit_compile=True, autograph=False)


def set_policy(policy: str) -> None:
    keras.config.set_dtype_policy(policy)
    if keras.config.backend() == "tensorflow":
        TransformerBlock.fuse = _fused


def use_mixed_precision() -> str:
    """Set Keras's global precision policy to the fastest for this machine. Call it before building a network.

    Returns:
        The policy's name. Under "mixed_float16", `compile` adds loss scaling by itself.

    Example:
        >>> msf.use_mixed_precision() in ("float32", "mixed_bfloat16", "mixed_float16")
        True
    """
    cpu_flags = set(_CPU_INFO.read_text().split()) if _CPU_INFO.exists() else set()
    policy = policy_for(gpu_capability(), cpu_flags)
    set_policy(policy)
    return policy
