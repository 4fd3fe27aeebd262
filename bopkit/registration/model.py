"""What fitting needs of a mesh, worked out once."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from bopkit.bop.models import symmetry_transforms
from bopkit.codecs.meshes.appearance import appearance_of
from bopkit.errors import DataError
from bopkit.geometry.arrays import Bools, Floats, Ints
from bopkit.geometry.cameras import Pinhole
from bopkit.geometry.diameter import diameter
from bopkit.geometry.mesh import Mesh, unit
from bopkit.geometry.poses import rigid, transform_points
from bopkit.geometry.render import DepthPatch, render_depth
from bopkit.geometry.surface import SurfacePoints
from bopkit.model import ObjectModel

SAME_POSE = 0.1  # the MSSD, in diameters, under which two poses are one, as BOP usually has it
_POINTS, _DIRECTIONS, _EXTREMES = 6000, 128, 32
_VIEW_PX, _VIEW_RADII = 128, 8.0  # the size and distance of the views that tell which points can be seen
_THREADS = 2


class ModelSamples(NamedTuple):
    """Points spread evenly over a mesh, in random order and in its frame, as the compiled loops take them."""

    points_mm: Floats  # (N, 3)
    normals: Floats  # (N, 3), outwards however the faces are wound
    centre_mm: Floats  # (3,), their mean
    radius_mm: float  # to the farthest of them
    directions: Floats  # (D, 3), from the centre towards a camera
    seen_from: Ints  # (D, N): the points that show from each direction, and after them -1
    # (6, 6): as columns, independent (turn about the centre, shift) that each move the points by 1 mm on average
    unit_motions: Floats


@dataclass(frozen=True, slots=True, eq=False)
class PreparedModel:
    """An object in the form that poses are fitted with. A fit then takes the same time for a mesh of any size."""

    mesh: Mesh
    samples: ModelSamples
    colours: Floats | None  # (N, 3) from 0 to 255, of the samples, if the mesh has any
    diameter_mm: float
    symmetries: Floats  # (S, 4, 4) as declared, with the identity first
    extremes_mm: Floats  # (E, 3), the vertices that stick out farthest

    @classmethod
    def of(cls, model: ObjectModel) -> "PreparedModel":
        """Prepare an object. Raises `DataError` if its mesh has no surface."""
        mesh = model.mesh
        if (surface := SurfacePoints.of(mesh)) is None:
            raise DataError(f"the mesh of {model.name} has no surface to fit", "Give a mesh with triangles.")
        vertices_mm = mesh.vertices_mm[np.unique(mesh.faces)].astype(np.float64)
        points_mm, normals, directions = surface.points_mm[:_POINTS], surface.normals[:_POINTS], _spread(_DIRECTIONS)
        centre_mm = points_mm.mean(axis=0)
        radius_mm = float(np.linalg.norm(points_mm - centre_mm, axis=1).max())
        is_clear = _unobstructed(mesh, points_mm, centre_mm, radius_mm, directions)
        normals = _outwards(normals, directions, is_clear)
        is_seen = is_clear & (directions @ normals.T > -0.2)  # a near camera sees a little past the outline
        order = np.argsort(~is_seen, axis=1, kind="stable")
        seen_from = np.where(np.take_along_axis(is_seen, order, axis=1), order, -1).astype(np.int32)
        has_colour = mesh.colors is not None or mesh.texture_png is not None
        declared = {
            "symmetries_discrete": [symmetry.ravel() for symmetry in model.symmetries_discrete],
            "symmetries_continuous": [{"axis": at.axis, "offset": at.offset_mm} for at in model.symmetries_continuous],
        }
        return cls(
            mesh,
            ModelSamples(
                points_mm.copy(), normals, centre_mm, radius_mm, directions, seen_from, _unit_motions(points_mm)
            ),
            surface.colours(appearance_of(mesh))[:_POINTS] if has_colour else None,
            diameter(vertices_mm),
            symmetry_transforms(declared),
            vertices_mm[np.unique([(vertices_mm @ direction).argmax() for direction in _spread(_EXTREMES)])],
        )

    def distance_mm(self, cam_T_first: Floats, cam_T_second: Floats) -> float:
        """Measure how far two poses put any point of the model apart, allowing for its symmetries. This is MSSD."""
        differences = (cam_T_first @ self.symmetries - cam_T_second)[:, :3]
        offsets_mm = differences[..., :3] @ self.extremes_mm.T + differences[..., 3:]
        return float(np.sqrt(np.square(offsets_mm).sum(axis=1).max(axis=1).min()))

    def is_same_pose(self, cam_T_first: Floats, cam_T_second: Floats) -> bool:
        return self.distance_mm(cam_T_first, cam_T_second) <= SAME_POSE * self.diameter_mm

    def rendered(self, cam_T_model: Floats, camera: Pinhole) -> DepthPatch:
        """Render the depth that an `RgbdImage` with this camera would hold."""
        return render_depth(self.mesh, cam_T_model, replace(camera, cx=camera.cx + 0.5, cy=camera.cy + 0.5))

    def centre_in(self, cam_T_model: Floats) -> Floats:
        """Return where (..., 4, 4) poses put the centre of the surface."""
        return cam_T_model[..., :3, :3] @ self.samples.centre_mm + cam_T_model[..., :3, 3]


def far_apart(points: Floats, count: int) -> list[int]:
    """Choose up to `count` of (N, K) points: the first, and then always the one that is farthest from all before."""
    chosen, squares, lengths = list[int](), np.full(len(points), np.inf), np.square(points).sum(axis=1)
    for _ in range(min(count, len(points))):
        chosen.append(last := int(squares.argmax()))
        squares = np.minimum(squares, lengths + lengths[last] - points @ (2 * points[last]))
    return chosen


def _spread(count: int) -> Floats:
    """Return directions that cover the sphere evenly, along a Fibonacci spiral."""
    z, angles = 1 - (2 * np.arange(count) + 1) / count, np.arange(count) * np.pi * (3 - 5**0.5)
    return np.column_stack([np.sqrt(1 - z * z) * np.cos(angles), np.sqrt(1 - z * z) * np.sin(angles), z])


def _unobstructed(mesh: Mesh, points_mm: Floats, centre_mm: Floats, radius_mm: float, directions: Floats) -> Bools:
    """Tell for each direction and point whether no other part of the mesh lies before it."""
    focal_px = 0.48 * _VIEW_PX * _VIEW_RADII
    camera = Pinhole(_VIEW_PX, _VIEW_PX, focal_px, focal_px, _VIEW_PX / 2, _VIEW_PX / 2)
    rights = unit(np.cross(directions, (0, 0, 1)))
    rotations = np.stack([rights, np.cross(rights, directions), -directions], axis=1)

    def is_clear(cam_T_model: Floats) -> Bools:
        points_cam = transform_points(cam_T_model, points_mm)
        x, y = camera.project(points_cam).astype(int).T
        nearest_mm = render_depth(mesh, cam_T_model, camera).within(camera.window)[y, x]
        clear: Bools = (nearest_mm == 0) | (points_cam[:, 2] < nearest_mm + 4 * radius_mm / _VIEW_PX)
        return clear

    poses = rigid(rotations, (0, 0, _VIEW_RADII * radius_mm) - rotations @ centre_mm)
    with ThreadPoolExecutor(_THREADS) as threads:
        return np.array(list(threads.map(is_clear, poses)))


def _outwards(normals: Floats, directions: Floats, is_clear: Bools) -> Floats:
    """Turn each normal to the side from which its point can be seen. On a thin wall, it follows the majority."""
    votes = np.where(is_clear, directions @ normals.T, 0).mean(axis=0)  # 0.25 on a convex body
    outwards: Floats = normals * np.copysign(1, votes + np.copysign(0.05, votes.sum()))[:, None]
    return outwards


def _unit_motions(points_mm: Floats) -> Floats:
    variances, axes = np.linalg.eigh(np.cov(points_mm.T))
    motions = np.eye(6)
    motions[:3, :3] = axes / np.sqrt(variances.sum() - variances)
    return motions
