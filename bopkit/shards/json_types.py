"""The types of JSON members, which a card has to declare in full.

A type is a name such as "float64", a list of one type, or a dict of types.
"""

from itertools import chain
from typing import Any

JsonType = Any
_NAMES = {bool: "bool", int: "int64", float: "float64", str: "string"}


def common_type(values: list[Any]) -> JsonType:
    """Find the narrowest type that holds all the values."""
    kinds = set(map(type, values))
    if type(None) in kinds:
        return common_type([value for value in values if value is not None])
    if kinds == {list}:
        return [common_type(list(chain.from_iterable(values)))]
    if kinds == {dict}:
        keys = sorted(set(chain.from_iterable(values)))
        return {key: common_type([value[key] for value in values if key in value]) for key in keys}
    result = "null"
    for kind in kinds:
        result = merge_types(result, _NAMES.get(kind, "json"))
    return result


def merge_types(first: JsonType, second: JsonType) -> JsonType:
    if first == second or second == "null":
        return first
    if first == "null":
        return second
    if isinstance(first, list) and isinstance(second, list):
        return [merge_types(first[0], second[0])]
    if isinstance(first, dict) and isinstance(second, dict):
        keys = sorted(first.keys() | second.keys())
        return {key: merge_types(first.get(key, "null"), second.get(key, "null")) for key in keys}
    return "float64" if first in ("int64", "float64") and second in ("int64", "float64") else "json"
