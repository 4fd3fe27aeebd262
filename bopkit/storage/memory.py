"""Memory for images. Fresh pages can cost as much as decoding into them, so what an array leaves is used again."""

import math
import weakref
from collections import deque
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

_LEFT_BY_POWER_OF_TWO: dict[int, deque[NDArray[np.uint8]]] = {power: deque(maxlen=16) for power in range(18, 25)}


def array(shape: tuple[int, ...], dtype: DTypeLike, cleared: bool = False) -> NDArray[Any]:
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if (left := _LEFT_BY_POWER_OF_TWO.get(size.bit_length())) is None:
        return np.zeros(shape, dtype)
    try:
        memory = left.pop()
    except IndexError:
        memory, cleared = np.zeros(1 << size.bit_length(), np.uint8), False  # free until it is touched
    used = np.frombuffer(memory.data, np.uint8, size)  # every view of it keeps it alive
    weakref.finalize(used, left.append, memory).atexit = False
    if cleared:
        used.fill(0)
    return used.view(dtype).reshape(shape)
