"""Fitting one board_T_model to the depth of many views by robust point-to-plane ICP, and judging the fit."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation
from typing_extensions import Self

from bopkit.geometry.arrays import Array, Floats
from bopkit.geometry.cameras import Pinhole
from bopkit.geometry.masks import Window
from bopkit.geometry.mesh import Mesh, area_vectors, unit
from bopkit.geometry.poses import invert, rigid, transform_points
from bopkit.geometry.render import render_depth

_MOST_PIXELS = 160 * 160
_BOARD_BAND_MM = 15.0  # depth this close to the board's plane may be the board
_LEAST_CLEARANCE_MM = 2.0
_TOLERANCE_MM, _TOLERANCE_PER_MM = 3.0, 0.01  # depth sensors err in proportion to the distance
_MOST_SEEN_THROUGH = 0.2


def deviation(errors: Floats) -> float:
    """Return the standard deviation about zero, unmoved by outliers."""
    return 1.4826 * float(np.median(np.abs(errors)))


@dataclass(frozen=True, slots=True)
class DepthView:
    camera: Pinhole  # as in OpenCV, the centres of its pixels are at whole numbers
    cam_T_board: Floats
    depth_mm: Floats  # 0 where there is none

    def around(self, box_mm: Floats, board_T_model: Floats) -> Self | None:
        """Return the part that shows a box (low, high) of the model's frame, thinned to a bounded size."""
        corners = transform_points(self.cam_T_board @ board_T_model, np.array(list(itertools.product(*box_mm.T))))
        camera, window = self.camera, self.camera.window
        if corners[:, 2].min() > 0:
            pixels = camera.project(corners)
            window = window.intersection(Window(*map(int, [*pixels.min(axis=0), *pixels.max(axis=0) + 1])))
        if window.is_empty:
            return None
        step = math.ceil(math.sqrt(math.prod(window.shape) / _MOST_PIXELS))
        depth_mm = self.depth_mm[window.slices][::step, ::step].astype(np.float32)
        intrinsics = camera.fx, camera.fy, camera.cx - window.left, camera.cy - window.top
        height, width = depth_mm.shape
        return replace(self, camera=Pinhole(width, height, *(value / step for value in intrinsics)), depth_mm=depth_mm)

    def rendered(self, mesh: Mesh, board_T_model: Floats) -> Self:
        """Render what this view would hold if it showed only the model."""
        camera = replace(self.camera, cx=self.camera.cx + 0.5, cy=self.camera.cy + 0.5)
        return replace(
            self, depth_mm=render_depth(mesh, self.cam_T_board @ board_T_model, camera).within(camera.window)
        )

    def points_on_board(self) -> Floats:
        rows, columns = np.nonzero(self.depth_mm > 0)
        rays: Array = np.column_stack([columns, rows, np.ones(len(rows))]) @ np.linalg.inv(self.camera.matrix).T
        return transform_points(invert(self.cam_T_board), rays * self.depth_mm[rows, columns, None])

    def points_above_board(self) -> Floats:
        """Return the (N, 3) points without those of the board and the table, however noisy their depth is."""
        points = self.points_on_board()
        heights = -points[:, 2]
        near = heights[np.abs(heights) < _BOARD_BAND_MM]
        level = float(np.median(near)) if len(near) else 0.0
        # The object spoils the spread above the board, but not below it.
        noise = deviation(near[near <= level] - level) if len(near) else 0.0
        return points[heights > max(level, 0) + max(4 * noise, _LEAST_CLEARANCE_MM)]


def board_height_mm(views: Sequence[DepthView], size_mm: Floats) -> float:
    """Measure how far above the board the depth puts the board itself, which is 0 if colour and depth agree."""
    heights = []
    for view in views:
        points = view.points_on_board()
        on_board = ((points[:, :2] > 0) & (points[:, :2] < size_mm)).all(axis=1)
        heights.append(-points[on_board & (np.abs(points[:, 2]) < _BOARD_BAND_MM), 2])
    found = np.concatenate(heights)
    return float(np.median(found)) if len(found) else 0.0


class DepthAgreement(NamedTuple):
    residual_mm: float  # the median of |captured - rendered| over the model's pixels
    share: float  # of those pixels, the ones within a sensor's error
    contradicting_views: int  # these see through the model, which no occluder explains


def agreement(mesh: Mesh, board_T_model: Floats, views: Sequence[DepthView]) -> DepthAgreement:
    errors: list[Array] = []
    agreeing = contradicting = 0
    for view in views:
        rendered_mm = view.rendered(mesh, board_T_model).depth_mm
        both = (rendered_mm > 0) & (view.depth_mm > 0)
        behind_mm = view.depth_mm[both] - rendered_mm[both]
        tolerance_mm = np.maximum(_TOLERANCE_MM, _TOLERANCE_PER_MM * rendered_mm[both])
        agreeing += int(np.count_nonzero(np.abs(behind_mm) <= tolerance_mm))
        contradicting += int(np.count_nonzero(behind_mm > tolerance_mm) > _MOST_SEEN_THROUGH * len(behind_mm))
        errors.append(np.abs(behind_mm))
    pooled = np.concatenate(errors)
    if not len(pooled):
        return DepthAgreement(math.inf, 0.0, 0)
    return DepthAgreement(float(np.median(pooled)), agreeing / len(pooled), contradicting)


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


class IcpResult(NamedTuple):
    board_T_model: Floats
    freedoms: list[Freedom]


class _SampledSurface:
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


class _VisibleSurface:
    """The part of the surface that one view shows. Matching only there keeps the far side of a thin wall out."""

    def __init__(self, surface: _SampledSurface, view: DepthView, board_T_surface: Floats) -> None:
        drawn = view.rendered(surface.mesh, board_T_surface @ invert(surface.model_T_surface)).points_on_board()
        visible = np.unique(surface.tree.query(transform_points(invert(board_T_surface), drawn))[1])
        self._points, self._normals = surface.points[visible], surface.normals[visible]
        self._tree = KDTree(self._points)

    def match(self, captured: Floats, within_mm: float) -> _Matches:
        distances, nearest = map(np.asarray, self._tree.query(captured, distance_upper_bound=within_mm))
        found = np.isfinite(distances)
        points = self._points[nearest[found]]
        return _Matches(points, self._normals[nearest[found]], captured[found] - points)


def fit_to_depth(mesh: Mesh, board_T_model: Floats, views: Sequence[DepthView]) -> IcpResult | None:
    """Improve a pose by ICP, or return None if there is next to no depth near the model."""
    if not area_vectors(mesh.vertices_mm, mesh.faces).any():
        return None
    surface, rng = _SampledSurface(mesh), np.random.default_rng(0)
    clouds = [rng.permutation(view.points_above_board())[: _POINTS // len(views)] for view in views]
    pixel_mm = max(float(np.linalg.norm(view.cam_T_board[:3] @ board_T_model[:, 3])) / view.camera.fx for view in views)
    rotation = Rotation.from_matrix(board_T_model[:3, :3]).as_matrix()  # typed numbers are rounded
    board_T_surface = rigid(rotation, board_T_model[:3, 3]) @ surface.model_T_surface
    noise_mm = 0.0
    for planned_mm in _REACHES_MM:
        reach_mm = max(planned_mm, min(_TUKEY_SIGMAS * noise_mm, _REACHES_MM[0]))
        sides = [_VisibleSurface(surface, view, board_T_surface) for view in views]
        for _ in range(_STEPS):
            surface_T_board = invert(board_T_surface)
            by_view = [
                side.match(transform_points(surface_T_board, cloud), reach_mm + pixel_mm)
                for side, cloud in zip(sides, clouds, strict=True)
            ]
            matches = _Matches(*map(np.concatenate, zip(*by_view, strict=True)))
            if np.count_nonzero(np.abs(matches.errors_mm) < reach_mm) < _LEAST_MATCHES:
                return None
            step, unseen = _step(matches, reach_mm, surface.metric)
            board_T_surface = board_T_surface @ rigid(Rotation.from_rotvec(step[:3]).as_matrix(), step[3:])
            if step @ surface.metric @ step < (_SETTLED_PER_REACH * reach_mm) ** 2:
                break
        noise_mm = deviation(matches.errors_mm)
    freedoms = _freedoms(unseen, surface.metric, board_T_surface[:3, :3])
    return IcpResult(board_T_surface @ invert(surface.model_T_surface), freedoms)


def _step(matches: _Matches, reach_mm: float, metric: Floats) -> tuple[Floats, Floats]:
    """Return the (turn, shift) that fits best, and as columns the motions that it leaves alone."""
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
