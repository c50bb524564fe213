#!/usr/bin/env python3
"""Set up .venv from the lock file if needed, then run the checks or an msf command in it.

python3 run.py test [PYTEST ARGUMENTS]        (the quick tier)
python3 run.py test-all [PYTEST ARGUMENTS]    (the slow tier too)
python3 run.py lint
python3 run.py demo      (or any other msf command)
"""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
ENVIRONMENT = ROOT / ".venv"
PROGRAMS = ENVIRONMENT / ("Scripts" if os.name == "nt" else "bin")
LOCK = ROOT / "requirements.lock"
LINTERS = (("ruff", "check"), ("ruff", "format", "--check"), ("mypy",), ("lint-imports",))
TIERS = {"test": ("-m", "not slow"), "test-all": ()}
# Each worker loads TensorFlow, so memory limits their number. A file's tests share its fixtures.
WORKERS = ("--numprocesses", "auto", "--maxprocesses", "4", "--dist", "loadfile")


def call(program: str, *arguments: str, cwd: "Path | None" = ROOT) -> None:
    if status := subprocess.call([str(PROGRAMS / program), *arguments], cwd=cwd):
        sys.exit(status)


def set_up() -> None:
    stamp = ENVIRONMENT / "installed-from"
    wanted = LOCK.read_bytes() + (ROOT / "pyproject.toml").read_bytes()
    if stamp.exists() and stamp.read_bytes() == wanted:
        return
    print(f"Installing into {ENVIRONMENT}. This takes a few minutes, once.", file=sys.stderr)
    venv.create(ENVIRONMENT, with_pip=True, symlinks=os.name != "nt")
    call("python", "-m", "pip", "install", "--quiet", "--requirement", str(LOCK), "--editable", str(ROOT))
    stamp.write_bytes(wanted)


def main(arguments: "list[str]") -> None:
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("keras_msf needs Python 3.11 or newer.")
    if not arguments:
        sys.exit(__doc__)
    set_up()
    if arguments[0] in TIERS:
        call("pytest", *WORKERS, *TIERS[arguments[0]], *arguments[1:])
    elif arguments[0] == "lint":
        for linter in LINTERS:
            call(*linter)
    else:
        call("msf", *arguments, cwd=None)


if __name__ == "__main__":
    main(sys.argv[1:])
