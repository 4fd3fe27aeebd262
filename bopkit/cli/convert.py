from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import bopkit
from bopkit.cli.common import Jpeg, ProgressBar, Scheduler, Splits, Where, Workers, parse_where, show_warnings
from bopkit.cli.validate import show_report
from bopkit.errors import counted

if TYPE_CHECKING:
    from bopkit.writing.convert import Conversion


def convert(
    raw: Annotated[Path, typer.Argument(metavar="RAW", help="A capture or a dataset. It is only read.")],
    out: Annotated[Path, typer.Argument(metavar="OUT", help="A new folder, or an earlier output to update.")],
    split: Splits = None,
    where: Where = None,
    stride: Annotated[int, typer.Option(min=1, metavar="N", help="Of a BOP dataset, every Nth frame.")] = 1,
    fix: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Repair a BOP dataset, as `validate` says. Repeat for more."),
    ] = None,
    settling_check: Annotated[
        bool, typer.Option(help="In a sweep, look for unsettled frames and moved scenes, which decodes every image.")
    ] = True,
    undistort: Annotated[bool, typer.Option(help="Write the pinhole version of fisheye frames too.")] = True,
    jpeg: Jpeg = False,
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Turn a raw capture into a complete BOP dataset, and check it."""
    with ProgressBar() as progress:
        result = bopkit.convert(
            raw,
            out,
            splits=split or (),
            where=parse_where(where),
            stride=stride,
            fixes=fix or (),
            settling_check=settling_check,
            undistort=undistort,
            jpeg=jpeg,
            workers=workers,
            scheduler=scheduler,
            progress=progress,
        )
    show_conversion(result, out)


def show_conversion(result: "Conversion", out: Path) -> None:
    show_warnings(result.warnings)
    splits = ", ".join(f"{split} {frames:,}" for split, frames in result.samples.items())
    work = "no frame has changed"
    if result.frames_written:
        work = f"worked on {counted(result.frames_written, 'sample')} (one for each camera of a frame)"
    typer.echo(f"{out}: {counted(sum(result.samples.values()), 'frame')} ({splits}); {work}.")
    show_report(result.report)
    if not result.report.ok:
        raise typer.Exit(1)
