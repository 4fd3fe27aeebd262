"""The depth renderer. All its work stays inside the box that the object covers."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bopkit.geometry.arrays import Floats
from bopkit.geometry.cameras import Camera, Pinhole
from bopkit.geometry.masks import Window, tight_window
from bopkit.geometry.mesh import Mesh

_STRIP_PIXELS = 1 << 22
# Gives the box of a posed mesh, and a function that draws it into a depth array at (left, top).
_Projection = tuple[Window, Callable[[int, int, Floats], None]]


@dataclass(frozen=True, slots=True)
class DepthPatch:
    window: Window  # inside the image
    depth_mm: Floats  # z of the nearest surface, or 0

    def within(self, window: Window) -> Floats:
        """The same depths over another window."""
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
    box, draw = _project_pinhole(mesh, cam_T_model, camera)
    return _patch(draw, box.intersection(camera.window))


def render_silhouette(mesh: Mesh, cam_T_model: Floats, camera: Camera) -> Silhouette:
    """Like BOP, count the part outside the image on a canvas three times as wide and as high."""
    box, draw = _project_pinhole(mesh, cam_T_model, camera)
    box = box.intersection(Window(-camera.width, -camera.height, 2 * camera.width, 2 * camera.height))
    inside = _patch(draw, box.intersection(camera.window))
    area, bounds = 0, Window(0, 0, 0, 0)
    for patch in [inside] if box == inside.window else (_patch(draw, strip) for strip in _strips(box)):
        covered = patch.depth_mm > 0
        area += int(np.count_nonzero(covered))
        bounds = bounds.hull(tight_window(covered).shifted(patch.window.left, patch.window.top))
    return Silhouette(inside, area, bounds)


def _strips(window: Window) -> list[Window]:
    """A close object can fill the canvas, which for a 4K camera would take 300 MB at once."""
    rows = max(1, _STRIP_PIXELS // window.shape[1])
    tops = range(window.top, window.bottom, rows)
    return [window._replace(top=top, bottom=min(top + rows, window.bottom)) for top in tops]


def _patch(draw: Callable[[int, int, Floats], None], window: Window) -> DepthPatch:
    depth_mm = np.zeros(window.shape, np.float32)
    if not window.is_empty:
        draw(window.left, window.top, depth_mm)
    return DepthPatch(window, depth_mm)


def _project_pinhole(mesh: Mesh, cam_T_model: Floats, camera: Pinhole) -> _Projection:
    from bopkit.geometry import rasteriser  # Numba takes half a second to start

    points = np.empty((len(mesh.vertices_mm), 3))
    pixels = np.empty((len(mesh.vertices_mm), 2), np.int32)
    box = rasteriser.project(mesh.vertices_mm, mesh.faces, camera.matrix @ cam_T_model[:3], points, pixels)
    return Window(*box), lambda left, top, depth: rasteriser.rasterise(points, pixels, mesh.faces, left, top, depth)
