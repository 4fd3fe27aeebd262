"""How a labelled point moves through the picture, by the poses of the frames about its own."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from bopkit.bop.records import instance_from_entry
from bopkit.bop.scenes import SensorReader
from bopkit.bop.view import View
from bopkit.checks.spot.reprojection import MatchedClick, project
from bopkit.checks.spot.sample import labelled
from bopkit.geometry.arrays import Floats
from bopkit.geometry.poses import angle_between_deg

LONGEST_GAP_MS = 110  # Aria's slowest usual rate is 10 frames a second
_REACH = 2  # frames on each side
_FLIP_DEG = 60.0  # from one frame to the next; a symmetric object's label may jump so


@dataclass(frozen=True, slots=True)
class PixelPath:
    """Where the labels put a clicked point, in its frame and in those on each side."""

    frame: int  # its place in the sample
    point: tuple[object, ...]  # the same for all sightings of one point of one instance
    times_ms: Floats  # (5,), from the clicked frame's
    misses_px: Floats  # (5, 2), from the click to the label
    px_per_mm: Floats  # (2, 3), how the pixel follows the point in the model's frame


def timestamp_ns(view: View) -> int | None:
    stamp = view.camera.get("timestamp_ns", view.camera.get("image_timestamps_ns"))  # the second is HOT3D's
    return stamp if isinstance(stamp, int) else None


class Neighbours:
    """The frames about a view, if they are close enough in time to tell its motion."""

    def __init__(self, reader: SensorReader, view: View, shape: tuple[int, int]) -> None:
        at = reader.im_ids.index(view.im_id)
        self._views, self._shape = list(reader.read(reader.im_ids[max(0, at - _REACH) : at + _REACH + 1])), shape
        stamps = [stamp for stamp in map(timestamp_ns, self._views) if stamp is not None]
        self._times_ms = np.array([(stamp - (timestamp_ns(view) or 0)) / 1e6 for stamp in stamps])
        gaps_ms = np.diff(self._times_ms)
        self._are_close = len(gaps_ms) == 2 * _REACH and bool(((gaps_ms > 0) & (gaps_ms <= LONGEST_GAP_MS)).all())

    def path(self, frame: int, seen: MatchedClick) -> PixelPath | None:
        if not (self._are_close and (instances := self._follow(seen))):
            return None
        points_mm = seen.point_mm + np.eye(4, 3, -1)  # and a millimetre along each axis
        pairs = zip(self._views, instances, strict=True)
        pixels = np.array([project(view, self._shape, instance, points_mm) for view, instance in pairs])
        if not np.isfinite(pixels).all():
            return None
        entry, own = (self._views[_REACH].gt or [])[seen.instance], pixels[_REACH]
        point = (seen.click.obj_id, str(entry.get("instance_id")), *seen.point_mm.round().tolist())
        return PixelPath(frame, point, self._times_ms, pixels[:, 0] - np.array(seen.click.pixel), (own[1:] - own[0]).T)

    def _follow(self, seen: MatchedClick) -> list[int]:
        """Find the same instance in each frame, by its id or else as the nearest."""
        own = instance_from_entry((self._views[_REACH].gt or [])[seen.instance])
        found = []
        for view in self._views:
            poses = {index: instance_from_entry((view.gt or [])[index]) for index in labelled(view, own.obj_id)}
            same = [
                (float(np.linalg.norm((pose.cam_T_model - own.cam_T_model)[:3, 3])), index, pose.cam_T_model)
                for index, pose in poses.items()
                if pose.extras.get("instance_id") == own.extras.get("instance_id")
            ]
            if not same:
                return []
            found.append(min(same))
        is_smooth = all(angle_between_deg(first[2], second[2]) < _FLIP_DEG for first, second in pairwise(found))
        return [index for _, index, _ in found] if is_smooth else []
