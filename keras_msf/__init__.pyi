from . import layers as layers
from .core.classes import Classes as Classes
from .core.errors import InputError as InputError
from .data.pipeline.augmentation import Augmentation as Augmentation
from .data.prepare.preparing import prepare as prepare
from .data.records.store import Records as Records
from .data.rooms import render_rooms as render_rooms
from .evaluation.scores import evaluate as evaluate
from .export.exporter import export_model as export_model
from .models.fine_tuning import adapt as adapt
from .models.loading import load_model as load_model
from .models.merging import merge_classes as merge_classes
from .models.networks.msfnet import MSFNet as MSFNet
from .models.networks.msfnet_vit import MSFNetFast as MSFNetFast
from .models.networks.msfnet_vit import MSFNetLarge as MSFNetLarge
from .models.networks.msfnet_vit import MSFNetNano as MSFNetNano
from .models.networks.rt_segnet import RTSegNet as RTSegNet
from .models.networks.segnet import SegNet as SegNet
from .models.networks.wrapped import wrap as wrap
from .models.presets.io import save_preset as save_preset
from .objectives.losses import SegmentationLoss as SegmentationLoss
from .objectives.metrics import MeanAccuracy as MeanAccuracy
from .objectives.metrics import MeanIoU as MeanIoU
from .objectives.metrics import PixelAccuracy as PixelAccuracy
from .objectives.ranger import Ranger as Ranger
from .reports.inspection import inspect as inspect
from .runtime.point_cloud import Intrinsics as Intrinsics
from .runtime.point_cloud import point_cloud as point_cloud
from .runtime.segmenter import Segmenter as Segmenter
from .sources.newest import newest as newest
from .training.feature_cache import cache_features as cache_features
from .training.precision import use_mixed_precision as use_mixed_precision
from .training.run.callback import Run as Run
from .training.schedule import BudgetSchedule as BudgetSchedule

__version__: str
__all__: list[str]
