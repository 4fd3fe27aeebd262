"""How well a rendered outline lies on the edges of a colour image. It is the evidence left without depth or masks.

A point of the outline scores above 0 where the image has an edge along it, and below 0 where an edge crosses it, so
that texture and clutter average to 0. The outline's mean score is held against its score at every shift nearby.
"""

import math
from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from bopkit.codecs.images import displayable
from bopkit.geometry.arrays import Array, Bools, Floats, Ints
from bopkit.geometry.cameras import Camera
from bopkit.geometry.masks import Window
from bopkit.geometry.render import DepthPatch

# The work is done in cells of whole pixels, so that its cost does not grow with the object's size.
_CELLS_ACROSS = 48
_REACH = 14  # cells, of the shifts that are tried
_LABEL_NOISE_MM = 5.0  # shifts within it count as the pose itself
_STEP_MM = 15.0  # the least step in depth that makes an edge, or hides one
_FEWEST_PIXELS = 200
_MOST_POINTS, _FEWEST_POINTS = 96, 24
_LEAST_SHOWN = 0.4  # of the outline
_FULL_SCORE = 0.4  # what a sharp outline in clutter reaches
_BLACK, _DIM, _WHITE = 12, 40, 250
_NOISE, _FAINT, _BOLD = 1.5, 6.0, 20.0  # grey levels for each cell
_LEAST_ORDER, _LEAST_EVENNESS = 0.45, 0.4
_NEIGHBOURS = np.ones((3, 3), np.uint8)
# Brightness, and two differences of colour. These count double, because shadows and shading leave them alone.
_OPPONENTS = np.array([[1 / 3, 1 / 3, 1 / 3], [1, -1, 0], [0.5, 0.5, -1]], np.float32)


class _Edges(NamedTuple):
    """An image's edges. A direction is given by twice its angle, so that it does not matter which side is brighter."""

    cosines: Floats  # these two are scaled by how much the edge stands out from those around it, up to 1
    sines: Floats
    contrast: float  # of the strongest edges, in grey levels for each cell
    order: float  # near 1 if those are lines, and near 0 if they are noise
    evenness: float  # the sharpest edge across the usual direction over that along it; motion blur makes it small

    def are_clear(self, least_contrast: float) -> bool:
        return self.contrast >= least_contrast and self.order >= _LEAST_ORDER


class Picture:
    """A decoded colour or grey image, against which the frame's poses can be held."""

    def __init__(self, pixels: Array) -> None:
        self._pixels = displayable(pixels)

    def misfit(self, patch: DepthPatch, nearest: DepthPatch, camera: Camera) -> float:
        """Give 0 for an outline that lies on edges and 1 for one that does not.

        `nearest` is the nearest surface of all the frame's patches. The result is NaN if the picture cannot tell,
        because the object is small or mostly hidden, or the picture is too dark, bright, hazy, noisy or smeared there.
        """
        if (area := int(np.count_nonzero(patch.depth_mm))) < _FEWEST_PIXELS:
            return math.nan
        cell = max(1, round(math.sqrt(max(area, patch.depth_mm.size / 4)) / _CELLS_ACROSS))
        cell_mm, margin = cell * float(patch.depth_mm.sum()) / area / camera.fx, (_REACH + 2) * cell
        height, width = (math.ceil(length / cell) * cell + 2 * margin for length in patch.window.shape)
        window = Window(0, 0, width, height).shifted(patch.window.left - margin, patch.window.top - margin)
        depth_mm, nearest_mm = (each.within(window)[cell // 2 :: cell, cell // 2 :: cell] for each in (patch, nearest))
        colour, is_blind = self._cells(window, cell)
        if (outline := _outline(depth_mm, nearest_mm, is_blind, max(_STEP_MM, 6 * cell_mm))) is None:
            return math.nan
        edges = _find_edges(colour)
        if edges.evenness < _LEAST_EVENNESS:
            return math.nan
        # A lit but blank place in a picture that is clear elsewhere does tell: the object is not there.
        if not (edges.are_clear(_FAINT) or (colour.mean() > _DIM and self._is_clear)):
            return math.nan
        scores = _scores_by_shift(edges, *outline)
        is_near = np.hypot(*np.indices(scores.shape) - _REACH) <= np.clip(_LABEL_NOISE_MM / cell_mm, 1.5, _REACH / 3)
        return min(1.0, 1 - float(scores[is_near].max()) / max(float(scores.max()), _FULL_SCORE))

    @cached_property
    def _is_clear(self) -> bool:
        step = math.ceil(max(self._pixels.shape) / 160)
        return _find_edges(self._pixels[::step, ::step]).are_clear(_BOLD)

    def _cells(self, window: Window, cell: int) -> tuple[Array, Bools]:
        """Give the window's colours, and the cells that show nothing: those outside the image, black or burnt out."""
        shared = window.intersection(Window(0, 0, *self._pixels.shape[1::-1]))
        left, top, right, bottom = np.abs(np.subtract(window, shared)).tolist()
        pixels = cv2.copyMakeBorder(self._pixels[shared.slices], top, bottom, left, right, cv2.BORDER_REPLICATE)
        colour = cv2.resize(pixels, None, fx=1 / cell, fy=1 / cell, interpolation=cv2.INTER_AREA)
        is_inside = np.zeros(window.shape, bool)
        is_inside[shared.slices_in(window)] = True
        is_blind = ~is_inside[cell // 2 :: cell, cell // 2 :: cell]
        for low, high in ((0, _BLACK), (_WHITE, 255)):
            is_blind |= cv2.erode(cv2.inRange(colour, np.full(3, low), np.full(3, high)), _NEIGHBOURS, iterations=3) > 0
        return colour, is_blind


def _outline(depth_mm: Floats, nearest_mm: Floats, is_blind: Bools, step_mm: float) -> tuple[Ints, Ints, Floats] | None:
    """Give the rows, columns and normals' angles of points where the depth steps back, unless too few can be seen."""
    is_object = depth_mm > 0
    filled_mm = np.where(is_object, depth_mm, depth_mm.max() + np.float32(4 * step_mm))
    is_edge = is_object & (cv2.dilate(filled_mm, _NEIGHBOURS) - depth_mm > step_mm)
    is_hidden = (nearest_mm > 0) & (nearest_mm < cv2.erode(filled_mm, _NEIGHBOURS) - _STEP_MM)
    rows, columns = np.nonzero(is_edge & (cv2.dilate((is_hidden | is_blind).view(np.uint8), _NEIGHBOURS) == 0))
    if len(rows) < max(_FEWEST_POINTS, _LEAST_SHOWN * np.count_nonzero(is_edge)):
        return None
    chosen = np.linspace(0, len(rows) - 1, min(_MOST_POINTS, len(rows))).astype(int)
    rows, columns = rows[chosen], columns[chosen]
    down, across = (cv2.Sobel(filled_mm, -1, x, 1 - x, ksize=5)[rows, columns] for x in (0, 1))
    return rows, columns, np.arctan2(down, across)


def _find_edges(colour: Array) -> _Edges:
    smooth = cv2.GaussianBlur(cv2.transform(colour.astype(np.float32), _OPPONENTS), (3, 3), 0.7)
    down, across = (cv2.Sobel(smooth, -1, x, 1 - x, scale=1 / 8) for x in (0, 1))
    over_channels = np.ones((1, 3), np.float32)
    xx, xy, yy = (cv2.transform(product, over_channels) for product in (across * across, across * down, down * down))
    energy, cosines, sines = xx + yy, xx - yy, 2 * xy
    around = cv2.blur(energy, (9, 9))
    ordered = cv2.magnitude(cv2.blur(cosines, (9, 9)), cv2.blur(sines, (9, 9)))
    contrast = math.sqrt(np.quantile(energy[::2, ::2], 0.98))
    scale = energy + around + _NOISE**2
    usual = math.atan2(sines.sum(), cosines.sum())
    alignment = cosines * math.cos(usual) + sines * math.sin(usual)
    evenness = math.sqrt(((energy - alignment).max() + 1) / ((energy + alignment).max() + 1))
    return _Edges(cosines / scale, sines / scale, contrast, float(ordered.sum() / (around.sum() + 1)), evenness)


def _scores_by_shift(edges: _Edges, rows: Ints, columns: Ints, angles: Floats) -> Floats:
    """Give the outline's mean score at each shift, with no shift in the middle."""
    size = 2 * _REACH + 1
    cosines, sines = (sliding_window_view(field, (size, size))[rows - _REACH, columns - _REACH] for field in edges[:2])
    scores: Floats = np.einsum("p,pyx->yx", np.cos(2 * angles), cosines) + np.einsum(
        "p,pyx->yx", np.sin(2 * angles), sines
    )
    return scores / len(rows)
