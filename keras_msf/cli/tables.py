"""Scores by class, as a table."""

from typing import Any

from keras_msf.core.text import printable


def print_table(scores: dict[str, Any], kind: str = "class") -> None:
    headings = {f"{kind}_iou": "IoU", f"{kind}_accuracy": "accuracy", f"{kind}_iiou": "iIoU"}
    columns = {heading: scores[key] for key, heading in headings.items() if key in scores}
    if not columns:
        return
    width = max(len(printable(name)) for name in (kind, *columns["IoU"]))
    print(f"{kind:{width}}", *(f"{heading:>9}" for heading in columns))
    for name in columns["IoU"]:
        cells = ("-" if column[name] is None else f"{column[name]:.1%}" for column in columns.values())
        print(f"{printable(name):{width}}", *(f"{cell:>9}" for cell in cells))
