"""Telling from a picture's markers what ChArUco board they are on, and where it lies.

Places on the board are counted in squares, with x to the right and y down.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from bopkit.converters.rigs.board.detection import aruco_dictionary, as_grey
from bopkit.geometry.arrays import Array, Bools, Floats, Ints
from bopkit.model import Image

LEAST_MARKERS = 4  # that tell a board's layout, and fix its place well
# A family's smaller dictionaries are the beginning of its largest.
_FAMILIES = ("4X4_1000", "5X5_1000", "6X6_1000", "7X7_1000", "ARUCO_ORIGINAL", "ARUCO_MIP_36h12")
_APRIL_FAMILIES = ("APRILTAG_36h11", "APRILTAG_36h10", "APRILTAG_25h9", "APRILTAG_16h5")
_MOST_COLUMNS = 40
_MISFIT_SQUARES = 0.12
_UNIT_CORNERS = np.array([[-0.5, -0.5], [0.5, -0.5], [0.5, 0.5], [-0.5, 0.5]])  # in OpenCV's order


class BoardPattern(NamedTuple):
    """How markers are laid out: on the white squares, row by row."""

    dictionary: str
    columns: int
    starts_black: bool
    skipped: int  # the white squares that would come before id 0, so that ids may begin anywhere
    marker_side: float = 0.0

    def centres(self, ids: Ints) -> Floats:
        odd = self.columns % 2
        rows, columns = np.divmod(2 * (ids + self.skipped) + odd * self.starts_black, self.columns)
        centres: Floats = np.column_stack([columns + (1 - odd) * ((rows + self.starts_black) % 2), rows]) + 0.5
        return centres

    def is_white(self, x: Ints, y: Ints) -> Bools:
        white: Bools = (x + y) % 2 == self.starts_black
        return white


class FoundMarkers(NamedTuple):
    ids: Ints
    corners_px: Floats  # (N, 4, 2)
    grey: Array  # the picture that they were found in


def find_markers(dictionary: str, images: Sequence[Image]) -> FoundMarkers:
    """Look in pictures of one view until one shows enough markers, and return the best result."""
    import cv2

    parameters = cv2.aruco.DetectorParameters()
    best = None
    for grey, widest_px in _attempts(images):
        parameters.adaptiveThreshWinSizeMax = widest_px
        corners, ids, _ = cv2.aruco.ArucoDetector(aruco_dictionary(dictionary), parameters).detectMarkers(grey)
        found = FoundMarkers(np.ravel(ids if corners else []).astype(int), np.reshape(corners, (-1, 4, 2)), grey)
        best = found if best is None or len(found.ids) > len(best.ids) else best
        if len(best.ids) >= LEAST_MARKERS:
            break
    assert best is not None
    return best


def _attempts(images: Sequence[Image]) -> Iterator[tuple[Array, int]]:
    """Yield each picture as it is, and then with more contrast, with the widest window for its thresholds."""
    import cv2

    for image in images:
        yield (grey := np.ascontiguousarray(as_grey(image.pixels()))), 23
        yield cv2.equalizeHist(cv2.GaussianBlur(grey, (0, 0), 0.7)), 53


def find_pattern(images: Sequence[Image]) -> tuple[int, BoardPattern] | None:
    """Return the layout that pictures of one view show, with the number of markers that bear it out."""
    for family in (*_FAMILIES, *_APRIL_FAMILIES):
        markers, best = find_markers(f"DICT_{family}", images), None
        for pattern in _candidates(f"DICT_{family}") if len(markers.ids) >= LEAST_MARKERS else ():
            count, side = _support(pattern, markers)
            if count >= (best[0] + 1 if best else LEAST_MARKERS):
                best = count, pattern._replace(marker_side=side)
            if count > 0.85 * len(markers.ids):
                break
        if best:
            return best
    return None


def _candidates(dictionary: str) -> Iterator[BoardPattern]:
    """Yield the usual layouts first. A layout repeats after two rows, which hold as many markers as it has columns."""
    for skipped in range(_MOST_COLUMNS):
        for columns in range(max(3, skipped + 1), _MOST_COLUMNS + 1):
            yield from (BoardPattern(dictionary, columns, starts_black, skipped) for starts_black in (True, False))


def _support(pattern: BoardPattern, markers: FoundMarkers) -> tuple[int, float]:
    """Count the markers that are upright squares of one size on their places, and return that size."""
    import cv2

    centres, centres_px = pattern.centres(markers.ids), markers.corners_px.mean(axis=1)
    board_H_image, _ = cv2.findHomography(centres_px, centres, cv2.RANSAC, _MISFIT_SQUARES, maxIters=20)
    if board_H_image is None:
        return 0, 0.0
    offsets = cv2.perspectiveTransform(markers.corners_px, board_H_image) - centres[:, None]
    side = float(np.median(offsets / _UNIT_CORNERS))
    is_placed = np.abs(offsets - side * _UNIT_CORNERS).max(axis=(1, 2)) < _MISFIT_SQUARES
    return int(is_placed.sum()) if 0.3 < side < 1 else 0, round(side, 2)


def fit_pattern(pattern: BoardPattern, markers: FoundMarkers) -> tuple[Floats, Floats] | None:
    """Return image_H_board, which gives points before the camera a positive weight, and its markers' centres."""
    import cv2

    if len(markers.ids) < 2:  # one may be a false find
        return None
    centres = pattern.centres(markers.ids)
    corners = (centres[:, None] + pattern.marker_side * _UNIT_CORNERS).reshape(-1, 2)
    board_H_image, fits = cv2.findHomography(markers.corners_px.reshape(-1, 2), corners, cv2.RANSAC, _MISFIT_SQUARES)
    if board_H_image is None or len(centres := centres[fits.reshape(-1, 4).all(axis=1)]) < 2:
        return None
    image_H_board = np.linalg.pinv(board_H_image)
    return image_H_board / (image_H_board[2] @ [*centres[0], 1]), centres
