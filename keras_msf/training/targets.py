"""What the loss gets for a view of a training frame: sampled labels, a teacher's scores, and colours for strokes."""

from dataclasses import dataclass

import numpy as np

from keras_msf.core import Array, Size
from keras_msf.data.pipeline.augmentation import Window
from keras_msf.data.pipeline.batches import Pair
from keras_msf.data.pipeline.points import PointGrid
from keras_msf.data.records.store import Records
from keras_msf.models import SegmentationNetwork
from keras_msf.training.teacher import TeacherScores

# Without points, the teacher's scores go into a batch at this fraction of its size.
_TEACHER_STRIDE = 4


def view_size(model: SegmentationNetwork, records: Records) -> Size:
    """Return the size at which training frames are augmented. A guide needs them as sharp as the camera's."""
    if not model.point_grid:
        return model.size
    sides = zip(records.frame_size, model.size, model.point_grid.pixels, strict=True)
    return Size(*(min(frame, 2 * max(needed)) for frame, *needed in sides))


@dataclass(frozen=True)
class Targets:
    grid: PointGrid | None
    teacher: TeacherScores | None = None
    is_sparse: bool = False
    """Whether the labels are strokes or clicks. With a grid, the loss then gets each point's colour too."""

    def pair(self, inputs: dict[str, Array], labels: Array, window: Window, key: tuple[int, int, int]) -> Pair:
        """`key` is the seed, the epoch and the frame's index."""
        grid, points, targets = self.grid, None, {"labels": labels}
        if grid:
            # A teacher labels the void too, so that must get its turn.
            random, prefer_labelled = np.random.default_rng([*key, 2]), 0.5 if self.teacher else 1.0
            points, targets["labels"] = grid.sample(labels, random, prefer_labelled)
            if grid.factor > 1:
                inputs = inputs | {"points": points}
            if self.is_sparse:
                (x, y), (width, height) = grid.positions(points), Size.of(inputs["rgb"])
                targets["colours"] = inputs["rgb"][(y * height).astype(int), (x * width).astype(int)]
        if self.teacher:
            grid = grid or PointGrid(Size(*(-(-side // _TEACHER_STRIDE) for side in Size.of(labels))), 1)
            x, y = grid.positions(0 if points is None else points)
            left, top = window.left + x * window.width, window.top + y * window.height
            targets["teacher_logits"] = self.teacher.at(key[2], left, top)
        return inputs, targets
