"""The depth renderer. All its work stays inside the box that the object covers."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import chain

import numpy as np

from bopkit.geometry.arrays import Floats
from bopkit.geometry.cameras import Camera, Fisheye, Pinhole
from bopkit.geometry.masks import NO_PIXELS, Window, tight_window
from bopkit.geometry.mesh import Mesh
from bopkit.geometry.poses import transform_points

_STRIP_PIXELS = 1 << 22
# Gives the box of a posed mesh, and a function that draws it into the depth array of a window.
_Projection = tuple[Window, Callable[[Window, Floats], None]]


@dataclass(frozen=True, slots=True)
class DepthPatch:
    """A depth image that stores only the window that an object covers."""

    window: Window  # inside the image
    depth_mm: Floats  # z of the nearest surface, or 0

    def within(self, window: Window) -> Floats:
        """Return the same depths over another window, with 0 where this patch has none."""
        depth_mm = np.zeros(window.shape, np.float32)
        shared = window.intersection(self.window)
        depth_mm[shared.slices_in(window)] = self.depth_mm[shared.slices_in(self.window)]
        return depth_mm


@dataclass(frozen=True, slots=True)
class Silhouette:
    """An object as a camera sees it. `area` and `bounds` include what lies beyond the image's border."""

    patch: DepthPatch
    area: int
    bounds: Window


def render_depth(mesh: Mesh, cam_T_model: Floats, camera: Camera) -> DepthPatch:
    """Render the part of a mesh that is inside the picture."""
    box, draw = _project(mesh, cam_T_model, camera)
    return _in_picture(_patch(draw, box.intersection(camera.window)), camera)


def render_silhouette(mesh: Mesh, cam_T_model: Floats, camera: Camera) -> Silhouette:
    """Render a mesh, and also measure what of it lies on BOP's canvas around the picture."""
    box, draw = _project(mesh, cam_T_model, camera)
    box = box.intersection(camera.canvas)
    inside = _patch(draw, box.intersection(camera.window))
    area, bounds = 0, NO_PIXELS
    for patch in chain([inside], (_patch(draw, strip) for strip in _strips_around(inside.window, box))):
        covered = patch.depth_mm > 0
        area += int(np.count_nonzero(covered))
        bounds = bounds.hull(tight_window(covered).shifted(patch.window.left, patch.window.top))
    return Silhouette(_in_picture(inside, camera), area, bounds)


def nearest_surface(patches: Sequence[DepthPatch]) -> DepthPatch:
    """Return the depth of several objects together, with infinity where there is none."""
    window = reduce(Window.hull, (patch.window for patch in patches), NO_PIXELS)
    nearest_mm = np.full(window.shape, np.inf, np.float32)
    for patch in patches:
        part = nearest_mm[patch.window.slices_in(window)]
        np.minimum(part, patch.depth_mm, out=part, where=patch.depth_mm > 0)
    return DepthPatch(window, nearest_mm)


def _in_picture(patch: DepthPatch, camera: Camera) -> DepthPatch:
    """Clear what is outside a fisheye's image circle, whose edge is a border like the image's own."""
    if isinstance(camera, Fisheye) and (outside := camera.outside_circle(patch.window)) is not None:
        patch.depth_mm[outside] = 0
    return patch


def _strips_around(inner: Window, outer: Window) -> Iterator[Window]:
    """Yield the rest of `outer` in pieces: a close object can fill the canvas, which for 4K takes 300 MB."""
    beside = outer._replace(top=inner.top, bottom=inner.bottom)
    parts = [outer._replace(bottom=inner.top), outer._replace(top=inner.bottom)]
    parts += [beside._replace(right=inner.left), beside._replace(left=inner.right)]
    for part in [outer] if inner.is_empty else parts:
        if not part.is_empty:
            rows = max(1, _STRIP_PIXELS // part.shape[1])
            for top in range(part.top, part.bottom, rows):
                yield part._replace(top=top, bottom=min(top + rows, part.bottom))


def _patch(draw: Callable[[Window, Floats], None], window: Window) -> DepthPatch:
    depth_mm = np.zeros(window.shape, np.float32)
    if not window.is_empty:
        draw(window, depth_mm)
    return DepthPatch(window, depth_mm)


def _project(mesh: Mesh, cam_T_model: Floats, camera: Camera) -> _Projection:
    if isinstance(camera, Fisheye):
        return _project_fisheye(mesh, cam_T_model, camera)
    return _project_pinhole(mesh, cam_T_model, camera)


def _project_fisheye(mesh: Mesh, cam_T_model: Floats, camera: Fisheye) -> _Projection:
    from bopkit.geometry import fisheye

    table, points = fisheye.ray_table(camera), transform_points(cam_T_model, mesh.vertices_mm)
    pixels, boxes = np.empty((len(points), 2)), np.empty((len(mesh.faces), 4), np.int32)
    fisheye.project_points(table.lens, points, pixels)
    box = Window(*fisheye.bound_faces(table.lens, points, pixels, mesh.faces, boxes))

    def draw(window: Window, depth_mm: Floats) -> None:
        table.fill(window)
        origins = table.window.left, table.window.top, window.left, window.top
        fisheye.rasterise(points, mesh.faces, boxes, table.rays, table.tiles, origins, depth_mm)

    return box.intersection(table.window), draw


def _project_pinhole(mesh: Mesh, cam_T_model: Floats, camera: Pinhole) -> _Projection:
    from bopkit.geometry import rasteriser  # Numba takes half a second to start

    points = np.empty((len(mesh.vertices_mm), 3))
    pixels = np.empty((len(mesh.vertices_mm), 2), np.int32)
    box = rasteriser.project(mesh.vertices_mm, mesh.faces, camera.matrix @ cam_T_model[:3], points, pixels)

    def draw(window: Window, depth_mm: Floats) -> None:
        rasteriser.rasterise(points, pixels, mesh.faces, window.left, window.top, depth_mm)

    return Window(*box), draw
