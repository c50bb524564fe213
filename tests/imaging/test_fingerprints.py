import io

import cv2
import numpy as np
import pytest
from PIL import Image

from keras_msf.core import presets
from keras_msf.core.frame import Size
from keras_msf.data.rooms import render_room
from keras_msf.imaging import fingerprints
from tests.support import shared


def of(*photos):
    return fingerprints.stack(map(fingerprints.fingerprint, photos))


def read(file):
    return np.asarray(Image.open(file).convert("RGB"))


def test_copies_are_recognised_and_other_frames_are_not():
    rooms = [render_room(seed, Size(320, 240)).rgb for seed in range(6)]
    Image.fromarray(rooms[0]).save(jpeg := io.BytesIO(), "JPEG", quality=70)
    with_a_ball = cv2.circle(rooms[2].copy(), (100, 180), 12, (250, 250, 0), -1)
    others = of(read(jpeg), cv2.resize(rooms[1], (160, 120), interpolation=cv2.INTER_AREA), with_a_ball, *rooms[3:])
    known = fingerprints.from_text(fingerprints.to_text(of(*rooms[:3])))
    assert fingerprints.among(others, known).tolist() == [True, True, False, False, False, False]


@pytest.mark.parametrize(
    ("name", "trained", "unseen"),
    [
        (
            "msfnet-fast.nyuv2",
            ("nyuv2/rgb/0003.jpg", "nyuv2/rgb/1440.jpg"),
            ("nyuv2/rgb/0001.jpg", "nyuv2/rgb/0002.jpg"),
        ),
        ("msfnet-large.nyuv2", ("nyuv2/rgb/0003.jpg",), ("nyuv2/rgb/0001.jpg",)),
        ("msfnet-fast.camvid", ("camvid/train/0001TP_006690.jpg",), ("camvid/val/0016E5_07959.jpg",)),
    ],
)
def test_the_presets_stored_fingerprints_still_match(name, trained, unseen):
    known = fingerprints.from_text(presets.find(name).description["config"]["trained_on"])
    found = fingerprints.among(of(*(read(shared(f"data/{path}")) for path in (*trained, *unseen))), known)
    assert (len(known), found.tolist()) == (
        795 if "nyu" in name else 367,
        [True] * len(trained) + [False] * len(unseen),
    )
