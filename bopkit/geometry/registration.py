"""Closed-form fits between two sets of points."""

import numpy as np

from bopkit.geometry.arrays import Floats
from bopkit.geometry.poses import rigid


def nearest_rotation(matrix: Floats) -> Floats:
    left, _, right = np.linalg.svd(matrix)
    rotation: Floats = left * (1, 1, np.linalg.det(left @ right)) @ right
    return rotation


def umeyama(points_src: Floats, points_dst: Floats) -> Floats:
    """The rigid dst_T_src with the least squared distance between the pairs."""
    centre_src, centre_dst = points_src.mean(axis=0), points_dst.mean(axis=0)
    rotation = nearest_rotation((points_dst - centre_dst).T @ (points_src - centre_src))
    return rigid(rotation, centre_dst - rotation @ centre_src)
