"""`bopkit eval`."""

import json
from collections.abc import Callable, Iterator
from enum import Enum
from itertools import groupby
from pathlib import Path
from typing import Annotated, Any

import typer

import bopkit
from bopkit.cli.common import AsJson, ProgressBar, Scheduler, Workers, show_warnings
from bopkit.cli.tables import Rows, as_csv, as_markdown, plain_text, show_table
from bopkit.errors import BopkitError, counted


class Form(str, Enum):
    table = "table"
    csv = "csv"
    markdown = "markdown"
    json = "json"


ScoredDataset = Annotated[
    str, typer.Argument(metavar="DATASET", help="A dataset, shards or their address, with ground truth.")
]
ScoredSplit = Annotated[str | None, typer.Option(metavar="NAME", show_default="the test split")]
MetricNames = Annotated[
    list[str] | None,
    typer.Option(
        metavar="A,B",
        help="Such as bop19, bop24, bop25, mssd, add@0.05, ad, auc, auc_add-s_10cm, 5deg5cm, bbox or segm.",
        show_default="the protocol's, or bop19",
    ),
]
By = Annotated[list[str] | None, typer.Option(metavar="COND", help="Conditions, object, scene or visibility.")]
CameraSuffix = Annotated[str | None, typer.Option(metavar="SUFFIX", help="Such as undist.")]
ModelsFolder = Annotated[Path | None, typer.Option(metavar="DIR", show_default="the dataset's models_eval")]
Delta = Annotated[
    float | None, typer.Option(min=0, metavar="MM", help="VSD's tolerance for visibility.", show_default="15; ITODD: 5")
]


def eval(
    dataset: ScoredDataset,
    results: Annotated[
        list[Path],
        typer.Argument(metavar="RESULTS...", help="One submission: BOP's CSV of poses, or JSON of detections."),
    ],
    split: ScoredSplit = None,
    metrics: MetricNames = None,
    by: By = None,
    camera: CameraSuffix = None,
    models: ModelsFolder = None,
    delta: Delta = None,
    proxy: Annotated[
        bool, typer.Option("--proxy", help="Add the regime that picks a sweep's setting by depth.")
    ] = False,
    errors: Annotated[Path | None, typer.Option(metavar="FILE.csv", help="Write each estimate's errors.")] = None,
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE.png", help="Draw a sweep's score over its settings.")
    ] = None,
    form: Annotated[Form, typer.Option("--format", case_sensitive=False, help="Of what is printed.")] = Form.table,
    as_json: AsJson = False,
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Score poses or 2D detections by BOP's rules, or by the dataset's protocol."""
    from bopkit.storage.files import write_bytes

    if errors and errors.exists() and any(errors.samefile(path) for path in results):
        raise BopkitError("the errors would replace the results", "Give --errors another name.", errors)
    with ProgressBar() as progress:
        report = bopkit.evaluate(
            dataset,
            results,
            split=split,
            metrics=metrics or (),
            by=by or (),
            camera=camera,
            models=models,
            delta_mm=delta,
            proxy=proxy,
            errors=errors is not None,
            plot=plot,
            workers=workers,
            scheduler=scheduler,
            progress=progress,
        )
    if errors:
        write_bytes(errors, as_csv(report.pop("errors")).encode())
    show_warnings(report["warnings"])
    if as_json or form == Form.json:
        typer.echo(json.dumps(report, indent=2))
    elif form == Form.csv:
        rows = _score_rows(report) if by or "regimes" not in report else _long_regimes(report)
        typer.echo(as_csv([row | _beside_scores(report) for row in rows]), nl=False)
    else:
        for title, rows in _tables(report):
            if form == Form.table:
                show_table(rows, title)
            else:
                typer.echo(as_markdown(rows, title))
        show_settings(report)


def show_settings(report: "bopkit.Evaluation | bopkit.MethodComparison", prefix: str = "") -> None:
    """Say which settings were used, if the dataset has any of its own."""
    settings: dict[str, Any] = {**report["settings"], "camera": report["camera"]}
    texts = {
        name: " ".join(map(str, value)) if isinstance(value, list) else str(value) for name, value in settings.items()
    }
    if "dataset" in settings or "symmetric_objects" in settings:
        typer.echo(
            plain_text(f"{prefix}Settings: " + ", ".join(f"{name} {text}" for name, text in texts.items() if text))
        )


def _score_rows(report: "bopkit.Evaluation", as_text: Callable[[Any], str] = str) -> Rows:
    rows = [{**_named(row["conditions"], as_text), "targets": row["targets"], **row["scores"]} for row in report["by"]]
    everything = dict.fromkeys(report["by"][0]["conditions"], "all") if rows else {}
    return [*rows, {**everything, "targets": report["targets"], **report["overall"]}]


def _beside_scores(report: "bopkit.Evaluation") -> dict[str, float]:
    """A CSV's columns are named by the scores' keys, so the AUC's range gets one of its own."""
    from bopkit.scoring.metrics import AUC_DIAMETERS, label

    has_auc = any(label(name) != name for name in report["overall"])
    cells = {"auc_to_diameters": AUC_DIAMETERS if has_auc else None, "time_per_image_s": report["time_per_image_s"]}
    return {name: value for name, value in cells.items() if value is not None}


def _named(conditions: dict[str, Any], as_text: Callable[[Any], str] = str) -> dict[str, str]:
    return {name: "" if value is None else as_text(value) for name, value in conditions.items()}


def _long_regimes(report: "bopkit.Evaluation") -> Rows:
    return [
        {"metric": row["metric"], "object": "all", "brightness": "all"}
        | _named(row["conditions"])
        | {"regime": regime, "score": score, "gain": row["gains"].get(regime, 0.0)}
        | {"setting": _setting(row["settings"].get(regime))}
        for row in report["regimes"]
        for regime, score in row["scores"].items()
    ]


def _setting(setting: dict[str, Any] | None) -> str:
    if setting is None:
        return ""
    return str(setting["rgb"]) + ("" if setting["depth_mode"] is None else f" mode {setting['depth_mode']}")


def _tables(report: "bopkit.Evaluation") -> Iterator[tuple[str, Rows]]:
    from bopkit.cards.markdown import condition_text
    from bopkit.scoring.metrics import headlines, label

    title = f"{report['split']}: {counted(report['estimates'], 'estimate')}"
    if report["time_per_image_s"] is not None:
        title += f", {report['time_per_image_s']:.3f} s per image"
    hidden = report["overall"].keys() - headlines(report["overall"])
    names = {name: label(name) for name in report["overall"]}
    table = _score_rows(report, condition_text)
    yield title, [{names.get(name, name): cell for name, cell in row.items() if name not in hidden} for row in table]
    for metric, group in groupby(report.get("regimes", ()), lambda row: row["metric"]):
        *parts, whole = group
        if report["by"] and {"object", "brightness"} <= report["by"][0]["conditions"].keys():
            pairs = [_named(row["conditions"]) | row["scores"] for row in parts if len(row["conditions"]) > 1]
            yield f"{label(metric)} by brightness and object", pairs
        for condition in ("object", "brightness"):
            columns = [(str(row["conditions"][condition]), row) for row in parts if [*row["conditions"]] == [condition]]
            rows = [
                {"regime": regime}
                | {name: row["scores"][regime] for name, row in columns}
                | {"Overall": score, "Gain": f"{whole['gains'][regime]:+.4f}" if regime in whole["gains"] else ""}
                | {"Setting": _setting(whole["settings"].get(regime))}
                for regime, score in whole["scores"].items()
            ]
            yield f"{label(metric)} by {condition}", rows
