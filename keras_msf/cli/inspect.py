"""`msf inspect`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from keras_msf.cli.arguments import RecordsFolder


def inspect(
    records: RecordsFolder,
    out: Annotated[Path | None, Option(help="The HTML file. By default, inspect.html in RECORDS.")] = None,
) -> None:
    """Write one HTML page that shows the records: overlays, class balance, depth range and holes."""
    from keras_msf.data.records.store import Records
    from keras_msf.reports import inspection

    print(f"Wrote {inspection.inspect(Records(records), out)}")
