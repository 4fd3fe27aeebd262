"""`LabelSession`, which has every action of `bopkit label` as a method."""

from collections import deque
from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from pathlib import Path
from threading import Lock

import numpy as np
from msgspec.structs import replace
from numpy.typing import ArrayLike

from bopkit.converters.capture.config import require_config
from bopkit.converters.capture.instances.records import Motion, SavedClick, SequenceLabels
from bopkit.converters.capture.objects import read_objects
from bopkit.converters.capture.poses import board_for
from bopkit.converters.capture.supplied.placements import IN_WORLD, ON_BOARD, read_placements
from bopkit.converters.listing import fold
from bopkit.converters.registry import load_rig
from bopkit.converters.survey import DirectSurvey
from bopkit.converters.trajectories.sources import has_camera_path
from bopkit.errors import BopkitError, require_known
from bopkit.geometry.arrays import Floats
from bopkit.geometry.poses import invert, is_rotation
from bopkit.labelling.carrying import carried, refitted_keys
from bopkit.labelling.editing import TakeEditor
from bopkit.labelling.identity import is_hit, same_instance
from bopkit.labelling.objects import PreparedObjects
from bopkit.labelling.saving import with_edit, with_instance
from bopkit.labelling.state import InstanceState, SequenceState, TakeWatch
from bopkit.labelling.take import OpenTake
from bopkit.registration.flips import flips
from bopkit.registration.icp import made_rigid, snap_to_depth
from bopkit.registration.rgbd import RgbdImage
from bopkit.registration.search import Proposal, propose
from bopkit.storage.executor import Progress
from bopkit.storage.files import StrPath

Pixel = tuple[float, float]


class LabelSession:
    """A raw capture that is open for labelling, from any number of threads.

    Sequences and frames go by name. Poses are (4, 4), in millimetres, and start from the centred `objects`. Pixels are
    (x, y) in the undistorted `image`. Each change is saved before its method returns, and `carry` does the slow rest.
    """

    def __init__(self, raw: StrPath, progress: Progress | None = None) -> None:
        self.root = Path(raw)
        config, survey = require_config(self.root), DirectSurvey(progress)
        if config.values["rig"] == "ego":
            raise config.error("rig", "the ego rig takes its poses from motion capture", "Label frames or a sweep.")
        models, self.warnings = read_objects(config)
        self._prepared = PreparedObjects(models)
        self.objects = self._prepared.models
        self._editors = {
            sequence.name: TakeEditor(TakeWatch(OpenTake(config, self._prepared, sequence, footage, survey)))
            for sequence, footage in load_rig(config.values["rig"]).reference_footage(config, survey)
        }
        self.sequences = list(self._editors)
        self._turns: dict[tuple[str, int], deque[Floats]] = {}
        self._carrying = Lock()

    def take(self, sequence: str) -> OpenTake:
        return self._editor(sequence).take

    def frames(self, sequence: str) -> Sequence[str]:
        return self.take(sequence).stems

    def image(self, sequence: str, frame: str) -> RgbdImage:
        take = self.take(sequence)
        return take.image(take.stem(frame))

    def state(self, sequence: str) -> SequenceState:
        return self._editor(sequence).watch.state()

    def is_labelled(self, sequence: str) -> bool:
        """Tell, without reading any image, whether a sequence has an instance of its own or a supplied one."""
        take = self.take(sequence)
        key = ON_BOARD if board_for(take.config, take.sequence) else IN_WORLD
        is_placed = has_camera_path(take.config, take.sequence) and read_placements(
            take.config, self._prepared.index, take.sequence, key
        )
        return bool(take.table or is_placed or take.file.read().instances)

    def warm_up(self) -> None:
        """Prepare the meshes and compile the loops, so that the first click is as quick as any."""
        for model in self.objects.values():
            prepared = self._prepared.prepared(model.name)
        for take in [take for take in map(self.take, self.sequences) if take.has_depth][:1]:
            image = take.image(take.stems[0])
            propose(prepared, image, (image.camera.width // 2, image.camera.height // 2), 1)

    def propose(self, sequence: str, frame: str, obj_id: int, click_px: Pixel, count: int = 3) -> list[Proposal]:
        """Find distinct poses of the object under a click, the best first."""
        take, name = self.take(sequence), self._name(obj_id)
        stem = take.stem(frame)
        if not take.is_measurable(name):
            raise BopkitError(f"there is no depth of {name} to fit a click to", "Place it by point pairs on the page.")
        image, others = take.image(stem), []
        for instance in self.state(sequence).instances:
            model, (pose, verdict, _) = self._prepared.prepared(self._name(instance.obj_id)), instance.frames[stem]
            is_trusted = verdict == "good" or (verdict == "unmeasured" and not instance.is_supplied)
            if pose is not None and is_trusted and not is_hit(model, image, pose, click_px):
                others.append((model, pose))
        return propose(self._prepared.prepared(name), image, click_px, count, others)

    def copies(self, sequence: str, obj_id: int) -> list[InstanceState]:
        return [instance for instance in self.state(sequence).instances if instance.obj_id == obj_id]

    def accept(
        self,
        sequence: str,
        frame: str,
        obj_id: int,
        cam_T_model: ArrayLike,
        click_px: Pixel | None = None,
        instance: int | None = None,
    ) -> int:
        """Save a key frame of `instance`, or of the one that the pose belongs to, or of a new one, and give its id."""
        editor, name, pose = self._editor(sequence), self._name(obj_id), _rigid_pose(cam_T_model)
        stem = editor.take.stem(frame)
        clicks = () if click_px is None else (SavedClick(stem, *(round(float(value), 2) for value in click_px)),)
        if instance is None:
            instance = same_instance(editor.take, self.copies(sequence, obj_id), name, stem, pose)
        if instance is None:
            return editor.add(name, stem, pose, clicks)
        if editor.name_of(instance) != name:
            raise BopkitError(f"instance {instance} is not a {name}", "Choose its own object.")
        return editor.set_key(instance, stem, pose, False, clicks)

    def set_pose(self, sequence: str, instance: int, frame: str, cam_T_model: ArrayLike) -> int:
        """Set a pose by hand, which no fit then moves. Like the next four, this returns the instance's id."""
        editor = self._editor(sequence)
        return editor.set_key(instance, editor.take.stem(frame), _rigid_pose(cam_T_model), is_exact=True)

    def snap(self, sequence: str, instance: int, frame: str) -> int:
        """Move an instance to the nearest pose that fits the depth."""
        editor = self._editor(sequence)
        stem, name = editor.take.stem(frame), editor.name_of(instance)
        if not editor.take.is_measurable(name):
            raise BopkitError(f"there is no depth of {name} to snap to", "Nudge it, or place it by point pairs.")
        pose = snap_to_depth(self._prepared.prepared(name), editor.take.image(stem), editor.pose(instance, stem))
        return editor.set_key(instance, stem, pose, is_exact=False)

    def flip(self, sequence: str, instance: int, frame: str) -> int:
        """Give an instance the next of its half turns. After the last, it is as it was."""
        editor = self._editor(sequence)
        stem = editor.take.stem(frame)
        if not (turns := self._turns.pop((sequence, instance), None)):
            pose = editor.pose(instance, stem)
            poses = [pose, *flips(self._prepared.prepared(editor.name_of(instance)), pose), pose]
            turns = deque(invert(before) @ after for before, after in pairwise(poses))
        instance = editor.turn(instance, stem, turns.popleft())
        self._turns[sequence, instance] = turns
        return instance

    def turn(self, sequence: str, instance: int, frame: str, model_T_turned: Floats) -> int:
        """Turn an instance in its own frame, throughout the sequence."""
        editor = self._editor(sequence)
        return editor.turn(instance, editor.take.stem(frame), model_T_turned)

    def set_motion(self, sequence: str, instance: int, motion: Motion | None) -> int:
        """Insist that an instance is "resting" or "moving", or with None let the fit decide."""
        require_known("motion", [motion], ("resting", "moving", None))
        return self._editor(sequence).set_motion(instance, motion)

    def delete(self, sequence: str, instance: int) -> None:
        self._editor(sequence).delete(instance)

    def drop(self, sequence: str, first: str, last: str | None = None) -> None:
        """Leave a frame, or a range with both its ends, out of the dataset."""
        self._set_dropped(sequence, first, last, True)

    def restore(self, sequence: str, first: str, last: str | None = None) -> None:
        self._set_dropped(sequence, first, last, False)

    def undo(self, sequence: str) -> bool:
        """Take back this session's last change to a sequence, and say whether there was one."""
        self._turns.clear()
        return self.take(sequence).file.undo()

    def carry(self, sequence: str, progress: Progress | None = None) -> None:
        """Carry what is pending through the sequence. An error raised by `progress` ends this, and loses no change."""
        watch, report = self._editor(sequence).watch, progress or (lambda stage, done, total: None)
        with self._carrying:
            for edit in watch.due_edits(watch.take.file.read()):
                keys = refitted_keys(watch.take, edit)
                if keys.keys() == edit.key_frames.keys():
                    fresh = replace(edit, key_frames=keys, checks=watch.take.present().basis(edit.object))
                    watch.take.file.change(partial(with_edit, edit=fresh), is_undoable=False)
                else:
                    watch.stuck.append(edit)
            while _carry_due(watch, report):  # again for what was changed meanwhile
                pass
            watch.measure_supplied(report)

    def _set_dropped(self, sequence: str, first: str, last: str | None, is_dropped: bool) -> None:
        editor = self._editor(sequence)
        editor.set_dropped(editor.take.stem(first), editor.take.stem(first if last is None else last), is_dropped)

    def _editor(self, sequence: str) -> TakeEditor:
        name = next((name for name in self._editors if fold(name) == fold(sequence)), sequence)
        require_known("sequence", [name], self._editors)
        return self._editors[name]

    def _name(self, obj_id: int) -> str:
        require_known("object", [obj_id], self.objects)
        return self.objects[obj_id].name


def _carry_due(watch: TakeWatch, progress: Progress) -> bool:
    """Carry the instances that are due, and save those that nobody has changed since. Say whether there were any."""
    if not (due := watch.due(watch.take.file.read())):
        return False
    results = carried(watch.take, due, progress, watch.notes)

    def change(labels: SequenceLabels) -> SequenceLabels:
        for record in due:
            if record in labels.instances:
                labels = with_instance(labels, record.id, results.get(record.id, record))
        return labels

    watch.take.file.change(change, is_undoable=False)
    watch.stuck += watch.due(SequenceLabels(instances=tuple(results.get(record.id, record) for record in due)))
    return True


def _rigid_pose(cam_T_model: ArrayLike) -> Floats:
    pose = np.asarray(cam_T_model, float)
    if pose.shape != (4, 4) or not np.abs(pose).max() < 1e9 or not is_rotation(pose[:3, :3]):
        raise BopkitError("this pose is not a rigid transform", "Give a (4, 4) matrix in millimetres.")
    return made_rigid(pose)
