"""The command `segment`."""

from pathlib import Path
from typing import Annotated

import typer

import bopkit
from bopkit.cli.common import ProgressBar, show_warnings
from bopkit.errors import counted
from bopkit.labelling.segmenting import DEFAULT_MODEL


def segment(
    raw: Annotated[Path, typer.Argument(metavar="RAW", help="The capture. Your own files in it are only read.")],
    model: Annotated[
        str, typer.Option(metavar="NAME", help="A SAM 2.1 model on the Hugging Face Hub, or a folder that holds one.")
    ] = DEFAULT_MODEL,
    stride: Annotated[int, typer.Option(min=1, metavar="N", help="Take every Nth frame, as convert does.")] = 1,
) -> None:
    """Make masks of what is visible of each object with SAM 2.1, so that hands and clutter hide it."""
    with ProgressBar() as progress:
        result = bopkit.segment(raw, model=model, stride=stride, progress=progress)
    show_warnings(result.warnings)
    others = {"up to date": result.up_to_date, "your own": result.own, "rejected": result.rejected}
    rest = "".join(f", {count:,} {kind}" for kind, count in others.items() if count)
    typer.echo(f"{raw}: {counted(result.written, 'mask')} written{rest}.")
    typer.echo(f"Next, run: bopkit convert {raw} OUT" + (f" --stride {stride}" if stride > 1 else ""))
