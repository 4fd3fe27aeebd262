"""Choosing scenes by their conditions, the same way in `convert`, `pull` and `load`."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, TypeVar

import msgspec

from bopkit.errors import BopkitError, require_known
from bopkit.model import Conditions, condition_key
from bopkit.storage.files import StrPath

Key = TypeVar("Key")


def as_list(value: Any) -> list[Any]:
    """Take one choice or several."""
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def matching(scenes: Mapping[Key, Conditions], where: Mapping[str, Any], location: StrPath | None = None) -> set[Key]:
    """Return the scenes that have one of the values of each condition. Every value has to occur in some scene."""
    if not isinstance(where, Mapping):
        raise BopkitError(f"where is {where!r}", 'Give a dict, such as {"brightness": [5, 25]}.')
    require_known("condition", where, sorted({name for conditions in scenes.values() for name in conditions}), location)
    chosen = set(scenes)
    for name, values in where.items():
        known = list(dict.fromkeys(conditions.get(name) for conditions in scenes.values()))
        wanted = [_as_stored(value, known) for value in as_list(values)]
        require_known(name, wanted, known, location)
        chosen = {key for key in chosen if scenes[key].get(name) in wanted}
    return chosen


def require_some(chosen: set[Key], location: StrPath | None = None) -> set[Key]:
    if not chosen:
        raise BopkitError("no scene meets all these conditions", "`bopkit info` lists what there is.", location)
    return chosen


def _as_stored(value: Any, known: list[Any]) -> Any:
    """On a command line, numbers and truth values are text too."""
    if value in known:
        return value
    for stored in known:
        if condition_key(stored) == condition_key(value):
            return stored
    with suppress(ValueError):
        return msgspec.json.decode(str(value).lower(), type=int | float | bool | None)
    return value


def numbers_first(value: object) -> tuple[bool, float | str]:
    """Order the values of a condition, which may be of several kinds."""
    return (False, value) if isinstance(value, int | float) else (True, str(value))
