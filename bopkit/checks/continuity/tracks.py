"""One object's poses through a stream, in a form in which they can be compared despite symmetries and copies."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice

import numpy as np

from bopkit.checks.findings import Finding, FrameId, finding
from bopkit.checks.subjects import SceneLabels
from bopkit.geometry.arrays import Bools, Floats, Ints
from bopkit.geometry.poses import is_rotation, rigid
from bopkit.storage.documents import Document

_ARM_MM = 50.0  # with it, a turn of 30 degrees weighs about as much as a shift of 25 mm
_MOST_PICTURES = 4


def landmarks(info: Document) -> Floats:
    """Give points (S, P, 4) that stand for an object's pose, under each of its S discrete symmetries.

    The first is the object's centre. With a continuous symmetry, all lie on its axis.
    """
    centre_mm = np.array([info.get(f"min_{axis}", 0) + info.get(f"size_{axis}", 0) / 2 for axis in "xyz"])
    arms = np.eye(3)
    if lines := [line for line in info.get("symmetries_continuous", ()) if any(line["axis"])]:
        axis = np.divide(lines[0]["axis"], np.linalg.norm(lines[0]["axis"]))
        centre_mm = lines[0]["offset"] + axis * (axis @ (centre_mm - lines[0]["offset"]))
        arms = np.array([axis, -axis]) if len(lines) == 1 else arms[:0]
    points = np.column_stack([np.vstack([centre_mm, centre_mm + _ARM_MM * arms]), np.ones(len(arms) + 1)])
    symmetries = np.reshape([np.eye(4).ravel(), *info.get("symmetries_discrete", ())], (-1, 4, 4))
    turned: Floats = points @ symmetries.swapaxes(1, 2)
    return turned


def apart_mm(first: Floats, second: Floats) -> Floats:
    """Give the distance between two sets of landmarks (..., P, 3), which is that of the farthest pair."""
    difference = first - second
    distance_mm: Floats = np.sqrt(np.einsum("...pi,...pi->p...", difference, difference, order="C").max(axis=0))
    return distance_mm


@dataclass(frozen=True)
class Track:
    """The N poses of one object in order of time. A frame is a place in the stream's sorted image ids."""

    obj_id: int
    landmarks: Floats
    rows: Ints  # in scene_gt
    frames: Ints
    poses: Floats  # (N, 4, 4), in the frame of the camera or of the world
    counts: Ints  # of the object's copies, for every frame

    @cached_property
    def points_mm(self) -> Floats:
        """The landmarks (N, P, 3) as each pose places them."""
        points_mm: Floats = self.landmarks[0] @ self.poses[:, :3].swapaxes(1, 2)
        return points_mm

    def moved(self, dst_T_srcs: Floats) -> "Track":
        """Give the same track in another frame, given a transform for every frame of the stream."""
        return replace(self, poses=dst_T_srcs[self.frames] @ self.poses)

    def only(self, is_kept: Bools) -> "Track":
        """Keep the poses of some of the stream's frames."""
        kept = is_kept[self.frames]
        return Track(
            self.obj_id, self.landmarks, self.rows[kept], self.frames[kept], self.poses[kept], self.counts * is_kept
        )

    def nearest(self, frames: Ints, points_mm: Floats) -> tuple[Ints, Floats]:
        """Find, for each set of landmarks, the nearest copy in its frame, which must have one.

        Return those poses' indices, and their landmarks under the symmetry that brings them nearest.
        """
        firsts, counts = (np.cumsum(self.counts) - self.counts)[frames], self.counts[frames]
        found = firsts
        for copy in range(1, counts.max(initial=0)):
            other = firsts + np.minimum(copy, counts - 1)
            away_mm = [apart_mm(self.points_mm[each, :1], points_mm[:, :1]) for each in (found, other)]
            found = np.where(away_mm[1] < away_mm[0], other, found)
        placed_mm = self.points_mm[found]
        for turned in self.landmarks[1:]:
            other_mm = turned @ self.poses[found, :3].swapaxes(1, 2)
            is_nearer = apart_mm(other_mm, points_mm) < apart_mm(placed_mm, points_mm)
            placed_mm[is_nearer] = other_mm[is_nearer]
        return found, placed_mm


class StreamTracks:
    """The tracks of a stream's objects. Poses that another check reports as malformed are left out."""

    def __init__(self, labels: SceneLabels) -> None:
        self.labels, self.stream = labels, labels.stream
        self.in_camera: list[Track] = []
        self.cam_T_worlds: Floats | None = None  # for every frame, if they all have one
        self.im_ids = np.array(sorted(labels.trusted_ids), np.int64)
        if not ((gt := labels.gt) and (camera := labels.camera) and len(self.im_ids)):
            return
        self.camera_rows = camera.rows_of(labels.trusted_ids)
        extrinsics = rigid(camera["cam_R_w2c"], camera["cam_t_w2c"])[self.camera_rows]
        if np.isfinite(extrinsics).all() and np.all(is_rotation(extrinsics[:, :3, :3])):
            self.cam_T_worlds = extrinsics
        rows = gt.rows_of(labels.trusted_ids)
        rows = rows[is_rotation(gt["cam_R_m2c"][rows])]
        for obj_id in np.unique(obj_ids := gt["obj_id"][rows]).tolist():
            own = rows[obj_ids == obj_id]
            frames, poses = (
                np.searchsorted(self.im_ids, gt.im_ids[own]),
                rigid(gt["cam_R_m2c"][own], gt["cam_t_m2c"][own]),
            )
            counts = np.bincount(frames, minlength=len(self.im_ids))
            self.in_camera.append(
                Track(obj_id, landmarks(self.stream.infos.get(obj_id, {})), own, frames, poses, counts)
            )

    @cached_property
    def in_world(self) -> list[Track]:
        """The same tracks in the world's frame. There are none without extrinsics."""
        if self.cam_T_worlds is None:
            return []
        world_T_cams = np.linalg.inv(self.cam_T_worlds)
        return [track.moved(world_T_cams) for track in self.in_camera]

    def runs_of(self, is_wanted: Bools, length: int) -> Bools:
        """Tell for each frame whether `length` wanted frames begin with it, with no pause among them."""
        wanted, pauses = np.cumsum(np.append(0, is_wanted)), self._pauses_before
        starts = np.arange(len(is_wanted) - length + 1)
        begins = np.zeros(len(is_wanted), bool)
        begins[starts] = (wanted[starts + length] - wanted[starts] == length) & (
            pauses[starts + length - 1] == pauses[starts]
        )
        return begins

    @cached_property
    def _pauses_before(self) -> Ints:
        """The number of steps in the image ids before each frame that are far above the usual one."""
        steps = np.diff(self.im_ids)
        return np.cumsum(np.append(0, steps > 2.5 * np.median(steps) if len(steps) else steps))

    @cached_property
    def indices(self) -> Ints:
        """The place of each row of scene_gt among the labels of its image."""
        gt = self.labels.gt
        assert gt is not None
        indices: Ints = np.arange(len(gt.im_ids)) - np.repeat(np.cumsum(gt.counts) - gt.counts, gt.counts)
        return indices


def finding_at(code: str, path: str, message: str, places: Sequence[FrameId]) -> Finding:
    """Make a finding at images or instances in a scene_gt file. Its pictures are the first images among them."""
    instances: dict[FrameId, tuple[int, ...]] = {}
    for place in places:
        instances[place] = instances.get(place, ()) + place.instances
    pictures = [replace(frame, instances=indices) for frame, indices in islice(instances.items(), _MOST_PICTURES)]
    pointers = ["/".join(map(str, ("", place.im_id, *place.instances))) for place in places]
    return replace(finding(code, path, message, pointers), pictures=tuple(pictures))
