from pathlib import Path
from typing import Annotated

import typer

import bopkit
from bopkit.cli.common import ProgressBar, Scheduler, Workers, show_warnings
from bopkit.errors import counted


def annotate(
    dataset: Annotated[Path, typer.Argument(metavar="DATASET", help="Any BOP dataset. It is changed in place.")],
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Make again what exists, masks that you supplied included.")
    ] = False,
    delta: Annotated[
        float,
        typer.Option(metavar="MM", help="How far behind the measured depth a surface is still visible."),
    ] = 15.0,
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Add masks, gt_info, COCO files, models_info and targets to a BOP dataset."""
    with ProgressBar() as progress:
        result = bopkit.annotate(
            dataset, overwrite=overwrite, delta_mm=delta, workers=workers, scheduler=scheduler, progress=progress
        )
    show_warnings(result.warnings)
    if result.images:
        typer.echo(f"Labelled {counted(result.images, 'image')}.")
    if result.root_files:
        typer.echo(f"Wrote {', '.join(result.root_files)}.")
    if not (result.images or result.root_files):
        typer.echo("Nothing is missing. --overwrite makes everything again.")
