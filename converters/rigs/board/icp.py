"""Fitting one board_T_model to the depth of many views, by robust point-to-plane ICP."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from bopkit.converters.rigs.board.depth_views import DepthView, deviation
from bopkit.geometry.arrays import Floats
from bopkit.geometry.mesh import Mesh, area_vectors, unit
from bopkit.geometry.poses import invert, rigid, transform_points

_SAMPLES = 60_000
_POINTS = 24_000  # over all views
_LEAST_MATCHES = 100
# How far a point may lie from the surface and still pull it. It is never less than the noise calls for.
_REACHES_MM = (24.0, 12.0, 6.0, 3.0, 1.0)
_TUKEY_SIGMAS = 4.685
_STEPS, _SETTLED_PER_REACH = 12, 0.002
# A motion is seen if this much of it is across the surface. The facets of a 24-sided can give 0.07.
_LEAST_SENSITIVITY = 0.08


class Freedom(NamedTuple):
    """A motion that the depth does not show."""

    is_turn: bool
    axis: tuple[float, ...]  # in the board's frame


class Fit(NamedTuple):
    board_T_model: Floats
    freedoms: list[Freedom]


class _Surface:
    """Points spread evenly over a mesh, about their centroid, with the normals of their faces."""

    def __init__(self, mesh: Mesh) -> None:
        rng = np.random.default_rng(0)
        vectors = area_vectors(mesh.vertices_mm, mesh.faces)
        areas = np.linalg.norm(vectors, axis=1)
        faces = rng.choice(len(areas), _SAMPLES, p=areas / areas.sum())
        points = np.einsum("sc,sck->sk", rng.dirichlet((1, 1, 1), _SAMPLES), mesh.vertices_mm[mesh.faces[faces]])
        self.mesh = mesh
        self.model_T_surface = rigid(translation=points.mean(axis=0))
        self.points, self.normals = points - points.mean(axis=0), unit(vectors[faces])
        self.tree = KDTree(self.points)
        # The mean squared distance that a small (turn, shift) moves the points, as a quadratic form.
        spread = np.cov(self.points.T)
        self.metric = np.eye(6)
        self.metric[:3, :3] = np.trace(spread) * np.eye(3) - spread


class _Matches(NamedTuple):
    points: Floats  # on the surface
    normals: Floats
    offsets: Floats  # from there to the captured points

    @property
    def errors_mm(self) -> Floats:
        errors: Floats = np.einsum("pk,pk->p", self.offsets, self.normals)
        return errors


class _Side:
    """The part of the surface that one view shows. Matching only there keeps the far side of a thin wall out."""

    def __init__(self, surface: _Surface, view: DepthView, board_T_surface: Floats) -> None:
        drawn = view.rendered(surface.mesh, board_T_surface @ invert(surface.model_T_surface)).points_on_board()
        visible = np.unique(surface.tree.query(transform_points(invert(board_T_surface), drawn))[1])
        self._points, self._normals = surface.points[visible], surface.normals[visible]
        self._tree = KDTree(self._points)

    def match(self, captured: Floats, within_mm: float) -> _Matches:
        distances, nearest = map(np.asarray, self._tree.query(captured, distance_upper_bound=within_mm))
        found = np.isfinite(distances)
        points = self._points[nearest[found]]
        return _Matches(points, self._normals[nearest[found]], captured[found] - points)


def fit_to_depth(mesh: Mesh, board_T_model: Floats, views: Sequence[DepthView]) -> Fit | None:
    """None if there is next to no depth near the model."""
    if not area_vectors(mesh.vertices_mm, mesh.faces).any():
        return None
    surface, rng = _Surface(mesh), np.random.default_rng(0)
    clouds = [rng.permutation(view.points_above_board())[: _POINTS // len(views)] for view in views]
    pixel_mm = max(float(np.linalg.norm(view.cam_T_board[:3] @ board_T_model[:, 3])) / view.camera.fx for view in views)
    rotation = Rotation.from_matrix(board_T_model[:3, :3]).as_matrix()  # typed numbers are rounded
    board_T_surface = rigid(rotation, board_T_model[:3, 3]) @ surface.model_T_surface
    noise_mm = 0.0
    for planned_mm in _REACHES_MM:
        reach_mm = max(planned_mm, min(_TUKEY_SIGMAS * noise_mm, _REACHES_MM[0]))
        sides = [_Side(surface, view, board_T_surface) for view in views]
        for _ in range(_STEPS):
            surface_T_board = invert(board_T_surface)
            each = [
                side.match(transform_points(surface_T_board, cloud), reach_mm + pixel_mm)
                for side, cloud in zip(sides, clouds, strict=True)
            ]
            matches = _Matches(*map(np.concatenate, zip(*each, strict=True)))
            if np.count_nonzero(np.abs(matches.errors_mm) < reach_mm) < _LEAST_MATCHES:
                return None
            step, unseen = _step(matches, reach_mm, surface.metric)
            board_T_surface = board_T_surface @ rigid(Rotation.from_rotvec(step[:3]).as_matrix(), step[3:])
            if step @ surface.metric @ step < (_SETTLED_PER_REACH * reach_mm) ** 2:
                break
        noise_mm = deviation(matches.errors_mm)
    freedoms = _freedoms(unseen, surface.metric, board_T_surface[:3, :3])
    return Fit(board_T_surface @ invert(surface.model_T_surface), freedoms)


def _step(matches: _Matches, reach_mm: float, metric: Floats) -> tuple[Floats, Floats]:
    """The (turn, shift) that fits best, and as columns the motions that it leaves alone."""
    errors_mm = matches.errors_mm
    weights = np.maximum(1 - (errors_mm / reach_mm) ** 2, 0) ** 2
    jacobian = np.hstack([np.cross(matches.points, matches.normals), matches.normals])
    weighted = jacobian.T * (weights / weights.sum())
    strengths, motions = eigh(weighted @ jacobian, metric)
    seen = strengths > _LEAST_SENSITIVITY**2
    return motions[:, seen] @ (motions[:, seen].T @ (weighted @ errors_mm) / strengths[seen]), motions[:, ~seen]


def _freedoms(unseen: Floats, metric: Floats, board_R_surface: Floats) -> list[Freedom]:
    """Sort the unseen motions, which come mixed, into turns and slides."""
    turn_shares, mixes = np.linalg.eigh(unseen[:3].T @ metric[:3, :3] @ unseen[:3])
    freedoms = []
    for share, motion in zip(turn_shares, (unseen @ mixes).T, strict=True):
        is_turn = bool(share > 0.1)
        axis = unit(board_R_surface @ (motion[:3] if is_turn else motion[3:]))
        freedoms.append(Freedom(is_turn, tuple((axis * np.sign(axis[np.abs(axis).argmax()])).tolist())))
    return freedoms
