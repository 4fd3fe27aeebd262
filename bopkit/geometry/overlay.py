"""Drawing posed meshes and their labels over a picture."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import combinations, product

import cv2
import numpy as np

from bopkit.geometry.arrays import Array, Floats
from bopkit.geometry.cameras import Camera, Fisheye
from bopkit.geometry.masks import Mask
from bopkit.geometry.mesh import Mesh
from bopkit.geometry.poses import transform_points
from bopkit.geometry.render import DepthPatch, nearest_surface, render_depth

Colour = tuple[int, int, int]

LAYERS = ("outlines", "axes", "boxes", "cuboids", "masks", "depth", "residual")
RESIDUAL_RANGE_MM = (-20.0, 20.0)
RESIDUAL_RAMP = ((33, 102, 220), (130, 190, 245), (247, 247, 247), (250, 160, 110), (210, 30, 40))
DEPTH_RAMP = ((253, 231, 37), (94, 201, 98), (33, 145, 140), (59, 82, 139), (68, 1, 84))
_AXES = ((255, 70, 70), (70, 230, 70), (80, 140, 255))
_PALETTE = (
    *((0, 229, 255), (255, 214, 10), (255, 92, 205), (118, 255, 122), (255, 145, 48), (178, 140, 255)),
    *((255, 255, 255), (255, 105, 97), (90, 170, 255), (205, 240, 60), (60, 220, 180), (255, 190, 200)),
    (200, 160, 100),
)
_BARE_AXIS_MM = 50.0  # for an object without a mesh
_SUBPIXEL_BITS = 4
_FAR_PX = 1e5  # keeps OpenCV's fixed-point coordinates from overflowing


@dataclass(frozen=True, slots=True)
class Posed:
    """An object to draw over a picture. A layer leaves out the objects that lack what it needs."""

    cam_T_model: Floats
    mesh: Mesh | None
    colour: Colour
    mask: Mask | None = None
    box: Sequence[float] | None = None  # BOP's x, y, width, height


def object_colour(obj_id: int) -> Colour:
    return _PALETTE[(obj_id - 1) % len(_PALETTE)]


def depth_range_mm(depth_mm: Floats) -> tuple[float, float]:
    """Return the ends of the depth layer's ramp: all but the nearest and farthest 2% of the measurements."""
    measured = depth_mm[np.isfinite(depth_mm) & (depth_mm > 0)]
    low, high = np.percentile(measured, (2, 98)).tolist() if measured.size else (0.0, 0.0)
    return low, high if high > low else low + 1


def draw_overlay(
    picture: Array,
    camera: Camera | None,
    objects: Sequence[Posed],
    layers: Collection[str],
    *,
    depth_mm: Floats | None = None,
    scale: float = 1.0,
    estimates: Sequence[Posed] = (),
) -> Array:
    """Return a copy of an RGB picture, `scale` times its size, with some of `LAYERS` drawn over it.

    The camera, the masks and the depth have the picture's size. The residual is measured minus rendered depth.
    `estimates` are outlined whatever the layers, and have no part in them.
    """
    patches = _rendered(objects, camera) if {"outlines", "residual"} & set(layers) else []
    filled = picture.copy()
    if depth_mm is not None and "depth" in layers:
        filled = _ramp(depth_mm, depth_range_mm(depth_mm), DEPTH_RAMP) * (depth_mm > 0)[..., None]
    for posed in objects:
        if posed.mask is not None and "masks" in layers:
            part = filled[posed.mask.window.slices]
            tinted = (part + np.array(posed.colour, np.uint16)) >> 1
            np.copyto(part, tinted, casting="unsafe", where=posed.mask.crop[..., None])
    if depth_mm is not None and "residual" in layers:
        _fill_residual(filled, depth_mm, [patch for patch, _ in patches])

    canvas = _Canvas(filled, scale)
    for patch, colour in (patches if "outlines" in layers else []) + _rendered(estimates, camera):
        canvas.outline(patch, colour)
    for posed in objects:
        if "boxes" in layers and posed.box is not None and min(posed.box[2:]) >= 0:
            x, y, width, height = posed.box
            corners = np.array([(0, 0), (1, 0), (1, 1), (0, 1), (0, 0)]) * (width + 1, height + 1)
            canvas.line(np.add(corners, (x, y)), posed.colour, thickness=1)
        if camera and "cuboids" in layers and posed.mesh:
            for edge_mm in _cuboid_edges_mm(posed.mesh):
                canvas.line(_projected(edge_mm, posed.cam_T_model, camera), posed.colour, thickness=1)
        if camera and "axes" in layers:
            length_mm = 0.5 * np.ptp(posed.mesh.vertices_mm, axis=0).max() if posed.mesh else _BARE_AXIS_MM
            for tip_mm, colour in zip(length_mm * np.eye(3), _AXES, strict=True):
                canvas.line(_projected(np.stack([np.zeros(3), tip_mm]), posed.cam_T_model, camera), colour)
    return canvas.pixels


def _rendered(objects: Sequence[Posed], camera: Camera | None) -> list[tuple[DepthPatch, Colour]]:
    return [
        (render_depth(posed.mesh, posed.cam_T_model, camera), posed.colour)
        for posed in objects
        if camera and posed.mesh and np.isfinite(posed.cam_T_model).all()
    ]


class _Canvas:
    """A scaled picture. Lines are drawn after scaling, so that they are equally sharp for every camera."""

    def __init__(self, picture: Array, scale: float) -> None:
        height, width = picture.shape[:2]
        size = max(1, round(width * scale)), max(1, round(height * scale))
        self.pixels: Array = cv2.resize(picture, size, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR)
        self._scale = np.divide(size, (width, height))
        self._thickness = 2 if max(size) > 500 else 1

    def line(self, points_px: Floats, colour: Colour, thickness: int | None = None) -> None:
        """Draw a line through points for which (0, 0) is the picture's corner."""
        points = points_px[(np.abs(points_px) < _FAR_PX).all(axis=1)] * self._scale - 0.5
        if len(points):
            fixed = np.round(points * (1 << _SUBPIXEL_BITS)).astype(np.int32)
            cv2.polylines(
                self.pixels, [fixed], False, colour, thickness or self._thickness, cv2.LINE_AA, _SUBPIXEL_BITS
            )

    def outline(self, patch: DepthPatch, colour: Colour) -> None:
        if patch.window.is_empty:
            return
        contours, _ = cv2.findContours((patch.depth_mm > 0).astype(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)
        for contour in contours:
            points = contour[:, 0] + np.array([patch.window.left + 0.5, patch.window.top + 0.5])
            points = (np.roll(points, 1, axis=0) + 2 * points + np.roll(points, -1, axis=0)) / 4  # evens the stairs
            self.line(np.concatenate([points, points[:1]]), colour)


def _ramp(values: Floats, ends: tuple[float, float], stops: Sequence[Colour]) -> Array:
    places = np.linspace(0, 255, len(stops))
    table = np.stack([np.interp(np.arange(256), places, channel) for channel in zip(*stops, strict=True)], axis=1)
    steps = np.nan_to_num((values - ends[0]) * (255 / (ends[1] - ends[0]))).clip(0, 255).round().astype(np.uint8)
    colours: Array = table.round().astype(np.uint8)[steps]
    return colours


def _fill_residual(picture: Array, depth_mm: Floats, patches: Sequence[DepthPatch]) -> None:
    picture //= 3  # so that a residual of zero, which is white, stands out
    nearest = nearest_surface(patches)
    measured_mm = depth_mm[nearest.window.slices]
    both = np.isfinite(nearest.depth_mm) & (measured_mm > 0)
    residual_mm = measured_mm[both] - nearest.depth_mm[both]
    picture[nearest.window.slices][both] = _ramp(residual_mm, RESIDUAL_RANGE_MM, RESIDUAL_RAMP)


def _cuboid_edges_mm(mesh: Mesh) -> list[Floats]:
    corners = list(product((False, True), repeat=3))
    low_mm, high_mm = mesh.vertices_mm.min(axis=0), mesh.vertices_mm.max(axis=0)
    return [np.where(pair, high_mm, low_mm) for pair in combinations(corners, 2) if np.not_equal(*pair).sum() == 1]


def _projected(ends_mm: Floats, cam_T_model: Floats, camera: Camera) -> Floats:
    """Project the part of a straight line that is before the camera, in many steps, since a fisheye bends it."""
    points = transform_points(cam_T_model, np.linspace(ends_mm[0], ends_mm[1], 24))
    points = points[points[:, 2] > 0]
    if not isinstance(camera, Fisheye):
        return camera.project(points)
    in_view = np.arctan2(np.hypot(points[:, 0], points[:, 1]), points[:, 2]) <= camera.rim[0]
    return camera.project(points[in_view]) + 0.5
