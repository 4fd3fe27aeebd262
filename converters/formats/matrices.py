"""Matrices in files of their own, as text or .npy."""

import os
from collections.abc import Sequence
from pathlib import Path
from tokenize import TokenError

import numpy as np

from bopkit.codecs.text import read_text
from bopkit.errors import DataError
from bopkit.geometry.arrays import Floats
from bopkit.geometry.cameras import Pinhole
from bopkit.geometry.poses import is_rotation, rigid
from bopkit.storage.files import StrPath

MATRIX_SUFFIXES = (".txt", ".npy")
_MAX_BYTES = 1 << 16


def read_numbers(path: StrPath, counts: Sequence[int]) -> Floats:
    """Read a file's numbers, row by row. There must be as many as one of `counts`."""
    hint = "Save it with numpy's savetxt or save: decimal points, and spaces or commas between the numbers."
    if os.path.getsize(path) > _MAX_BYTES:
        raise DataError(f"the file is over the limit of {_MAX_BYTES >> 10} kB for one matrix", hint, path)
    try:
        if str(path).lower().endswith(".npy"):
            stored = np.load(path).squeeze()
            if stored.shape == (4, 3):
                raise DataError("the matrix has 4 rows of 3 numbers", "Transpose it.", path)
            numbers: Floats = stored.astype(float).ravel()
        else:
            lines = (line.partition("#")[0] for line in read_text(Path(path)).splitlines())
            numbers = np.array(" ".join(lines).replace(",", " ").replace(";", " ").split(), float)
    except (ValueError, TypeError, EOFError, AttributeError, MemoryError, OverflowError, SyntaxError, TokenError):
        raise DataError("this holds something other than numbers", hint, path) from None
    if numbers.size not in counts:
        raise DataError(f"it holds {numbers.size} numbers, not {' or '.join(map(str, counts))}", hint, path)
    return numbers


def read_pose(path: StrPath, mm_per_unit: float) -> Floats:
    """Read a 4x4 or 3x4 matrix as a (4, 4) rigid transform in millimetres."""
    return checked_pose(read_numbers(path, (16, 12)).reshape(-1, 4), mm_per_unit, path)


def checked_pose(matrix: Floats, mm_per_unit: float, path: StrPath, place: str = "") -> Floats:
    """Turn a 4x4 or 3x4 matrix into a (4, 4) transform in millimetres, or raise a `DataError` if it is not rigid."""
    if not np.isfinite(matrix).all():
        raise DataError("the pose holds a number that is not finite", "Correct or remove it.", path, place)
    if len(matrix) == 4 and np.abs(matrix[3] - (0, 0, 0, 1)).max() > 1e-4:
        raise DataError("the last row is not 0 0 0 1", "Write the matrix row by row.", path, place)
    if not is_rotation(matrix[:3, :3]):
        raise DataError("the pose's 3x3 part is not a rotation", "Take out any scale or reflection.", path, place)
    return rigid(matrix[:3, :3], matrix[:3, 3] * mm_per_unit)


def checked_camera(numbers: Floats, shape: tuple[int, int], path: StrPath, place: str = "") -> Pinhole:
    """Make a camera from the 9 numbers of K, in pixels, for images of this height and width."""
    fx, skew, cx, zero, fy, cy, *last_row = map(float, numbers.ravel())
    if not np.isfinite(numbers).all() or min(fx, fy) <= 0 or [zero, *last_row] != [0, 0, 0, 1]:
        raise DataError("this is not a camera matrix", "Its rows are fx 0 cx, 0 fy cy and 0 0 1.", path, place)
    return Pinhole(shape[1], shape[0], fx, fy, cx, cy, skew)
