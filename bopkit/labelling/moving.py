"""Carrying moving instances through a take, by tracking them forwards and backwards from their key frames."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from msgspec.structs import replace

from bopkit.converters.capture.instances.records import FrameLabel, InstanceRecord
from bopkit.labelling.resting import frame_label
from bopkit.labelling.take import OpenTake
from bopkit.registration.fit import fit_of
from bopkit.registration.tracking import ObjectTracker, TrackedPose
from bopkit.storage.executor import Progress

_LOST = FrameLabel("lost")


@dataclass(slots=True)
class _Stretch:
    """The rows between two key frames of an instance, or between one and an end of the take."""

    record: InstanceRecord
    rows: range
    tracks: dict[int, dict[int, TrackedPose]] = field(default_factory=dict)  # by direction and row

    def key_row(self, direction: int) -> int:
        return self.rows.start - 1 if direction > 0 else self.rows.stop


def follow(take: OpenTake, records: Sequence[InstanceRecord], progress: Progress) -> list[InstanceRecord]:
    """Give each instance a line for every frame. Only stretches with a new frame or key frame are tracked again."""
    stretches = [stretch for record in records for stretch in _due_stretches(take, record)]
    for direction, stage in ((1, "Tracking forwards"), (-1, "Tracking backwards")):
        trackable = [
            stretch
            for stretch in stretches
            if 0 <= stretch.key_row(direction) < len(take.stems) and take.is_measurable(stretch.record.object)
        ]
        rows = sorted({row for stretch in trackable for row in stretch.rows})[::direction]
        trackers: dict[int, ObjectTracker] = {}
        for done, (row, image) in enumerate(zip(rows, take.images([take.stems[row] for row in rows]), strict=True)):
            progress(stage, done, len(rows))
            for index, stretch in enumerate(trackable):
                if row not in stretch.rows:
                    trackers.pop(index, None)
                    continue
                if index not in trackers:
                    trackers[index] = _tracker(take, stretch.record, take.stems[stretch.key_row(direction)])
                stretch.tracks.setdefault(direction, {})[row] = trackers[index].step(image)
    followed = []
    for record in records:
        frames = record.frames | {
            stem: _key_label(take, record, stem) for stem in record.key_frames if stem in take.rows
        }
        for stretch in stretches:
            frames |= _joined(take, stretch) if stretch.record is record else {}
        in_order = dict.fromkeys(take.stems, _LOST) | frames
        followed.append(replace(record, checks=take.present().carried_basis(record.object), frames=in_order))
    return followed


def _due_stretches(take: OpenTake, record: InstanceRecord) -> Iterator[_Stretch]:
    present = take.present()
    key_rows = sorted(take.rows[stem] for stem in record.key_frames if stem in take.rows)
    changed = {row for row in key_rows if not present.is_tracked_from(record, take.stems[row])}
    for before, after in pairwise([-1, *key_rows, len(take.stems)]):
        rows = range(before + 1, after)
        is_due = changed & {before, after} or any(take.stems[row] not in record.frames for row in rows)
        if is_due and key_rows:  # if all were excluded since, what was tracked from them still holds
            yield _Stretch(record, rows)


def _tracker(take: OpenTake, record: InstanceRecord, stem: str) -> ObjectTracker:
    cam_T_model = take.objects.from_file(record.object, record.key_frames[stem].cam_T_model)
    return ObjectTracker(take.objects.prepared(record.object), take.image(stem), cam_T_model)


def _key_label(take: OpenTake, record: InstanceRecord, stem: str) -> FrameLabel:
    """Label a key frame. The user has seen the pose on the image, so it stands unless the depth contradicts it."""
    matrix, label = record.key_frames[stem].cam_T_model, FrameLabel()
    if take.is_measurable(record.object):
        cam_T_model = take.objects.from_file(record.object, matrix)
        label = frame_label(fit_of(take.objects.prepared(record.object), take.image(stem, False), cam_T_model))
    return replace(label, cam_T_model=matrix)


def _joined(take: OpenTake, stretch: _Stretch) -> dict[str, FrameLabel]:
    """Take each frame from the nearer key frame. If the two tracks ever disagree, trust only what both confirm."""
    name = stretch.record.object
    model, rows = take.objects.prepared(name), stretch.rows
    found = {}
    for row in rows:
        nearer_first = sorted(stretch.tracks, key=lambda direction: abs(stretch.key_row(direction) - row))
        tracked = (stretch.tracks[direction][row] for direction in nearer_first)
        found[row] = [(pose, fit) for pose, fit in tracked if pose is not None]
    agreement = {row: model.is_same_pose(both[0][0], both[1][0]) for row, both in found.items() if len(both) == 2}
    is_disputed = not all(agreement.values())
    labels = dict.fromkeys((take.stems[row] for row in rows), _LOST)
    for row in filter(found.__getitem__, rows):
        pose, fit = found[row][0]
        label = replace(frame_label(fit), cam_T_model=take.objects.for_file(name, pose))
        labels[take.stems[row]] = replace(label, fit="doubtful") if is_disputed and not agreement.get(row) else label
    return labels
