"""`bopkit compare`."""

import json
from enum import Enum
from pathlib import Path
from typing import Annotated

import typer

import bopkit
from bopkit.cli import eval as options
from bopkit.cli.common import AsJson, ProgressBar, Scheduler, Workers, show_warnings
from bopkit.errors import BopkitError, counted


class ComparisonForm(str, Enum):
    table = "table"
    text = "text"
    csv = "csv"
    markdown = "markdown"
    latex = "latex"
    json = "json"


def compare(
    dataset: options.ScoredDataset,
    results: Annotated[
        list[Path], typer.Argument(metavar="RESULTS...", help="A file for each method. Gains are over the first.")
    ],
    names: Annotated[
        str | None, typer.Option(metavar="A,B", help="Of the methods.", show_default="the files' names")
    ] = None,
    split: options.ScoredSplit = None,
    metrics: options.MetricNames = None,
    by: options.By = None,
    camera: options.CameraSuffix = None,
    models: options.ModelsFolder = None,
    delta: options.Delta = None,
    details: Annotated[
        bool, typer.Option("--details", help="Add the gap between objects, the spread and the correlations.")
    ] = False,
    seed: Annotated[int, typer.Option(min=0, metavar="N", help="Of the resampling of scenes.")] = 0,
    plot: Annotated[Path | None, typer.Option(metavar="FILE.png", help="Draw the recall curves.")] = None,
    form: Annotated[
        ComparisonForm, typer.Option("--format", case_sensitive=False, help="Of what is printed.")
    ] = ComparisonForm.table,
    as_json: AsJson = False,
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Put several methods in one table, with intervals that tell a gain from noise."""
    from bopkit.cli import comparison_tables as tables
    from bopkit.cli.latex import as_latex
    from bopkit.cli.tables import as_csv, as_markdown, show_table

    with ProgressBar() as progress:
        report = bopkit.compare(
            dataset,
            results if names is None else _named(names, results),
            split=split,
            metrics=metrics or (),
            by=by or (),
            camera=camera,
            models=models,
            delta_mm=delta,
            seed=seed,
            plot=plot,
            workers=workers,
            scheduler=scheduler,
            progress=progress,
        )
    show_warnings(report["warnings"])
    if as_json or form == ComparisonForm.json:
        typer.echo(json.dumps(report, indent=2))
    elif form == ComparisonForm.csv:
        typer.echo(as_csv(tables.long_rows(report, details)), nl=False)
    else:
        for title, rows in tables.titled(report, details):
            if form in (ComparisonForm.table, ComparisonForm.text):
                show_table(rows, title)
            else:
                typer.echo((as_latex if form == ComparisonForm.latex else as_markdown)(rows, title))
        options.show_settings(report, "% " if form == ComparisonForm.latex else "")


def _named(names: str, results: list[Path]) -> dict[str, Path]:
    listed = [name.strip() for name in names.split(",")]
    if not len(listed) == len(set(listed) - {""}) == len(results):
        hint = f"Give {counted(len(results), 'different name')}, with commas between them."
        raise BopkitError("--names does not have a name for each file", hint)
    return dict(zip(listed, results, strict=True))
