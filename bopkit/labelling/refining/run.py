"""Fitting each placement to the views that show it, and refusing a fit that cannot be trusted."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np

from bopkit.converters.capture.config import require_config
from bopkit.converters.capture.rgbd import read_rgbd
from bopkit.converters.capture.supplied.placements import ON_BOARD
from bopkit.converters.registry import load_rig
from bopkit.converters.rigs.board.detection import Board, locate_board
from bopkit.converters.survey import JournalledSurvey
from bopkit.errors import BopkitError, DataError, counted
from bopkit.geometry.arrays import Floats
from bopkit.geometry.poses import angle_between_deg, invert, transform_points
from bopkit.labelling.refining.board import above_board, board_height_mm
from bopkit.labelling.refining.placements import GivenPlacement, WaitingFrame, find_placements
from bopkit.registration.fit import PosedImage, depth_and_lens
from bopkit.registration.model import PreparedModel
from bopkit.registration.resting import MOST_VIEWS, Freedom, box_around, cropped, refine_resting
from bopkit.storage.executor import Executor, Progress
from bopkit.storage.files import StrPath
from bopkit.storage.output import Output

_MOST_MOVE_MM, _MOST_TURN_DEG = 30.0, 15.0
_TOLERANCE_MM, _TOLERANCE_PER_MM = 3.0, 0.01  # depth sensors err in proportion to the distance
_LEAST_AGREEING, _WELL_AGREEING = 0.5, 0.85
_MOST_SEEN_THROUGH, _MOST_CONTRADICTING = 0.2, 0.25  # shares of one view's pixels, and of the views
_MOST_SUNK_MM = 8.0
_MOST_BOARD_HEIGHT_MM = 2.0


@dataclass(frozen=True, slots=True)
class Refinement:
    """The pose of one resting object after it was fitted to the depth images, and how well it fits.

    Attributes:
        board_T_model: The (4, 4) pose in millimetres, from the frame of your mesh file to that of the board, or else
            to the world of the camera's path. `world_T_model` is the same matrix.
        moved_mm: How far the fit moved the centre of the object's bounding box.
        turned_deg: How far the fit turned the object.
        residual_before_mm: The median distance between captured and rendered depth, at the pose that was given.
        residual_mm: The same at the fitted pose.
        views: The number of frames that were used.
        unconstrained: The motions that the depth does not show, such as a can's turn. They stay as they were given.
        warnings: Sentences about anything that makes the result doubtful.
        object: The object's name.
        file: The capture.toml or the instances.json that gave the pose.
        key: The pose's key in that file, which is "board_T_model" or "world_T_model".
        instance: The instance's id in an instances.json, or None.
    """

    board_T_model: Floats
    moved_mm: float
    turned_deg: float
    residual_before_mm: float
    residual_mm: float
    views: int
    unconstrained: list[Freedom]
    warnings: list[str]
    object: str
    file: Path
    key: str
    instance: int | None

    @property
    def world_T_model(self) -> Floats:
        """The fitted (4, 4) pose in millimetres, as its file takes it."""
        return self.board_T_model


class _DepthAgreement(NamedTuple):
    residual_mm: float  # the median of |captured - rendered| over the model's pixels
    share: float  # of those pixels, the ones within a sensor's error
    contradicting_views: int  # these see through the model, which no occluder explains


def refine(raw: StrPath, *, workers: int | None = None, progress: Progress | None = None) -> dict[str, Refinement]:
    """Fit the pose of each resting object to the depth images, on a ChArUco board or along any path of the camera.

    `raw` is the folder that holds capture.toml, whose poses must be right to about 10 mm and 5 degrees. It is only
    read, so copy the results yourself. Those for capture.toml are returned by the object's name, and those for a
    sequence's instances.json as "SEQUENCE/OBJECT/ID". `workers` is the number of processes, and `progress` is told
    how far the work has come. Raises `DataError` if a fit is too poor, or ends too far away, to be trusted.
    """
    raw = Path(raw)
    config = require_config(raw)
    with TemporaryDirectory(prefix="bopkit-") as folder, Executor(workers, progress) as executor:
        survey = JournalledSurvey(executor, Output(Path(folder)).journal, Path(folder))
        placements = find_placements(config, load_rig(config.values["rig"]).reference_footage(config, survey), survey)
        return {name: _refine(one, _views(raw, name, one, executor)) for name, one in placements.items()}


def _views(raw: Path, name: str, placement: GivenPlacement, executor: Executor) -> list[PosedImage]:
    """Read views from all over the capture. Further frames are tried only in place of those that are of no use."""
    if not placement.frames:
        raise BopkitError(f"no sequence with {name} has depth", "Refining needs it.", raw)
    corners_mm = box_around(placement.prepared, placement.world_T_model, _MOST_MOVE_MM)
    read = partial(_read_view, placement.board, corners_mm)
    waiting, problem = placement.frames, ""
    views: list[PosedImage] = []
    while waiting and (wanted := MOST_VIEWS - len(views)):
        for result in executor.map(f"Views of {name}", read, waiting[:wanted]):
            if isinstance(result, str):
                problem = result
            else:
                views.append(result)
        waiting = waiting[wanted:]
    if not views:
        path = "[board]" if placement.board else "the camera's path"
        hint = f"Check {path}, [camera], and {placement.key} in {placement.file.name}."
        raise DataError(f"no frame of {name} is usable (in one, {problem})", hint, raw)
    return views


def _read_view(board: Board | None, corners_mm: Floats, frame: WaitingFrame) -> PosedImage | str:
    """Read the view, or what is wrong with it."""
    if (cam_T_world := frame.cam_T_world) is None:
        assert board
        sighting = locate_board(board, frame.footage.lens_of(frame.raw), frame.raw.colour.pixels())
        if "problem" in sighting:
            return str(sighting["problem"])
        cam_T_world = np.reshape(sighting["cam_T_board"], (4, 4))
    # A board's squares would pass for the object's outline.
    whole = read_rgbd(frame.footage, frame.raw, with_colour=board is None)
    image = cropped(whole, transform_points(cam_T_world, corners_mm))
    return (image, cam_T_world) if image else "the pose puts the object out of view"


def _refine(placement: GivenPlacement, views: Sequence[PosedImage]) -> Refinement:
    model, start, board, name = placement.prepared, placement.world_T_model, placement.board, placement.model.name
    owner = f"[objects.{name}]" if placement.instance is None else f"instance {placement.instance} ({name}),"
    failure = partial(DataError, path=placement.file, place=f"{owner} {placement.key}")
    scale = "square_mm" if board else "the camera's path"
    start_hint = f"Measure {placement.key} to about 10 mm and 5 degrees"
    start_hint += "; the board's z points into it." * (placement.key == ON_BOARD) or "."
    start_hint += " See docs/board.md."
    fit = refine_resting(model, map(above_board, views) if board else views, start, _MOST_MOVE_MM)
    if fit is None:
        cause = f"the depth shows nothing{' above the board' * bool(board)} at this place"
        raise failure(cause, f"Check [units]. {start_hint}")
    after = _agreement(model, fit.world_T_model, views)
    if after.share < _LEAST_AGREEING or after.contradicting_views > _MOST_CONTRADICTING * len(views):
        raise failure(
            f"the best fit is poor: {after.share:.0%} of the model agrees with the depth,"
            f" and the depth passes through it in {after.contradicting_views} of {counted(len(views), 'view')}",
            f"Check the model, [units] and {scale}, and that the object stayed in place. {start_hint}",
        )
    sunk_mm = float(transform_points(fit.world_T_model, model.mesh.vertices_mm)[:, 2].max())
    if board and sunk_mm > _MOST_SUNK_MM:
        cause = f"the best fit is poor: it sinks the model {sunk_mm:.0f} mm into the board"
        raise failure(cause, "Check that this is the object's model, [units] and square_mm.")
    moved_mm = float(np.linalg.norm((fit.world_T_model - start)[:3, 3]))
    turned_deg = angle_between_deg(fit.world_T_model, start)
    if moved_mm > _MOST_MOVE_MM or turned_deg > _MOST_TURN_DEG:
        raise failure(f"the fit ends {moved_mm:.0f} mm and {turned_deg:.0f} degrees away, too far to trust", start_hint)
    return Refinement(
        fit.world_T_model @ invert(placement.source_T_model),
        moved_mm,
        turned_deg,
        _agreement(model, start, views).residual_mm,
        after.residual_mm,
        len(views),
        fit.freedoms,
        _warnings(board, fit.freedoms, after.share, views),
        name,
        placement.file,
        placement.key,
        placement.instance,
    )


def _agreement(model: PreparedModel, world_T_model: Floats, views: Sequence[PosedImage]) -> _DepthAgreement:
    errors: list[Floats] = []
    agreeing = contradicting = 0
    for image, cam_T_world in views:
        depth_mm, _ = depth_and_lens(image)
        rendered_mm = model.rendered(cam_T_world @ world_T_model, image.camera).within(image.camera.window)
        both = (rendered_mm > 0) & (depth_mm > 0)
        behind_mm = depth_mm[both] - rendered_mm[both]
        tolerance_mm = np.maximum(_TOLERANCE_MM, _TOLERANCE_PER_MM * rendered_mm[both])
        agreeing += int(np.count_nonzero(np.abs(behind_mm) <= tolerance_mm))
        contradicting += int(np.count_nonzero(behind_mm > tolerance_mm) > _MOST_SEEN_THROUGH * len(behind_mm))
        errors.append(np.abs(behind_mm))
    pooled = np.concatenate(errors)
    if not len(pooled):
        return _DepthAgreement(math.inf, 0.0, 0)
    return _DepthAgreement(float(np.median(pooled)), agreeing / len(pooled), contradicting)


def _warnings(
    board: Board | None, freedoms: Sequence[Freedom], agreeing: float, views: Sequence[PosedImage]
) -> list[str]:
    warnings = [
        f"the depth does not show a {'turn about' if is_turn else 'slide along'}"
        f" ({', '.join(f'{round(part, 2) + 0:g}' for part in axis)}) in the {'board' if board else 'world'}'s frame,"
        " so that stays as given"
        for is_turn, axis in freedoms
    ]
    if agreeing < _WELL_AGREEING:
        warnings.append(
            f"only {agreeing:.0%} of the model agrees with the depth. Unless the rest is hidden, check its size."
        )
    height_mm = board_height_mm(board, views) if board else 0.0
    if abs(height_mm) > _MOST_BOARD_HEIGHT_MM:
        warnings.append(
            f"the depth puts the board {abs(height_mm):.1f} mm {'above' if height_mm > 0 else 'below'} where the colour"
            " does, and the fit shares that error. Check square_mm, [camera] and the depth's calibration."
        )
    return warnings
