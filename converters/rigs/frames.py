"""The `frames` rig: each sequence is a folder of images, a video or a recording, and becomes one scene."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

from bopkit.converters.capture import poses
from bopkit.converters.capture.config import Config, require_config
from bopkit.converters.capture.drafts import RigDraft, draft_camera_rig
from bopkit.converters.capture.footage import Footage, RawFrame
from bopkit.converters.capture.footage.sources import footage_entries, footage_reader
from bopkit.converters.capture.identities import identities_document
from bopkit.converters.capture.instances.file import INSTANCES_FILE
from bopkit.converters.capture.objects import ObjectIndex, read_objects
from bopkit.converters.capture.sequences import (
    RawSequence,
    find_folders,
    overlooked_folders,
    read_sequences,
)
from bopkit.converters.capture.shared_placements import SourcedTake, check_shared_placements
from bopkit.converters.capture.supplied.matrices import POSES_FOLDER
from bopkit.converters.capture.supplied.table import POSES_FILE
from bopkit.converters.formats.video import VIDEO_SUFFIXES
from bopkit.converters.listing import child, near_misses
from bopkit.converters.trajectories.pose_files import CAMERA_POSES_FOLDER
from bopkit.converters.trajectories.saved import PATH_FILE
from bopkit.converters.trajectories.sources import read_camera_path
from bopkit.errors import some
from bopkit.model import Capture, Frame, Instance, Options, Scene, Survey
from bopkit.storage.documents import Document

LOOKS_FOR = "rgb/, rgb.mp4 or a RealSense recording"
_READ = ("rgb", "depth", "masks", "mask", POSES_FILE, POSES_FOLDER, CAMERA_POSES_FOLDER, INSTANCES_FILE, PATH_FILE)


def is_sequence(folder: Path) -> bool:
    return bool(child(folder, POSES_FILE) or footage_entries(folder))


def recognises(raw: Path) -> bool:
    return bool(find_folders(raw, is_sequence))


def draft(sequences: Sequence[Path]) -> RigDraft:
    return draft_camera_rig(sequences)


def read(raw: Path, survey: Survey, options: Options) -> Capture:
    config = require_config(raw)
    roster = read_sequences(config, is_sequence, LOOKS_FOR, options.dataset)
    sequences, notices = roster.sequences, roster.all_warnings(config)
    for sequence in sequences:
        poses.require_poses(config, sequence)
    models, warnings = read_objects(config)
    warnings += notices + overlooked_folders(config, is_sequence)
    warnings += [warning for sequence in sequences for warning in _misnamed(sequence.folder)]
    objects = ObjectIndex.of(models)
    sourced = []
    for sequence in sequences:
        read_footage, read_path = (
            footage_reader(config, sequence, survey),
            partial(read_camera_path, config, sequence, survey=survey),
        )
        sourced.append(
            SourcedTake(sequence, read_footage, poses.find_sources(config, models, sequence, read_footage, read_path))
        )
    warnings += check_shared_placements(config, models, sourced)
    takes = [partial(_read_scene, config, objects, *take) for take in sourced]
    about, record = (
        poses.describe_capture(config, [take.sources for take in sourced]),
        identities_document(roster.identities),
    )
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


def _read_scene(
    config: Config,
    objects: ObjectIndex,
    sequence: RawSequence,
    read_footage: Callable[[], Footage],
    sources: poses.PoseSources,
) -> list[Scene]:
    footage = read_footage()
    lens, stems = footage.lens, [frame.stem for frame in footage.frames]
    posed = poses.pose_frames(config, objects, sequence, lens, stems, footage.left_out, sources)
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
