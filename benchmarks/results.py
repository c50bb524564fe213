"""Read and update results.toml, the one place where measured figures are kept."""

import json
import re
import tomllib
from collections.abc import Mapping
from decimal import Decimal
from pathlib import Path
from typing import Any

FILE = Path(__file__).with_name("results.toml")
PEERS = ("YOLO26n-sem", "YOLO26s-sem")
Rows = Mapping[str, Mapping[str, Any]]
_ROW = r'".*" = \{.*\}\n'


def load() -> dict[str, Any]:
    # Decimal keeps the digits as they were recorded, trailing zeros included.
    return tomllib.loads(FILE.read_text(encoding="utf-8"), parse_float=Decimal)


def print_row(name: str, **values: object) -> None:
    """Print one row of a run in the file's format, so that a benchmark's output can be piped to publish.py."""
    cells = ", ".join(f"{key} = {json.dumps(value)}" for key, value in values.items())
    print(f"{json.dumps(name)} = {{ {cells} }}", flush=True)


def record(run: str, output: str) -> None:
    """Replace all the rows of a run with those in a benchmark's output."""
    rows = "".join(re.findall(f"^{_ROW}", output, re.MULTILINE))
    if not rows:
        raise SystemExit(f"The input holds no rows, so {FILE.name} is unchanged.")
    table = rf'^(\[runs\."?{re.escape(run)}"?\.rows\]\n)(?:{_ROW})*'
    text, count = re.subn(table, lambda match: match[1] + rows, FILE.read_text(encoding="utf-8"), flags=re.MULTILINE)
    if not count:
        raise SystemExit(f"{FILE.name} has no run named {run}. It has: {', '.join(load()['runs'])}.")
    FILE.write_text(text, encoding="utf-8")


def fastest_runtime(latencies: Rows, peer: str) -> str:
    """Return the row of the peer's fastest runtime in one run. Speed is compared with no other."""
    return min((name for name in latencies if name.startswith(peer)), key=lambda name: latencies[name]["p50_ms"])


def time_ratios(latencies: Rows, peer: str) -> dict[str, float]:
    """Return each model's time as a multiple of that runtime's, if it labelled frames of the same size."""
    fastest = latencies[fastest_runtime(latencies, peer)]
    comparable = {name: row for name, row in latencies.items() if row.get("frame_size") == fastest["frame_size"]}
    return {name: float(row["p50_ms"] / fastest["p50_ms"]) for name, row in comparable.items()}
