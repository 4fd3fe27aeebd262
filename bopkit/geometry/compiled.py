"""Numba kernels that start quickly."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])

_NEWEST_TRIED = (0, 68)  # `quick_cache` uses Numba's internals, so a later release gets the ordinary cache


def kernel(function: Function, fastmath: bool | set[str] = False) -> Function:
    """Compile a function on first use and keep it on disk. It runs without Python's lock, and divides as NumPy does."""
    is_tried = numba.version_info.short <= _NEWEST_TRIED
    dispatcher: Any = numba.njit(nogil=True, error_model="numpy", fastmath=fastmath, cache=not is_tried)(function)
    if is_tried:
        from bopkit.geometry.quick_cache import QuickCache

        dispatcher._cache = QuickCache(function)  # type: ignore[no-untyped-call]
    return cast(Function, dispatcher)
