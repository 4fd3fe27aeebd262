"""Poses that a file gives as rows of numbers."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from bopkit.codecs.text import CsvTable
from bopkit.errors import DataError
from bopkit.geometry.arrays import Floats
from bopkit.geometry.poses import ROTATION_TOLERANCE, is_rotation, rigid, rotation_from_quat_xyzw

TRANSLATION = ("tx", "ty", "tz")
QUATERNION = ("qx", "qy", "qz", "qw")
MATRIX = tuple(f"r{row}{column}" for row in "123" for column in "123")
FARTHEST = 1e12  # in any unit; squares and products of larger numbers lose all precision


def poses_from_rows(positions: Floats, quats_xyzw: Floats, file: Path, lines: Sequence[int] | None = None) -> Floats:
    """Join (N, 3) positions and (N, 4) quaternions into (N, 4, 4) transforms. `lines` are their places in the file."""
    is_wild = ~(np.abs(np.hstack([positions, quats_xyzw])) < FARTHEST).all(axis=1)
    norms = np.linalg.norm(np.where(is_wild[:, None], 0, quats_xyzw), axis=1)
    for row in np.flatnonzero(np.abs(norms - 1) > ROTATION_TOLERANCE)[:1]:
        cause = "a number is out of range" if is_wild[row] else f"the quaternion's length is {norms[row]:.3g}, not 1"
        place = f"pose {row + 1}" if lines is None else f"line {lines[row]}"
        raise DataError(cause, "Check the columns, or remove the row.", file, place)
    return rigid(rotation_from_quat_xyzw(quats_xyzw), positions)


def read_rotations(table: CsvTable) -> Floats:
    if table.has(QUATERNION) == table.has(MATRIX):
        hint = f"Give either the columns {', '.join(QUATERNION)} or r11 to r33."
        raise DataError(
            f"there {'are two rotations' if table.has(MATRIX) else 'is no whole rotation'}", hint, table.path
        )
    if table.has(QUATERNION):
        quats_xyzw = table.numbers(QUATERNION)
        norms = np.linalg.norm(quats_xyzw, axis=1)
        for row in np.flatnonzero(np.abs(norms - 1) > ROTATION_TOLERANCE)[:1]:
            raise table.error(
                row, f"the quaternion's length is {norms[row]:.3g}, not 1", "Check the columns, or remove the row."
            )
        return rotation_from_quat_xyzw(quats_xyzw)
    rotations = table.numbers(MATRIX).reshape(-1, 3, 3)
    for row in np.flatnonzero(~is_rotation(rotations))[:1]:
        cause = f"r11 to r33 are not a rotation (determinant {np.linalg.det(rotations[row]):.3g})"
        raise table.error(row, cause, "Take out any scale or reflection; OpenGL axes are declared under [poses].")
    return rotations
