"""Finding a ChArUco board in a picture. Its origin is the top left outer corner: x right, y down, z into it."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from bopkit.converters.capture.config import Config
from bopkit.converters.capture.footage import Lens
from bopkit.errors import counted
from bopkit.geometry.arrays import Array, Floats
from bopkit.geometry.poses import angle_between_deg, rigid
from bopkit.storage.documents import Document

_MIN_CORNERS = 6
_MAX_ERROR_PX, _AT_WIDTH_PX = 1.5, 1280  # in proportion for larger pictures
_CORNER_NOISE_PX = 0.1  # at least; a few corners can agree better than that by luck
_MAX_DOUBT_DEG = 0.5  # one standard deviation
_SAME_POSE_DEG = 2.0
_FLIP_SIGMAS = 5.0


@dataclass(frozen=True, slots=True)
class Board:
    squares: tuple[int, int]  # columns, rows
    square_mm: float
    marker_mm: float
    dictionary: str  # as OpenCV spells it

    def pattern(self, legacy: bool = False) -> Any:
        """Return OpenCV's `CharucoBoard`. Before 4.6, boards with an even number of rows began with a white square."""
        import cv2

        pattern = cv2.aruco.CharucoBoard(
            self.squares, self.square_mm, self.marker_mm, aruco_dictionary(self.dictionary)
        )
        pattern.setLegacyPattern(legacy)
        return pattern


def aruco_dictionary(name: str) -> Any:
    import cv2

    return cv2.aruco.getPredefinedDictionary(getattr(cv2.aruco, name))


def read_board(config: Config) -> Board:
    import cv2

    values = config.section("board")
    names = {name.removeprefix("DICT_"): name for name in dir(cv2.aruco) if name.startswith("DICT_") and name.isupper()}
    name = names.get(values["dictionary"].strip().upper().removeprefix("DICT_"))
    if name is None:
        cause = f"OpenCV has no dictionary {values['dictionary']!r}"
        raise config.error("[board] dictionary", cause, f"Use one of {', '.join(names)}.")
    columns, rows = map(int, values["squares"])
    board = Board((columns, rows), float(values["square_mm"]), float(values["marker_mm"]), name)
    if board.marker_mm >= board.square_mm:
        cause = f"a marker of {board.marker_mm:g} mm does not fit inside a square of {board.square_mm:g} mm"
        raise config.error("[board] marker_mm", cause, "Measure both on the print.")
    if board.square_mm < 1:
        cause = f"{board.square_mm:g} looks like metres"
        raise config.error("[board] square_mm", cause, "Give square_mm and marker_mm in millimetres.")
    if min(columns, rows) < 3 or (columns - 1) * (rows - 1) < _MIN_CORNERS:
        cause = f"{columns}x{rows} squares have too few inner corners for a pose"
        raise config.error("[board] squares", cause, "Use a board of at least 3x4 squares.")
    if (needed := columns * rows // 2) > (available := len(aruco_dictionary(name).bytesList)):
        cause = f"{columns}x{rows} squares take {needed} markers, but {name} has {available}"
        raise config.error("[board] dictionary", cause, "Name the dictionary that the board was printed from.")
    return board


class _PnpSolution(NamedTuple):
    cam_T_board: Floats
    errors_px: Floats  # of each corner
    jacobian: Array  # of the projected corners, by rotation vector and translation

    @property
    def squared_error(self) -> float:
        return float(self.errors_px @ self.errors_px)


def locate_board(board: Board, lens: Lens, pixels: Array) -> Document:
    """Return `cam_T_board` and `reprojection_px`, or a `problem`. `pixels` still have the lens's distortion."""
    corners_mm, corners_px = _find_corners(board, as_grey(pixels))
    if problem := _layout_problem(corners_mm):
        return {"problem": problem}
    fits = _fits(lens, corners_mm, corners_px)
    # An object's edge beside a corner drags it. More than a few such corners are a wrong board or camera.
    for _ in range(len(corners_mm) // 6):
        if not fits or fits[0].errors_px.max() < max(0.6, 4 * float(np.median(fits[0].errors_px))):
            break
        kept = np.arange(len(corners_mm)) != fits[0].errors_px.argmax()
        corners_mm, corners_px = corners_mm[kept], corners_px[kept]
        if problem := _layout_problem(corners_mm):
            return {"problem": problem}
        fits = _fits(lens, corners_mm, corners_px)
    if not fits:
        return {"problem": "no pose fits the corners"}
    rms_px = (fits[0].squared_error / len(corners_mm)) ** 0.5
    if rms_px > _MAX_ERROR_PX * max(1, max(lens.camera.shape) / _AT_WIDTH_PX):
        return {"problem": f"the reprojection error is {rms_px:.1f} px"}
    if problem := _doubt(fits):
        return {"problem": problem}
    return {"cam_T_board": fits[0].cam_T_board.ravel().tolist(), "reprojection_px": round(rms_px, 4)}


def as_grey(pixels: Array) -> Array:
    import cv2

    grey = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY) if pixels.ndim == 3 and pixels.shape[2] > 2 else pixels
    # By the brightest pixel, because 10- and 12-bit sensors fill only the low end of 16 bits.
    return grey if grey.dtype == np.uint8 else cv2.convertScaleAbs(grey, alpha=255 / max(int(grey.max()), 1))


@lru_cache(maxsize=2)
def _detector(board: Board, legacy: bool) -> Any:
    import cv2

    return cv2.aruco.CharucoDetector(board.pattern(legacy))


def _find_corners(board: Board, grey: Array) -> tuple[Floats, Floats]:
    """Find the inner corners, on the board and in the picture. With the wrong pattern OpenCV finds none."""
    for legacy in (False,) if board.squares[1] % 2 else (False, True):
        detector = _detector(board, legacy)
        corners_px, ids, _, _ = detector.detectBoard(grey)
        if ids is not None and len(ids):
            corners_mm = np.array(detector.getBoard().getChessboardCorners(), float).reshape(-1, 3)
            return corners_mm[ids.ravel()], corners_px.reshape(-1, 2).astype(float)
    return np.empty((0, 3)), np.empty((0, 2))


def _layout_problem(corners_mm: Floats) -> str | None:
    count = len(corners_mm)
    if count < _MIN_CORNERS:
        return f"only {counted(count, 'corner')} found, of the {_MIN_CORNERS} needed" if count else "no board found"
    # A line that holds all corners, or all but one, passes through two of any three.
    for first, second in ((0, 1), (0, 2), (1, 2)):
        along = corners_mm[second] - corners_mm[first]
        areas = np.cross(corners_mm - corners_mm[first], along)[:, 2]
        if np.count_nonzero(np.abs(areas) > 1e-5 * (along @ along)) < 2:
            return "the corners found lie on one line"
    return None


def _fits(lens: Lens, corners_mm: Floats, corners_px: Floats) -> list[_PnpSolution]:
    """Return the poses that the corners allow, the best first. A flat target has up to two."""
    import cv2

    optics = lens.camera.matrix, np.array(lens.distortion or (0.0,) * 4)
    _, rvecs, tvecs, _ = cv2.solvePnPGeneric(corners_mm, corners_px, *optics, flags=cv2.SOLVEPNP_IPPE)
    # IPPE breaks down on a board that faces the camera squarely, so another solver gives a third start.
    _, more_rvecs, more_tvecs, _ = cv2.solvePnPGeneric(corners_mm, corners_px, *optics, flags=cv2.SOLVEPNP_ITERATIVE)
    fits = []
    for start in zip([*rvecs, *more_rvecs], [*tvecs, *more_tvecs], strict=True):
        if np.isfinite(start).all():
            _, rvec, tvec = cv2.solvePnP(corners_mm, corners_px, *optics, start[0], start[1], useExtrinsicGuess=True)
            projected_px, jacobian = cv2.projectPoints(corners_mm, rvec, tvec, *optics)
            errors_px = np.linalg.norm(projected_px.reshape(-1, 2) - corners_px, axis=1)
            if np.isfinite(errors_px).all():
                fits.append(_PnpSolution(rigid(cv2.Rodrigues(rvec)[0], tvec.ravel()), errors_px, jacobian[:, :6]))
    return sorted(fits, key=lambda fit: fit.squared_error)


def _doubt(fits: list[_PnpSolution]) -> str | None:
    best, *others = fits
    variance = max(best.squared_error / (2 * len(best.errors_px) - 6), _CORNER_NOISE_PX**2)
    for other in others:
        differs = angle_between_deg(best.cam_T_board, other.cam_T_board) > _SAME_POSE_DEG
        if differs and other.squared_error - best.squared_error < _FLIP_SIGMAS**2 * variance:
            return "the board could be tilted either way"
    covariance = variance * np.linalg.pinv(best.jacobian.T @ best.jacobian, rcond=1e-14)
    doubt_deg = np.degrees(np.linalg.eigvalsh(covariance[:3, :3])[-1] ** 0.5)
    return f"the board's tilt is uncertain by {doubt_deg:.1f} degrees" if doubt_deg > _MAX_DOUBT_DEG else None
