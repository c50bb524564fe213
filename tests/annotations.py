"""Annotation tools' files, for several test modules."""

import json

from tests.support import write


def labelme_file(path, shapes, **fields):
    shapes = [{"label": label, "shape_type": kind, "points": points, **more} for label, kind, points, more in shapes]
    document = {"shapes": shapes, "imagePath": f"{path.stem}.png", "imageHeight": 40, "imageWidth": 60}
    write(path, json.dumps(document | fields))


def coco_document(**changes):
    runs = {"size": [6, 8], "counts": [1, 2, 45]}
    return {
        "images": [{"id": 5, "file_name": "0.png", "width": 8, "height": 6}],
        "categories": [
            {"id": 90, "name": "plug", "supercategory": "my-project"},
            {"id": 3, "name": "wall"},
            {"id": 0, "name": "my-project"},
        ],
        "annotations": [
            {"id": 1, "image_id": 5, "category_id": 90, "segmentation": runs} | changes,
            {"id": 2, "image_id": 5, "category_id": 3, "segmentation": [[0, 0, 8, 0, 8, 4, 0, 4], [0, 0, 8, 6]]},
        ],
    }
