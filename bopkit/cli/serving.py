"""What the commands with a page in the browser share."""

from contextlib import suppress
from threading import Thread
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from bopkit.viewer.loopback import LoopbackServer

Port = Annotated[
    int, typer.Option(min=0, max=65535, metavar="N", help="The port on 127.0.0.1.", show_default="a free one")
]
NoOpen = Annotated[bool, typer.Option("--no-open", "--no-browser", help="Print the address, but start no browser.")]


def serve(server: "LoopbackServer", doing: str, no_open: bool) -> None:
    import webbrowser

    with suppress(KeyboardInterrupt):
        typer.echo(f"{doing} at {server.url} until you press Ctrl+C.")
        if not no_open:  # some browsers return only when they are closed
            Thread(target=webbrowser.open, args=(server.url,), daemon=True).start()
        server.serve_forever()
