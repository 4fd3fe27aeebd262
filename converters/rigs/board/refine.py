"""`bopkit refine`: fitting each object's board_T_model to the depth of the views that show it."""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np

from bopkit.converters.capture.config import Config, require_config
from bopkit.converters.capture.footage import Footage, Lens
from bopkit.converters.capture.objects import ObjectIndex, read_objects
from bopkit.converters.capture.poses import board_for
from bopkit.converters.capture.sequences import RawSequence
from bopkit.converters.capture.supplied.placements import ON_BOARD, require_placements
from bopkit.converters.registry import load_rig
from bopkit.converters.rigs.board.detection import Board, locate_board, read_board
from bopkit.converters.rigs.board.icp import DepthView, Freedom, agreement, board_height_mm, fit_to_depth
from bopkit.converters.survey import JournalledSurvey
from bopkit.errors import BopkitError, DataError, counted
from bopkit.geometry.arrays import Floats
from bopkit.geometry.poses import angle_between_deg, invert, transform_points
from bopkit.model import Image, ObjectModel
from bopkit.storage.executor import Executor, Progress
from bopkit.storage.files import StrPath
from bopkit.storage.output import Output, require_folder

_MOST_VIEWS = 48  # for each object; more add time and no accuracy
_MOST_TRIED = 10 * _MOST_VIEWS
_MOST_MOVE_MM, _MOST_TURN_DEG = 30.0, 15.0
_LEAST_AGREEING, _MOST_CONTRADICTING = 0.5, 0.25
_WELL_AGREEING = 0.8
_MOST_SUNK_MM = 8.0
_MOST_BOARD_HEIGHT_MM = 2.0
_START_HINT = "Measure board_T_model to about 10 mm and 5 degrees; the board's z points into it. See docs/board.md."


@dataclass(frozen=True, slots=True)
class Refinement:
    """One object's pose on the board after it was fitted to the depth images, and how well it fits.

    Attributes:
        board_T_model: The (4, 4) pose in millimetres, from the frame of your mesh file, as capture.toml takes it.
        moved_mm: How far the fit moved the centre of the object's bounding box.
        turned_deg: How far the fit turned the object.
        residual_before_mm: The median distance between captured and rendered depth, at the pose that was given.
        residual_mm: The same at the fitted pose.
        views: The number of frames that were used.
        unconstrained: The motions that the depth does not show, such as a can's turn. They stay as they were given.
        warnings: Sentences about anything that makes the result doubtful.
    """

    board_T_model: Floats
    moved_mm: float
    turned_deg: float
    residual_before_mm: float
    residual_mm: float
    views: int
    unconstrained: list[Freedom]
    warnings: list[str]


class _RgbdFrame(NamedTuple):
    lens: Lens
    colour: Image
    depth: Image
    depth_scale: float
    priority: float  # random, because a fixed stride can fall in step with a turntable


class _BoardObject(NamedTuple):
    model: ObjectModel
    source_T_model: Floats
    board_T_model: Floats  # as given, but of the centred model
    frames: Sequence[_RgbdFrame]


def refine(raw: StrPath, *, workers: int | None = None, progress: Progress | None = None) -> dict[str, Refinement]:
    """Fit the `board_T_model` of each object on a ChArUco board to the depth images, and return the results by name.

    `raw` is the folder that holds capture.toml, whose poses must be right to about 10 mm and 5 degrees. It is only
    read, so copy the results into capture.toml yourself. `workers` is the number of processes, and `progress` is told
    how far the work has come. Raises `DataError` if a fit is too poor, or ends too far away, to be trusted.
    """
    raw = Path(raw)
    require_folder(raw, "Give the folder that holds capture.toml.")
    config = require_config(raw)
    with TemporaryDirectory(prefix="bopkit-") as folder, Executor(workers, progress) as executor:
        survey = JournalledSurvey(executor, Output(Path(folder)).journal, Path(folder))
        sequences = load_rig(config.values["rig"]).reference_footage(config, survey)
        if "board" not in config.values:
            raise config.error("[board]", "there is no board to refine poses on", "See docs/board.md.")
        board = read_board(config)
        return {
            subject.model.name: _refine(config, board, subject, _views(config, board, subject, executor))
            for subject in _board_objects(config, sequences)
        }


def _board_objects(config: Config, sequences: Iterable[tuple[RawSequence, Footage]]) -> list[_BoardObject]:
    models, _ = read_objects(config)
    objects, rng = ObjectIndex.of(models), np.random.default_rng(0)
    board_T_source: dict[int, Floats] = {}
    frames: dict[int, list[_RgbdFrame]] = defaultdict(list)
    for sequence, footage in sequences:
        if board_for(config, sequence):
            placed = require_placements(config, objects, sequence, ON_BOARD)
            board_T_source |= placed
            lens, scale = footage.lens, footage.depth_scale
            found = [
                _RgbdFrame(lens, raw.colour, raw.depth, scale, rng.random()) for raw in footage.frames if raw.depth
            ]
            for obj_id in placed:
                frames[obj_id] = heapq.nsmallest(_MOST_TRIED, frames[obj_id] + found, key=attrgetter("priority"))
    if not board_T_source:
        raise BopkitError("every sequence has its own poses", "Only poses from the board are refined.", config.folder)
    return [
        _BoardObject(model, source_T_model, board_T_source[model.obj_id] @ source_T_model, frames[model.obj_id])
        for model, source_T_model in zip(models, objects.source_T_model.values(), strict=True)
        if model.obj_id in board_T_source
    ]


def _views(config: Config, board: Board, subject: _BoardObject, executor: Executor) -> list[DepthView]:
    """Read views from all over the capture. Further frames are tried only in place of those without a board."""
    name, vertices_mm = subject.model.name, subject.model.mesh.vertices_mm
    if not subject.frames:
        raise BopkitError(f"no sequence with {name} on the board has depth", "Refining needs it.", config.folder)
    box_mm = np.array([vertices_mm.min(axis=0) - _MOST_MOVE_MM, vertices_mm.max(axis=0) + _MOST_MOVE_MM])
    read = partial(_read_view, board, box_mm, subject.board_T_model)
    waiting = subject.frames
    views: list[DepthView] = []
    problem = ""
    while waiting and (wanted := _MOST_VIEWS - len(views)):
        for result in executor.map(f"Views of {name}", read, waiting[:wanted]):
            if isinstance(result, str):
                problem = result
            else:
                views.append(result)
        waiting = waiting[wanted:]
    if not views:
        hint = "Check [board], [camera] and board_T_model in capture.toml."
        raise DataError(f"no frame of {name} is usable (in one, {problem})", hint, config.folder)
    return views


def _read_view(board: Board, box_mm: Floats, board_T_model: Floats, frame: _RgbdFrame) -> DepthView | str:
    """Read the view, or what is wrong with it."""
    sighting = locate_board(board, frame.lens, frame.colour.pixels())
    if "problem" in sighting:
        return str(sighting["problem"])
    depth_mm = frame.lens.undistorted(frame.depth, blend=False).pixels() * np.float32(frame.depth_scale)
    view = DepthView(frame.lens.camera, np.reshape(sighting["cam_T_board"], (4, 4)), depth_mm)
    return view.around(box_mm, board_T_model) or "board_T_model puts the object out of view"


def _refine(config: Config, board: Board, subject: _BoardObject, views: Sequence[DepthView]) -> Refinement:
    mesh, start = subject.model.mesh, subject.board_T_model
    failure = partial(DataError, path=config.path, place=f"[objects.{subject.model.name}] board_T_model")
    fit = fit_to_depth(mesh, start, views)
    if fit is None:
        raise failure("the depth shows nothing above the board at this place", f"Check [units]. {_START_HINT}")
    after = agreement(mesh, fit.board_T_model, views)
    if after.share < _LEAST_AGREEING or after.contradicting_views > _MOST_CONTRADICTING * len(views):
        raise failure(
            f"the best fit is poor: {after.share:.0%} of the model agrees with the depth,"
            f" and the depth passes through it in {after.contradicting_views} of {counted(len(views), 'view')}",
            f"Check the model, [units] and square_mm, and that the object stayed in place. {_START_HINT}",
        )
    sunk_mm = float(transform_points(fit.board_T_model, mesh.vertices_mm)[:, 2].max())
    if sunk_mm > _MOST_SUNK_MM:
        cause = f"the best fit is poor: it sinks the model {sunk_mm:.0f} mm into the board"
        raise failure(cause, "Check that this is the object's model, [units] and square_mm.")
    moved_mm = float(np.linalg.norm((fit.board_T_model - start)[:3, 3]))
    turned_deg = angle_between_deg(fit.board_T_model, start)
    if moved_mm > _MOST_MOVE_MM or turned_deg > _MOST_TURN_DEG:
        raise failure(
            f"the fit ends {moved_mm:.0f} mm and {turned_deg:.0f} degrees away, too far to trust", _START_HINT
        )
    return Refinement(
        fit.board_T_model @ invert(subject.source_T_model),
        moved_mm,
        turned_deg,
        agreement(mesh, start, views).residual_mm,
        after.residual_mm,
        len(views),
        fit.freedoms,
        _warnings(board, fit.freedoms, after.share, views),
    )


def _warnings(board: Board, freedoms: Sequence[Freedom], agreeing: float, views: Sequence[DepthView]) -> list[str]:
    warnings = [
        f"the depth does not show a {'turn about' if is_turn else 'slide along'}"
        f" ({', '.join(f'{round(part, 2) + 0:g}' for part in axis)}) in the board's frame, so that stays as given"
        for is_turn, axis in freedoms
    ]
    if agreeing < _WELL_AGREEING:
        warnings.append(
            f"only {agreeing:.0%} of the model agrees with the depth. Unless the rest is hidden, check its size."
        )
    height_mm = board_height_mm(views, np.multiply(board.squares, board.square_mm))
    if abs(height_mm) > _MOST_BOARD_HEIGHT_MM:
        warnings.append(
            f"the depth puts the board {abs(height_mm):.1f} mm {'above' if height_mm > 0 else 'below'} where the colour"
            " does, and the fit shares that error. Check square_mm, [camera] and the depth's calibration."
        )
    return warnings
