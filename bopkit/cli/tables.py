"""Rows as a table on the terminal, as CSV and as Markdown. In each, a user's names stay text."""

import csv
import io
from dataclasses import dataclass
from typing import Any

Rows = list[dict[str, Any]]
_FORMULA_SIGNS = ("=", "+", "-", "@")


@dataclass(frozen=True, slots=True)
class Percent:
    """A figure that is already written out, perhaps with its interval."""

    text: str
    is_best: bool = False

    def __str__(self) -> str:
        return self.text


def plain_text(value: object) -> str:
    """Leave out the control characters that a terminal would obey."""
    text = f"{value:,}" if isinstance(value, int) else f"{value:.4f}" if isinstance(value, float) else str(value)
    return "".join(letter if letter.isprintable() else " " for letter in text)


def number_columns(rows: Rows) -> dict[str, bool]:
    """Tell for each column whether it holds numbers."""
    names = dict.fromkeys(name for row in rows for name in row)
    return {name: any(isinstance(row.get(name), int | float | Percent) for row in rows) for name in names}


def show_table(rows: Rows, title: str = "") -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table

    table, columns = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False), number_columns(rows)
    for name, is_number in columns.items():
        table.add_column(plain_text(name), justify="right" if is_number else "left", overflow="fold")
    for row in rows:
        table.add_row(*(plain_text(row.get(name, "")) for name in columns))
    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = 1000  # a pipe has no edge to fold at
    console.line()
    if title:
        console.print(plain_text(title), style="bold")
    console.print(table)


def as_markdown(rows: Rows, title: str) -> str:
    from bopkit.cards.markdown import as_text, table

    columns = number_columns(rows)
    cells = [[plain_text(row.get(name, "")) for name in columns] for row in rows]
    return f"**{as_text(title)}**\n\n{table(list(columns), cells, list(columns.values()).index(True))}\n"


def as_csv(rows: Rows) -> str:
    text, columns = io.StringIO(), list(number_columns(rows))
    lines: list[list[Any]] = [columns, *([row.get(name) for name in columns] for row in rows)]
    csv.writer(text, lineterminator="\n").writerows(map(_inert, line) for line in lines)
    return text.getvalue()


def _inert(cell: object) -> object:
    """A spreadsheet would run a text that begins like a formula."""
    if not isinstance(cell, str):
        return cell
    is_formula = cell.lstrip().startswith(_FORMULA_SIGNS) and not cell[1:].replace(".", "", 1).isdigit()
    return f"'{cell}" if is_formula else cell
