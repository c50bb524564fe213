"""The Cityscapes benchmark's classes, for its reader, KITTI's and its scores."""

from typing import NamedTuple

from keras_msf.core import Classes, Colour


class Label(NamedTuple):
    name: str
    label_id: int
    category: str
    colour: Colour
    instance_pixels: float | None = None
    """The benchmark's fixed mean size of an instance, for classes that have instances."""


# In the order of the trainIds.
LABELS = (
    Label("road", 7, "flat", (128, 64, 128)),
    Label("sidewalk", 8, "flat", (244, 35, 232)),
    Label("building", 11, "construction", (70, 70, 70)),
    Label("wall", 12, "construction", (102, 102, 156)),
    Label("fence", 13, "construction", (190, 153, 153)),
    Label("pole", 17, "object", (153, 153, 153)),
    Label("traffic light", 19, "object", (250, 170, 30)),
    Label("traffic sign", 20, "object", (220, 220, 0)),
    Label("vegetation", 21, "nature", (107, 142, 35)),
    Label("terrain", 22, "nature", (152, 251, 152)),
    Label("sky", 23, "sky", (70, 130, 180)),
    Label("person", 24, "human", (220, 20, 60), 3462.4756337644),
    Label("rider", 25, "human", (255, 0, 0), 3930.4788056518),
    Label("car", 26, "vehicle", (0, 0, 142), 12794.0202738185),
    Label("truck", 27, "vehicle", (0, 0, 70), 27855.1264367816),
    Label("bus", 28, "vehicle", (0, 60, 100), 35732.1511111111),
    Label("train", 31, "vehicle", (0, 80, 100), 67583.7075812274),
    Label("motorcycle", 32, "vehicle", (0, 0, 230), 6298.7200839748),
    Label("bicycle", 33, "vehicle", (119, 11, 32), 4672.3249222261),
)
CLASSES = Classes(tuple(label.name for label in LABELS), tuple(label.colour for label in LABELS))
INSTANCES_PER_LABEL = 1000
