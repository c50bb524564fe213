import tempfile
import unicodedata
from pathlib import Path

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import keras_msf as msf
from tests.support import frames_of, photo, save, write

names = st.text("abé ü.[]()#*'-_1日", min_size=1, max_size=8).map(lambda text: f"x{text}x")
sizes = st.tuples(st.integers(2, 20), st.integers(2, 20))


@settings(max_examples=20)
@given(st.dictionaries(names, sizes, min_size=2, max_size=5), st.integers(2, 255), st.sampled_from([1e-3, 2e-4, None]))
def test_any_frames_come_back_from_records(frames, classes, metres_per_count):
    random, written = np.random.default_rng(classes), {}
    with tempfile.TemporaryDirectory() as folder:
        src = Path(folder, "src")
        write(src / "classes.txt", "\n".join(f"class {i}" for i in range(classes)))
        for seed, (name, size) in enumerate(frames.items()):
            rgb, labels = photo(seed, *size), random.choice([*range(classes), 255], size).astype("uint8")
            labels[0, :2] = 0, classes - 1
            counts = (random.integers(1000, 65535, size) * (random.random(size) > 0.2)).astype("uint16")
            counts[0, 0] = 1001
            metres = counts * (metres_per_count or 1.3e-3)
            save(src / "rgb" / f"{unicodedata.normalize('NFD', name)}.PNG", rgb)
            save(src / "labels" / f"{name}.png", labels)
            if metres_per_count:
                save(src / "depth" / f"{name}.png", counts)
            else:
                save(src / "depth" / f"{name}.tif", np.where(counts, metres, np.nan).astype("float32"))
            written[name] = rgb, labels, metres
        records = msf.prepare(src, Path(folder, "records"), metres_per_count or "m")
        read = frames_of(records)
    assert read.keys() == written.keys()
    for name, (rgb, labels, metres) in written.items():
        np.testing.assert_array_equal(read[name].rgb, rgb)
        np.testing.assert_array_equal(read[name].labels, labels)
        half_step = 0 if metres_per_count else max(1e-4, metres.max() / 65534) / 2
        np.testing.assert_allclose(read[name].depth, metres, rtol=3e-7, atol=half_step)
    counted = np.sum([list(split.class_pixels.values()) for split in records.manifest.splits.values()], 0)
    everything = np.concatenate([labels.ravel() for _, labels, _ in written.values()])
    np.testing.assert_array_equal(counted, np.bincount(everything, minlength=256)[:classes])
