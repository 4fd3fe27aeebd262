"""What the verbs share: options, the progress bar and plain output."""

import sys
from collections.abc import Iterable
from typing import Annotated, Any

import typer

from bopkit.errors import BopkitError

Workers = Annotated[
    int | None, typer.Option(min=1, metavar="N", help="Worker processes.", show_default="the usable cores")
]
Scheduler = Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask cluster.")]
Jpeg = Annotated[bool, typer.Option("--jpeg", help="Write colour images as JPEG (quality 95), not PNG.")]
Splits = Annotated[list[str] | None, typer.Option(metavar="NAME", help="Only this split. Repeat for more.")]
Where = Annotated[
    list[str] | None,
    typer.Option(metavar="COND=V1,V2", help="Only scenes with one of these values. Repeat for more conditions."),
]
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


def parse_where(options: list[str] | None) -> dict[str, list[str]]:
    conditions: dict[str, list[str]] = {}
    for option in options or ():
        name, equals, values = option.partition("=")
        if not equals:
            raise BopkitError(f"cannot read --where {option!r}", "Write it as in --where brightness=25,50.")
        conditions.setdefault(name.strip(), []).extend(value.strip() for value in values.split(","))
    return conditions


def show_warnings(warnings: Iterable[str]) -> None:
    for warning in warnings:
        typer.echo(f"warning: {warning}", err=True)
