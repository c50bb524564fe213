"""Semantic segmentation for robots. Names load on first use, so importing this does not import TensorFlow."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from keras_msf import layers as layers
    from keras_msf.data.augmentation import Augmentation as Augmentation
    from keras_msf.data.preparing import prepare as prepare
    from keras_msf.data.records import Records as Records
    from keras_msf.data.rooms import render_rooms as render_rooms
    from keras_msf.export.exporter import export_model as export_model
    from keras_msf.frames.classes import Classes as Classes
    from keras_msf.frames.errors import InputError as InputError
    from keras_msf.inference.evaluation import evaluate as evaluate
    from keras_msf.inference.point_cloud import Intrinsics as Intrinsics
    from keras_msf.inference.point_cloud import point_cloud as point_cloud
    from keras_msf.inference.segmenter import Segmenter as Segmenter
    from keras_msf.models import MSFNet as MSFNet
    from keras_msf.models import MSFNetFast as MSFNetFast
    from keras_msf.models import MSFNetLarge as MSFNetLarge
    from keras_msf.models import RTSegNet as RTSegNet
    from keras_msf.models import SegNet as SegNet
    from keras_msf.models.fine_tuning import adapt as adapt
    from keras_msf.reports.inspection import inspect as inspect
    from keras_msf.streams.newest import newest as newest
    from keras_msf.training.feature_cache import cache_features as cache_features
    from keras_msf.training.losses import SegmentationLoss as SegmentationLoss
    from keras_msf.training.metrics import MeanAccuracy as MeanAccuracy
    from keras_msf.training.metrics import MeanIoU as MeanIoU
    from keras_msf.training.metrics import PixelAccuracy as PixelAccuracy
    from keras_msf.training.precision import use_mixed_precision as use_mixed_precision
    from keras_msf.training.ranger import Ranger as Ranger
    from keras_msf.training.run import Run as Run
    from keras_msf.training.schedule import BudgetSchedule as BudgetSchedule
    from keras_msf.training.stored_models import load_model as load_model

__version__ = "0.5.0"

_HOMES = {
    "Augmentation": "data.augmentation",
    "BudgetSchedule": "training.schedule",
    "Classes": "frames.classes",
    "InputError": "frames.errors",
    "Intrinsics": "inference.point_cloud",
    "MSFNet": "models",
    "MSFNetFast": "models",
    "MSFNetLarge": "models",
    "MeanAccuracy": "training.metrics",
    "MeanIoU": "training.metrics",
    "PixelAccuracy": "training.metrics",
    "RTSegNet": "models",
    "Ranger": "training.ranger",
    "Records": "data.records",
    "Run": "training.run",
    "SegNet": "models",
    "SegmentationLoss": "training.losses",
    "Segmenter": "inference.segmenter",
    "adapt": "models.fine_tuning",
    "cache_features": "training.feature_cache",
    "evaluate": "inference.evaluation",
    "export_model": "export.exporter",
    "inspect": "reports.inspection",
    "load_model": "training.stored_models",
    "newest": "streams.newest",
    "point_cloud": "inference.point_cloud",
    "prepare": "data.preparing",
    "render_rooms": "data.rooms",
    "use_mixed_precision": "training.precision",
}
__all__ = [*_HOMES, "layers"]


def __getattr__(name: str) -> Any:
    if name == "layers":
        return import_module(f"{__name__}.layers")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
