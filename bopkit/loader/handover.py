"""Shared memory through which a DataLoader's worker hands over large arrays.

Fresh shared pages cost about as much as decoding the images that fill them, so a block is filled again once
the training process has dropped every tensor that lies in it. Its first byte says when that is.
"""

import math
import os
import weakref
from collections import defaultdict, deque
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from bopkit.geometry.arrays import Array

_FREE, _IN_USE, _GIVEN_UP = range(3)
_HEADER_BYTES = 64  # keeps the array aligned
_SMALL_BYTES = 1 << 16  # quicker through the pipe
_MOST_BLOCKS = 8  # for one column; a loop that keeps its batches must not use up a worker's file handles
_blocks: defaultdict[str, deque[torch.Tensor]] = defaultdict(lambda: deque(maxlen=_MOST_BLOCKS))
_forks: list[None] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=lambda: _forks.append(None))


class OnArrival:
    """Becomes `function(*arguments)` in the process that unpickles it."""

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self._call = function, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self._call


def reserve(column: str, shape: tuple[int, ...], dtype: np.dtype[Any]) -> tuple[Array, Array | OnArrival]:
    """An array to fill, and what to send in its place."""
    size = math.prod(shape) * dtype.itemsize
    if size < _SMALL_BYTES:
        return (small := np.empty(shape, dtype)), small
    block = _take_block(column, size)
    return _body(block, size).view(dtype).reshape(shape), OnArrival(_receive, block, size, shape, dtype)


def _take_block(column: str, size: int) -> torch.Tensor:
    own = _blocks[column]
    for _ in range(len(own)):
        block = own.popleft()
        state = block.numpy()[0]
        if state == _FREE and len(block) >= _HEADER_BYTES + size:
            break
        if state == _IN_USE:
            own.append(block)
    else:
        block = torch.empty(_HEADER_BYTES + size, dtype=torch.uint8).share_memory_()  # type: ignore[no-untyped-call]
    block.numpy()[0] = _IN_USE
    own.append(block)
    return block


def _body(block: torch.Tensor, size: int) -> Array:
    """Every view of it keeps it alive."""
    return np.frombuffer(block.numpy().data, np.uint8, size, _HEADER_BYTES)


def _receive(block: torch.Tensor, size: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    body = _body(block, size)
    weakref.finalize(body, _release, block, len(_forks)).atexit = False
    return body.view(dtype).reshape(shape)


def _release(block: torch.Tensor, forks_before: int) -> None:
    """A process that was forked meanwhile sees the same memory, and may still be reading it."""
    block.numpy()[0] = _FREE if len(_forks) == forks_before else _GIVEN_UP
