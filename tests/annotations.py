"""Annotation tools' files, for several test modules."""

import json

import cv2

from tests.support import photo, write


def scene(seed, width=64):
    """A smooth picture, unlike any with another seed."""
    return cv2.resize(photo(seed, 6, width // 8), (width, 48), interpolation=cv2.INTER_CUBIC)


def cvat_file(path, images, labels=("floor", "wall"), dumped="2026-03-01 10:00:00.123456+00:00"):
    """`images` maps the name of each 64x48 image to its shapes' XML."""
    declared = "".join(f"<label><name>{name}</name><type>any</type></label>" for name in labels)
    body = "".join(f'<image name="{name}" width="64" height="48">{xml}</image>' for name, xml in images.items())
    meta = f"<meta><job><labels>{declared}</labels></job><dumped>{dumped}</dumped></meta>"
    return write(path, f'<?xml version="1.0" encoding="utf-8"?>\n<annotations>{meta}{body}</annotations>')


def label_studio_task(url, *values, **fields):
    results = [
        {"id": f"r{i}", "from_name": "tag", "original_width": 64, "original_height": 48, "value": value}
        for i, value in enumerate(values)
    ]
    return {"data": {"image": url}, "annotations": [{"result": results, **fields}] if values else []}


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
