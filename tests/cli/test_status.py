"""The status line. Each script blocks until the test has seen the line, so nothing depends on timing."""

import os
import pty
import re
import subprocess
import sys
import threading
from contextlib import contextmanager

import pytest

from tests.support import ROOT

# PyDLL keeps the GIL during the call, as TensorFlow does.
SCRIPT = """
import ctypes, os, sys
from keras_msf.cli import status

def wait_for_the_test():
    ctypes.PyDLL(None).getchar()

with status.shown():
    {}
"""


@contextmanager
def running(*lines, stderr=subprocess.PIPE, setting="1"):
    command = [sys.executable, "-c", SCRIPT.format("\n    ".join(lines))]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": stderr}
    with subprocess.Popen(command, cwd=ROOT, env=os.environ | {"MSF_STATUS": setting}, bufsize=0, **pipes) as process:
        # If the line never comes, this ends the script and so the test's read.
        watchdog = threading.Timer(60, process.kill)
        watchdog.start()
        yield process
        watchdog.cancel()


def read_until(descriptor, ending):
    text = b""
    while not text.endswith(ending):
        byte = os.read(descriptor, 1)
        assert byte, text
        text += byte
    return text


def test_a_log_gets_one_line_even_with_the_gil_held_and_stderr_redirected():
    with running(
        "status.announce('Converting')",
        "saved = os.dup(2)",
        "os.dup2(os.open(os.devnull, os.O_WRONLY), 2)",
        "wait_for_the_test()",
        "os.dup2(saved, 2)",
        "print('done', file=sys.stderr)",
        "print('{}')",
    ) as process:
        seen = read_until(process.stderr.fileno(), b" .")
        out, rest = process.communicate(b"\n")
    assert re.match(rb"Converting \(\d+ s\) \.+\ndone\n", seen + rest)
    assert (out, process.returncode) == (b"{}\n", 0)


def test_a_terminal_has_the_line_erased_before_other_output():
    terminal, device = pty.openpty()
    with running("wait_for_the_test()", "print('done', file=sys.stderr)", stderr=device) as process:
        os.close(device)
        seen = read_until(terminal, b"\x1b[K\r")
        process.communicate(b"\n")
    seen += read_until(terminal, b"done")
    os.close(terminal)
    assert re.fullmatch(rb"(\rWorking \(\d+ s\)\x1b\[K\r)+\x1b\[Kdone", seen)


def test_a_stalled_progress_bar_gets_dots_and_no_extra_line():
    with running("print('bar', end='', file=sys.stderr, flush=True)", "wait_for_the_test()") as process:
        assert read_until(process.stderr.fileno(), b".") == b"bar."
        process.communicate(b"\n")


@pytest.mark.parametrize(("line", "setting"), [("status.stop()", "1"), ("pass", "0")])
def test_it_can_be_stopped_or_turned_off(line, setting):
    # Nothing else holds standard error open, so the test reads its end while the script still runs.
    with running(line, "os.close(2)", "wait_for_the_test()", setting=setting) as process:
        assert process.stderr.read() == b""
        assert process.poll() is None
        process.stdin.close()


def test_it_ends_with_a_killed_command():
    with running("print('up', flush=True)", "wait_for_the_test()") as process:
        process.stdout.readline()
        process.kill()
        _, errors = process.communicate(timeout=60)
    assert b"Traceback" not in errors


def test_the_command_outlives_it():
    with running("status._process.kill()", "status._process.wait()", "print('done')") as process:
        assert (process.communicate()[0], process.returncode) == (b"done\n", 0)
