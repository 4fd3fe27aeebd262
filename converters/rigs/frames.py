"""The `frames` rig: each sequence is a folder of images, a video or a recording, and becomes one scene."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from bopkit.converters.capture import poses
from bopkit.converters.capture.calibrations import contradictions, copied_files
from bopkit.converters.capture.config import Config, require_config
from bopkit.converters.capture.drafts import RigDraft, draft_camera_rig
from bopkit.converters.capture.exclusions import require_strided, stepped_over
from bopkit.converters.capture.footage import Footage, RawFrame
from bopkit.converters.capture.footage.entries import colour_stems, has_rgb
from bopkit.converters.capture.footage.sources import footage_entries, footage_reader, main_sensor
from bopkit.converters.capture.further_cameras import (
    FurtherCamera,
    further_cameras,
    pose_further_camera,
    undeclared_hint,
)
from bopkit.converters.capture.identities import identities_document
from bopkit.converters.capture.instances.file import labels_file
from bopkit.converters.capture.objects import ObjectIndex, read_objects
from bopkit.converters.capture.sequences import (
    SEQUENCES_FILE,
    RawSequence,
    Roster,
    find_folders,
    named_sequences,
    read_sequences,
)
from bopkit.converters.capture.shared_placements import SourcedTake, check_shared_placements
from bopkit.converters.capture.supplied.reading import supplied_poses
from bopkit.converters.capture.supplied.table import POSES_FILE
from bopkit.converters.capture.unused import overlooked_folders, unused_in_sequence
from bopkit.converters.listing import child, fold
from bopkit.converters.recordings.layouts import recording_at
from bopkit.converters.rigs.realsense.footage import find_recording
from bopkit.converters.trajectories.path import CameraPath
from bopkit.converters.trajectories.sources import read_camera_path
from bopkit.errors import some
from bopkit.model import Capture, Frame, Instance, MaskSlot, ObjectModel, Options, Scene, Survey
from bopkit.storage.documents import Document
from bopkit.storage.files import StrPath

LOOKS_FOR = "rgb/, color/, rgb.mp4, a recording or the like"


def is_sequence(folder: Path) -> bool:
    return bool(child(folder, POSES_FILE) or footage_entries(folder))


def recognises(raw: Path) -> bool:
    return bool(find_folders(raw, is_sequence))


def draft(sequences: Sequence[Path]) -> RigDraft:
    return draft_camera_rig(sequences)


def read(raw: Path, survey: Survey, options: Options) -> Capture:
    config = require_config(raw)
    is_taken = _sequence_test(config, options.dataset)
    roster = _read_roster(config, is_taken, options.dataset)
    sequences, notices = roster.sequences, roster.all_warnings(config)
    for sequence in sequences:
        poses.require_poses(config, sequence)
    models, warnings = read_objects(config)
    passed_over = [folder.name for folder in find_folders(raw, is_sequence) if not is_taken(folder)]
    hint = f"; to convert {some(passed_over)} too, add a row to {SEQUENCES_FILE}, as `bopkit init` does"
    calibrations = copied_files(config, config.folder, [sequence.name for sequence in sequences])
    warnings += notices + overlooked_folders(config, is_taken, hint if passed_over else "", calibrations)
    objects = ObjectIndex.of(models)
    sourced = [_read_sources(config, models, sequence, survey, options.stride) for sequence in sequences]
    warnings += check_shared_placements(config, models, sourced)
    read_scene = partial(_read_scene, config, objects, is_taken, options.stride)
    takes = [partial(read_scene, take, list(further_cameras(config, take.sequence, survey))) for take in sourced]
    about, record = (
        poses.describe_capture(config, [take.sources for take in sourced]),
        identities_document(roster.identities),
    )
    return Capture(config.values["name"], about, models, takes, warnings=warnings, identities=record, is_strided=True)


def _is_plain(folder: Path) -> bool:
    return bool(has_rgb(folder) or child(folder, POSES_FILE) or find_recording(folder))


def _sequence_test(config: Config, dataset: Path | None) -> Callable[[Path], bool]:
    """Beside sequences with rgb/ or poses.csv, a folder in another style is one only if the user has named it.

    It may as well hold a calibration or another tool's copy, which must neither be published nor take a scene id.
    """
    folders = find_folders(config.folder, is_sequence)
    others = [folder for folder in folders if not _is_plain(folder)]
    if not others or all(folder in others or recording_at(folder) for folder in folders):
        return is_sequence
    named = named_sequences(config, dataset).union(map(fold, config.section("cameras")))
    aside = {folder.resolve() for folder in others if not (fold(folder.name) in named or labels_file(folder).exists())}
    return partial(_is_sequence_besides, tuple(sorted(aside)))


def _is_sequence_besides(aside: Collection[Path], folder: Path) -> bool:
    return folder.resolve() not in aside and is_sequence(folder)


def _read_roster(config: Config, is_taken: Callable[[Path], bool], dataset: Path | None) -> Roster:
    def stems_in(folder: Path) -> Collection[str]:
        return colour_stems(folder, main_sensor(config, folder))

    roster = read_sequences(config, is_taken, LOOKS_FOR, dataset, stems_in)
    return roster._replace(sequences=[replace(row, sensor=main_sensor(config, row.folder)) for row in roster.sequences])


def _read_sources(
    config: Config, models: Sequence[ObjectModel], sequence: RawSequence, survey: Survey, stride: int
) -> SourcedTake:
    # Saved labels and the files of a camera's path are checked against all frames. Other poses need only those kept.
    is_on_board = bool(poses.board_for(config, sequence))
    needs_all = labels_file(sequence.folder).exists() or not (is_on_board or supplied_poses(sequence.folder))
    sequence = replace(sequence, stride=stride)

    def read_path(footage: Footage) -> CameraPath | None:
        skipped = stepped_over(footage.stems, 1 if needs_all else stride)
        frames = [frame for frame in footage.frames if frame.stem not in skipped]
        require_strided(frames, sequence.folder)
        return read_camera_path(
            config, sequence, replace(footage, frames=frames, left_out=footage.left_out | skipped), survey
        )

    read_footage = footage_reader(config, sequence, survey)
    return SourcedTake(sequence, read_footage, poses.find_sources(config, models, sequence, read_footage, read_path))


def reference_footage(config: Config, survey: Survey) -> Iterator[tuple[RawSequence, Footage]]:
    for sequence in _read_roster(config, _sequence_test(config, None), None).sequences:
        yield sequence, footage_reader(config, sequence, survey)()


def _read_scene(
    config: Config,
    objects: ObjectIndex,
    is_taken: Callable[[Path], bool],
    stride: int,
    take: SourcedTake,
    further: Sequence[FurtherCamera],
) -> list[Scene]:
    sequence, main, sources = take.sequence, take.read_footage(), take.sources
    lenses = {frame.stem: main.lens_of(frame) for frame in main.frames}
    main_poses = poses.pose_frames(config, objects, sequence, main.lens, list(lenses), main.left_out, sources, lenses)
    cameras = [(sequence, main, main_poses)]
    cameras += [
        (camera.sequence, *pose_further_camera(config, objects, camera, main, main_poses, sources))
        for camera in further
    ]
    skipped = stepped_over(main.stems, stride)
    im_ids = {frame.im_id for frame in main.frames if frame.stem not in skipped}
    frames = [
        _frame(own, footage, raw, posed.instances[raw.stem], posed.extras.get(raw.stem, {}))
        for own, footage, posed in cameras
        for raw in footage.frames
        if raw.stem in posed.instances and raw.im_id in im_ids
    ]
    require_strided(frames, sequence.folder)
    warnings = [warning for _, footage, posed in cameras for warning in (*footage.warnings, *posed.warnings)]
    warnings += _unused(config, is_taken, sources, [(own, footage) for own, footage, _ in cameras])
    return [Scene(sequence.split, sequence.number, sequence.public_name, frames, sequence.conditions, warnings)]


def _unused(
    config: Config,
    is_taken: Callable[[Path], bool],
    sources: poses.PoseSources,
    cameras: Sequence[tuple[RawSequence, Footage]],
) -> list[str]:
    main, _ = cameras[0]
    used: list[StrPath | None] = [*copied_files(config, main.folder, [main.name])]
    for sequence, footage in cameras:
        used += [*(footage.used or footage_entries(main.folder)), *poses.label_entries(sequence, sources)]
    unused = unused_in_sequence(config, main.folder, used, is_taken, undeclared_hint(config, main))
    return unused + contradictions(config, main.folder, main.name)


def _frame(
    sequence: RawSequence, footage: Footage, raw: RawFrame, instances: tuple[Instance, ...], pose_extras: Document
) -> Frame:
    lens = footage.lens_of(raw)
    images = {"rgb": lens.undistorted(raw.colour)}
    if raw.depth is not None:
        images["depth"] = lens.undistorted(raw.depth, blend=False)
    time = {} if raw.timestamp_ns is None else {"timestamp_ns": raw.timestamp_ns}
    extras = {**poses.stem_extras(raw.stem, raw.im_id), **time, **raw.extras, **pose_extras}
    sensor = sequence.sensor
    slot = MaskSlot(sequence.folder, sensor, raw.stem, raw.colour, lens.camera, lens.distortion)
    return Frame(raw.im_id, lens.camera, images, instances, footage.depth_scale, sensor, extras=extras, mask_slot=slot)
