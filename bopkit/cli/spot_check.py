"""The command `spot-check`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

import bopkit
from bopkit.cli.common import Splits, show_warnings
from bopkit.cli.serving import NoOpen, Port, serve
from bopkit.cli.tables import Percent, show_table


def spot_check(
    dataset: Annotated[Path, typer.Argument(metavar="DATASET", help="A BOP dataset. The clicks are saved in it.")],
    frames: Annotated[
        int | None, typer.Option(metavar="N", help="Fill the sample up to so many frames.", show_default="200")
    ] = None,
    seed: Annotated[int, typer.Option(metavar="N", help="Decides the frames that are drawn now.")] = 0,
    split: Splits = None,
    keypoints: Annotated[
        Path | None,
        typer.Option(metavar="FILE.csv", help="Take keypoints from the columns object,name,x_mm,y_mm,z_mm."),
    ] = None,
    report: Annotated[bool, typer.Option("--report", help="Only give the figures for the clicks so far.")] = False,
    port: Port = 0,
    no_open: NoOpen = False,
) -> None:
    """Measure the labels' error and time offset, by clicking on keypoints in a sample of frames."""
    check = bopkit.SpotCheck(dataset, frames=frames, seed=seed, splits=split or (), keypoints=keypoints)
    show_warnings(check.warnings)
    shown = len(check.warnings)
    if not report:
        from bopkit.viewer.spot_check import SpotCheckServer

        with SpotCheckServer(check, port) as server:
            serve(server, f"Checking {dataset}", no_open)
    figures = check.report()
    show_warnings(check.warnings[shown:])
    typer.echo(f"{len(check.answers):,} of {len(check.questions):,} keypoints are clicked or skipped.")
    if figures:
        show_table(list(_errors(check.store, figures)), "Reprojection error")
    if figures and (fits := figures.get("time_offset")):
        rows = list(_offsets(check.store, fits))
        show_table(rows, "Time offset: how much later the labels should be taken, with its 95% interval")
        if any("time_offset_ms" in row for row in rows):
            typer.echo("\nTo apply one, put time_offset_ms into sequences.csv and convert again. The clicks stay.")


def _figure(value: float, unit: str = "") -> Percent:
    return Percent(f"{value:.2f}{unit}")


def _errors(store: "bopkit.Store", figures: dict[str, Any]) -> Iterator[dict[str, Any]]:
    from bopkit.cards.spot_check import named_parts

    for name, part in named_parts(figures, store.object_names):
        errors = {"mean": _figure(part["mean_px"], " px"), "median": _figure(part["median_px"], " px")}
        share = {"mean, of the diagonal": _figure(part["mean_percent"], "%")}
        yield {"": name, "frames": part["frames"], "clicks": part["clicks"], **errors, **share}


def _offsets(store: "bopkit.Store", fits: dict[str, Any]) -> Iterator[dict[str, Any]]:
    for fit in (fits["overall"], *fits["scenes"]):
        row = {"": _scene_name(store, fit) if "split" in fit else "all scenes", "frames": fit["frames"]}
        if "offset_ms" not in fit:
            yield row | {"offset": f"unknown: {fit['unknown_because']}"}
            continue
        row["offset"] = f"{fit['offset_ms']:.2f} ± {fit['uncertainty_ms']:.2f} ms"
        row |= {f"error {when}": _figure(fit[f"mean_px_{when}"], " px") for when in ("before", "after")}
        yield row | ({"time_offset_ms": _figure(fit["time_offset_ms"])} if "time_offset_ms" in fit else {})


def _scene_name(store: "bopkit.Store", fit: dict[str, Any]) -> str:
    split = store.splits.get(fit["split"])
    scene = split and split.scenes.get(fit["scene_id"])
    return f"{fit['split']}/{fit['scene_id']}" + (f" ({scene.sequence})" if scene and scene.sequence else "")
