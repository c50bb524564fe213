"""Write reference.md from the commands' help and the public names' docstrings.

python docs/write_reference.py
"""

import inspect
from pathlib import Path
from typing import Any

import keras
import typer

import keras_msf as msf
from keras_msf.cli.main import app
from keras_msf.models import SegmentationNetwork
from keras_msf.runtime.point_cloud import PointCloud
from keras_msf.runtime.segmenter import Result
from keras_msf.training.feature_cache import FeatureCache

PAGE = Path(__file__).with_name("reference.md")
INTRODUCTION = """# Reference

`make reference` writes this page from the code. [Commands](#commands) come first, then [Python](#python) and
[layers](#layers). Sizes are (width, height). A mistake in the input is exit status 2 from a command, and
`msf.InputError` in Python.
"""
GROUPS = {
    "Data": "prepare inspect render_rooms Records Augmentation Classes",
    "Networks": "MSFNetFast MSFNetLarge MSFNet RTSegNet SegNet load_model adapt",
    "Training": "use_mixed_precision cache_features SegmentationLoss MeanIoU MeanAccuracy PixelAccuracy Ranger "
    "BudgetSchedule Run",
    "Deployment": "evaluate export_model Segmenter newest point_cloud Intrinsics InputError",
}
# What these calls return, and the members that users call.
RETURNED = {"load_model": SegmentationNetwork, "cache_features": FeatureCache, "Segmenter": Result}
RETURNED |= {"point_cloud": PointCloud}
MEMBERS = {
    "Records": "dataset batches frames with_val_in_train",
    "Classes": "of",
    "SegmentationNetwork": "clone folded",
    "FeatureCache": "dataset batches",
    "MeanIoU": "confusion_matrix",
    "Run": "resume",
    "Segmenter": "__call__ stream",
    "Result": "overlay",
    "PointCloud": "nearest save_ply",
}


def command_section(name: str, command: Any) -> str:
    arguments, rows = [], []
    for parameter in command.params:
        is_option = parameter.opts[0].startswith("--")
        spelt = parameter.opts[0] if is_option else parameter.metavar
        arguments += [f"{spelt} ..." if is_option else spelt] * parameter.required
        spelt += f" {parameter.metavar}" if is_option and parameter.metavar else ""
        has_default = not (parameter.required or parameter.default is None or parameter.default is False)
        rows.append(f"| `{spelt}` | {parameter.help} | {f'`{parameter.default}`' if has_default else ''} |")
    table = ["", "| | Meaning | Default |", "|---|---|---|", *rows] if rows else []
    return "\n".join([f"### msf {name}", "", f"`{' '.join(['msf', name, *arguments])}`: {command.help}", *table, ""])


def call_of(name: str, target: Any) -> str:
    if isinstance(target, property) or target is msf.InputError:
        return name
    function = target.__init__ if inspect.isclass(target) and not issubclass(target, tuple) else target
    if function is keras.Layer.__init__:
        return f"{name}()"
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name not in ("self", "kwargs")]
    return f"{name}({', '.join(str(p.replace(annotation=p.empty)) for p in parameters)})"


def python_entry(name: str, target: Any) -> str:
    lines = [f"#### `{call_of(name, target)}`", "", inspect.cleandoc(target.__doc__), ""]
    members = MEMBERS.get(target.__name__, "").split()
    for member in members:
        found = getattr(target, member)
        lines.append(f"- `{call_of(f'.{member}', found)}`: {' '.join(found.__doc__.split())}")
    return "\n".join(lines + [""] * bool(members))


def text() -> str:
    parts = [INTRODUCTION, "## Commands\n"]
    commands = typer.main.get_command(app).commands  # type: ignore[attr-defined]
    parts += [command_section(name, command) for name, command in commands.items()]
    parts.append("## Python\n\nAfter `import keras_msf as msf`:\n")
    for group, names in GROUPS.items():
        parts.append(f"### {group}\n")
        for name in names.split():
            parts.append(python_entry(f"msf.{name}", getattr(msf, name)))
            if returned := RETURNED.get(name):
                entry = python_entry("", returned).partition("\n")[2]
                parts.append(f"It gives a `{returned.__name__}`:\n{entry}")
    parts.append("## Layers\n\nIn `msf.layers`. Each also takes the arguments of any Keras layer.\n")
    parts += [python_entry(name, getattr(msf.layers, name)) for name in sorted(msf.layers.__all__)]
    return "\n".join(parts)


if __name__ == "__main__":
    PAGE.write_text(text(), encoding="utf-8")
