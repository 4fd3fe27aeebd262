"""`bopkit view`."""

from contextlib import suppress
from pathlib import Path
from threading import Thread
from typing import Annotated

import typer

from bopkit.cli.common import ProgressBar, show_warnings
from bopkit.errors import BopkitError


def view(
    path: Annotated[str, typer.Argument(help="A BOP dataset, tars, or a shard folder or its address.")] = ".",
    results: Annotated[
        list[Path] | None,
        typer.Option(metavar="RESULTS.csv", help="Draw these estimates, worst first. Repeat it for several files."),
    ] = None,
    split: Annotated[str | None, typer.Option(metavar="NAME", help="The split that the results are of.")] = None,
    camera: Annotated[str | None, typer.Option(metavar="NAME", help="The camera that the results are of.")] = None,
    port: Annotated[
        int, typer.Option(min=0, max=65535, metavar="N", help="The port on 127.0.0.1.", show_default="a free one")
    ] = 0,
    no_open: Annotated[bool, typer.Option("--no-open", help="Print the address, but start no browser.")] = False,
) -> None:
    """Look through a dataset or a shard folder in a browser."""
    import webbrowser

    from bopkit.viewer.server import Viewer

    scored = None
    if results:
        from bopkit.viewer.results import RankedEstimates

        with ProgressBar() as progress:
            scored = RankedEstimates(path, results, split, camera, progress)
        show_warnings(scored.warnings)
    elif split is not None or camera is not None:
        raise BopkitError("--split and --camera go with --results", "Without results, choose them on the page.")
    with Viewer(path, port, scored) as viewer, suppress(KeyboardInterrupt):
        typer.echo(f"Showing {viewer.store.location} at {viewer.url} until you press Ctrl+C.")
        if not no_open:  # some browsers return only when they are closed
            Thread(target=webbrowser.open, args=(viewer.url,), daemon=True).start()
        viewer.serve_forever()
