"""Reading the text files that people type or export, and CSV tables as scripts and spreadsheets save them."""

import csv
import io
import math
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

import numpy as np

from bopkit.errors import DataError, some
from bopkit.geometry.arrays import Floats

MAX_WHOLE_GB = 2
MAX_TRACK_GB = 16  # these are read line by line; MPS writes 1.1 GB an hour


@contextmanager
def open_text(path: Path, most_gb: int) -> Iterator[TextIO]:
    if path.stat().st_size > most_gb * 10**9:
        raise DataError(f"the file is over the limit of {most_gb} GB", "Split it, or leave out unused columns.", path)
    try:
        with open(path, encoding="utf-8-sig") as file:
            yield file
    except UnicodeDecodeError:
        raise DataError("this is not UTF-8 text", 'Save it as UTF-8 (in Excel, "CSV UTF-8").', path) from None


def read_text(path: Path) -> str:
    with open_text(path, MAX_WHOLE_GB) as file:
        return file.read()


_SEPARATORS = (",", ";", "\t", "|", " ")
HEADER_WITHIN_LINES = 30
_LEADING_NUMBERS = re.compile(r"\s*[0-9.]+ *([,;\t|]) *[0-9.]+ *\1")


@dataclass(frozen=True, slots=True)
class CsvTable:
    path: Path
    separator: str
    columns: dict[str, Sequence[str]]  # by name in lower case; cells have no surrounding spaces
    lines: Sequence[int]  # of each row in the file
    header: Sequence[str]  # the names in their places, with an empty one for a column that has none

    def error(self, row: int, cause: str, hint: str) -> DataError:
        return DataError(cause, hint, self.path, f"line {self.lines[row]}")

    def has(self, names: Collection[str]) -> bool:
        return all(name in self.columns for name in names)

    def unused_columns(self, used: Collection[str]) -> list[str]:
        """Return a warning that names the other columns, if there are any."""
        names = [name for name in self.columns if name not in used]
        cause = f"left out the column{'s' * (len(names) > 1)} {some(names, 12)}, which bopkit does not read"
        return [f"{self.path}: {cause}"] if names else []

    def only(self, rows: Sequence[int]) -> "CsvTable":
        columns: dict[str, Sequence[str]] = {name: [cells[row] for row in rows] for name, cells in self.columns.items()}
        return CsvTable(self.path, self.separator, columns, [self.lines[row] for row in rows], self.header)

    def numbers(self, names: Sequence[str]) -> Floats:
        """Return the named columns as (rows, columns), with a decimal point or a decimal comma throughout."""
        has_commas = any("," in "".join(self.columns[name]) for name in names)
        values = np.empty((len(self.lines), len(names)))
        for index, name in enumerate(names):
            cells = self.columns[name]
            values[:, index] = [parse_number(cell, has_commas) for cell in cells]
            for row in np.flatnonzero(~np.isfinite(values[:, index]))[:1]:
                if has_commas and "." in cells[row]:
                    cause = f"{name} is {cells[row]!r}, and the file's numbers have both points and commas"
                    raise self.error(row, cause, "Use one decimal mark, and no thousands separators.")
                raise self.error(row, f"{name} is {cells[row]!r}, not a number", "Correct it or remove the row.")
        return values


def parse_number(cell: str, decimal_comma: bool) -> float:
    """Parse a cell as a number, which is NaN if the cell holds none."""
    if "_" in cell or (decimal_comma and "." in cell):
        return math.nan
    try:
        return float(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        return math.nan


def _rows(text: str, separator: str, path: Path) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    try:
        for row in reader:
            yield reader.line_num, [cell.strip() for cell in row]
    except csv.Error as error:
        raise DataError(
            f"not a readable table ({error})", "Check its quotes.", path, f"line {reader.line_num}"
        ) from None


def _column_names(row: list[str]) -> list[str]:
    # NumPy's savetxt puts "# " before the header.
    return ["_".join(cell.lstrip("# ").lower().split()) for cell in row]


def _find_header(text: str, required: Collection[str], path: Path) -> tuple[int, str]:
    """Find the line of the header, and the separator that splits it best."""
    for number, line in enumerate(text.split("\n", HEADER_WITHIN_LINES)[:HEADER_WITHIN_LINES], 1):
        for separator in _SEPARATORS:
            # A title may well mention a lone column's name, but is not split by spaces for that.
            if separator == " " and len(required) == 1:
                continue
            for _, row in _rows(line.removeprefix("# "), separator, path):
                if set(required) <= set(_column_names(row)):
                    return number, separator
    raise DataError("found no header row", f"It must name the columns {', '.join(required)}.", path)


def read_table(path: Path, required: Collection[str], implied: Sequence[str] = ()) -> CsvTable:
    """Read a CSV file, skipping what is above the header, empty rows, comments, and repeats of the header.

    `implied` are the columns of a format that may begin with a row of numbers in place of a header.
    """
    text = read_text(path)
    if implied and (first_row := _LEADING_NUMBERS.match(text)):
        header_line, separator = 0, first_row[1]
        body = f"{separator.join(implied)}\n{text}"
    else:
        header_line, separator = _find_header(text, required, path)
        body = text.split("\n", header_line - 1)[-1].removeprefix("# ")
    rows = _rows(body, separator, path)
    header = next(rows)[1]
    names = _column_names(header)
    if twice := [name for name, count in Counter(names).items() if name and count > 1]:
        raise DataError(
            f"more than one column is called {some(twice)}", "Rename or remove one.", path, f"line {header_line}"
        )
    named = [index for index, name in enumerate(names) if name]
    lines, kept = [], []
    for line, row in rows:
        line += header_line - 1
        if not any(row) or row == header or (row[0].startswith("#") and not any(row[1:])):
            continue
        if any(row[len(names) :]):
            hint = "Put quotes around cells that hold the separator, such as numbers with a decimal comma."
            raise DataError(f"{len(row)} cells under a header of {len(names)}", hint, path, f"line {line}")
        lines.append(line)
        kept.append(row + [""] * (len(names) - len(row)))
    return CsvTable(path, separator, {names[index]: [row[index] for row in kept] for index in named}, lines, names)


def encode_rows(rows: Iterable[Iterable[object]], separator: str = ",", newline: str = "\n") -> bytes:
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator=newline).writerows(rows)
    return text.getvalue().encode()


def name_as_cell(name: str) -> str:
    """Put ./ before a file's name such as "=1+1", which a spreadsheet would otherwise run."""
    return f"./{name}" if name[0] in "=+-@#" else name


def name_in_cell(cell: str) -> str:
    """Undo `name_as_cell`, and drop the slash that people type after a folder's name."""
    return cell.removeprefix("./").rstrip("/\\")
