"""The commands that look into a dataset: validate, info and view."""

import json
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import Annotated, Any

import typer

import bopkit
from bopkit.cli.common import AsJson, ProgressBar, Scheduler, Workers, show_warnings
from bopkit.cli.serving import NoOpen, Port, serve
from bopkit.cli.tables import plain_text, show_table
from bopkit.errors import BopkitError, counted
from bopkit.remote.address import is_remote, parse_address

_EXAMPLES = 3
_SEVERAL = "Repeat it, or separate codes with commas."
_COLOURS = {"error": "red", "warning": "yellow", "note": "cyan"}


def validate(
    path: Annotated[
        str, typer.Argument(help="A BOP dataset, a shard folder or its address, or BOP-webdataset tars.")
    ] = ".",
    quick: Annotated[bool, typer.Option("--quick", help="Read annotations and listings only.")] = False,
    full: Annotated[bool, typer.Option("--full", help="Decode and render every image.")] = False,
    strict: Annotated[bool, typer.Option("--strict", help="Fail on warnings too.")] = False,
    select: Annotated[list[str] | None, typer.Option(metavar="CODE", help=f"Report only this code. {_SEVERAL}")] = None,
    ignore: Annotated[list[str] | None, typer.Option(metavar="CODE", help=f"Leave out this code. {_SEVERAL}")] = None,
    html: Annotated[
        Path | None,
        typer.Option(metavar="FILE", dir_okay=False, help="Also write the findings, with pictures, as one page."),
    ] = None,
    as_json: AsJson = False,
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Check a BOP dataset or a shard folder."""
    from bopkit.checks.run import validate

    with ProgressBar() as progress:
        report = validate(
            path,
            quick=quick,
            full=full,
            strict=strict,
            select=select or (),
            ignore=ignore or (),
            workers=workers,
            scheduler=scheduler,
            progress=progress,
        )
    if as_json:
        typer.echo(json.dumps(report.as_json(), indent=2))
    else:
        show_report(report)
    if html:
        from bopkit.viewer.report import write_html

        write_html(html, Path(parse_address(path).shown if is_remote(path) else path), report)
    if not report.ok:
        raise typer.Exit(1)


def show_report(report: "bopkit.Report") -> None:
    """Print each code with a few examples, then what was checked and the verdict."""
    for _, group in groupby(report.findings, key=lambda found: found.code):
        _show_group(list(group))
    typer.echo(f"Checked: {'; '.join(report.checked)}.")
    if report.not_checked:
        typer.echo(f"Not checked: {'; '.join(report.not_checked)}.")
    if report.left_out:
        hidden = (f"{code} ({counted(count, 'place')})" for code, count in report.left_out.items())
        typer.echo(f"Found but left out: {', '.join(hidden)}.")
    typer.secho(report.verdict, fg="green" if report.ok else "red")


def _show_group(findings: list["bopkit.Finding"]) -> None:
    first = findings[0]
    total = counted(sum(found.count for found in findings), "place")
    typer.secho(f"{first.severity} {first.code} ({total})", fg=_COLOURS[first.severity], bold=True)
    for hint, examples in groupby(findings[:_EXAMPLES], key=lambda found: found.hint):
        for found in examples:
            more = f" (and {found.count - 1:,} more)" if found.count > 1 else ""
            typer.echo(_printable(f"  {found.place}: {found.message}{more}"))
        typer.echo(_printable(f"  hint: {hint}"))
    if rest := findings[_EXAMPLES:]:
        typer.echo(f"  ... and {counted(len(rest), 'more finding')}; --json lists them all")
    typer.echo()


def _printable(text: str) -> str:
    """Names come from the dataset, and must not steer the terminal."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def info(
    path: Annotated[str, typer.Argument(metavar="PATH", help="A BOP dataset, tars, or a shard folder or its address.")],
    figures: Annotated[
        Path | None,
        typer.Option(metavar="FOLDER", file_okay=False, help="Also write the card's figures into this folder, as SVG."),
    ] = None,
    as_json: AsJson = False,
    workers: Workers = None,
) -> None:
    """Show the splits, conditions, objects and statistics of a dataset or a shard folder."""
    from bopkit.cards.statistics import tables

    with ProgressBar() as progress:
        about = bopkit.info(path, figures=figures, workers=workers, progress=progress)
    if as_json:
        typer.echo(json.dumps(about, indent=2))
        return
    kind = {"dataset": "BOP dataset", "shards": "shard folder", "tars": "BOP-webdataset tars"}[about["kind"]]
    typer.echo(plain_text(f"{about['name']}: {kind}, licence {about['license'] or 'not stated'}"))
    for rows in (_splits(about), _conditions(about), _objects(about)):
        if table := list(rows):
            show_table(table)
    for statistics in (tables.camera_rows, tables.split_rows, tables.condition_rows):
        if table := _without_empty_columns(statistics(about["statistics"])):
            show_table(table)
    sampled = "; distances are from a seeded sample" if about["distances_are_sampled"] else ""
    typer.echo("\nA sample is one camera's view of one frame.")
    typer.echo(f"Spreads are the least, the three quartiles and the most{sampled}.")


def _without_empty_columns(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    filled = {name for row in rows for name, cell in row.items() if cell is not None}
    return [{name: "" if cell is None else cell for name, cell in row.items() if name in filled} for row in rows]


def _splits(about: "bopkit.DatasetSummary") -> Iterator[dict[str, Any]]:
    from tqdm import tqdm

    for name, split in about["splits"].items():
        row: dict[str, Any] = {"split": name, "scenes": split["scenes"], "samples": split["samples"]}
        row["instances"] = split["instances"] if split["annotated_samples"] else "no labels"
        if "shards" in split:
            row |= {"shards": split["shards"], "size": tqdm.format_sizeof(split["size_bytes"], "B")}
        if any(other["sensors"] != [""] for other in about["splits"].values()):
            row["cameras"] = ", ".join(sensor or '""' for sensor in split["sensors"])
        yield row | {"fields": ", ".join(split["fields"])}


def _conditions(about: "bopkit.DatasetSummary") -> Iterator[dict[str, Any]]:
    from bopkit.cards.markdown import condition_text

    for name, split in about["splits"].items():
        for condition, entries in split["conditions"].items():
            for entry in entries:
                yield {"split": name, "condition": condition, **entry, "value": condition_text(entry["value"])}


def _objects(about: "bopkit.DatasetSummary") -> Iterator[dict[str, Any]]:
    for entry in about["objects"]:
        counts = {f"in {split}": count for split, count in entry["instances"].items()}
        spreads = {
            "distance, mm": _spread(entry["distance_mm"], ".0f"),
            "visible": _spread(entry["visib_fract"], ".0%"),
        }
        yield {"object": str(entry["id"]), "name": entry["name"] or "", **counts, **spreads}


def _spread(quartiles: dict[str, float] | None, form: str) -> str:
    return " / ".join(format(value, form) for value in quartiles.values()) if quartiles else ""


def view(
    path: Annotated[str, typer.Argument(help="A BOP dataset, tars, or a shard folder or its address.")] = ".",
    results: Annotated[
        list[Path] | None,
        typer.Option(metavar="RESULTS.csv", help="Draw these estimates, worst first. Repeat it for several files."),
    ] = None,
    split: Annotated[str | None, typer.Option(metavar="NAME", help="The split that the results are of.")] = None,
    camera: Annotated[str | None, typer.Option(metavar="NAME", help="The camera that the results are of.")] = None,
    port: Port = 0,
    no_open: NoOpen = False,
) -> None:
    """Look through a dataset or a shard folder in a browser."""
    from bopkit.viewer.server import Viewer

    scored = None
    if results:
        from bopkit.viewer.results import RankedEstimates

        with ProgressBar() as progress:
            scored = RankedEstimates(path, results, split, camera, progress)
        show_warnings(scored.warnings)
    elif split is not None or camera is not None:
        raise BopkitError("--split and --camera go with --results", "Without results, choose them on the page.")
    with Viewer(path, port, scored) as viewer:
        serve(viewer, f"Showing {viewer.store.location}", no_open)
