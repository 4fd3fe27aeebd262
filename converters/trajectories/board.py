"""The camera's path from a ChArUco board that lies in the scene."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

import numpy as np

from bopkit.converters.capture.config import Config
from bopkit.converters.capture.footage import Footage, Lens
from bopkit.converters.rigs.board.detection import Board, locate_board, read_board
from bopkit.converters.trajectories.path import CameraPath
from bopkit.errors import DataError, counted
from bopkit.model import Image, Survey
from bopkit.storage.documents import Document

FROM_BOARD = "measured from a ChArUco board"


class NoBoardError(DataError):
    """No frame of a sequence shows the board."""


def follow_board(config: Config, folder: Path, footage: Footage, survey: Survey) -> CameraPath:
    locate = partial(_locate_and_keep, read_board(config), survey.keep)
    found = survey("Finding the board", locate, [(footage.lens_of(frame), frame.colour) for frame in footage.frames])
    return board_path(folder, {frame.stem: sighting for frame, sighting in zip(footage.frames, found, strict=True)})


def _locate_and_keep(board: Board, keep: Callable[[Image], None], shot: tuple[Lens, Image]) -> Document:
    lens, colour = shot
    sighting = locate_board(board, lens, colour.pixels())
    keep(lens.undistorted(colour))
    return sighting


def board_path(folder: Path, sightings: Mapping[str, Document]) -> CameraPath:
    """Make the path of a sequence from the results of `locate_board`, by folded stem."""
    usable = {stem: sighting for stem, sighting in sightings.items() if "problem" not in sighting}
    lost = [f"{stem}  # {sighting['problem']}" for stem, sighting in sightings.items() if stem not in usable]
    if not usable:
        cause = f"no frame shows a usable board (frame {lost[0].replace('  #', ':')})"
        hint = "Check [board] and [camera] in capture.toml. If it was taken without the board, use `bopkit label`."
        raise NoBoardError(cause, hint, folder)
    heading = f"{folder}: left out {counted(len(lost), 'frame')} without a usable board:"
    return CameraPath(
        {stem: np.reshape(sighting["cam_T_board"], (4, 4)) for stem, sighting in usable.items()},
        FROM_BOARD,
        folder,
        {stem: {"board_reprojection_px": sighting["reprojection_px"]} for stem, sighting in usable.items()},
        ["\n".join([heading, *lost])] if lost else [],
        is_board=True,
    )
