"""Reading and writing JSON files, within limits of size and nesting."""

import codecs
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, TypeVar

import msgspec
import orjson
import zstandard

from bopkit import schemas
from bopkit.errors import DataError
from bopkit.storage.files import StrPath, read_bytes, write_bytes

# A parsed JSON object.
Document = Mapping[str, Any]
Typed = TypeVar("Typed")

MAX_GB = 2  # the poses of 100,000 frames with 15 objects each take 0.5
MAX_DEPTH = 100  # BOP's files have 6 levels; writing, pickling and checking a value all recurse
_LONG_FILE_BYTES = 1 << 22
_PART_ENTRIES = 4096
_AS_SQUARE = bytes.maketrans(b"{}", b"[]")
_NOT_MARKS = bytes(set(range(256)) - set(b'[]{}"'))
_ESCAPE = re.compile(rb"\\.")


def dumps(value: Any) -> bytes:
    """Encode as compact JSON. NumPy arrays must be C-contiguous."""
    return orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_NON_STR_KEYS)


def write_json(path: StrPath, value: Any) -> None:
    """Write indented JSON, for the small files that people read."""
    options = orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_NON_STR_KEYS
    write_bytes(path, orjson.dumps(value, option=options | orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE))


def require_sane_length(path: StrPath) -> None:
    with suppress(FileNotFoundError):  # reading it says so
        if os.path.getsize(path) > MAX_GB * 10**9:
            raise DataError(f"the file is over the limit of {MAX_GB} GB", "Divide its scene or split.", path)


def read_json_bytes(path: StrPath) -> bytes:
    require_sane_length(path)
    return read_bytes(path).removeprefix(codecs.BOM_UTF8)


def parse_json(data: bytes, path: StrPath) -> Any:
    try:
        document = orjson.loads(data)
    except orjson.JSONDecodeError as error:
        if count := count_json_lines(data):
            hint = "Merge the lines into one object or list, and write that once instead of appending."
            raise DataError(f"this is JSON Lines: its {count:,} lines are separate JSON values", hint, path) from None
        raise DataError(
            f"not valid JSON ({error.msg})",
            "Write it again as UTF-8 JSON, with finite numbers only.",
            path,
            f"line {error.lineno}, column {error.colno}",
        ) from None
    if _is_too_deep(data):
        raise DataError(f"values are nested too deeply, over the limit of {MAX_DEPTH} levels", "Flatten them.", path)
    return document


def count_json_lines(data: bytes) -> int:
    """Count the lines of a file that has an object or a list on each, or else return 0."""
    lines = list(filter(bytes.strip, data.splitlines()))
    with suppress(ValueError):
        if len(lines) > 1 and all(isinstance(orjson.loads(line), dict | list) for line in lines[:2]):
            return len(lines)
    return 0


def _is_too_deep(data: bytes) -> bool:
    """Measure the nesting of valid JSON by its brackets, which is much quicker than walking the values."""
    marks = _ESCAPE.sub(b"", data).translate(_AS_SQUARE, _NOT_MARKS).replace(b'""', b"")
    brackets = b"".join(marks.split(b'"')[::2])  # those outside strings
    return all((brackets := brackets.replace(b"[]", b"")) for _ in range(MAX_DEPTH))


def read_json(path: StrPath, schema: str) -> Any:
    """Read a file that must keep to the named schema."""
    document = parse_json(read_json_bytes(path), path)
    schemas.require(schema, document, path)
    return document


def parse_json_in_parts(data: bytes, path: StrPath) -> Iterator[tuple[int, Any]]:
    """Parse a long list or object a few entries at a time: whole, they take ten times the room.

    Each part comes after the index at which it starts in the list, which is 0 for the parts of an object.
    """
    entries: Any = None
    if len(data) > _LONG_FILE_BYTES:
        with suppress(ValueError, RecursionError):  # parsing it whole words the cause
            entries = msgspec.json.decode(data, type=list[msgspec.Raw] | dict[str, msgspec.Raw])
    if not entries:
        yield 0, parse_json(data, path)
        return
    is_object = isinstance(entries, dict)
    rows = list(entries.items()) if is_object else entries
    for start in range(0, len(rows), _PART_ENTRIES):
        part = rows[start : start + _PART_ENTRIES]
        yield 0 if is_object else start, parse_json(msgspec.json.encode(dict(part) if is_object else part), path)


def read_json_list(path: StrPath, schema: str) -> Iterator[Any]:
    """Yield the entries of a list that keeps to the named schema."""
    for _, part in parse_json_in_parts(read_json_bytes(path), path):
        if any(schemas.violations(schema, part)):
            read_json(path, schema)  # names the place in the whole list
        yield from part


def as_struct(document: Document, kind: type[Typed]) -> Typed:
    """Type a document that keeps to its schema, by which 2.0 is a whole number too."""
    try:
        return msgspec.convert(document, kind, strict=False)
    except msgspec.ValidationError as error:
        raise DataError(f"a number is out of range ({error})", "Correct it.") from None


def parse_typed(data: bytes, kind: type[Typed], path: StrPath, hint: str) -> Typed:
    """Parse another tool's JSON into a struct. `hint` says what to do if it has another form."""
    try:
        return msgspec.json.decode(data, type=kind, strict=False)
    except (ValueError, RecursionError) as error:
        parse_json(data, path)  # words a fault of the syntax
        raise DataError(str(error).replace("`", ""), hint, path) from None


def read_typed(path: StrPath, kind: type[Typed], hint: str) -> Typed:
    return parse_typed(read_json_bytes(path), kind, path, hint)


def read_note(path: StrPath, kind: Any, most_bytes: int) -> Any:
    """Read a compressed note. It only saves work, so one that is missing, damaged or too large gives None."""
    try:
        with open(path, "rb", buffering=0) as file:
            data = file.read() if os.fstat(file.fileno()).st_size <= most_bytes else b""
        if zstandard.frame_content_size(data) > most_bytes:
            return None
        return msgspec.json.decode(zstandard.decompress(data), type=kind)
    except (OSError, ValueError, RecursionError, msgspec.DecodeError, zstandard.ZstdError):
        return None


def write_note(path: StrPath, json: bytes) -> None:
    write_bytes(path, zstandard.ZstdCompressor(1, write_checksum=True).compress(json))
