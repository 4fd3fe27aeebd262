from pathlib import Path
from typing import Annotated

import typer

import bopkit
from bopkit.cli.common import Jpeg, ProgressBar, Scheduler, Workers, show_warnings
from bopkit.errors import counted


def undistort(
    dataset: Annotated[Path, typer.Argument(metavar="DATASET", help="A BOP dataset. It is changed in place.")],
    jpeg: Jpeg = False,
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Add the pinhole version of fisheye scenes, with labels rendered for it."""
    with ProgressBar() as progress:
        result = bopkit.undistort(dataset, jpeg=jpeg, workers=workers, scheduler=scheduler, progress=progress)
    show_warnings(result.warnings)
    typer.echo(f"Undistorted {counted(result.images, 'image')}; {counted(result.scenes, 'scene')} complete.")
