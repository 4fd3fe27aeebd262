"""`bopkit pull`."""

from pathlib import Path
from typing import Annotated

import typer

from bopkit.cli.common import ProgressBar, Workers, show_warnings
from bopkit.errors import BopkitError, counted


def pull(
    source: Annotated[
        str, typer.Argument(metavar="SOURCE", help="A shard folder, hf://datasets/OWNER/NAME or an http(s) address.")
    ],
    out: Annotated[Path, typer.Argument(metavar="OUT", help="The folder to write.")],
    split: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Only this split. Repeat for more.")] = None,
    where: Annotated[
        list[str] | None,
        typer.Option(metavar="COND=V1,V2", help="Only scenes with one of these values. Repeat for more conditions."),
    ] = None,
    workers: Workers = None,
) -> None:
    """Rebuild BOP scene folders from shards, here or on the Hub."""
    from bopkit.pipeline.pull import pull as rebuild

    conditions = _parse_where(where or [])
    with ProgressBar() as progress:
        summary = rebuild(source, out, splits=split or (), where=conditions, workers=workers, progress=progress)
    show_warnings(summary.warnings)
    total = sum(summary.samples.values())
    note = f" ({total - summary.written:,} already up to date)" if summary.written < total else ""
    typer.echo(f"{out}: {counted(total, 'sample')} in {counted(summary.scenes, 'scene')}{note}")


def _parse_where(options: list[str]) -> dict[str, list[str]]:
    conditions: dict[str, list[str]] = {}
    for option in options:
        name, equals, values = option.partition("=")
        if not equals:
            raise BopkitError(f"cannot read --where {option!r}", "Write it as in --where brightness=25,50.")
        conditions.setdefault(name.strip(), []).extend(value.strip() for value in values.split(","))
    return conditions
