"""Text files with a record on each line, and no header but for comments."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bopkit.codecs.text import MAX_WHOLE_GB, open_text, parse_number
from bopkit.errors import DataError
from bopkit.geometry.arrays import Floats

_CELL = re.compile(r'[^\s,;"]+')
_GLANCE_BYTES = 1 << 14


class TextRow(NamedTuple):
    line: int
    cells: list[str]


def _cells(line: str) -> list[str]:
    return _CELL.findall(line.partition("#")[0])


def text_rows(path: Path) -> Iterator[TextRow]:
    """Yield the rows that are neither empty nor comments. Spaces, commas and semicolons all part cells."""
    with open_text(path, MAX_WHOLE_GB) as file:
        yield from (TextRow(number, cells) for number, line in enumerate(file, 1) if (cells := _cells(line)))


def glance(path: Path) -> str:
    """Return the start of a file, to tell its kind. It may be of any kind at all."""
    if not path.is_file():
        return ""
    with open(path, "rb") as file:
        return file.read(_GLANCE_BYTES).decode("utf-8-sig", "replace")


def first_widths(path: Path, count: int) -> list[int]:
    """Count the cells of the first rows of numbers, to tell a file's kind."""
    rows = (cells for cells in map(_cells, glance(path).splitlines()) if cells and is_numeric(cells))
    return [len(cells) for cells in islice(rows, count)]


def is_numeric(cells: Sequence[str]) -> bool:
    return bool(np.isfinite([parse_number(cell, False) for cell in cells]).all())


def numbers_of(rows: Sequence[TextRow], columns: str, path: Path) -> Floats:
    """Return (rows, columns) finite numbers. `columns` has their names, with spaces between."""
    width, hint = len(columns.split()), f"Such a row holds {columns}, with decimal points."
    for line, cells in rows:
        if len(cells) != width:
            raise DataError(f"this row has {len(cells)} values, not {width}", hint, path, f"line {line}")
    numbers = np.reshape([parse_number(cell, False) for row in rows for cell in row.cells], (-1, width))
    for row, column in np.argwhere(~np.isfinite(numbers))[:1]:
        raise DataError(f"{rows[row].cells[column][:40]!r} is not a number", hint, path, f"line {rows[row].line}")
    return numbers
