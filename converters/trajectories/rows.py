"""Poses that a file gives as rows of numbers."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from bopkit.errors import DataError
from bopkit.geometry.arrays import Floats
from bopkit.geometry.poses import ROTATION_TOLERANCE, rigid, rotation_from_quat_xyzw

FARTHEST = 1e12  # in any unit; squares and products of larger numbers lose all precision


def poses_from_rows(positions: Floats, quats_xyzw: Floats, file: Path, lines: Sequence[int] | None = None) -> Floats:
    """Join (N, 3) positions and (N, 4) quaternions into (N, 4, 4) transforms. `lines` are their places in the file."""
    is_wild = ~(np.abs(np.hstack([positions, quats_xyzw])) < FARTHEST).all(axis=1)
    norms = np.linalg.norm(np.where(is_wild[:, None], 0, quats_xyzw), axis=1)
    for row in np.flatnonzero(np.abs(norms - 1) > ROTATION_TOLERANCE)[:1]:
        cause = "a number is out of range" if is_wild[row] else f"the quaternion's length is {norms[row]:.3g}, not 1"
        place = f"pose {row + 1}" if lines is None else f"line {lines[row]}"
        raise DataError(cause, "Check the columns, or remove the row.", file, place)
    return rigid(rotation_from_quat_xyzw(quats_xyzw), positions) if len(norms) else np.empty((0, 4, 4))
