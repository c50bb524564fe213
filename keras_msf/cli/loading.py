"""Loading a command's MODEL, with TensorFlow only if it needs that. A robot has none."""

from pathlib import Path
from typing import Any

from keras_msf.cli import allocator, status
from keras_msf.cli.quiet import start_tensorflow
from keras_msf.core import InputError, catalog, logger, presets
from keras_msf.core.presets import Preset
from keras_msf.core.threads import cores
from keras_msf.runtime import backends, preset_cache
from keras_msf.runtime.backends.replicas import Replicas
from keras_msf.runtime.segmenter import Segmenter, check_options

_MAX_FRAMES_WITHOUT_TENSORFLOW = 200
# Each holds the weights.
_MAX_REPLICAS, _MIN_FRAMES_PER_REPLICA = 4, 3


def _quick_form(preset: Preset) -> str | None:
    """Return the preset's cached file, which is made on first use. Without room for it, Keras does the work."""
    # A user's own model may hold operations that TFLite lacks.
    if catalog.describe(preset.path).network not in catalog.trainable_networks():
        return None
    try:
        if not preset_cache.is_cached(preset):
            start_tensorflow()
            preset_cache.write_cached_file(preset)
        return str(preset_cache.cached_file(preset))
    except InputError:
        raise
    except Exception as error:  # TensorFlow reports a full disk under several types of its own.
        logger.warning(f"The preset cannot be cached, so it starts slowly: {error!s:.200}")
        return None


def load_for_frames(
    count: int | None, model: str, threads: int | None, delegate: str | None, at_once: bool, **options: Any
) -> Segmenter:
    """Load it in the form that is quickest for `count` frames, which is None for a camera, `at_once` or in turn."""
    check_options(options.get("min_confidence", 0), options.get("rotate", 0))
    backends.check_delegate(model, delegate)
    # Over many frames, TensorFlow's start matters less, and it may have a GPU.
    if (preset := presets.find(model)) and count and count <= _MAX_FRAMES_WITHOUT_TENSORFLOW:
        model = _quick_form(preset) or model
    threads_in_all = threads or cores()
    copies = min(threads_in_all, _MAX_REPLICAS, (count or 0) // _MIN_FRAMES_PER_REPLICA)
    if copies < 2 or not at_once or delegate or Path(model).suffix != ".tflite":
        return load_segmenter(model, threads, delegate, **options)
    # So that no core is left over.
    copies = max(number for number in range(1, copies + 1) if threads_in_all % number == 0)
    segmenter = load_segmenter(model, threads_in_all // copies, **options)
    others = (backends.open_backend(model, threads_in_all // copies) for _ in range(copies - 1))
    segmenter.backend = Replicas([segmenter.backend, *others])
    return segmenter


def load_segmenter(model: str, threads: int | None, delegate: str | None = None, **options: Any) -> Segmenter:
    """`options` are `Segmenter`'s `min_confidence`, `rotate` and `live`."""
    check_options(options.get("min_confidence", 0), options.get("rotate", 0))
    if backends.needs_tensorflow(model):
        backends.check_delegate(model, delegate)
        # This refuses what is not a model.
        backends.describe(model)
        start_tensorflow()
        allocator.keep_freed_memory()
    status.announce("Loading the model")
    segmenter = Segmenter(model, threads=threads, delegate=delegate, **options)
    status.announce()
    return segmenter
