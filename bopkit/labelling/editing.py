"""The quick changes to one take. Each is saved as one step to undo, and leaves the carrying for later."""

from collections.abc import Callable

from msgspec.structs import replace

from bopkit.converters.capture.instances.records import (
    UNFIT,
    InstanceRecord,
    KeyFrame,
    Motion,
    SavedClick,
    SequenceLabels,
)
from bopkit.errors import BopkitError
from bopkit.geometry.arrays import Floats
from bopkit.geometry.poses import invert
from bopkit.labelling.identity import share_a_place
from bopkit.labelling.saving import with_edit, with_instance
from bopkit.labelling.state import InstanceState, SuppliedInstance, TakeWatch
from bopkit.registration.icp import snap_to_depth


class TakeEditor:
    """Changes one take.

    The methods that change an instance return its id, which is new if a supplied placement was taken over.
    """

    def __init__(self, watch: TakeWatch) -> None:
        self.watch, self.take, self._file = watch, watch.take, watch.take.file

    def instance(self, instance: int) -> InstanceState:
        for state in self.watch.state().instances:
            if state.id == instance:
                return state
        raise BopkitError(
            f"{self.take.sequence.name} has no instance {instance}", "It may have been deleted meanwhile."
        )

    def pose(self, instance: int, stem: str) -> Floats:
        if (cam_T_model := self.instance(instance).frames[stem].cam_T_model) is None:
            raise BopkitError(f"instance {instance} has no pose in frame {stem}", "Click on it there.")
        return cam_T_model

    def name_of(self, instance: int) -> str:
        return self.take.objects.index.names[self.instance(instance).obj_id]

    def add(self, name: str, stem: str, cam_T_model: Floats, clicks: tuple[SavedClick, ...]) -> int:
        with self._file.locked():
            record = self._keyed(self._new_record(name), stem, cam_T_model, is_exact=False)
            self._file.change(lambda labels: with_instance(labels, record.id, replace(record, clicks=clicks)))
            return record.id

    def set_key(
        self, instance: int, stem: str, cam_T_model: Floats, is_exact: bool, clicks: tuple[SavedClick, ...] = ()
    ) -> int:
        def change(record: InstanceRecord) -> InstanceRecord:
            return replace(self._keyed(record, stem, cam_T_model, is_exact), clicks=record.clicks + clicks)

        with self._file.locked():
            if not (self.take.table and (supplied := self._supplied(instance))):
                return self._change(instance, change)
            edit, present = supplied.edit, self.take.present()
            keys = {} if present.changed_input(edit) else edit.key_frames
            key = self.take.key_frame(edit.object, stem, cam_T_model, is_exact)
            corrected = replace(edit, key_frames=keys | {stem: key}, checks=present.basis(edit.object))
            self._file.change(lambda labels: with_edit(labels, corrected))
            return instance

    def turn(self, instance: int, stem: str, model_T_turned: Floats) -> int:
        """Turn an instance in all its key frames, since a half turn that is wrong in one is wrong throughout."""
        take, state, name = self.take, self.instance(instance), self.name_of(instance)

        def turned(at: str, cam_T_model: Floats) -> Floats:
            pose = cam_T_model @ model_T_turned
            return (
                snap_to_depth(take.objects.prepared(name), take.image(at), pose) if take.is_measurable(name) else pose
            )

        def change(record: InstanceRecord) -> InstanceRecord:
            keys = {at: take.key_frame(name, at, turned(at, pose)) for at, pose in take.key_poses(record).items()}
            return replace(record, key_frames=keys, frames={})

        if state.is_supplied or not (state.is_moving and state.key_frames):
            return self.set_key(instance, stem, turned(stem, self.pose(instance, stem)), is_exact=False)
        return self._change(instance, change)

    def set_motion(self, instance: int, motion: Motion | None) -> int:
        state, name = self.instance(instance), self.name_of(instance)
        if state.is_supplied and self.take.table:
            raise BopkitError(
                f"{self.take.table.name} gives this instance a pose in each frame", "Delete it, and click on it."
            )
        posed = (
            (stem, pose)
            for stem, (pose, verdict, _) in state.frames.items()
            if pose is not None and verdict not in UNFIT
        )
        first = next(posed, None)

        def change(record: InstanceRecord) -> InstanceRecord:
            if state.key_frames or first is None:
                keys = record.key_frames
            else:
                keys = {first[0]: self.take.key_frame(name, *first)}
            is_as_it_was = motion == ("resting" if record.world_T_model else "moving")
            changed = replace(record, motion=motion, key_frames=keys, world_T_model=None, frames={})
            return replace(record, motion=motion) if is_as_it_was or not keys else changed

        return self._change(instance, change)

    def delete(self, instance: int) -> None:
        with self._file.locked():
            self.instance(instance)
            self._file.change(lambda labels: self._without(labels, instance))

    def set_dropped(self, first: str, last: str, is_dropped: bool) -> None:
        start, end = sorted(self.take.rows[stem] for stem in (first, last))
        chosen, stems = set(self.take.stems[start : end + 1]), [*self.take.stems, *self.take.footage.left_out]

        def change(labels: SequenceLabels) -> SequenceLabels:
            dropped = labels.dropped_frames(stems)
            return replace(
                labels, dropped=labels.ranges_of(dropped | chosen if is_dropped else dropped - chosen, stems)
            )

        self._file.change(change)

    def _supplied(self, instance: int) -> SuppliedInstance | None:
        return next((found for found in self.watch.supplied(self._file.read()) if found.id == instance), None)

    def _new_record(self, name: str) -> InstanceRecord:
        free_id = max([0, *(record.id for record in self._file.read().instances)]) + 1
        return InstanceRecord(name, free_id, checks=self.take.present().basis(name))

    def _without(self, labels: SequenceLabels, instance: int) -> SequenceLabels:
        if supplied := self._supplied(instance):
            return with_edit(labels, replace(supplied.edit, is_removed=True, key_frames={}))
        return with_instance(labels, instance, None)

    def _change(self, instance: int, change: Callable[[InstanceRecord], InstanceRecord]) -> int:
        """Change an instance of the file's own, or one that takes the place of a placement in capture.toml."""
        with self._file.locked():
            state, name = self.instance(instance), self.name_of(instance)
            if state.is_supplied:
                placement = tuple(self.take.placed()[state.obj_id].ravel().tolist())
                record = change(replace(self._new_record(name), world_T_model=placement))
            else:
                record = change(next(record for record in self._file.read().instances if record.id == instance))
            self._file.change(lambda labels: with_instance(self._without(labels, instance), record.id, record))
            return record.id

    def _keyed(self, record: InstanceRecord, stem: str, cam_T_model: Floats, is_exact: bool) -> InstanceRecord:
        """Add a key frame, as the latest. On a resting instance, it replaces those that it corrects."""
        take, present, name = self.take, self.take.present(), record.object
        if present.changed_input(record):
            record = InstanceRecord(name, record.id, record.motion)
        keys = {at: key for at, key in record.key_frames.items() if at != stem}
        key = take.key_frame(name, stem, cam_T_model, is_exact)
        checks = replace(present.basis(name), images=record.checks.images)
        if record.world_T_model is None:
            return replace(record, key_frames=keys | {stem: key}, checks=checks)
        world_T_model = None
        if stem in present.cam_T_world:
            world_T_model = invert(present.cam_T_world[stem]) @ cam_T_model
            keys = {} if is_exact else self._uncorrected(record, keys, world_T_model)
        matrix = None if world_T_model is None else take.objects.for_file(name, world_T_model)
        return replace(record, key_frames=keys | {stem: key}, world_T_model=matrix, checks=checks, frames={})

    def _uncorrected(
        self, record: InstanceRecord, keys: dict[str, KeyFrame], world_T_model: Floats
    ) -> dict[str, KeyFrame]:
        """Keep the earlier key frames if the new pose agrees with them, or if it shows that the object was moved."""
        assert record.world_T_model
        model, old = (
            self.take.objects.prepared(record.object),
            self.take.objects.from_file(record.object, record.world_T_model),
        )
        return {} if share_a_place(model, old, world_T_model) and not model.is_same_pose(old, world_T_model) else keys
