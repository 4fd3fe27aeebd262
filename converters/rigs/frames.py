"""The `frames` rig: each sequence is a folder of images, a video or a recording, and becomes one scene."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from bopkit.converters.capture import poses
from bopkit.converters.capture.config import Config, require_config
from bopkit.converters.capture.drafts import RigDraft, draft_camera_rig
from bopkit.converters.capture.footage import Footage, Lens, depth_paths, find_video, read_image_folders, survey_depth
from bopkit.converters.capture.identities import identities_document
from bopkit.converters.capture.objects import ObjectIndex, read_objects
from bopkit.converters.capture.sequences import (
    RawSequence,
    find_folders,
    overlooked_folders,
    read_excluded,
    read_sequences,
)
from bopkit.converters.formats.video import VIDEO_SUFFIXES, Video, measure_video
from bopkit.converters.listing import child, near_misses
from bopkit.converters.rigs.board.detection import Board, locate_board
from bopkit.converters.rigs.realsense.footage import find_recording, read_recording
from bopkit.errors import DataError, some
from bopkit.model import Capture, Frame, Image, Options, Scene, Survey
from bopkit.storage.documents import Document
from bopkit.storage.files import InputFile

LOOKS_FOR = "rgb/, rgb.mp4 or a RealSense recording"
_READ = ("rgb", "depth", "masks", "mask", poses.POSES_FILE, poses.POSES_FOLDER, poses.CAMERA_POSES_FOLDER)


def is_sequence(folder: Path) -> bool:
    return bool(child(folder, "rgb") or child(folder, poses.POSES_FILE) or find_recording(folder) or find_video(folder))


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
        read_footage, sightings = _footage_reader(config, sequence, survey), None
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
    if recording := find_recording(folder):
        names = [name for name in names if name != recording.name]
    return [f"{folder}: left out {some(names)}; the names that are read are {', '.join(_READ)}"] if names else []


def reference_footage(config: Config, survey: Survey) -> Iterator[tuple[RawSequence, Footage]]:
    for sequence in read_sequences(config, is_sequence, LOOKS_FOR).sequences:
        yield sequence, _footage_reader(config, sequence, survey)()


def _footage_reader(config: Config, sequence: RawSequence, survey: Survey) -> Callable[[], Footage]:
    excluded = read_excluded(sequence.folder)
    if recording := find_recording(sequence.folder):
        if child(sequence.folder, "rgb"):
            raise DataError(f"there is both rgb/ and {recording.name}", "Keep one of them here.", sequence.folder)
        read_all = partial(read_recording, config, sequence, recording)
    else:
        encoding = survey_depth(config, list(depth_paths(child(sequence.folder, "depth")).values()), survey)
        video = _survey_video(config, sequence, survey)
        read_all = partial(read_image_folders, config, sequence, encoding, excluded, video)
    return partial(_without_excluded, sequence, excluded, read_all)


def _survey_video(config: Config, sequence: RawSequence, survey: Survey) -> Video | None:
    """Measure the video, unless there is rgb/, which often holds frames that were picked from it by hand."""
    path = None if child(sequence.folder, "rgb") else find_video(sequence.folder)
    if path is None:
        return None
    file = InputFile.at(path)
    (measure,) = survey("Counting frames", measure_video, [file])
    return Video.of(file, measure, config.camera_section(sequence.name).get("exif_orientation"))


def _without_excluded(sequence: RawSequence, excluded: frozenset[str], read_all: Callable[[], Footage]) -> Footage:
    footage = read_all()
    kept = [frame for frame in footage.frames if frame.stem not in excluded]
    if not kept:
        raise DataError("there is no frame left to convert", "Shorten exclude.txt.", sequence.folder)
    idle = poses.idle_exclusions(
        sequence.folder, excluded, footage.left_out.union(frame.stem for frame in footage.frames)
    )
    return replace(footage, frames=kept, warnings=[*footage.warnings, *idle], left_out=footage.left_out | excluded)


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
    frames = []
    for stem, im_id, colour, depth, extras in footage.frames:
        if stem in posed.instances:
            images = {"rgb": lens.undistorted(colour)}
            if depth is not None:
                images["depth"] = lens.undistorted(depth, blend=False)
            extras = {**poses.stem_extras(stem, im_id), **extras, **posed.extras.get(stem, {})}
            frames.append(Frame(im_id, lens.camera, images, posed.instances[stem], footage.depth_scale, extras=extras))
    warnings = [*footage.warnings, *posed.warnings]
    return [Scene(sequence.split, sequence.number, sequence.public_name, frames, sequence.conditions, warnings)]
