"""Scores by class, as a table."""

from typing import Any

from keras_msf.core.text import printable


def _print_columns(kind: str, columns: dict[str, dict[str, float | None]]) -> None:
    if not columns:
        return
    names = list(next(iter(columns.values())))
    width, cell_width = max(len(printable(name)) for name in (kind, *names)), max(9, *map(len, columns))
    print(f"{kind:{width}}", *(f"{heading:>{cell_width}}" for heading in columns))
    for name in names:
        cells = ("-" if column[name] is None else f"{column[name]:.1%}" for column in columns.values())
        print(f"{printable(name):{width}}", *(f"{cell:>{cell_width}}" for cell in cells))


def print_table(scores: dict[str, Any], kind: str = "class") -> None:
    headings = {f"{kind}_iou": "IoU", f"{kind}_accuracy": "accuracy", f"{kind}_iiou": "iIoU"}
    _print_columns(kind, {heading: scores[key] for key, heading in headings.items() if key in scores})


def print_thresholds(thresholds: dict[str, Any]) -> None:
    for score in ("precision", "coverage"):
        _print_columns(score, {f"from {threshold}": found[score] for threshold, found in thresholds.items()})
