"""`bopkit info`."""

import json
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any

import typer

from bopkit.cli.common import AsJson, ProgressBar, Workers
from bopkit.cli.tables import plain_text, show_table

if TYPE_CHECKING:
    from bopkit.cards.info import DatasetSummary


def info(
    path: Annotated[str, typer.Argument(metavar="PATH", help="A BOP dataset, tars, or a shard folder or its address.")],
    as_json: AsJson = False,
    workers: Workers = None,
) -> None:
    """Show the splits, conditions and objects of a dataset or a shard folder."""
    from bopkit.cards.info import info as describe

    with ProgressBar() as progress:
        about = describe(path, workers=workers, progress=progress)
    if as_json:
        typer.echo(json.dumps(about, indent=2))
        return
    kind = {"dataset": "BOP dataset", "shards": "shard folder", "tars": "BOP-webdataset tars"}[about["kind"]]
    typer.echo(plain_text(f"{about['name']}: {kind}, licence {about['license'] or 'not stated'}"))
    for rows in (_splits(about), _conditions(about), _objects(about)):
        if table := list(rows):
            show_table(table)
    sampled = "; distances are from a seeded sample" if about["distances_are_sampled"] else ""
    typer.echo("\nA sample is one camera's view of one frame.")
    typer.echo(f"Spreads are the least, the three quartiles and the most{sampled}.")


def _splits(about: "DatasetSummary") -> Iterator[dict[str, Any]]:
    from tqdm import tqdm

    for name, split in about["splits"].items():
        row: dict[str, Any] = {"split": name, "scenes": split["scenes"], "samples": split["samples"]}
        row["instances"] = split["instances"] if split["annotated_samples"] else "no labels"
        if "shards" in split:
            row |= {"shards": split["shards"], "size": tqdm.format_sizeof(split["size_bytes"], "B")}
        if any(other["sensors"] != [""] for other in about["splits"].values()):
            row["cameras"] = ", ".join(sensor or '""' for sensor in split["sensors"])
        yield row | {"fields": ", ".join(split["fields"])}


def _conditions(about: "DatasetSummary") -> Iterator[dict[str, Any]]:
    from bopkit.cards.markdown import condition_text

    for name, split in about["splits"].items():
        for condition, entries in split["conditions"].items():
            for entry in entries:
                yield {"split": name, "condition": condition, **entry, "value": condition_text(entry["value"])}


def _objects(about: "DatasetSummary") -> Iterator[dict[str, Any]]:
    for entry in about["objects"]:
        counts = {f"in {split}": count for split, count in entry["instances"].items()}
        spreads = {
            "distance, mm": _spread(entry["distance_mm"], ".0f"),
            "visible": _spread(entry["visib_fract"], ".0%"),
        }
        yield {"object": str(entry["id"]), "name": entry["name"] or "", **counts, **spreads}


def _spread(quartiles: dict[str, float] | None, form: str) -> str:
    return " / ".join(format(value, form) for value in quartiles.values()) if quartiles else ""
