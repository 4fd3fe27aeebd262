"""Short names for "what this was made from"."""

import dataclasses
import hashlib
import os
from collections.abc import Mapping
from functools import cache, partial
from typing import Any

import numpy as np
import orjson

from bopkit.version import VERSION

_OPTIONS = orjson.OPT_PASSTHROUGH_DATACLASS | orjson.OPT_NON_STR_KEYS


def digest(*parts: Any) -> str:
    """Hash JSON values, arrays, functions and dataclasses. The hash also changes with bopkit's version."""
    return _hash(orjson.dumps((VERSION, parts), default=_describe, option=_OPTIONS))


def _hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:24]


@cache
def _compared_fields(kind: Any) -> tuple[str, ...]:
    return tuple(field.name for field in dataclasses.fields(kind) if field.compare)


def _describe(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        kind: Any = type(value)
        return [kind.__name__, *[getattr(value, name) for name in _compared_fields(kind)]]
    if isinstance(value, np.ndarray | np.generic):
        return [value.dtype.str, value.shape, _hash(value.tobytes())]
    if isinstance(value, bytes):
        return _hash(value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, tuple):
        return list(value)
    return [value.__module__, value.__qualname__]
