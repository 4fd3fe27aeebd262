"""Finding each pose that a capture gives for a resting object, and frames from all over that may show it."""

import heapq
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cache
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bopkit.converters.capture.config import Config
from bopkit.converters.capture.footage import Footage, RawFrame
from bopkit.converters.capture.instances.file import labels_file, read_labels
from bopkit.converters.capture.instances.records import SequenceLabels, as_transform
from bopkit.converters.capture.objects import ObjectIndex, read_objects
from bopkit.converters.capture.poses import board_for
from bopkit.converters.capture.sequences import RawSequence
from bopkit.converters.capture.supplied.placements import (
    IN_WORLD,
    ON_BOARD,
    label_hint,
    placement_key,
    read_placements,
    require_placements,
)
from bopkit.converters.capture.supplied.reading import supplied_poses
from bopkit.converters.rigs.board.detection import Board
from bopkit.converters.trajectories.path import CameraPath
from bopkit.converters.trajectories.sources import read_camera_path
from bopkit.errors import BopkitError
from bopkit.geometry.arrays import Floats
from bopkit.model import ObjectModel, Survey
from bopkit.registration.model import PreparedModel
from bopkit.registration.resting import MOST_VIEWS, spread_views

_MOST_TRIED = 10 * MOST_VIEWS


class WaitingFrame(NamedTuple):
    priority: float  # the least comes first
    footage: Footage  # without its frames, since it goes to a worker
    raw: RawFrame
    cam_T_world: Floats | None  # None where the board has yet to be found


@dataclass(slots=True)
class GivenPlacement:
    """A pose as a file of the capture gives it, from the frame of the user's mesh."""

    model: ObjectModel
    prepared: PreparedModel
    world_T_source: Floats
    file: Path
    key: str
    instance: int | None  # its id, if the file is an instances.json
    board: Board | None  # if the world is a board's frame
    frames: list[WaitingFrame] = field(default_factory=list)

    @property
    def source_T_model(self) -> Floats:
        return ObjectIndex.of([self.model]).source_T_model[self.model.obj_id]

    @property
    def world_T_model(self) -> Floats:
        return self.world_T_source @ self.source_T_model


def find_placements(
    config: Config, sequences: Iterable[tuple[RawSequence, Footage]], survey: Survey
) -> dict[str, GivenPlacement]:
    """Name a placement of capture.toml by its object, and an instance as SEQUENCE/OBJECT/ID."""
    models = {model.obj_id: model for model in read_objects(config)[0]}
    objects, rng = ObjectIndex.of(list(models.values())), np.random.default_rng(0)
    prepared = cache(lambda obj_id: PreparedModel.of(models[obj_id]))
    found: dict[str, GivenPlacement] = {}
    for sequence, footage in sequences:
        labels, board = read_labels(sequence.folder, list(models.values())), board_for(config, sequence)
        resting = [record for record in labels.instances if record.world_T_model]
        is_supplied = bool(supplied_poses(sequence.folder))
        # The board is sought only in the frames that are used.
        path = None if board or (is_supplied and not resting) else read_camera_path(config, sequence, footage, survey)
        if not (board or path):
            continue
        here: dict[str, GivenPlacement] = {}
        if key := None if is_supplied else placement_key(path) if path else ON_BOARD:
            for obj_id, pose in _in_config(config, objects, sequence, key, labels):
                name = objects.names[obj_id]
                name += f" ({key})" * (name in found and found[name].key != key)
                here[name] = GivenPlacement(models[obj_id], prepared(obj_id), pose, config.path, key, None, board)
        for record in resting:
            (obj_id,) = (obj_id for obj_id, name in objects.names.items() if name == record.object)
            pose, file = as_transform(record.world_T_model or ()), labels_file(sequence.folder)
            instance = GivenPlacement(models[obj_id], prepared(obj_id), pose, file, IN_WORLD, record.id, board)
            here[f"{sequence.name}/{record.object}/{record.id}"] = instance
        dropped = labels.dropped_frames(frame.stem for frame in footage.frames)
        usable = [frame for frame in footage.frames if frame.depth and frame.stem not in dropped]
        for name, new in here.items():
            placement = found.setdefault(name, new)
            waiting = [*placement.frames, *_waiting(placement, footage, usable, path, rng)]
            placement.frames = heapq.nsmallest(_MOST_TRIED, waiting, key=attrgetter("priority"))
    if not found:
        hint = f"Only poses on a board, or in the world of a camera's path, are refined. {label_hint(config)}"
        raise BopkitError("no resting object is placed in any sequence", hint, config.folder)
    return found


def _in_config(
    config: Config, objects: ObjectIndex, sequence: RawSequence, key: str, labels: SequenceLabels
) -> Iterator[tuple[int, Floats]]:
    read = require_placements if key == ON_BOARD and not labels.instances else read_placements
    removed = {edit.object for edit in labels.supplied if edit.is_removed}
    return (item for item in read(config, objects, sequence, key).items() if objects.names[item[0]] not in removed)


def _waiting(
    placement: GivenPlacement,
    footage: Footage,
    frames: list[RawFrame],
    path: CameraPath | None,
    rng: np.random.Generator,
) -> list[WaitingFrame]:
    bare = replace(footage, frames=(), warnings=(), left_out=frozenset(), used=())
    if path is None:  # at random, because a fixed stride can fall in step with a turntable
        return [WaitingFrame(rng.random(), bare, frame, None) for frame in frames]
    frames = [frame for frame in frames if frame.stem in path.cam_T_world]
    cam_T_world = np.array([path.cam_T_world[frame.stem] for frame in frames])
    cameras = [footage.lens_of(frame).camera for frame in frames]
    # If none has it in the picture, one is tried so as to say that.
    rows = spread_views(placement.prepared, cameras, cam_T_world, placement.world_T_model) or range(len(frames))[:1]
    return [WaitingFrame(rank / len(frames), bare, frames[row], cam_T_world[row]) for rank, row in enumerate(rows)]
