"""Finding the poses that agree best with all the motions that were measured between them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spsolve
from scipy.spatial.transform import Rotation

from bopkit.geometry.arrays import Floats
from bopkit.geometry.poses import invert, rigid

_STEPS = 10
_SUSPECT = 10.0  # standard deviations, at which a measurement has half its weight


class GraphEdge(NamedTuple):
    a: int
    b: int
    b_T_a: Floats
    information: Floats  # (6, 6), about a turn in radians and a move in millimetres in b's frame


def reconcile(cam_T_world: Floats, edges: Sequence[GraphEdge]) -> Floats:
    """Improve (N, 4, 4) poses that the edges connect. The first stays as it is."""
    if not edges:
        return cam_T_world
    a, b, b_T_a, information = (np.array(column) for column in zip(*edges, strict=True))
    cam_T_world, a_T_b, size = cam_T_world.copy(), invert(b_T_a), 6 * len(cam_T_world)
    unknowns = (6 * np.column_stack([a, b])[..., None] + np.arange(6)).reshape(-1, 12)
    rows, columns = np.repeat(unknowns, 12, axis=1).ravel(), np.tile(unknowns, 12).ravel()
    for step in range(_STEPS):
        between = cam_T_world[b] @ invert(cam_T_world[a])
        misfits = between @ a_T_b
        errors = np.hstack([Rotation.from_matrix(misfits[:, :3, :3]).as_rotvec(), misfits[:, :3, 3]])
        # A loop's closure starts with all of the drift as its error, so nothing is suspected at first.
        squares = np.einsum("ei,eij,ej->e", errors, information, errors) * (step > 1)
        weights = information / (1 + squares / _SUSPECT**2)[:, None, None]
        slopes = np.concatenate([-_adjoint(between), np.broadcast_to(np.eye(6), weights.shape)], axis=2)
        weighted = slopes.swapaxes(1, 2) @ weights
        matrix = sparse.csc_matrix(((weighted @ slopes).ravel(), (rows, columns)), (size, size))
        pull = np.bincount(unknowns.ravel(), (weighted @ errors[..., None]).ravel(), size)
        motions = spsolve(matrix[6:, 6:], -pull[6:]).reshape(-1, 6)
        cam_T_world[1:] = rigid(Rotation.from_rotvec(motions[:, :3]).as_matrix(), motions[:, 3:]) @ cam_T_world[1:]
    return cam_T_world


def _adjoint(b_T_a: Floats) -> Floats:
    """Return the (N, 6, 6) matrices that take a motion from a's frame to b's."""
    rotations, adjoint = b_T_a[:, :3, :3], np.zeros((len(b_T_a), 6, 6))
    adjoint[:, :3, :3] = adjoint[:, 3:, 3:] = rotations
    adjoint[:, 3:, :3] = np.cross(b_T_a[:, :3, 3:], rotations, axis=1)
    return adjoint
