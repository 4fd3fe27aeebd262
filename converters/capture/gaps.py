"""Finding the frames in which one object's pose is missing, although the object has not left."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import pairwise

import numpy as np

from bopkit.geometry.cameras import Pinhole
from bopkit.model import Instance

EVERY_FRAME = "*"
Absences = Collection[tuple[str, int]]  # folded stems or EVERY_FRAME, each with an object that is declared absent

_LONGEST_GAP = 30  # frames; a second of video
_END_RATIO = 10  # a gap at either end of a sequence is short if the object has this many times as many poses
# What an object may move from frame to frame for its poses to be one track: a share of its distance, and an angle.
_STEP_SHARE, _STEP_DEG, _MOST_STEPS = 0.05, 8.0, 4
_MARGIN = 0.05  # of the picture's size; an object whose centre is nearer the border may be leaving


def unlabelled_frames(
    frames: Mapping[str, Sequence[Instance]], camera: Pinhole, absences: Absences
) -> dict[int, list[str]]:
    """Return by object the stems that lie in a short gap of its track. `frames` are in the order of their recording."""
    stems, shown = list(frames), list(frames.values())
    rows: dict[tuple[int, int], list[int]] = defaultdict(list)  # the frames with at least so many copies of an object
    for row, instances in enumerate(shown):
        for obj_id, count in Counter(instance.obj_id for instance in instances).items():
            for copies in range(1, count + 1):
                rows[obj_id, copies].append(row)
    lost: dict[int, set[int]] = defaultdict(set)
    for (obj_id, copies), posed in rows.items():
        for gap, first, second in _short_gaps(posed, len(shown)) if (EVERY_FRAME, obj_id) not in absences else ():
            around = {instance.obj_id for instance in (*shown[first], *shown[second])}
            # Where another object appears meanwhile, the scene was rearranged.
            is_same_scene = all(instance.obj_id in around for row in gap for instance in shown[row])
            if is_same_scene and _tracks(obj_id, shown[first], shown[second], second - first, camera) >= copies:
                lost[obj_id].update(row for row in gap if shown[row] and (stems[row], obj_id) not in absences)
    return {obj_id: [stems[row] for row in sorted(found)] for obj_id, found in sorted(lost.items()) if found}


def _short_gaps(posed: list[int], frames: int) -> Iterator[tuple[range, int, int]]:
    """Yield each gap with the two posed frames that are nearest to it."""
    for before, after in pairwise(posed):
        if 0 < after - before - 1 <= _LONGEST_GAP:
            yield range(before + 1, after), before, after
    for gap, nearest in ((range(posed[0]), posed[:2]), (range(posed[-1] + 1, frames), posed[-2:])):
        if 0 < len(gap) <= min(_LONGEST_GAP, len(posed) / _END_RATIO):
            yield gap, nearest[0], nearest[1]


def _tracks(obj_id: int, first: Sequence[Instance], second: Sequence[Instance], steps: int, camera: Pinhole) -> int:
    """Count the object's copies that are in view in two frames, in poses that follow from each other."""
    before, after = (
        [instance.cam_T_model for instance in frame if instance.obj_id == obj_id and _is_in_view(instance, camera)]
        for frame in (first, second)
    )
    steps = min(steps, _MOST_STEPS)
    least_trace = 1 + 2 * np.cos(np.radians(steps * _STEP_DEG))
    return sum(
        any(
            np.linalg.norm(new[:3, 3] - old[:3, 3]) <= steps * _STEP_SHARE * np.linalg.norm(old[:3, 3])
            and np.sum(new[:3, :3] * old[:3, :3]) >= least_trace
            for new in after
        )
        for old in before
    )


def _is_in_view(instance: Instance, camera: Pinhole) -> bool:
    centre_mm = instance.cam_T_model[:3, 3]
    return bool(centre_mm[2] > 0 and np.abs(camera.project(centre_mm) / camera.shape[::-1] - 0.5).max() < 0.5 - _MARGIN)
