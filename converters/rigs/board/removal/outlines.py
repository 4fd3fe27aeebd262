"""From what each view of a take shows of the board, to the outlines that are painted over in it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bopkit.converters.rigs.board.removal.pattern import LEAST_MARKERS
from bopkit.geometry.arrays import Floats
from bopkit.geometry.poses import is_out_of_view, transform_points
from bopkit.model import Frame
from bopkit.storage.documents import Document

_LEAST_PAPER_SQUARES, _SPARE_SQUARES = 0.3, 0.3
_STEADY_SQUARES = 0.5  # by which a board's corners may seem to wander on what it is fixed to
_AROUND_MARKER = 1.4


class BoardOutline(NamedTuple):
    # Each (4, 3), in homogeneous pixels, since a corner may lie behind the camera.
    quads: list[Floats]
    is_sure: bool


def board_outlines(frames: Sequence[Frame], sightings: Sequence[Document]) -> list[BoardOutline]:
    """Outline the board in each of a camera's views. Where few markers show, it is carried over from other views."""
    if not (most := max(sighting["markers"] for sighting in sightings)):
        return [BoardOutline([], False)] * len(frames)
    enough = max(min(LEAST_MARKERS, most), most / 3)
    firm = [view for view, sighting in enumerate(sightings) if sighting["markers"] >= enough]
    sheet = _sheet([sightings[view] for view in firm])
    homographies = {view: np.array(found["homography"]) for view, found in enumerate(sightings) if found["markers"]}
    carried = _carried(frames, {view: homographies[view] for view in firm}, sheet) if len(firm) < len(frames) else {}
    outlines = []
    for view, sighting in enumerate(sightings):
        quads = [sheet @ homographies[view].T] if view in homographies else []
        quads += [carried[view]] if view in carried else []
        for corners_px in map(np.array, sighting["quads"]):  # which may lie elsewhere, as on a second board
            centre_px = corners_px.mean(axis=0)
            quads.append(np.column_stack([centre_px + _AROUND_MARKER * (corners_px - centre_px), np.ones(4)]))
        outlines.append(BoardOutline(quads, sighting["markers"] >= LEAST_MARKERS or view in carried))
    return outlines


def _sheet(sightings: Sequence[Document]) -> Floats:
    """Return the homogeneous corners of the printed sheet, with a little to spare."""
    outwards = np.array([-1, -1, 1, 1])
    reaches = np.array([sighting["squares"] for sighting in sightings]) * outwards
    papers = np.array([sighting["paper"] for sighting in sightings], float)
    least = reaches.max(axis=0) + _LEAST_PAPER_SQUARES
    edges = np.nanmedian(np.where(np.isnan(papers).all(axis=0), least, reaches + papers), axis=0)
    left, top, right, bottom = outwards * (np.maximum(edges, least) + _SPARE_SQUARES)
    return np.array([[left, top, 1], [right, top, 1], [right, bottom, 1], [left, bottom, 1]])


def _carried(frames: Sequence[Frame], firm: dict[int, Floats], sheet: Floats) -> dict[int, Floats]:
    """Outline the other views, if the board stays put in the camera's world or on one of the objects."""
    anchors: dict[int | None, dict[int, Floats]] = {}
    for view, frame in enumerate(frames):
        poses = [(None, frame.cam_T_world), *((one.obj_id, one.cam_T_model) for one in frame.instances or ())]
        for anchor, pose in poses:
            if pose is not None and (anchor is None or not is_out_of_view(pose)):
                anchors.setdefault(anchor, {}).setdefault(view, pose)
    matrices = [_matrix(frame) for frame in frames]
    carried: dict[int, Floats] = {}
    for cam_T_anchor in anchors.values():
        views = [view for view in firm if view in cam_T_anchor]
        planes = [np.linalg.solve(matrices[view], firm[view]) for view in views]
        corners_mm = _fixed_corners(np.array(planes), np.array([cam_T_anchor[view] for view in views]), sheet)
        if corners_mm is not None:
            for view in cam_T_anchor.keys() - firm.keys():
                carried.setdefault(view, transform_points(cam_T_anchor[view], corners_mm) @ matrices[view].T)
    return carried


def _matrix(frame: Frame) -> Floats:
    camera = frame.camera
    return np.array([[camera.fx, 0, camera.cx], [0, camera.fy, camera.cy], [0, 0, 1]])


def _fixed_corners(planes: Floats, cam_T_anchors: Floats, sheet: Floats) -> Floats | None:
    """Return the sheet's corners in the anchor's frame, if there is a size of square at which all views agree on them.

    `planes` are (N, 3, 3), and take the board's points to the camera's frame, each at a scale of its own.
    """
    if len(planes) < 2:
        return None
    corners = sheet @ planes.transpose(0, 2, 1) / np.linalg.norm(planes[:, :, :2], axis=1).mean(axis=1)[:, None, None]
    rotations, translations_mm = cam_T_anchors[:, :3, :3], cam_T_anchors[:, None, :3, 3]
    from_camera, camera_mm = corners @ rotations, -translations_mm @ rotations
    moves, camera_moves_mm = from_camera - from_camera.mean(axis=0), camera_mm - camera_mm.mean(axis=0)
    # A camera that hardly moves tells no size, and then the board is taken to be as far away as the anchor.
    guess_mm, doubt = np.linalg.norm(translations_mm) / np.linalg.norm(corners.mean(axis=1)), 0.1**2
    square_mm = (doubt * guess_mm - np.mean(moves * camera_moves_mm)) / (doubt + np.mean(moves**2))
    corners_mm = square_mm * from_camera + camera_mm
    fixed_mm: Floats = np.median(corners_mm, axis=0)
    wander_mm = np.quantile(np.linalg.norm(corners_mm - fixed_mm, axis=2), 0.75)
    return fixed_mm if wander_mm < _STEADY_SQUARES * square_mm else None
