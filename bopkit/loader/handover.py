"""Shared memory through which a DataLoader's worker hands over large arrays.

Fresh shared pages cost about as much as decoding the images that fill them, so on Linux a block is filled again once
no other process has it. The kernel knows when that is: each handle that is sent holds a lock, which lasts until the
last copy of it has gone, also after a fork or when the tensor was sent on. benchmarks/handover.py measures the gain.
"""

import io
import math
import mmap
import os
import pickle
import sys
from collections import defaultdict, deque
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from multiprocessing import reduction
from typing import Any

import numpy as np
import torch
from torch.multiprocessing import get_sharing_strategy, reductions

from bopkit.geometry.arrays import Array

_HAS_BLOCKS = sys.platform == "linux" and hasattr(os, "memfd_create")  # some builds of Python lack it
if _HAS_BLOCKS:
    import fcntl

_SMALL_BYTES = 1 << 16  # quicker through the pipe
_MOST_BLOCKS = 8  # for one column; a loop that keeps its batches must not use up a worker's file handles
_PARCELS, _MOST_PARCELS = "<parcels>", 48  # a parcel is kept until the last of its crops is in a batch
_PARCEL_BYTES, _ALIGNMENT = 1 << 10, 64


class OnArrival:
    """Becomes `function(*arguments)` in the process that unpickles it."""

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self._call = function, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self._call


class _Block:
    def __init__(self, size: int) -> None:
        self._file = os.fdopen(os.memfd_create("bopkit"), "r+b", buffering=0)
        self._file.truncate(size)
        self.memory = mmap.mmap(self._file.fileno(), size)

    def __del__(self) -> None:
        self._file.close()

    def is_free(self) -> bool:
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        fcntl.flock(self._file, fcntl.LOCK_UN)
        return True

    def lend(self) -> OnArrival:
        """Return what arrives as the block's storage. Torch has no other way to map a descriptor as shared."""
        with open(f"/proc/self/fd/{self._file.fileno()}", "r+b", buffering=0) as reopened:  # a dup would share our lock
            fcntl.flock(reopened, fcntl.LOCK_SH)
            handle = reduction.DupFd(reopened.fileno())
        return OnArrival(reductions.rebuild_storage_fd, torch.UntypedStorage, handle, len(self.memory))


_blocks: defaultdict[str, deque[_Block]] = defaultdict(lambda: deque(maxlen=_MOST_BLOCKS))
_blocks[_PARCELS] = deque(maxlen=_MOST_PARCELS)


def reserve(column: str, shape: tuple[int, ...], dtype: np.dtype[Any]) -> tuple[Array, torch.Tensor | OnArrival]:
    """Return an array to fill, and what to send for it to arrive as a tensor."""
    size = math.prod(shape) * dtype.itemsize
    if size < _SMALL_BYTES:
        return (small := np.empty(shape, dtype)), OnArrival(torch.from_numpy, small)
    if not _HAS_BLOCKS or get_sharing_strategy() != "file_descriptor":  # type: ignore[no-untyped-call]
        return (array := np.empty(shape, dtype)), torch.from_numpy(array)  # torch copies it into fresh shared memory
    block = _free_block(_blocks[column], size)
    return np.ndarray(shape, dtype, block.memory), OnArrival(_tensor_in, block.lend(), shape, dtype)


def parcel(items: list[Any]) -> OnArrival:
    """Return what arrives as these items, with all their large arrays and tensors in one block."""
    large: list[memoryview] = []

    def is_inline(buffer: pickle.PickleBuffer) -> bool:
        if buffer.raw().nbytes >= _PARCEL_BYTES:
            large.append(buffer.raw())
        return buffer.raw().nbytes < _PARCEL_BYTES

    _TensorsAsArrays(stream := io.BytesIO(), protocol=5, buffer_callback=is_inline).dump(items)
    spans, end = [], 0
    for data in large:
        spans.append(slice(end, end + len(data)))
        end += len(data) + -len(data) % _ALIGNMENT
    block, sent = reserve(_PARCELS, (end,), np.dtype(np.uint8))
    for span, data in zip(spans, large, strict=True):
        block[span] = data
    return OnArrival(_unpacked, stream.getvalue(), sent, spans)


def task(refs: list[Any]) -> Any:
    """Return what arrives in a worker as these references. Downloaded bytes go in one block, not by the pipe."""
    (pickler := _BytesApart(stream := io.BytesIO())).dump(refs)
    if not pickler.spans:
        return refs
    block, sent = reserve("<tasks>", (pickler.end,), np.dtype(np.uint8))
    for data, (start, end) in pickler.spans.values():
        block.data[start:end] = data
    return OnArrival(_with_bytes, stream.getvalue(), sent)


class _BytesApart(pickle.Pickler):
    def __init__(self, stream: io.BytesIO) -> None:
        super().__init__(stream)
        self.spans: dict[int, tuple[bytes, tuple[int, int]]] = {}  # by identity: the crops of an image share theirs
        self.end = 0

    def persistent_id(self, value: Any) -> tuple[int, int] | None:
        if type(value) is not bytes or len(value) < _SMALL_BYTES:
            return None
        if id(value) not in self.spans:
            self.spans[id(value)] = value, (self.end, self.end + len(value))
            self.end += len(value)
        return self.spans[id(value)][1]


def _with_bytes(stream: bytes, block: torch.Tensor) -> Any:
    unpickler = _BytesRestored(io.BytesIO(stream))
    unpickler.read = cache(lambda start, end: block.numpy()[start:end].tobytes())
    return unpickler.load()


class _BytesRestored(pickle.Unpickler):
    read: Callable[[int, int], bytes]

    def persistent_load(self, span: Any) -> bytes:
        return self.read(*span)


class _TensorsAsArrays(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if type(value) is torch.Tensor:
            with suppress(TypeError, RuntimeError):  # NumPy has no such type
                return torch.from_numpy, (value.contiguous().numpy(),)
        return NotImplemented


def _unpacked(stream: bytes, block: torch.Tensor, spans: list[slice]) -> Any:
    data = block.numpy()
    return pickle.loads(stream, buffers=[data[span] for span in spans])


def _free_block(blocks: deque[_Block], size: int) -> _Block:
    if block := next(filter(_Block.is_free, blocks), None):
        blocks.remove(block)
    blocks.append(block if block and len(block.memory) >= size else _Block(size))
    return blocks[-1]


def _tensor_in(storage: torch.UntypedStorage, shape: tuple[int, ...], dtype: np.dtype[Any]) -> torch.Tensor:
    return torch.from_numpy(np.empty(0, dtype)).set_(storage)[: math.prod(shape)].view(shape)
