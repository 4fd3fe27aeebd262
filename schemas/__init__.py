"""A JSON Schema (2020-12) for every JSON and TOML file that bopkit reads or writes.

jsonschema-rs finds the faults in a dataset's files, which can have millions of values. jsonschema words them, and
validates capture.toml. It is imported only then, so that checking a sound dataset does not wait for it.
"""

from collections.abc import Iterable, Iterator
from functools import cache
from importlib.resources import files
from itertools import groupby
from os import PathLike
from typing import TYPE_CHECKING, Any

import jsonschema_rs
import orjson

from bopkit.errors import DataError, counted

if TYPE_CHECKING:
    from jsonschema import ValidationError

_LONGEST_MESSAGE = 200


def schema(name: str) -> dict[str, Any]:
    """Read the schema of this name, such as "scene_gt"."""
    document: dict[str, Any] = orjson.loads((files("bopkit.schemas") / f"{name}.schema.json").read_bytes())
    return document


@cache
def _fast_validator(name: str) -> jsonschema_rs.Draft202012Validator:
    return jsonschema_rs.Draft202012Validator(schema(name))


@cache
def _validator(name: str) -> Any:
    from jsonschema import Draft202012Validator

    return Draft202012Validator(schema(name))


def violations(name: str, document: Any) -> Iterator[tuple[str, str]]:
    """Yield each way in which `document` breaks the schema, as a JSON pointer and a message."""
    if _fast_validator(name).is_valid(document):
        return
    faults = _fast_validator(name).iter_errors(document)
    for (place, rule), alike in groupby(faults, lambda fault: (fault.instance_path, fault.schema_path)):
        fault = next(alike)
        errors = _rule_validator(name, tuple(rule)).iter_errors(fault.instance)
        # The two can disagree at the edges, as on whether the pattern ^1$ takes "1\n". The fault stands even so.
        messages = list(map(_message, errors)) or [fault.message]
        yield from (_described(place, message) for message in messages)


def first_violation(name: str, document: Any) -> tuple[str, str] | None:
    """Validate a small document with jsonschema alone, and return what `violations` would yield first."""
    error = next(_validator(name).iter_errors(document), None)
    return None if error is None else _described(error.absolute_path, _message(error))


def require(
    name: str, document: Any, path: str | PathLike[str], hint: str = "Run `bopkit validate` to list every problem."
) -> None:
    """Raise a `DataError` about the first way in which `document` breaks the schema."""
    for pointer, message in violations(name, document):
        raise DataError(message, hint, path, f"at {pointer}" if pointer else "")


@cache
def _rule_validator(name: str, rule: tuple[str | int, ...]) -> Any:
    """Make a validator of one broken rule, so that wording a fault costs the same in a document of any size."""
    root = parent = node = _validator(name).schema
    keyword = None
    for step in rule:
        if isinstance(node, dict) and "$ref" in node and (step == "$ref" or step not in node):
            node = root["$defs"][node["$ref"].rpartition("/")[2]]
        if step != "$ref":
            parent, keyword, node = node, step, node[step]
        if step == "propertyNames":  # its faults are placed at the object, not at the name
            break
    if node is False and keyword != "additionalProperties":
        return _validator(name).evolve(schema=False)
    known = dict.fromkeys(parent.get("properties", ()), True)  # for additionalProperties
    return _validator(name).evolve(schema={"properties": known, keyword: node})


def _message(error: "ValidationError") -> str:
    """Add to jsonschema's message what it leaves out: the length that is needed, and JSON's own spelling."""
    value, message = error.instance, error.message
    if "propertyNames" in error.schema_path and isinstance(error.schema, dict) and "title" in error.schema:
        return f"{message}: the keys must be {error.schema['title']}, which are whole numbers"
    if error.validator in ("minItems", "maxItems") and isinstance(value, list):
        bound = "least" if error.validator == "minItems" else "most"
        return f"{message}: it has {counted(len(value), 'item')}, and must have at {bound} {error.validator_value}"
    return message.replace(repr(value), orjson.dumps(value).decode(), 1) if isinstance(value, bool | None) else message


def _described(place: Iterable[str | int], message: str) -> tuple[str, str]:
    if len(message) > _LONGEST_MESSAGE:  # the value comes first and the verdict last
        message = f"{message[:60]} ... {message[-120:]}"
    return "".join(f"/{part}" for part in place), message
