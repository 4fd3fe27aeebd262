"""Measuring how far a board reaches in one view: its squares, also those whose markers were missed, and its paper."""

from collections.abc import Sequence

import numpy as np

from bopkit.converters.rigs.board.removal.pattern import BoardPattern, find_markers, fit_pattern
from bopkit.geometry.arrays import Array, Floats, Ints
from bopkit.model import Image
from bopkit.storage.documents import Document

_WITHIN_SQUARE = np.linspace(0.08, 0.92, 7)
_PAPER_STEPS = np.arange(0.25, 3, 0.1)  # in squares
_MOST_MISSED_ROWS = 40


def sight_board(pattern: BoardPattern, images: Sequence[Image]) -> Document:
    """Return the `quads` of all markers in pixels and, if they are on the board, where that is and how large.

    `squares` and `paper` go left, top, right, bottom. The latter is the white border's width, or None if it is unseen.
    """
    markers = find_markers(pattern.dictionary, images)
    sighting = {"quads": markers.corners_px.round().astype(int).tolist(), "markers": 0}
    if not (fit := fit_pattern(pattern, markers)):
        return sighting
    image_H_board, centres = fit
    rows = centres[:, 1].astype(int)
    view = _FlatView(markers.grey, image_H_board, pattern, centres)
    squares = view.chequered([0, int(rows.min()), pattern.columns, int(rows.max()) + 1])
    paper = [view.paper(squares, side) for side in range(4)]
    return {**sighting, "markers": len(rows), "homography": image_H_board.tolist(), "squares": squares, "paper": paper}


class _FlatView:
    """A picture's grey values by their places on the board."""

    def __init__(self, grey: Array, image_H_board: Floats, pattern: BoardPattern, centres: Floats) -> None:
        self._grey, self._image_H_board, self._pattern = grey, image_H_board, pattern
        self._ink, self._white = np.nanpercentile(self._in_squares(*centres.astype(int).T), (10, 90))

    def _at(self, x: Floats, y: Floats) -> Floats:
        """Return the grey values, with NaN outside the picture."""
        columns, rows, weights = np.tensordot(self._image_H_board, np.broadcast_arrays(x, y, 1.0), 1)
        columns, rows = (np.rint(values / np.maximum(weights, 1e-9)) for values in (columns, rows))
        height, width = self._grey.shape
        is_inside = (weights > 0) & (columns >= 0) & (columns < width) & (rows >= 0) & (rows < height)
        values = np.full(is_inside.shape, np.nan)
        values[is_inside] = self._grey[rows[is_inside].astype(int), columns[is_inside].astype(int)]
        return values

    def _in_squares(self, x: Ints, y: Ints) -> Floats:
        places = x[:, None, None] + _WITHIN_SQUARE, y[:, None, None] + _WITHIN_SQUARE[:, None]
        return self._at(*places).reshape(len(x), -1)

    def chequered(self, squares: list[int]) -> list[int]:
        """Move each side outwards for as long as the squares beyond it are black and white in their turn."""
        for side in (1, 3, 0, 2):
            for _ in range(_MOST_MISSED_ROWS):
                along = np.arange(squares[1 - side % 2], squares[3 - side % 2])
                beyond = np.full(len(along), squares[side] - (side < 2))
                if not self._is_chequered(*((along, beyond) if side % 2 else (beyond, along))):
                    break
                squares[side] += -1 if side < 2 else 1
        return squares

    def _is_chequered(self, x: Ints, y: Ints) -> bool:
        values = self._in_squares(x, y)
        is_seen, is_white = ~np.isnan(values).any(axis=1), self._pattern.is_white(x, y)
        is_right = ((values > (self._ink + self._white) / 2).mean(axis=1) > 0.15) == is_white
        return all(kind.any() and is_right[kind].mean() >= 0.5 for kind in (is_seen & is_white, is_seen & ~is_white))

    def paper(self, squares: Sequence[int], side: int) -> float | None:
        """Return how far beyond one side of the squares the first edge runs along it."""
        along = np.linspace(squares[1 - side % 2], squares[3 - side % 2], 32)
        beyond = squares[side] + (-1 if side < 2 else 1) * _PAPER_STEPS[:, None]
        values = self._at(*((along, beyond) if side % 2 else (beyond, along)))
        changes = np.abs(values[3:] - values[:-3])  # over a short way, since light varies across a sheet
        seen, edges = (~np.isnan(changes)).sum(axis=1), (changes > 0.08 * (self._white - self._ink)).sum(axis=1)
        ends = _PAPER_STEPS[3:][(seen > 8) & (edges > 0.7 * seen)]
        return round(float(ends[0]), 2) if len(ends) else None
