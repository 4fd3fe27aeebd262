"""The `frames` rig: each sequence is a folder of images, a video or a recording, and becomes one scene."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

from bopkit.converters.capture import poses
from bopkit.converters.capture.config import Config, require_config
from bopkit.converters.capture.drafts import RigDraft, draft_camera_rig
from bopkit.converters.capture.footage import Footage, Lens, RawFrame
from bopkit.converters.capture.footage.sources import footage_entries, footage_reader
from bopkit.converters.capture.identities import identities_document
from bopkit.converters.capture.objects import ObjectIndex, read_objects
from bopkit.converters.capture.sequences import (
    RawSequence,
    find_folders,
    overlooked_folders,
    read_sequences,
)
from bopkit.converters.formats.video import VIDEO_SUFFIXES
from bopkit.converters.listing import child, near_misses
from bopkit.converters.rigs.board.detection import Board, locate_board
from bopkit.errors import some
from bopkit.model import Capture, Frame, Image, Instance, Options, Scene, Survey
from bopkit.storage.documents import Document

LOOKS_FOR = "rgb/, rgb.mp4 or a RealSense recording"
_READ = ("rgb", "depth", "masks", "mask", poses.POSES_FILE, poses.POSES_FOLDER, poses.CAMERA_POSES_FOLDER)


def is_sequence(folder: Path) -> bool:
    return bool(child(folder, poses.POSES_FILE) or footage_entries(folder))


def recognises(raw: Path) -> bool:
    return bool(find_folders(raw, is_sequence))


def draft(sequences: Sequence[Path]) -> RigDraft:
    return draft_camera_rig(sequences)


def read(raw: Path, survey: Survey, options: Options) -> Capture:
    config = require_config(raw)
    roster = read_sequences(config, is_sequence, LOOKS_FOR, options.dataset)
    sequences, notices = roster.sequences, roster.all_warnings(config)
    boards = [poses.board_for(config, sequence) for sequence in sequences]
    models, warnings = read_objects(config)
    warnings += notices + overlooked_folders(config, is_sequence)
    warnings += [warning for sequence in sequences for warning in _misnamed(sequence.folder)]
    objects = ObjectIndex.of(models)
    takes = []
    for sequence, board in zip(sequences, boards, strict=True):
        read_footage, sightings = footage_reader(config, sequence, survey), None
        if board:
            footage = read_footage()
            locate = partial(_locate_and_keep, board, footage.lens, survey.keep)
            found = survey("Finding the board", locate, [frame.colour for frame in footage.frames])
            sightings = {frame.stem: sighting for frame, sighting in zip(footage.frames, found, strict=True)}
        takes.append(partial(_read_scene, config, objects, sequence, read_footage, sightings))
    about, record = config.about(poses.provenance(boards)), identities_document(roster.identities)
    return Capture(config.values["name"], about, models, takes, warnings=warnings, identities=record)


def _misnamed(folder: Path) -> list[str]:
    """Return a warning about entries such as depths/, which look like an input and are not read."""
    near = {found for name in _READ for found in near_misses(folder, name)}
    names = sorted(name for name in near if name.lower() not in _READ and not name.lower().endswith(VIDEO_SUFFIXES))
    names = sorted(set(names).difference(entry.name for entry in footage_entries(folder)))
    return [f"{folder}: left out {some(names)}; the names that are read are {', '.join(_READ)}"] if names else []


def reference_footage(config: Config, survey: Survey) -> Iterator[tuple[RawSequence, Footage]]:
    for sequence in read_sequences(config, is_sequence, LOOKS_FOR).sequences:
        yield sequence, footage_reader(config, sequence, survey)()


def _locate_and_keep(board: Board, lens: Lens, keep: Callable[[Image], None], colour: Image) -> Document:
    sighting = locate_board(board, lens, colour.pixels())
    keep(lens.undistorted(colour))
    return sighting


def _read_scene(
    config: Config,
    objects: ObjectIndex,
    sequence: RawSequence,
    read_footage: Callable[[], Footage],
    sightings: Mapping[str, Document] | None,
) -> list[Scene]:
    footage = read_footage()
    lens, stems = footage.lens, [frame.stem for frame in footage.frames]
    posed = poses.pose_frames(config, objects, sequence, lens, stems, footage.left_out, sightings)
    frames = [
        _frame(footage, raw, posed.instances[raw.stem], posed.extras.get(raw.stem, {}))
        for raw in footage.frames
        if raw.stem in posed.instances
    ]
    warnings = [*footage.warnings, *posed.warnings]
    return [Scene(sequence.split, sequence.number, sequence.public_name, frames, sequence.conditions, warnings)]


def _frame(footage: Footage, raw: RawFrame, instances: tuple[Instance, ...], pose_extras: Document) -> Frame:
    lens = footage.lens_of(raw)
    images = {"rgb": lens.undistorted(raw.colour)}
    if raw.depth is not None:
        images["depth"] = lens.undistorted(raw.depth, blend=False)
    time = {} if raw.timestamp_ns is None else {"timestamp_ns": raw.timestamp_ns}
    extras = {**poses.stem_extras(raw.stem, raw.im_id), **time, **raw.extras, **pose_extras}
    return Frame(raw.im_id, lens.camera, images, instances, footage.depth_scale, extras=extras)
