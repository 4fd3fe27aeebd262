"""`bopkit merge`."""

from pathlib import Path
from typing import Annotated

import typer

import bopkit
from bopkit.cli.common import ProgressBar, Scheduler, Workers
from bopkit.cli.convert import show_conversion


def merge(
    datasets: Annotated[list[Path], typer.Argument(metavar="DATASET...", help="BOP datasets. They are only read.")],
    out: Annotated[Path, typer.Argument(metavar="OUT", help="A new folder, or an earlier output to update.")],
    renumber_objects: Annotated[
        bool, typer.Option("--renumber-objects", help="Give a new id to an object whose id another mesh has.")
    ] = False,
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Join several BOP datasets into one, and check it."""
    with ProgressBar() as progress:
        result = bopkit.merge(
            datasets, out, renumber_objects=renumber_objects, workers=workers, scheduler=scheduler, progress=progress
        )
    show_conversion(result, out)
