from pathlib import Path
from typing import Annotated

import typer

import bopkit


def init(
    raw: Annotated[Path, typer.Argument(metavar="RAW", help="The folder that holds your sequences.")],
) -> None:
    """Draft capture.toml and sequences.csv for a raw capture. Files that exist are left alone."""
    written = bopkit.init(raw)
    for path in written:
        typer.echo(f"Wrote {raw / path.name}")
    if written:
        typer.echo(f"Complete them, then run: bopkit convert {raw} OUT")
    else:
        typer.echo("capture.toml and sequences.csv exist already, and were left as they are.")
