"""What a sequence's labels amount to at one moment, for the page and for the summary."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from bopkit.converters.capture.instances.posing import LOST, FramePose, poses_of, unfit_frames
from bopkit.converters.capture.instances.records import InstanceRecord, SequenceLabels, SuppliedEdit
from bopkit.converters.capture.poses import PoseSources, combine_poses
from bopkit.converters.trajectories.estimate import NEEDS_SCALE
from bopkit.geometry.arrays import Floats
from bopkit.labelling.carrying import is_due
from bopkit.labelling.resting import frame_label
from bopkit.labelling.take import Copy, OpenTake
from bopkit.registration.fit import fit_of
from bopkit.storage.executor import Progress
from bopkit.storage.files import InputFile

_MOST_COPIES = 10_000


@dataclass(frozen=True, slots=True)
class InstanceState:
    """One copy of an object, with its pose and fit in every frame. Poses start from the centred model."""

    id: int  # below 0 for one that the user's own files give
    obj_id: int
    is_moving: bool
    is_supplied: bool
    is_pending: bool  # it still has to be carried through the sequence
    key_frames: Sequence[str]
    frames: Mapping[str, FramePose]


@dataclass(frozen=True, slots=True)
class SequenceState:
    frames: Sequence[str]
    has_depth: bool
    camera_path: str | None  # its source, in words
    instances: Sequence[InstanceState]
    dropped: frozenset[str]
    kept: frozenset[str]  # the frames that `convert` writes
    is_pending: bool
    can_undo: bool
    warnings: Sequence[str]


class SuppliedInstance(NamedTuple):
    id: int
    obj_id: int
    edit: SuppliedEdit  # which is empty until the user changes something
    poses: dict[str, Floats]


class TakeWatch:
    """Works out a take's state, and keeps what belongs in no file: the fit of supplied poses, and what is stuck."""

    def __init__(self, take: OpenTake) -> None:
        self.take = take
        self.stuck: list[InstanceRecord | SuppliedEdit] = []  # carrying could not bring them up to date
        self.notes: list[str] = []  # why the last carrying found no path
        self._fits: dict[tuple[int, str, bytes], FramePose] = {}
        self._last: tuple[tuple[object, ...], SequenceState] | None = None

    def due(self, labels: SequenceLabels) -> list[InstanceRecord]:
        return [record for record in labels.instances if record not in self.stuck and is_due(self.take, record)]

    def due_edits(self, labels: SequenceLabels) -> list[SuppliedEdit]:
        return [edit for edit in labels.supplied if edit not in self.stuck and self.take.present().changed_input(edit)]

    def supplied(self, labels: SequenceLabels) -> Iterator[SuppliedInstance]:
        objects = self.take.objects
        edits: dict[Copy, SuppliedEdit] = {
            (objects.index.id_of(edit.object), edit.copy): edit for edit in labels.supplied
        }
        for (obj_id, copy), poses in self.take.supplied().items():
            edit = edits.get((obj_id, copy), SuppliedEdit(objects.index.names[obj_id], copy))
            if not edit.is_removed:
                yield SuppliedInstance(
                    -1 - obj_id * _MOST_COPIES - copy, obj_id, edit, poses | self.take.key_poses(edit)
                )

    def _unmeasured(self, instance: SuppliedInstance) -> list[str]:
        poses = instance.poses if self.take.is_measurable(instance.edit.object) else {}
        return [stem for stem, pose in poses.items() if (instance.obj_id, stem, pose.tobytes()) not in self._fits]

    def measure_supplied(self, progress: Progress) -> None:
        take, instances = self.take, list(self.supplied(self.take.file.read()))
        stems = sorted(
            {stem for instance in instances for stem in self._unmeasured(instance)}, key=take.rows.__getitem__
        )
        for done, (stem, image) in enumerate(zip(stems, take.images(stems, False), strict=True)):
            progress("Measuring the supplied poses", done, len(stems))
            for _, obj_id, edit, poses in instances:
                if stem in poses and take.is_measurable(edit.object):
                    label = frame_label(fit_of(take.objects.prepared(edit.object), image, poses[stem]))
                    self._fits[obj_id, stem, poses[stem].tobytes()] = FramePose(
                        poses[stem], label.fit, label.residual_mm
                    )

    def state(self) -> SequenceState:
        """Return the state, which is the very same object for as long as nothing changes."""
        take = self.take
        labels = take.file.read()
        version = (
            labels,
            take.present(),
            take.table and InputFile.at(take.table),
            len(self._fits),
            len(self.stuck),
            take.file.can_undo,
        )
        if (last := self._last) is None or last[0] != version:
            last = self._last = version, self._state(labels)
        return last[1]

    def _state(self, labels: SequenceLabels) -> SequenceState:
        take, path, due = self.take, self.take.present().path, self.due(labels)
        own = [self._own_state(record, record in due) for record in labels.instances]
        sources = PoseSources(path, take.placed(), labels)
        posed = combine_poses(
            take.config,
            take.objects.index,
            take.sequence,
            take.footage.lens,
            take.stems,
            take.footage.left_out,
            sources,
        )
        instances = [self._supplied_state(instance, posed.instances) for instance in self.supplied(labels)] + own
        kept = frozenset(posed.instances if instances else ()).difference(
            *(unfit_frames(state.frames) for state in own)
        )
        records: list[InstanceRecord | SuppliedEdit] = [*labels.instances, *labels.supplied]
        stuck = [self._stuck_warning(record) for record in records if record in self.stuck]
        notes = [*self.notes, NEEDS_SCALE] if own and not (take.has_depth or path) else []
        return SequenceState(
            take.stems,
            take.has_depth,
            path.source if path else None,
            instances,
            frozenset(labels.dropped_frames(take.stems) & take.rows.keys()),
            kept,
            any(instance.is_pending for instance in instances) or bool(self.due_edits(labels)),
            take.file.can_undo,
            [*take.warnings, *(path.warnings if path else ()), *stuck, *notes],
        )

    def _stuck_warning(self, record: InstanceRecord | SuppliedEdit) -> str:
        cause = self.take.present().changed_input(record) or "no frame with a pose of it lies on a camera path"
        return f"{self.take.file.path}: {record.object} cannot be carried, since {cause}; place it again or delete it"

    def _own_state(self, record: InstanceRecord, is_pending: bool) -> InstanceState:
        take, present = self.take, self.take.present()
        obj_id = take.objects.index.id_of(record.object)
        frames = poses_of(record, take.stems, present.cam_T_world, take.objects.index.source_T_model[obj_id])
        keys = self.take.key_poses(record)
        if present.changed_input(record):
            frames = dict.fromkeys(take.stems, LOST) | {
                stem: FramePose(pose, "doubtful") for stem, pose in keys.items()
            }
        elif present.outdated(record):
            frames |= {stem: FramePose(pose, "unmeasured") for stem, pose in keys.items()}
        is_moving = record.motion == "moving" if record.motion else not record.world_T_model and bool(record.frames)
        return InstanceState(record.id, obj_id, is_moving, False, is_pending, list(keys), frames)

    def _supplied_state(self, instance: SuppliedInstance, kept: Mapping[str, object]) -> InstanceState:
        frames = {stem: FramePose(None, "unseen") if stem in kept else LOST for stem in self.take.stems}
        for stem, pose in instance.poses.items():
            frames[stem] = self._fits.get((instance.obj_id, stem, pose.tobytes()), FramePose(pose, "unmeasured"))
        keys, is_pending = list(self.take.key_poses(instance.edit)), bool(self._unmeasured(instance))
        return InstanceState(instance.id, instance.obj_id, bool(self.take.table), True, is_pending, keys, frames)
