"""A JSON Schema (2020-12) for every JSON and TOML file that bopkit reads or writes."""

from collections.abc import Iterator
from functools import cache
from importlib.resources import files
from os import PathLike
from typing import Any

import jsonschema_rs
import orjson

from bopkit.errors import BopkitError, DataError

_LONGEST_MESSAGE = 200


def schema(name: str) -> dict[str, Any]:
    document: dict[str, Any] = orjson.loads((files("bopkit.schemas") / f"{name}.schema.json").read_bytes())
    return document


@cache
def _validator(name: str) -> jsonschema_rs.Draft202012Validator:
    return jsonschema_rs.Draft202012Validator(schema(name))


def violations(name: str, document: Any) -> Iterator[tuple[str, str]]:
    """Each way in which `document` breaks the schema, as a JSON pointer and a message."""
    validator = _validator(name)
    if validator.is_valid(document):
        return
    for error in validator.iter_errors(document):
        message = error.message
        if len(message) > _LONGEST_MESSAGE:  # the value comes first and the verdict last
            message = f"{message[:60]} ... {message[-120:]}"
        yield "".join(f"/{part}" for part in error.instance_path), message


def require(
    name: str,
    document: Any,
    path: str | PathLike[str],
    hint: str = "Run `bopkit validate` to list every problem.",
    error: type[BopkitError] = DataError,
) -> None:
    for pointer, message in violations(name, document):
        raise error(message, hint, path, f"at {pointer}" if pointer else "")
