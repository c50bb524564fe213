import os
from dataclasses import replace
from pathlib import Path
from unittest import mock

import keras
import pytest
from filelock import FileLock
from hypothesis import settings

import keras_msf as msf
from keras_msf.core.catalog import BACKBONES
from keras_msf.core.logs import ConsoleHandler, logger
from keras_msf.serving.server import Server
from tests import support, tiny

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=40)
settings.load_profile("seeded")


def pytest_itemcollected(item):
    if "demo" in item.fixturenames:
        item.add_marker(pytest.mark.slow)


@pytest.fixture(autouse=True)
def messages_on_stderr(monkeypatch):
    """Pytest sets up logging, which turns the library's own handler off. The command line adds its own."""
    handler = ConsoleHandler()
    handler.addFilter(lambda _: logger.propagate)
    monkeypatch.setattr(logger, "handlers", [*logger.handlers, handler])


@pytest.fixture(autouse=True, scope="session")
def own_cache(tmp_path_factory):
    with mock.patch.dict(os.environ, MSF_CACHE=str(tmp_path_factory.mktemp("cache"))):
        yield


@pytest.fixture(autouse=True)
def fresh_keras():
    keras.utils.set_random_seed(0)
    yield
    keras.config.set_dtype_policy("float32")


@pytest.fixture
def rooms(tmp_path):
    """Twelve small frames in the plain layout, for a test to corrupt."""
    return msf.render_rooms(tmp_path / "rooms", 12, (48, 36))


@pytest.fixture
def small_records(rooms, tmp_path):
    return msf.prepare(rooms, tmp_path / "records", "mm")


@pytest.fixture
def src(tmp_path):
    """Where a test writes a dataset."""
    return tmp_path / "src"


@pytest.fixture
def prepare(src, tmp_path):
    return lambda source=src, **options: msf.prepare(source, tmp_path / "records", **options)


@pytest.fixture
def tiny_encoder(tmp_path, monkeypatch):
    """Put the tiny ViT's weights in a user's folder, and make it the default's row too, so that no hub is needed."""
    for name in ("tiny-vit", "dinov2-small"):
        (tmp_path / "encoders" / name).mkdir(parents=True)
        (tmp_path / "encoders" / name / "model.safetensors").write_bytes(tiny.VIT_FILE)
    monkeypatch.setenv("MSF_ENCODERS", str(tmp_path / "encoders"))
    row = replace(BACKBONES["dinov2-small"], config=tiny.TINY_VIT.config, sha256=tiny.TINY_VIT.sha256)
    monkeypatch.setitem(BACKBONES, "dinov2-small", row)
    return tiny.random_vit()


@pytest.fixture(scope="session")
def demo(tmp_path_factory, worker_id) -> Path:
    """A short `msf demo`, whose trained and exported MSFNet the slow deployment tests share."""
    base = tmp_path_factory.getbasetemp()
    out = (base if worker_id == "master" else base.parent) / "demo"
    with FileLock(out.with_suffix(".lock")):
        if not (out / "comparison.png").exists():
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
def server(demo):
    with Server(demo / "export", port=0) as running:
        yield running
