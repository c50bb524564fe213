"""Draw the README's picture of a rendered room, labelled by the model that the fine-tuning notebook saves.

python benchmarks/room_picture.py notebooks/output/fine-tuned.keras
"""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image

from keras_msf.core.frame import Size
from keras_msf.data.rooms import render_room
from keras_msf.imaging.drawing import colour_depth, colour_labels, with_legend
from keras_msf.runtime.segmenter import Segmenter

FOLDER = Path(__file__).resolve().parents[1] / "docs/pictures"
UNSEEN_ROOM = 1004


def draw_room(segmenter: Segmenter) -> None:
    room = render_room(UNSEEN_ROOM, Size(400, 300))
    assert room.depth is not None
    labels, classes = segmenter(room.rgb, room.depth).labels, segmenter.classes
    panels = [room.rgb, colour_depth(room.depth), with_legend(colour_labels(labels, classes), labels, classes)]
    Image.fromarray(np.hstack(panels)).save(FOLDER / "room.jpg", quality=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path)
    draw_room(Segmenter(parser.parse_args().model))


if __name__ == "__main__":
    main()
