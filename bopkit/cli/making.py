"""The commands that make a dataset: init, refine, convert, merge, annotate and undistort."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

import bopkit
from bopkit.cli.common import Jpeg, ProgressBar, Scheduler, Splits, Where, Workers, parse_where, show_warnings
from bopkit.cli.inspecting import show_report
from bopkit.codecs.toml import toml_key
from bopkit.errors import counted
from bopkit.storage.files import list_names


def init(
    raw: Annotated[Path, typer.Argument(metavar="RAW", help="The folder that holds your sequences.")],
    ids_from: Annotated[
        Path | None,
        typer.Option(metavar="DATASET", help="Only write scene_ids.json, so that any output gets its ids and splits."),
    ] = None,
) -> None:
    """Draft capture.toml and sequences.csv for a raw capture, or add its new sequences to sequences.csv."""
    from bopkit.converters.starter import next_command

    before = list_names(raw)
    written = [path.name for path in bopkit.init(raw, ids_from=ids_from)]
    for name in written:
        is_extended = name in before and not ids_from
        typer.echo(
            f"Added the new sequences to {raw / name}; check their splits" if is_extended else f"Wrote {raw / name}"
        )
    if ids_from:
        typer.echo("Keep it with the capture, and repeat this after each release.")
        return
    if not written:
        typer.echo("capture.toml and sequences.csv exist already, and were left as they are.")
    first = (
        'Complete the lines of capture.toml that end with "?", then run' if "capture.toml" in written else "Next, run"
    )
    command = next_command(raw)
    typer.echo(f"{first}: bopkit {command} {raw}{' OUT' * (command == 'convert')}")


def refine(
    raw: Annotated[Path, typer.Argument(metavar="RAW", help="The capture. It is only read.")],
    workers: Workers = None,
) -> None:
    """Fit the pose of each resting object to the depth images, and print it to paste in place of yours."""
    with ProgressBar() as progress:
        results = bopkit.refine(raw, workers=workers, progress=progress)
    for name, result in results.items():
        show_warnings(f"{name}: {warning}" for warning in result.warnings)
        typer.echo("\n".join(_refinement_lines(result)))
    places = dict.fromkeys(f"{result.key} in {result.file.name}" for result in results.values())
    typer.echo(f"Replace each {' and each '.join(places)} with the one above.", err=True)


def _refinement_lines(result: "bopkit.Refinement") -> list[str]:
    figures = [
        f"# Moved {result.moved_mm:.1f} mm and {result.turned_deg:.2f} degrees.",
        f"# Median depth residual in {counted(result.views, 'view')}:"
        f" {result.residual_before_mm:.2f} mm before, {result.residual_mm:.2f} mm after.",
    ]
    name, matrix = result.object, result.world_T_model.round(6) + 0
    if result.instance is not None:
        heading = f"# Instance {result.instance} ({name}) in {result.file}"
        return [heading, *figures, f'"{result.key}": {json.dumps(matrix.ravel().tolist())},\n']
    rows = ("    " + " ".join(f"{value:11.6f}," for value in row) for row in matrix)
    return [f"[objects.{toml_key(name)}]", *figures, f"{result.key} = [", *rows, "]\n"]


def convert(
    raw: Annotated[Path, typer.Argument(metavar="RAW", help="A capture or a dataset. It is only read.")],
    out: Annotated[Path, typer.Argument(metavar="OUT", help="A new folder, or an earlier output to update.")],
    split: Splits = None,
    where: Where = None,
    stride: Annotated[int, typer.Option(min=1, metavar="N", help="Keep every Nth frame, with its id.")] = 1,
    drop: Annotated[
        list[str] | None,
        typer.Option(
            metavar="PLACE",
            help="Of a BOP dataset, leave out SPLIT/SCENE/IMAGE, SPLIT/SCENE/IMAGE/INSTANCE, or a file of them. "
            "Repeat for more.",
        ),
    ] = None,
    fix: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Repair a BOP dataset, as `validate` says. Repeat for more."),
    ] = None,
    settling_check: Annotated[
        bool, typer.Option(help="In a sweep, look for unsettled frames and moved scenes, which decodes every image.")
    ] = True,
    undistort: Annotated[bool, typer.Option(help="Store the pinhole version of fisheye frames too.")] = False,
    jpeg: Jpeg = False,
    remove_board: Annotated[
        bool, typer.Option("--remove-board", help="Paint the ChArUco board out of the colour images.")
    ] = False,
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
            drop=drop or (),
            fixes=fix or (),
            settling_check=settling_check,
            undistort=undistort,
            jpeg=jpeg,
            remove_board=remove_board,
            workers=workers,
            scheduler=scheduler,
            progress=progress,
        )
    show_conversion(result, out)


def show_conversion(result: "bopkit.Conversion", out: Path) -> None:
    show_warnings(result.warnings)
    splits = ", ".join(f"{split} {frames:,}" for split, frames in result.samples.items())
    work = "no frame has changed"
    if result.frames_written:
        work = f"worked on {counted(result.frames_written, 'sample')} (one for each camera of a frame)"
    typer.echo(f"{out}: {counted(sum(result.samples.values()), 'frame')} ({splits}); {work}.")
    show_report(result.report)
    if not result.report.ok:
        raise typer.Exit(1)


def merge(
    datasets: Annotated[list[Path], typer.Argument(metavar="DATASET...", help="BOP datasets. They are only read.")],
    out: Annotated[Path, typer.Argument(metavar="OUT", help="A new folder, or an earlier output to update.")],
    name: Annotated[
        str | None, typer.Option(help="The result's name.", show_default="the datasets' names, joined with +")
    ] = None,
    renumber_objects: Annotated[
        bool, typer.Option("--renumber-objects", help="Give a new id to an object whose id another mesh has.")
    ] = False,
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Join several BOP datasets into one, and check it."""
    with ProgressBar() as progress:
        result = bopkit.merge(
            datasets,
            out,
            name=name,
            renumber_objects=renumber_objects,
            workers=workers,
            scheduler=scheduler,
            progress=progress,
        )
    show_conversion(result, out)


def annotate(
    dataset: Annotated[Path, typer.Argument(metavar="DATASET", help="Any BOP dataset. It is changed in place.")],
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Make again what exists, masks that you supplied included.")
    ] = False,
    delta: Annotated[
        float | None,
        typer.Option(
            metavar="MM",
            help="How far behind the measured depth a surface is still visible.",
            show_default="the dataset's own, else 15",
        ),
    ] = None,
    ignore: Annotated[
        list[str] | None, typer.Option(metavar="CODE", help="Go on in spite of this finding. Repeat for more.")
    ] = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Add masks, gt_info, COCO files, models_info and targets to a BOP dataset, and check it."""
    from bopkit.checks.run import check_labelled

    with ProgressBar() as progress:
        shared: dict[str, Any] = {"ignore": ignore or (), "workers": workers, "scheduler": scheduler}
        result = bopkit.annotate(dataset, overwrite=overwrite, delta_mm=delta, progress=progress, **shared)
        report = check_labelled(dataset, progress=progress, **shared) if result.images else None
    show_warnings(result.warnings)
    if result.images:
        typer.echo(f"Labelled {counted(result.images, 'image')}.")
    if result.root_files:
        typer.echo(f"Wrote {', '.join(result.root_files)}.")
    if not (result.images or result.root_files):
        typer.echo("Nothing is missing. --overwrite makes everything again.")
    if report:
        show_report(report)


def undistort(
    dataset: Annotated[Path, typer.Argument(metavar="DATASET", help="A BOP dataset. It is changed in place.")],
    jpeg: Jpeg = False,
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Add the pinhole version of fisheye scenes, with labels rendered for it."""
    with ProgressBar() as progress:
        result = bopkit.undistort(dataset, jpeg=jpeg, workers=workers, scheduler=scheduler, progress=progress)
    show_warnings(result.warnings)
    typer.echo(f"Undistorted {counted(result.images, 'image')}; {counted(result.scenes, 'scene')} complete.")
