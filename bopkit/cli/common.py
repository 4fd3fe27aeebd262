"""What the verbs share: options, the progress bar and plain output."""

import sys
from collections.abc import Iterable
from typing import Annotated, Any

import typer

Workers = Annotated[
    int | None, typer.Option(min=1, metavar="N", help="Worker processes.", show_default="the usable cores")
]
Jpeg = Annotated[bool, typer.Option("--jpeg", help="Write frames of fisheye scenes as JPEG (quality 95), not PNG.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


class ProgressBar:
    """Shows each stage that lasts on stderr: as a bar on a terminal, and now and then in a log."""

    def __init__(self) -> None:
        self._stage = ""
        self._bar: Any = None

    def __enter__(self) -> "ProgressBar":
        return self

    def __exit__(self, *exception: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def __call__(self, stage: str, done: int, total: int) -> None:
        from tqdm import tqdm

        if stage != self._stage or done == 0:
            self.__exit__()
            self._stage = stage
            live = sys.stderr.isatty()
            self._bar = tqdm(
                desc=stage,
                total=total,
                unit="",
                delay=0.5 if live else 2.0,
                mininterval=0.1 if live else 10.0,
                leave=not live,
            )
        self._bar.update(done - self._bar.n)


def show_warnings(warnings: Iterable[str]) -> None:
    for warning in warnings:
        typer.echo(f"warning: {warning}", err=True)
