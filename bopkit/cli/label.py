"""The command `label`."""

from pathlib import Path
from typing import Annotated

import typer

import bopkit
from bopkit.cli.common import ProgressBar, show_warnings
from bopkit.cli.serving import NoOpen, Port, serve
from bopkit.errors import counted, some


def label(
    raw: Annotated[Path, typer.Argument(metavar="RAW", help="The capture. Your own files in it are only read.")],
    clicks: Annotated[
        Path | None,
        typer.Option(metavar="FILE.csv", help="Work without a browser, from the columns sequence,frame,object,x,y."),
    ] = None,
    port: Port = 0,
    no_open: NoOpen = False,
) -> None:
    """Make the poses of a raw capture, with one click for each object."""
    if clicks is None:
        _serve(raw, port, no_open)
        return
    typer.echo("Fitting the clicks (the first run after an install also compiles the code for that).", err=True)
    with ProgressBar() as progress:
        result = bopkit.label(raw, clicks=clicks, progress=progress)
    show_warnings(result.warnings)
    for name, sequence in result.sequences.items():
        typer.echo(f"{name}: {_described(sequence)}")
    for click in result.clicks:
        if click.problem:
            typer.echo(f"error: {clicks}, line {click.line}: {click.problem}", err=True)
    if not result.ok:
        raise typer.Exit(1)
    if all(sequence.resting or sequence.moving for sequence in result.sequences.values()):
        typer.echo(f"Next, run: bopkit convert {raw} OUT")


def _described(sequence: "bopkit.LabelledSequence") -> str:
    kinds = [
        f"{some(names)} {kind}" for kind, names in (("resting", sequence.resting), ("moving", sequence.moving)) if names
    ]
    if not kinds:
        return "nothing is placed yet."
    kept = f"{sequence.frames - len(sequence.left_out):,} of {counted(sequence.frames, 'frame')} are labelled"
    return f"{'; '.join(kinds)}. {kept}" + (f", all but {some(sequence.left_out)}." if sequence.left_out else ".")


def _serve(raw: Path, port: int, no_open: bool) -> None:
    from bopkit.labelling.session import LabelSession
    from bopkit.viewer.labelling.server import LabelServer

    with ProgressBar() as progress:
        session = LabelSession(raw, progress)
        show_warnings(session.warnings)
        with LabelServer(session, port) as server:
            serve(server, f"Labelling {raw}", no_open)
