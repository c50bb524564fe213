from pathlib import Path

import keras
import pytest

import keras_msf as msf
from keras_msf.inference.server import Server
from tests import support


@pytest.fixture(autouse=True)
def fresh_keras():
    keras.utils.set_random_seed(0)
    yield
    keras.config.set_dtype_policy("float32")


@pytest.fixture
def rooms(tmp_path):
    """Twelve small frames in the plain layout, for a test to spoil."""
    return msf.render_rooms(tmp_path / "rooms", 12, (48, 36))


@pytest.fixture
def small_records(rooms, tmp_path):
    return msf.prepare(rooms, tmp_path / "records", "mm")


@pytest.fixture(scope="session")
def demo(tmp_path_factory) -> Path:
    """A short `msf demo`, whose trained and exported MSFNet the deployment tests share."""
    out = tmp_path_factory.mktemp("demo")
    done = support.msf("demo", "--out", out, "--epochs", 4, HF_HUB_OFFLINE="1")
    assert done.returncode == 0, done.stderr
    return out


@pytest.fixture(scope="session")
def demo_records(demo):
    return msf.Records(demo / "records")


@pytest.fixture(scope="session")
def room(demo_records):
    return next(demo_records.frames("test"))


@pytest.fixture(scope="session")
def keras_segmenter(demo):
    return msf.Segmenter(demo / "run")


@pytest.fixture(scope="session")
def server(demo):
    with Server(demo / "export", port=0) as running:
        yield running
