"""Giving a sequence's frames their poses and masks: those that the user supplies, and those that `label` saved."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from bopkit.converters.capture.config import Config
from bopkit.converters.capture.exclusions import EXCLUDE_FILE
from bopkit.converters.capture.footage import Footage, Lens
from bopkit.converters.capture.footage.entries import find_camera_files
from bopkit.converters.capture.gaps import unlabelled_frames
from bopkit.converters.capture.instances.checks import PresentTake
from bopkit.converters.capture.instances.file import INSTANCES_FILE, labels_file, read_labels
from bopkit.converters.capture.instances.posing import LabelAccount, describe_labels, poses_of, unfit_frames
from bopkit.converters.capture.instances.records import SequenceLabels, as_transform
from bopkit.converters.capture.masks.own import attach_masks
from bopkit.converters.capture.objects import ObjectIndex, named_objects
from bopkit.converters.capture.sequences import SEQUENCES_FILE, RawSequence
from bopkit.converters.capture.supplied import placements
from bopkit.converters.capture.supplied.matrices import ABSENT_SUFFIX, POSES_FOLDER
from bopkit.converters.capture.supplied.reading import (
    SequencePoses,
    by_copy,
    placed_in_frames,
    read_supplied,
    supplied_poses,
)
from bopkit.converters.capture.supplied.table import NO_OBJECT_HINT, POSES_FILE
from bopkit.converters.formats.matrices import MATRIX_SUFFIXES
from bopkit.converters.listing import child
from bopkit.converters.rigs.board.detection import Board, read_board
from bopkit.converters.trajectories.board import NoBoardError
from bopkit.converters.trajectories.path import CameraPath
from bopkit.converters.trajectories.pose_files import CAMERA_POSES_FOLDER, SUPPLIED
from bopkit.converters.trajectories.saved import PATH_FILE
from bopkit.converters.trajectories.sources import follows_board, has_camera_path, path_files
from bopkit.errors import DataError, counted, some
from bopkit.geometry.arrays import Floats
from bopkit.model import Instance, ObjectModel
from bopkit.storage.documents import Document

PathReader = Callable[[Footage], CameraPath | None]


@dataclass(frozen=True, slots=True)
class PoseSources:
    """What a sequence's poses are made of, besides poses.csv or poses/, which a worker reads for itself."""

    path: CameraPath | None = None
    placed: Mapping[int, Floats] = field(default_factory=dict)  # world_T_source from capture.toml, by object
    labels: SequenceLabels = field(default_factory=SequenceLabels)
    origin: str | None = SUPPLIED  # of the poses that `label` did not make
    account: LabelAccount | None = None


def stem_extras(stem: str, im_id: int) -> dict[str, Any]:
    return {} if stem == str(im_id) else {"frame": stem}


def board_for(config: Config, sequence: RawSequence) -> Board | None:
    """Return the board that a sequence's poses are measured from."""
    return read_board(config) if not supplied_poses(sequence.folder) and follows_board(config, sequence) else None


def require_poses(config: Config, sequence: RawSequence) -> None:
    """Refuse, before any image is read, a sequence that has nothing to take poses from."""
    if not (
        supplied_poses(sequence.folder) or has_camera_path(config, sequence) or labels_file(sequence.folder).exists()
    ):
        raise _without_poses(config, sequence)


def _without_poses(config: Config, sequence: RawSequence) -> DataError:
    hint = f"{placements.label_hint(config)} Or add it, poses/ or camera_poses/, or a [board] to capture.toml."
    return DataError(f"there is no {POSES_FILE}, and nothing is labelled", f"{hint} {NO_OBJECT_HINT}", sequence.folder)


def find_sources(
    config: Config,
    models: Sequence[ObjectModel],
    sequence: RawSequence,
    read_footage: Callable[[], Footage],
    read_path: PathReader,
) -> PoseSources:
    """Read a sequence's path and labels, and refuse labels that no longer hold for it."""
    objects, labels = ObjectIndex.of(models), read_labels(sequence.folder, models)
    is_supplied, is_labelled = bool(supplied_poses(sequence.folder)), labels != SequenceLabels()
    if is_supplied and not is_labelled:
        return PoseSources()
    footage = read_footage()
    is_any_resting = any(record.world_T_model for record in labels.instances)
    try:
        path = read_path(footage) if is_any_resting or not is_supplied else None
    except NoBoardError:
        if is_any_resting or not labels.instances:
            raise
        path = None  # tracked instances need none
    placed = {}
    if path and not is_supplied and (key := placements.placement_key(path)):
        read = placements.read_placements if labels.instances else placements.require_placements
        removed = {objects.id_of(edit.object) for edit in labels.supplied if edit.is_removed}
        placed = {
            obj_id: pose for obj_id, pose in read(config, objects, sequence, key).items() if obj_id not in removed
        }
    if not (is_supplied or placed or labels.instances):
        raise _without_poses(config, sequence)
    origin = SUPPLIED if is_supplied else path.source if path and placed else None
    if not is_labelled:
        return PoseSources(path, placed, labels, origin)
    take = PresentTake(models, footage, path)
    _require_current(config, sequence, labels, take)
    if not is_supplied:
        _require_named_objects(config, objects, sequence, labels, placed)
    return PoseSources(path, placed, labels, origin, _account(labels, take, is_any_resting))


def _require_current(config: Config, sequence: RawSequence, labels: SequenceLabels, take: PresentTake) -> None:
    causes = {f"instance {record.id} ({record.object})": take.outdated(record) for record in labels.instances}
    causes |= {f"the correction of {edit.object}": take.changed_input(edit) for edit in labels.supplied}
    for place, cause in causes.items():
        if cause:
            hint = f"`bopkit label {config.folder}` brings it up to date."
            raise DataError(cause, hint, labels_file(sequence.folder), place)


def _require_named_objects(
    config: Config, objects: ObjectIndex, sequence: RawSequence, labels: SequenceLabels, placed: Collection[int]
) -> None:
    """Refuse a sequence that shows an object without a pose, which would be learnt as background."""
    labelled = {record.object for record in labels.instances}.union(objects.names[obj_id] for obj_id in placed)
    named = (objects.names[obj_id] for obj_id in named_objects(config, objects, sequence))
    if lacking := [name for name in named if name not in labelled]:
        cause = f"{SEQUENCES_FILE} says that this sequence shows {some(lacking)}, which is not placed in it"
        raise DataError(cause, placements.label_hint(config), labels_file(sequence.folder))


def _account(labels: SequenceLabels, take: PresentTake, uses_path: bool) -> LabelAccount:
    tracks = [poses_of(record, take.frames, take.cam_T_world, np.eye(4)) for record in labels.instances]
    dropped = labels.dropped_frames(take.frames) & take.frames.keys()
    gone = dropped.union(*map(unfit_frames, tracks))
    residuals_mm = [pose.residual_mm for track in tracks for stem, pose in track.items() if stem not in gone]
    measured_mm = np.array([residual_mm for residual_mm in residuals_mm if residual_mm is not None])
    source = take.path.source if take.path and uses_path else None
    return LabelAccount(labels, source, len(take.frames), len(dropped), len(gone - dropped), measured_mm)


def describe_capture(config: Config, sources: Sequence[PoseSources]) -> Document:
    """Describe the capture for dataset_info.json, with how its poses were made."""
    origins = sorted({source.origin for source in sources if source.origin}, key=lambda way: (way != SUPPLIED, way))
    about = config.about(", or ".join(origins))
    if not (accounts := [source.account for source in sources if source.account]):
        return about
    words, figures = describe_labels(accounts)
    poses = "; ".join(filter(None, [about["labels"]["poses"].rstrip("."), words]))
    return {**about, "labels": {**about["labels"], "poses": poses, "labelling": figures}}


def pose_frames(
    config: Config,
    objects: ObjectIndex,
    sequence: RawSequence,
    lens: Lens,
    stems: Sequence[str],
    excluded: frozenset[str],
    sources: PoseSources,
    lenses: Mapping[str, Lens] | None = None,
) -> SequencePoses:
    """Find the poses and masks of the frames that are not `excluded`. `lenses` has those that differ from `lens`."""
    posed = combine_poses(config, objects, sequence, lens, stems, excluded, sources)
    if not posed.instances:
        path, hint = supplied_poses(sequence.folder), "Add them, or declare them absent."
        if sources.account or not path:
            path, hint = labels_file(sequence.folder), f"`bopkit label {config.folder}` shows where a click is needed."
        raise DataError("every frame lacks the pose of some object", hint, path)
    add_masks(posed, sequence, excluded.union(stems), lambda stem: (lenses or {}).get(stem, lens))
    return posed


def add_masks(
    posed: SequencePoses, sequence: RawSequence, stems: Collection[str], lens_of: Callable[[str], Lens]
) -> None:
    """Give the instances the masks that their camera has. `stems` has the frames that are left out too."""
    if files := find_camera_files(sequence.folder, sequence.sensor).masks:
        posed.instances.update(attach_masks(files, posed.instances, stems, lens_of))


def label_entries(sequence: RawSequence, sources: PoseSources) -> list[Path | None]:
    """List the files and folders that say which frames of a sequence's camera are kept, and with which labels."""
    folder, masks = sequence.folder, find_camera_files(sequence.folder, sequence.sensor).masks
    entries = [labels_file(folder), child(folder, EXCLUDE_FILE), child(folder, PATH_FILE), supplied_poses(folder)]
    entries += path_files(folder) if sources.path else ()
    for entry in filter(None, list(entries)):
        if entry.name.lower() in (POSES_FOLDER, CAMERA_POSES_FOLDER):
            entries.remove(entry)
            entries += (path for path in entry.rglob("*") if path.suffix.lower() in (*MATRIX_SUFFIXES, ABSENT_SUFFIX))
    return entries + list(masks.paths() if masks else ())


def combine_poses(
    config: Config,
    objects: ObjectIndex,
    sequence: RawSequence,
    lens: Lens,
    stems: Sequence[str],
    excluded: frozenset[str],
    sources: PoseSources,
) -> SequencePoses:
    """Decide which frames go into the dataset, and with which poses."""
    path, labels, file = sources.path, sources.labels, sequence.folder / INSTANCES_FILE
    cam_T_world = path.cam_T_world if path else {}
    if table := supplied_poses(sequence.folder):
        posed = read_supplied(config, objects, sequence, table, stems, excluded)
    elif sources.placed:
        posed = SequencePoses(placed_in_frames(objects, sources.placed, cam_T_world))
    else:
        posed = SequencePoses(dict.fromkeys(stems, ()))
    apply_edits(posed.instances, labels, objects, stems)
    if table:
        _leave_out_gaps(posed, table, stems, lens, objects)
    for stem in labels.dropped_frames(stems) if labels.dropped else ():
        posed.instances.pop(stem, None)
    for record in labels.instances:
        obj_id = objects.id_of(record.object)
        poses = poses_of(record, posed.instances, cam_T_world, objects.source_T_model[obj_id])
        if unfit := unfit_frames(poses):
            cause = f"left out {counted(len(unfit), 'frame')} in which instance {record.id} ({record.object}) is"
            posed.warnings.append(
                f"{file}: {cause} lost, doubtful or not yet followed ({some(unfit)}); `bopkit label` shows them"
            )
        for stem in unfit:
            del posed.instances[stem], poses[stem]
        for stem, (cam_T_model, _, _) in poses.items():
            if cam_T_model is not None:
                posed.instances[stem] += (Instance(obj_id, cam_T_model),)
    if path:
        posed.extras.update({stem: path.camera_entries(stem) for stem in posed.instances if stem in cam_T_world})
        if sources.placed or any(record.world_T_model for record in labels.instances):
            posed.warnings.extend(path.warnings)
    return posed


def apply_edits(
    instances: dict[str, tuple[Instance, ...]], labels: SequenceLabels, objects: ObjectIndex, stems: Sequence[str]
) -> None:
    """Remove and correct supplied instances as the user did in `label`."""
    edits = {(objects.id_of(edit.object), edit.copy): edit for edit in labels.supplied}
    for stem in stems if edits else ():
        in_frame = dict(by_copy(instances.get(stem, ())))
        for (obj_id, copy), edit in edits.items():
            if edit.is_removed:
                in_frame.pop((obj_id, copy), None)
            elif key := edit.key_frames.get(stem):
                in_frame[obj_id, copy] = Instance(
                    obj_id, as_transform(key.cam_T_model) @ objects.source_T_model[obj_id]
                )
        if in_frame or stem in instances:
            instances[stem] = tuple(in_frame.values())


def _leave_out_gaps(posed: SequencePoses, source: Path, stems: Sequence[str], lens: Lens, objects: ObjectIndex) -> None:
    """Drop the frames in which an object has no pose, since it would be learnt as background."""
    frames = {stem: posed.instances[stem] for stem in stems if stem in posed.instances}
    for obj_id, lost in unlabelled_frames(frames, lens.camera, posed.absences).items():
        name, is_table = objects.names[obj_id], source.name.lower() == POSES_FILE
        way = f"the row {lost[0]},no {name}" if is_table else f"an empty {lost[0]}{ABSENT_SUFFIX} beside its poses"
        cause = f"left out {counted(len(lost), 'frame')} in which the track of {name} has a gap ({some(lost)})"
        posed.warnings.append(f"{source}: {cause}; {way} says that it is really absent")
        for stem in lost:
            posed.instances.pop(stem, None)
