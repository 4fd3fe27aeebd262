"""`bopkit export`."""

from pathlib import Path
from typing import Annotated

import typer

from bopkit.cli.common import ProgressBar, Workers, show_warnings
from bopkit.errors import counted
from bopkit.exports import TARGETS


def export(
    dataset: Annotated[Path, typer.Argument(metavar="DATASET", help="A BOP dataset.")],
    target: Annotated[str, typer.Option("--for", metavar="NAME", help=f"One of {', '.join(TARGETS)}.")],
    out: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="The folder to write.", show_default="DATASET-NAME")
    ] = None,
    split: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Export this split, with its ground truth even if private. Repeatable."),
    ] = None,
    camera: Annotated[
        str | None,
        typer.Option("--camera", "--sensor", metavar="NAME", help="The camera to export, where scenes have several."),
    ] = None,
    workers: Workers = None,
) -> None:
    """Write what one trainer or tool needs beside a BOP dataset."""
    from bopkit.exports.run import export as write_export

    with ProgressBar() as progress:
        summary = write_export(
            dataset, target, out=out, splits=split or (), camera=camera, workers=workers, progress=progress
        )
    show_warnings(summary.warnings)
    kept = summary.files - summary.written
    note = f" ({kept:,} already up to date)" if kept else ""
    typer.echo(f"{summary.folder}: {counted(summary.files, 'file')} for {', '.join(summary.splits)}{note}")
    typer.echo(summary.usage)
