"""`bopkit info`."""

import json
from collections.abc import Iterator
from typing import Annotated, Any

import typer

from bopkit.cli.common import AsJson

_Rows = list[dict[str, Any]]


def info(
    path: Annotated[str, typer.Argument(metavar="PATH", help="A BOP dataset, or a shard folder or its address.")],
    as_json: AsJson = False,
) -> None:
    """Show the splits, conditions and objects of a dataset or a shard folder."""
    from bopkit.pipeline.info import info as describe

    about = describe(path)
    if as_json:
        typer.echo(json.dumps(about, indent=2))
        return
    kind = "shard folder" if about["kind"] == "shards" else "BOP dataset"
    typer.echo(_text(f"{about['name']}: {kind}, licence {about['license'] or 'not stated'}"))
    for rows in (_splits(about), _conditions(about), _objects(about)):
        if table := list(rows):
            _show(table)


def _splits(about: dict[str, Any]) -> Iterator[dict[str, Any]]:
    from tqdm import tqdm

    for name, split in about["splits"].items():
        row = {"split": name, "scenes": split["scenes"], "samples": split["samples"]}
        row["instances"] = split["instances"] if split["annotated_samples"] else "no labels"
        if "shards" in split:
            row |= {"shards": split["shards"], "size": tqdm.format_sizeof(split["size_bytes"], "B")}
        if any(other["sensors"] != [""] for other in about["splits"].values()):
            row["cameras"] = ", ".join(sensor or '""' for sensor in split["sensors"])
        yield row | {"fields": ", ".join(split["fields"])}


def _conditions(about: dict[str, Any]) -> Iterator[dict[str, Any]]:
    for name, split in about["splits"].items():
        for condition, entries in split["conditions"].items():
            for entry in entries:
                yield {"split": name, "condition": condition, **entry, "value": str(entry["value"])}


def _objects(about: dict[str, Any]) -> Iterator[dict[str, Any]]:
    for entry in about["objects"]:
        counts = {f"in {split}": count for split, count in entry["instances"].items()}
        yield {"object": str(entry["id"]), "name": entry["name"] or "", **counts}


def _text(value: object) -> str:
    """Without the control characters that a terminal would obey."""
    text = f"{value:,}" if isinstance(value, int) else str(value)
    return "".join(letter if letter.isprintable() else " " for letter in text)


def _show(rows: _Rows) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for name in rows[0]:
        is_number = any(isinstance(row[name], int) for row in rows)
        table.add_column(_text(name), justify="right" if is_number else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(_text, row.values()))
    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = 1000  # a pipe has no edge to fold at
    console.line()
    console.print(table)
