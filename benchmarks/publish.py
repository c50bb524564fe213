"""Write the manual's tables and its plot from results.toml.

python benchmarks/publish.py
python benchmarks/SCRIPT.py ... | python benchmarks/publish.py RUN    (first replaces the rows of that run)

A page asks for a table with the lines `<!-- generated: NAME -->` and `<!-- end -->`.
"""

import argparse
import json
import os
import re
import sys
import textwrap
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import results

from keras_msf.core import presets

ROOT = Path(__file__).resolve().parents[1]
PLOT = ROOT / "docs/pictures/accuracy-latency.png"
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")), *sorted(presets.FOLDER.glob("*.md"))]
BLOCK = re.compile(r"(<!-- generated: (.+?) -->\n).*?(<!-- end -->)", re.DOTALL)
DATASETS = {"nyuv2": "indoor", "camvid": "road"}


def paragraph(text: str) -> str:
    return textwrap.fill(text, 120, break_long_words=False, break_on_hyphens=False)


def cell(value: object) -> str:
    if isinstance(value, list):
        return "; ".join(map(cell, value))
    return value if isinstance(value, str) else f"{value:,}"


def markdown_table(headings: Iterable[str], rows: Iterable[Iterable[object]]) -> str:
    header, *body = ("| " + " | ".join(map(cell, row)) + " |" for row in (list(headings), *rows))
    return "\n".join([header, "|---" * (header.count("|") - 1) + "|", *body])


def table_of(run: Mapping[str, Any]) -> str:
    rows = ({"name": name, **values} for name, values in run["rows"].items())
    return markdown_table(run["columns"].values(), ([row.get(key, "") for key in run["columns"]] for row in rows))


def measured(run: Mapping[str, Any], page: Path) -> str:
    """Return a run's table, with its hardware and commands."""
    link = Path(os.path.relpath(ROOT / "docs/benchmarks.md", page.parent)).as_posix()
    source = f"Measured on [{run['hardware']}]({link}#hardware). {run.get('conditions', '')}"
    return f"{table_of(run)}\n\n{paragraph(source)}\n\n```sh\n{run['commands'].strip()}\n```"


def latency_row(preset: str, size: str | None = None) -> str:
    """Return the name that side_by_side.py gives to a preset's int8 file."""
    description = presets.available()[preset].description
    return f"{description['network']} at {size or '{}x{}'.format(*description['config']['size'])}, int8"


def class_names(preset: str) -> list[str]:
    return presets.available()[preset].description["config"]["classes"]


def headline(runs: Mapping[str, Any]) -> str:
    latencies = runs["latency"]["rows"]
    rows = []
    for name, preset in presets.available().items():
        latency = "{p50_ms:.0f} ms for a {frame_size} frame".format_map(latencies[latency_row(name)])
        card = f"[`{name}`]({preset.card.relative_to(ROOT).as_posix()})"
        classes = f"{len(class_names(name))} {DATASETS[name.split('.')[1]]} classes"
        rows.append([card, classes, runs[name]["rows"]["unchanged"]["miou"], latency])

    def ratios(preset: str) -> str:
        times = (f"{results.time_ratios(latencies, peer)[latency_row(preset)]:.1f}" for peer in results.PEERS)
        return f"`{preset}` takes {' and '.join(times)} times as long"

    comparison = (
        f"Beside {' and '.join(results.PEERS)}, each on its fastest runtime, {ratios('msfnet-fast.nyuv2')}, and "
        f"{ratios('msfnet-nano.nyuv2')}. We have not measured their accuracy on these datasets."
    )
    return f"{markdown_table(['Preset', 'Labels', 'Test mIoU', 'Median latency'], rows)}\n\n{paragraph(comparison)}"


def block(name: str, page: Path) -> str:
    data = results.load()
    if name == "headline":
        return headline(data["runs"])
    if name == "hardware":
        return markdown_table(["Name", "Description"], data["hardware"].items())
    if name == "classes":
        return markdown_table(["Id", "Class"], enumerate(class_names(page.stem)))
    if name in data["published"]:
        return table_of(data["published"][name])
    run = data["runs"][name]
    if name == "latency":
        for peer in results.PEERS:
            for model, ratio in results.time_ratios(run["rows"], peer).items():
                run["rows"][model][peer] = f"{ratio:.2f}"
    return measured(run, page)


def updated(page: Path) -> str:
    return BLOCK.sub(lambda match: f"{match[1]}{block(match[2], page)}\n{match[3]}", page.read_text(encoding="utf-8"))


def plot_data() -> str:
    """Return what the plot shows, as JSON. The picture stores it, so that a test can tell when it is out of date."""
    data = results.load()
    runs, latencies = data["runs"], data["runs"]["latency"]["rows"]
    scores = {latency_row(name): runs[name]["rows"]["unchanged"] for name in presets.available() if "nyuv2" in name}
    scores |= {latency_row("msfnet-fast.nyuv2", size): row for size, row in runs["working-sizes"]["rows"].items()}
    # Only times from the side-by-side run, since those of different runs are not comparable.
    points = {name: (latencies[name]["p50_ms"], row["miou"]) for name, row in scores.items() if name in latencies}
    published = {name: row["miou"] for name, row in data["published"]["nyuv2"]["rows"].items()}
    published["MSFNet"] = data["published"]["claims"]["rows"]["MSFNet on NYUv2"]["miou"]
    fastest = (results.fastest_runtime(latencies, peer) for peer in results.PEERS)
    shown = {"points": points, "published": published, "peers": {name: latencies[name]["p50_ms"] for name in fastest}}
    return json.dumps(shown, default=float)


def draw_plot() -> None:
    from matplotlib.figure import Figure

    shown = json.loads(plot_data())
    figure = Figure(figsize=(7.5, 3.8), layout="constrained")
    axes = figure.subplots()
    axes.scatter(*zip(*shown["points"].values(), strict=True), color="tab:blue", zorder=3)
    for name, point in shown["points"].items():
        axes.annotate(name, point, (6, -9), textcoords="offset points", fontsize=8, color="tab:blue")
    for name, miou in shown["published"].items():
        axes.axhline(miou, color="grey", linestyle=":", linewidth=1)
        axes.text(2800, miou + 0.1, f"{name}, as published", ha="right", va="bottom", fontsize=8, color="dimgrey")
    for name, milliseconds in shown["peers"].items():
        axes.axvline(milliseconds, color="tab:orange", linestyle="--", linewidth=1)
        placing: dict[str, Any] = {"transform": axes.get_xaxis_transform(), "rotation": 90, "ha": "right", "va": "top"}
        axes.text(milliseconds, 0.98, name, fontsize=8, color="tab:orange", **placing)
    ticks = [5, 10, 20, 50, 100, 200, 500, 1000]
    axes.set(xscale="log", xlim=(3, 3000), xlabel="Milliseconds for a 640x480 frame", ylabel="NYUv2 test mIoU")
    axes.set_xticks(ticks, [str(tick) for tick in ticks])
    axes.margins(y=0.12)
    figure.savefig(PLOT, dpi=110, metadata={"Description": plot_data()})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run", nargs="?", help="replace this run's rows with those on standard input")
    if run := parser.parse_args().run:
        print(output := sys.stdin.read(), end="")
        results.record(run, output)
    for page in PAGES:
        page.write_text(updated(page), encoding="utf-8")
    draw_plot()


if __name__ == "__main__":
    main()
