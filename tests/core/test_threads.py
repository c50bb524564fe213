from unittest import mock

import pytest

from keras_msf.core import threads
from keras_msf.core.threads import run_behind
from keras_msf.export.targets.tflite import backend as litert
from keras_msf.export.targets.tflite import runners
from tests.support import write


@pytest.mark.parametrize(
    ("groups", "files", "quota"),
    [
        ("0::/", {"cpu.max": "150000 100000"}, 2),
        ("0::/", {"cpu.max": "max 100000"}, None),
        ("0::/robot.slice/msf", {"robot.slice/cpu.max": "100000 100000", "robot.slice/msf/cpu.max": "max 100000"}, 1),
        (
            "4:memory:/a\n3:cpu,cpuacct:/docker/a",
            {"cpu/cpu.cfs_quota_us": "300000", "cpu/cpu.cfs_period_us": "100000"},
            3,
        ),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, None),
    ],
)
def test_a_containers_quota_is_read(tmp_path, groups, files, quota):
    write(tmp_path / "proc/self/cgroup", groups + "\n")
    for name, text in files.items():
        write(tmp_path / "sys/fs/cgroup" / name, text + "\n")
    assert threads.cpu_quota(tmp_path) == quota


def test_litert_keeps_to_the_quota(demo, monkeypatch):
    monkeypatch.setattr(threads, "_visible_cores", lambda: 64)
    monkeypatch.setattr(threads, "cpu_quota", lambda: 3)
    monkeypatch.setattr(threads, "limited_cores", threads.limited_cores.__wrapped__)
    with mock.patch.object(runners, "Interpreter", wraps=runners.Interpreter) as interpreter:
        litert.LiteRTBackend(demo / "export/model_int8.tflite", None)
    assert interpreter.call_args.kwargs["num_threads"] == 3


def test_run_behind_stops_at_a_failure_and_reports_one_that_meets_ctrl_c():
    done = []

    def work(item):
        done.append(1 / item)

    def interrupted():
        yield 0
        raise KeyboardInterrupt

    for items in ([1, 2, 0, 4], interrupted()):
        with pytest.raises(ZeroDivisionError):
            run_behind(work, items)
    assert done == [1, 0.5]
