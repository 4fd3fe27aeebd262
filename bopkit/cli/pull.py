"""`bopkit pull`."""

from pathlib import Path
from typing import Annotated

import typer

from bopkit.cli.common import ProgressBar, Splits, Where, Workers, parse_where, show_warnings
from bopkit.errors import counted


def pull(
    source: Annotated[
        str, typer.Argument(metavar="SOURCE", help="A shard folder, hf://datasets/OWNER/NAME or an http(s) address.")
    ],
    out: Annotated[Path, typer.Argument(metavar="OUT", help="The folder to write.")],
    split: Splits = None,
    where: Where = None,
    workers: Workers = None,
) -> None:
    """Rebuild BOP scene folders from shards, here or on the Hub."""
    from bopkit.writing.pull.run import pull as rebuild

    conditions = parse_where(where)
    with ProgressBar() as progress:
        summary = rebuild(source, out, splits=split or (), where=conditions, workers=workers, progress=progress)
    show_warnings(summary.warnings)
    total = sum(summary.samples.values())
    note = f" ({total - summary.written:,} already up to date)" if summary.written < total else ""
    typer.echo(f"{out}: {counted(total, 'sample')} in {counted(summary.scenes, 'scene')}{note}")
