"""The tree of frames in a bag's tf, and one frame's poses in another over time."""

from array import array
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bopkit.converters.formats.pose_rows import poses_from_rows
from bopkit.converters.ros.bag import Bag, stamp_ns
from bopkit.converters.ros.files import reading_recording
from bopkit.converters.ros.topics import CameraTopics, RosSection, topic_kinds
from bopkit.converters.trajectories.timed import Trajectory, interpolated
from bopkit.errors import DataError, some
from bopkit.geometry.arrays import Bools, Floats
from bopkit.geometry.poses import MM_PER_UNIT, invert

_TF, _STATIC = "tf2_msgs/msg/TFMessage", "_static"
_SAME = 1e-9


class _Link(NamedTuple):
    parent: str
    is_static: bool
    rows: Floats  # (N, 8): seconds, then the child's position in metres and its quaternion, xyzw

    @property
    def is_constant(self) -> bool:
        """Some nodes repeat a fixed transform on /tf."""
        return (self.is_static or len(self.rows) > 1) and bool(np.ptp(self.rows[:, 1:], axis=0).max() < _SAME)


def tf_topics(bag: Bag, ros: RosSection) -> list[str]:
    """Return the static and the moving topic, or nothing. Robots in other namespaces may use the same frames' names."""
    found = sorted({topic.removesuffix(_STATIC) for topic, kind in topic_kinds(bag).items() if kind == _TF})
    topic = ros.choose("tf", "the camera's tf", found, found)
    return [topic + _STATIC, topic] if topic else []


class FrameTree:
    def __init__(self, bag: Bag, topics: Collection[str]) -> None:
        self._path = Path(bag[0].file.path)
        numbers: dict[tuple[str, str, bool], array[float]] = defaultdict(lambda: array("d"))
        for part in bag:
            with reading_recording(part.file.path):
                for message in part.messages(topics):
                    for each in message.fields().transforms:
                        names = each.child_frame_id.lstrip("/"), each.header.frame_id.lstrip("/")
                        move, turn = each.transform.translation, each.transform.rotation
                        row = stamp_ns(each.header) / 1e9, move.x, move.y, move.z, turn.x, turn.y, turn.z, turn.w
                        numbers[(*names, message.topic.endswith(_STATIC))].extend(row)
        self._links: dict[str, list[_Link]] = {}
        for (child, parent, is_static), rows in numbers.items():
            self._links.setdefault(child, []).append(_Link(parent, is_static, np.frombuffer(rows).reshape(-1, 8)))
        self.frames = sorted({name for child, parent, _ in numbers for name in (child, parent)})

    def _link(self, child: str) -> _Link:
        link, *others = self._links[child]
        if others or (link.is_static and not link.is_constant):
            parents = some(sorted({each.parent for each in self._links[child]}))
            hint = "Let one node publish it, or put the camera's path beside the bag (docs/trajectories.md)."
            raise DataError(f"tf has rival transforms to {child}, from {parents}", hint, self._path)
        return link

    def ancestors(self, frame: str) -> list[str]:
        """List the frame and those above it, up to the root."""
        chain = {frame: None}
        while frame in self._links:
            if (frame := self._link(frame).parent) in chain:
                raise DataError(f"tf runs in a circle through {frame}", "Give each frame one parent.", self._path)
            chain[frame] = None
        return list(chain)

    def is_moving(self, child: str) -> bool:
        """Say whether a frame moves against its parent."""
        return child in self._links and not self._link(child).is_constant

    def are_joined(self, first: str, second: str) -> bool:
        return self.ancestors(first)[-1] == self.ancestors(second)[-1]

    def optical_frame(self, topics: CameraTopics) -> str:
        """Choose a camera's optical frame.

        A header should name the optical frame, but simulators often give the body's, which has x forward.
        """
        if named := topics.section.named("frame", self.frames):
            return named
        frame = topics.frame
        optical = [name for name in self.frames if "optical" in name and frame in self.ancestors(name)]
        if "optical" in frame or not (optical or frame.endswith("link")):
            return frame
        cause = f"{topics.image} has the frame {frame}, which may not be the optical one, with z forward and y down,"
        raise topics.section.open_choice("frame", cause, [f'"{name}"' for name in (*optical, frame)])

    def poses(self, target: str, source: str, times_s: Floats, max_gap_s: float) -> tuple[Floats, Bools]:
        """Return target_T_source in millimetres at each time, and whether every link between them is known then."""
        above_target, above_source = self.ancestors(target), self.ancestors(source)
        shared, is_known, ends = set(above_target) & set(above_source), np.ones(len(times_s), bool), []
        for chain in (above_target, above_source):
            child_T_shared = np.tile(np.eye(4), (len(times_s), 1, 1))
            for child in (frame for frame in chain if frame not in shared):
                child_T_parent, is_tracked = self._step(self._link(child), times_s, max_gap_s)
                child_T_shared, is_known = child_T_shared @ child_T_parent, is_known & is_tracked
            ends.append(child_T_shared)
        return ends[0] @ invert(ends[1]), is_known

    def _step(self, link: _Link, times_s: Floats, max_gap_s: float) -> tuple[Floats, Bools]:
        own_times_s, first_rows = np.unique(link.rows[: 1 if link.is_constant else None, 0], return_index=True)
        rows = link.rows[first_rows]
        parent_T_child = poses_from_rows(rows[:, 1:4] * MM_PER_UNIT["m"], rows[:, 4:], self._path)
        if link.is_constant:
            return invert(parent_T_child), np.ones(1, bool)
        return interpolated(Trajectory(own_times_s, parent_T_child), times_s, max_gap_s)
