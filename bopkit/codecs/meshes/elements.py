"""PLY as a container: a header, then one table for each element, in text or binary."""

import io
import re
import struct
from collections.abc import Container, Iterator
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from bopkit.geometry.arrays import Array, Ints

_BYTE_ORDERS = {"ascii": "", "binary_little_endian": "<", "binary_big_endian": ">"}
_TYPES = {
    "char": "b",
    "uchar": "B",
    "short": "h",
    "ushort": "H",
    "int": "i",
    "uint": "I",
    "int8": "b",
    "uint8": "B",
    "int16": "h",
    "uint16": "H",
    "int32": "i",
    "uint32": "I",
    "int64": "q",
    "uint64": "Q",
    "float": "f",
    "float32": "f",
    "double": "d",
    "float64": "d",
}
_HEADER_END = re.compile(rb"\n[ \t]*end_header[ \t]*\r?\n")
_MAX_HEADER_BYTES = 1 << 16


class Table(NamedTuple):
    values: dict[str, Array]  # by property; the lists of a list property are joined end to end
    lengths: dict[str, Ints]  # of each row's list


class _Property(NamedTuple):
    name: str
    code: str  # as in `struct`
    length_code: str = ""  # lists only


class _Element(NamedTuple):
    name: str
    rows: int
    properties: list[_Property]


def read_tables(data: bytes, only: Container[str] | None = None) -> tuple[Table, Table, list[str]]:
    """The vertices, faces and comments. Properties outside `only` may be left out. Raises ValueError."""
    end = _HEADER_END.search(data, 0, _MAX_HEADER_BYTES)
    lines = data[: end.start()].decode("utf-8-sig", "replace").splitlines() if end else []
    if not end or not lines or lines[0].strip().lower() != "ply":
        raise ValueError("it has no complete PLY header")
    order, elements, comments = _parse_header(lines[1:])
    stream = io.BytesIO(data)
    stream.seek(end.end())
    tables: dict[str, Table] = {}
    for element in elements:
        if element.rows > len(data) - stream.tell():
            raise _cut_short(element)
        if element.rows and element.properties and not {"vertex", "face"} <= tables.keys():
            tables[element.name] = (
                _binary_table(stream, data, element, order) if order else _text_table(stream, element, only)
            )
    return tables.get("vertex", Table({}, {})), tables.get("face", Table({}, {})), comments


def _parse_header(lines: list[str]) -> tuple[str, list[_Element], list[str]]:
    order, comments = "", []
    elements: list[_Element] = []
    for number, line in enumerate(lines, 2):
        match line.split():
            case ["format", name, _] if name in _BYTE_ORDERS:
                order = _BYTE_ORDERS[name]
            case ["element", name, rows] if rows.isdecimal():
                elements.append(_Element(name, int(rows), []))
            case ["property", "list", length, kind, name] if elements and {length, kind} <= _TYPES.keys():
                elements[-1].properties.append(_Property(name, _TYPES[kind], _TYPES[length]))
            case ["property", kind, name] if elements and kind in _TYPES:
                elements[-1].properties.append(_Property(name, _TYPES[kind]))
            case ["format" | "element" | "property", *_]:
                raise ValueError(f"line {number} of the header is not valid: {line[:80]!r}")
            case ["comment", _, *_]:
                comments.append(line.split(maxsplit=1)[1].strip())
    return order, elements, comments


def _cut_short(element: _Element) -> ValueError:
    return ValueError(f"the file ends before the {element.rows:,} {element.name} rows that its header counts")


def _text_table(stream: io.BytesIO, element: _Element, only: Container[str] | None) -> Table:
    start = stream.tell()
    lines = islice(filter(bytes.strip, stream), element.rows)
    first = next(lines, b"")
    # Numbers that nobody wants are passed over as one-letter strings, which is much quicker.
    types = [
        "S1" if only is not None and item.name not in only else "f8" if item.code in "fd" else "i8"
        for item in element.properties
    ]
    try:
        layout = _layout(element, _text_row(first, element), types, ["i8"] * len(types))
        table = _uniform_table(np.loadtxt(chain([first], lines), layout, comments=None, ndmin=1), element)
    except ValueError:
        table = None
    if table is not None:
        return table
    stream.seek(start)
    return _ragged_table((_text_row(line, element) for line in filter(bytes.strip, stream)), element)


def _text_row(line: bytes, element: _Element) -> list[tuple[float, ...]]:
    numbers, row, at = tuple(map(float, line.split())), [], 0
    for item in element.properties:
        length = 1
        if item.length_code and at < len(numbers):
            length, at = _list_length(numbers[at]), at + 1
        row.append(numbers[at : at + length])
        at += length
    if at != len(numbers):
        raise ValueError(f"it has {len(numbers)} numbers where {at} are expected")
    return row


def _list_length(number: float) -> int:
    if not 0 <= number < 1 << 24:
        raise ValueError(f"a list cannot have {number:g} items")
    return int(number)


def _binary_table(stream: io.BytesIO, data: bytes, element: _Element, order: str) -> Table:
    start = stream.tell()
    first = next(_binary_rows(stream, element, order), None)
    if first is None:
        raise _cut_short(element)
    types = [order + item.code for item in element.properties]
    layout = _layout(element, first, types, [order + item.length_code for item in element.properties])
    end = stream.seek(start + element.rows * layout.itemsize)
    if end <= len(data):
        table = _uniform_table(np.frombuffer(data, layout, element.rows, start), element)
        if table is not None:
            return table
    elif not any(item.length_code for item in element.properties):
        raise _cut_short(element)
    stream.seek(start)
    return _ragged_table(_binary_rows(stream, element, order), element)


def _binary_rows(stream: io.BytesIO, element: _Element, order: str) -> Iterator[list[tuple[float, ...]]]:
    def take(count: int, code: str) -> tuple[float, ...]:
        form = f"{order}{count}{code}"
        return struct.unpack(form, stream.read(struct.calcsize(form)))

    try:
        while True:
            yield [
                take(_list_length(take(1, item.length_code)[0]) if item.length_code else 1, item.code)
                for item in element.properties
            ]
    except struct.error:
        return


def _layout(
    element: _Element, first: list[tuple[float, ...]], types: list[str], length_types: list[str]
) -> np.dtype[np.void]:
    """The type of a row, if every list is as long as in the first row."""
    fields: list[tuple[str, str, tuple[int, ...]]] = []
    for item, cell, kind, length_kind in zip(element.properties, first, types, length_types, strict=True):
        if item.length_code:
            fields.append((f"{item.name} length", length_kind, ()))
        fields.append((item.name, kind, (len(cell),)))
    return np.dtype(fields)


def _uniform_table(rows: Array, element: _Element) -> Table | None:
    """The table, unless the lists turn out to differ in length."""
    lengths = {item.name: rows[f"{item.name} length"] for item in element.properties if item.length_code}
    if any((length != rows[name].shape[1]).any() for name, length in lengths.items()):
        return None
    if len(rows) < element.rows:
        raise _cut_short(element)
    values = {item.name: rows[item.name].reshape(-1) for item in element.properties}
    return Table(values, {name: length.astype(np.int64) for name, length in lengths.items()})


def _ragged_table(rows: Iterator[list[tuple[float, ...]]], element: _Element) -> Table:
    values: list[list[float]] = [[] for _ in element.properties]
    lengths: list[list[int]] = [[] for _ in element.properties]
    try:
        for row in islice(rows, element.rows):
            for cell, numbers, counts in zip(row, values, lengths, strict=True):
                numbers.extend(cell)
                counts.append(len(cell))
    except ValueError as error:
        raise ValueError(f"{element.name} {len(lengths[0]) + 1:,} of {element.rows:,}: {error}") from None
    if len(lengths[0]) < element.rows:
        raise _cut_short(element)
    columns = list(enumerate(element.properties))
    return Table(
        {item.name: np.array(values[at]) for at, item in columns},
        {item.name: np.array(lengths[at]) for at, item in columns if item.length_code},
    )
