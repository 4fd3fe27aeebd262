"""The command `sweep-capture`."""

import re
from pathlib import Path
from typing import Annotated

import typer

import bopkit
from bopkit.cli.common import ProgressBar, show_warnings
from bopkit.errors import BopkitError, counted


def sweep_capture(
    raw: Annotated[Path, typer.Argument(metavar="RAW", help="The capture, whose capture.toml declares the grids.")],
    sequence: Annotated[str, typer.Argument(metavar="SEQUENCE", help="Its name in sequences.csv.")],
    poses: Annotated[int, typer.Option(min=1, metavar="N", help="How many poses it is to have.")],
    lamps: Annotated[
        str | None, typer.Option(metavar="COMMAND", help="Sets the light to {brightness} percent.", show_default="ask")
    ] = None,
    turntable: Annotated[
        str | None, typer.Option(metavar="COMMAND", help="Goes to {degrees}, or turns by {step}.", show_default="ask")
    ] = None,
    step: Annotated[
        float | None, typer.Option(metavar="DEGREES", help="Between two poses.", show_default="360 over N")
    ] = None,
    start: Annotated[float, typer.Option(metavar="DEGREES", help="The angle of the first pose.")] = 0.0,
    patience: Annotated[float, typer.Option(metavar="SECONDS", help="How long a device may take to begin.")] = 15.0,
    serial: Annotated[str | None, typer.Option(metavar="NUMBER", help="Which camera, if there are several.")] = None,
    size: Annotated[str, typer.Option(metavar="WxH", help="Of the images.")] = "1280x720",
) -> None:
    """Drive a RealSense, lamps and a turntable through the grid of a sweep."""
    if not (sides := re.fullmatch(r"([0-9]{1,5})[xX]([0-9]{1,5})", size)):
        raise BopkitError(f"cannot read --size {size!r}", "Write it as in --size 1280x720.")
    with ProgressBar() as progress:
        result = bopkit.sweep_capture(
            raw,
            sequence,
            poses=poses,
            lamps=lamps,
            turntable=turntable,
            step_deg=step,
            start_deg=start,
            patience_s=patience,
            serial=serial,
            size=(int(sides[1]), int(sides[2])),
            ask=_ask,
            progress=progress,
        )
    show_warnings(result.warnings)
    earlier = f", and {poses - len(result.poses):,} were there already" * (len(result.poses) < poses)
    typer.echo(f"{result.folder}: took {counted(len(result.poses), 'pose')} of {result.images_each:,} images{earlier}.")
    typer.echo(f"Next, run: bopkit convert {raw} OUT")


def _ask(request: str) -> None:
    try:
        input(f"\n{request} Then press Enter. ")
    except EOFError:
        raise BopkitError(f"nobody is there to do this: {request}", "Repeat the command in a terminal.") from None
