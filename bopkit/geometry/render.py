"""The renderer. All its work stays inside the box that the object covers."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bopkit.geometry.arrays import Array, Bools, Floats, Ints
from bopkit.geometry.cameras import Camera, Fisheye, Pinhole
from bopkit.geometry.masks import NO_PIXELS, Mask, Window, tight_window
from bopkit.geometry.mesh import Appearance, Mesh
from bopkit.geometry.poses import is_out_of_view, transform_points

_STRIP_PIXELS = 1 << 22
_Draw = Callable[[Window, Floats, Ints | None], None]  # into the depth array and the face map of a window


class _Projection(NamedTuple):
    box: Window
    draw: _Draw
    points: Floats  # the vertices, in the space in which the camera's rays are given


@dataclass(frozen=True, slots=True)
class DepthPatch:
    """A depth image that stores only the window that an object covers."""

    window: Window  # inside the image
    depth_mm: Floats  # z of the nearest surface, or 0

    def within(self, window: Window) -> NDArray[np.float32]:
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


class Rendering:
    """One object as a camera sees it, with nothing before it. Each image is made when it is first read."""

    def __init__(self, mesh: Mesh, cam_T_model: Floats, camera: Camera, appearance: Callable[[], Appearance]) -> None:
        box, draw, self._points = _project(mesh, cam_T_model, camera)
        window = NO_PIXELS if is_out_of_view(cam_T_model) else box.intersection(camera.window)
        self._mesh, self._camera, self._appearance = mesh, camera, appearance
        self._face_map = np.full(window.shape, -1, np.int32)
        self._patch = _in_picture(_patch(draw, window, self._face_map), camera)
        if isinstance(camera, Fisheye):
            self._face_map[self._patch.depth_mm == 0] = -1  # outside the image circle

    def __repr__(self) -> str:
        return f"<bopkit rendering of {self._camera.width}x{self._camera.height} pixels>"

    @cached_property
    def mask(self) -> Bools:
        """The (H, W) pixels that the object covers."""
        return Mask(self._camera.shape, self._patch.window, self._patch.depth_mm > 0).pixels()

    @cached_property
    def depth(self) -> NDArray[np.float32]:
        """The (H, W) z of the surface in the camera's frame, in millimetres, and 0 off the object."""
        return self._patch.within(self._camera.window)

    @cached_property
    def xyz(self) -> NDArray[np.float32]:
        """The (H, W, 3) point of the model that each pixel shows, in millimetres, and 0 off the object."""
        return self._interpolated(np.float32, self._mesh.faces, self._mesh.vertices_mm, None)

    @cached_property
    def rgb(self) -> NDArray[np.uint8]:
        """The (H, W, 3) unlit colours from the texture or else the vertices, and black off the object."""
        return self._interpolated(np.uint8, *self._appearance())

    def _interpolated(self, dtype: type, corners: Ints, values: Floats, texture: Array | None) -> Array:
        from bopkit.geometry import fisheye, rasteriser

        camera, window = self._camera, self._patch.window
        image: Array = np.zeros((*camera.shape, 3), dtype)
        rays = np.ascontiguousarray(fisheye.ray_table(camera).fill(window)) if isinstance(camera, Fisheye) else None
        shown = self._points, self._mesh.faces, self._face_map, rays, (window.left, window.top)
        rasteriser.interpolate(*shown, corners, values, texture, image)
        return image


def projected_box(mesh: Mesh, cam_T_model: Floats, camera: Camera) -> Window:
    """Return a window that holds every pixel of a mesh, without drawing it."""
    return _project(mesh, cam_T_model, camera).box


def render_depth(mesh: Mesh, cam_T_model: Floats, camera: Camera) -> DepthPatch:
    """Render the part of a mesh that is inside the picture."""
    box, draw, _ = _project(mesh, cam_T_model, camera)
    return _in_picture(_patch(draw, box.intersection(camera.window)), camera)


def render_silhouette(mesh: Mesh, cam_T_model: Floats, camera: Camera) -> Silhouette:
    """Render a mesh, and also measure what of it lies on BOP's canvas around the picture."""
    box, draw, _ = _project(mesh, cam_T_model, camera)
    box = box.intersection(camera.canvas)
    inside = _patch(draw, box.intersection(camera.window))
    area, bounds = 0, NO_PIXELS
    for patch in chain([inside], (_patch(draw, strip) for strip in _strips_around(inside.window, box))):
        covered = patch.depth_mm > 0
        area += int(np.count_nonzero(covered))
        bounds = bounds.hull(tight_window(covered).shifted(patch.window.left, patch.window.top))
    return Silhouette(_in_picture(inside, camera), area, bounds)


def nearest_surface(patches: Sequence[DepthPatch], window: Window | None = None) -> DepthPatch:
    """Return the depth of several objects together, in a window or wherever they are, with infinity for none."""
    window = window or reduce(Window.hull, (patch.window for patch in patches), NO_PIXELS)
    nearest_mm = np.full(window.shape, np.inf, np.float32)
    for patch in patches:
        if not (shared := window.intersection(patch.window)).is_empty:
            part, depth_mm = nearest_mm[shared.slices_in(window)], patch.depth_mm[shared.slices_in(patch.window)]
            np.minimum(part, depth_mm, out=part, where=depth_mm > 0)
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


def _patch(draw: _Draw, window: Window, face_map: Ints | None = None) -> DepthPatch:
    depth_mm = np.zeros(window.shape, np.float32)
    if not window.is_empty:
        draw(window, depth_mm, face_map)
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

    def draw(window: Window, depth_mm: Floats, face_map: Ints | None) -> None:
        table.fill(window)
        origins = table.window.left, table.window.top, window.left, window.top
        fisheye.rasterise(points, mesh.faces, boxes, table.rays, table.tiles, origins, depth_mm, face_map)

    return _Projection(box.intersection(table.window), draw, points)


def _project_pinhole(mesh: Mesh, cam_T_model: Floats, camera: Pinhole) -> _Projection:
    from bopkit.geometry import rasteriser  # Numba takes half a second to start

    points = np.empty((len(mesh.vertices_mm), 3))
    pixels = np.empty((len(mesh.vertices_mm), 2), np.int32)
    box = rasteriser.project(mesh.vertices_mm, mesh.faces, camera.matrix @ cam_T_model[:3], points, pixels)

    def draw(window: Window, depth_mm: Floats, face_map: Ints | None) -> None:
        rasteriser.rasterise(points, pixels, mesh.faces, window.left, window.top, depth_mm, face_map)

    return _Projection(Window(*box), draw, points)
