"""`bopkit view`."""

from contextlib import suppress
from pathlib import Path
from threading import Thread
from typing import Annotated

import typer


def view(
    path: Annotated[Path, typer.Argument(help="A BOP dataset or a shard folder.")] = Path(),
    port: Annotated[
        int, typer.Option(min=0, max=65535, metavar="N", help="The port on 127.0.0.1.", show_default="a free one")
    ] = 0,
    no_open: Annotated[bool, typer.Option("--no-open", help="Print the address, but start no browser.")] = False,
) -> None:
    """Look through a dataset or a shard folder in a browser."""
    import webbrowser

    from bopkit.viewer.server import Viewer

    with Viewer(path, port) as viewer, suppress(KeyboardInterrupt):
        typer.echo(f"Showing {path} at {viewer.url} until you press Ctrl+C.")
        if not no_open:  # some browsers return only when they are closed
            Thread(target=webbrowser.open, args=(viewer.url,), daemon=True).start()
        viewer.serve_forever()
