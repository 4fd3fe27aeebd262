"""JSON files."""

import codecs
from collections.abc import Mapping
from typing import Any

import orjson

from bopkit import schemas
from bopkit.errors import DataError
from bopkit.storage.files import StrPath, read_bytes, write_bytes

# A parsed JSON object.
Document = Mapping[str, Any]


def dumps(value: Any) -> bytes:
    """Compact JSON. NumPy arrays must be C-contiguous."""
    return orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_NON_STR_KEYS)


def write_json(path: StrPath, value: Any) -> None:
    """Indented JSON, for the small files that people read."""
    options = orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_NON_STR_KEYS
    write_bytes(path, orjson.dumps(value, option=options | orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE))


def read_json_bytes(path: StrPath) -> bytes:
    return read_bytes(path).removeprefix(codecs.BOM_UTF8)


def parse_json(data: bytes, path: StrPath) -> Any:
    try:
        return orjson.loads(data)
    except orjson.JSONDecodeError as error:
        raise DataError(
            f"not valid JSON ({error.msg})",
            "Write it again as UTF-8 JSON, with finite numbers only.",
            path,
            f"line {error.lineno}, column {error.colno}",
        ) from None


def read_json(path: StrPath, schema: str) -> Any:
    """The content of a file that keeps to the named schema."""
    document = parse_json(read_json_bytes(path), path)
    schemas.require(schema, document, path)
    return document
