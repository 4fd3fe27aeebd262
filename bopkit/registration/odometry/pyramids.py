"""A frame at the few small sizes at which it is aligned, and the points that a key frame is aligned by."""

from dataclasses import dataclass, fields
from typing import NamedTuple

import cv2
import numpy as np

from bopkit.geometry.arrays import Array, Bools, Floats, Ints
from bopkit.geometry.cameras import Pinhole
from bopkit.geometry.mesh import unit
from bopkit.registration.rgbd import RgbdImage

FEWEST_POINTS = 150  # of the finest level, for a frame to be aligned by
PATCHES = 16**3
_PATCH_SIZE = 1 / 8  # as a share of its distance
_FINEST_PIXELS = 320 * 240
_CELLS_PX = (4, 4, 2, 2)  # by level, the finest first; each cell gives one point
_LEAST_MEASURED = 0.7  # of the pixels that a smaller image's pixel stands for
_ROUGH = 0.015  # a surface departs from its surroundings' plane by less than this share of its distance
_LEAST_CONTRAST = 2.5  # levels for each pixel; less may be noise


class PyramidLevel(NamedTuple):
    camera: Pinhole
    grey: Array
    per_mm: Floats  # the inverse of depth, which is linear across a plane, or NaN

    def points_mm(self, pixels: Array) -> Floats:
        """Return the points at (N, 2) pixels, with NaN where there is no depth."""
        columns, rows = np.rint(pixels).astype(int).T
        return self.camera.back_project(pixels[:, 0], pixels[:, 1], 1 / self.per_mm[rows, columns])


Pyramid = list[PyramidLevel]


def pyramid_of(image: RgbdImage) -> Pyramid | None:
    """Return the levels, the finest first, or None for a frame with no depth."""
    camera, depth_mm = image.camera, image.depth_mm
    if depth_mm is None:
        return None
    grey = np.zeros(camera.shape, np.uint8) if image.rgb is None else cv2.cvtColor(image.rgb, cv2.COLOR_RGB2GRAY)
    is_measured = depth_mm > 0
    per_mm = np.divide(1, depth_mm, out=np.zeros(camera.shape, np.float32), where=is_measured)
    planes: list[Array] = [grey.astype(np.float32), per_mm, is_measured.astype(np.float32)]
    shrink, levels = max(1, round((depth_mm.size / _FINEST_PIXELS) ** 0.5)), []
    for level in range(len(_CELLS_PX)):
        size = max(camera.width // (shrink << level), 2), max(camera.height // (shrink << level), 2)
        planes = [cv2.resize(plane, size, interpolation=cv2.INTER_AREA) for plane in planes]
        small = camera.resized(size[::-1])
        levels.append(PyramidLevel(small, cv2.GaussianBlur(planes[0], (5, 5), 0.8), _mean_where_measured(*planes[1:])))
    return levels


def _mean_where_measured(per_mm: Array, share: Array) -> Floats:
    return per_mm / np.where(share > _LEAST_MEASURED, share, np.float32(np.nan))


@dataclass(frozen=True, slots=True)
class KeyPoints:
    """Points spread evenly over a level, in its camera's frame. None is near an edge in depth."""

    points_mm: Floats
    normals: Floats
    greys: Floats
    contrasts: Floats  # how much brighter the next pixel uphill is, or 0 on a plain surface
    uphill_mm: Floats  # the step along the surface to that pixel
    patches: Ints  # which small block of space each is in, numbered alike on all levels

    def __len__(self) -> int:
        return len(self.points_mm)

    def only(self, kept: Bools) -> "KeyPoints":
        return KeyPoints(*(getattr(self, field.name)[kept] for field in fields(self)))


def surface_points(pyramid: Pyramid) -> list[KeyPoints]:
    return [_choose_points(level, cell_px) for level, cell_px in zip(pyramid, _CELLS_PX, strict=True)]


def _slopes(image: Array) -> Array:
    return np.dstack([cv2.Sobel(image, cv2.CV_32F, x, 1 - x, scale=1 / 8) for x in (1, 0)])


def _choose_points(level: PyramidLevel, cell_px: int) -> KeyPoints:
    camera, grey, per_mm = level
    is_measured = np.isfinite(per_mm)
    planes = np.where(is_measured, per_mm, np.float32(0)), is_measured.astype(np.float32)
    smooth = _mean_where_measured(*(cv2.blur(plane, (5, 5)) for plane in planes))
    is_rough = ~np.isfinite(smooth) | (np.abs(per_mm - smooth) > _ROUGH * smooth)
    is_usable = is_measured & (cv2.dilate(is_rough.astype(np.uint8), np.ones((3, 3), np.uint8)) == 0)
    is_usable[:2] = is_usable[-2:] = is_usable[:, :2] = is_usable[:, -2:] = False

    grey_slopes = _slopes(grey)
    contrasts = np.hypot(grey_slopes[..., 0], grey_slopes[..., 1])
    rows, columns = _best_of_each_cell(np.where(is_usable, contrasts, -1), cell_px)
    pixels, contrasts = np.column_stack([columns, rows]).astype(float), contrasts[rows, columns].astype(float)
    points_mm, focal_px = level.points_mm(pixels), np.array([camera.fx, camera.fy])
    rays, tilts = points_mm / points_mm[:, 2:], _slopes(smooth)[rows, columns] * focal_px
    normals = unit(np.column_stack([tilts, smooth[rows, columns] - (tilts * rays[:, :2]).sum(axis=1)]))
    sideways_mm = np.pad(unit(grey_slopes[rows, columns]) / focal_px, ((0, 0), (0, 1))) * points_mm[:, 2:]
    uphill_mm = sideways_mm - rays * ((sideways_mm * normals).sum(axis=1) / (rays * normals).sum(axis=1))[:, None]
    contrasts[contrasts < _LEAST_CONTRAST] = 0
    blocks = np.floor(np.column_stack([rays[:, :2], np.log(points_mm[:, 2])]) / _PATCH_SIZE).astype(int)
    patches = blocks % 16 @ (1, 16, 16**2)
    return KeyPoints(points_mm, normals, grey[rows, columns].astype(float), contrasts, uphill_mm, patches)


def _best_of_each_cell(scores: Array, cell_px: int) -> tuple[Array, Array]:
    """Return the row and column of each cell's highest score, unless that is negative."""
    down, across = (size // cell_px for size in scores.shape)
    cells = scores[: down * cell_px, : across * cell_px].reshape(down, cell_px, across, cell_px).swapaxes(1, 2)
    rows, columns = np.divmod(cells.reshape(down, across, cell_px**2).argmax(axis=2), cell_px)
    rows, columns = rows + cell_px * np.arange(down)[:, None], columns + cell_px * np.arange(across)
    is_kept = scores[rows, columns] >= 0
    return rows[is_kept], columns[is_kept]
