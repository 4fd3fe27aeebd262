"""Whether a SLAM trajectory was computed from a given recording.

The two share no id, and the glasses' clock starts again when they are switched on, so other takes overlap in time too.
"""

import numpy as np
from scipy.spatial.transform import Rotation

from bopkit.converters.rigs.ego.tracking.trajectories import Trajectory
from bopkit.errors import DataError
from bopkit.geometry.arrays import Floats

_HALF_SPAN_S, _LONGEST_SPAN_S = 0.005, 0.05  # over which the trajectory's speed is taken
_FEWEST_READINGS = 40
_GYRO_ERROR_RAD_S, _MOST_MISFIT = 0.05, 0.2  # an uncalibrated gyroscope's bias, and a share of the speed
_HINT = "Use the trajectory that MPS computed from this recording."


def require_one_take(slam: Trajectory, frame_times_s: Floats, gyro_times_s: Floats, gyro_speeds_rad_s: Floats) -> None:
    """Either file may have been trimmed, so any overlap will do if the gyroscope agrees."""
    if frame_times_s[-1] < slam.times_s[0] or slam.times_s[-1] < frame_times_s[0]:
        frames, poses = (f"{times_s[0]:,.1f} to {times_s[-1]:,.1f} s" for times_s in (frame_times_s, slam.times_s))
        raise DataError(f"the trajectory is of another take: it covers {poses}, and the recording {frames}", _HINT)
    speeds = np.array([gyro_speeds_rad_s, _speeds_rad_s(slam, gyro_times_s)])
    speeds = speeds[:, np.isfinite(speeds).all(axis=0)]
    if speeds.shape[1] < _FEWEST_READINGS:
        return
    # Standing still fits any take, so only the livelier moments count.
    faster, apart = speeds.max(axis=0), np.ptp(speeds, axis=0)
    is_lively = faster >= np.quantile(faster, 0.75)
    if np.median((apart - _MOST_MISFIT * faster)[is_lively]) > _GYRO_ERROR_RAD_S:
        raise DataError("the trajectory is of another take: it does not turn as the recording's gyroscope does", _HINT)


def _speeds_rad_s(track: Trajectory, times_s: Floats) -> Floats:
    """How fast the body turns, which is the same in any frame. NaN where the track has too few samples."""
    before = np.searchsorted(track.times_s, times_s - _HALF_SPAN_S) - 1
    after = np.searchsorted(track.times_s, times_s + _HALF_SPAN_S)
    inside = np.flatnonzero((before >= 0) & (after < len(track.times_s)))
    speeds = np.full(len(times_s), np.nan)
    if len(inside):
        before, after = before[inside], after[inside]
        first, last = (Rotation.from_matrix(track.world_T_body[each, :3, :3]) for each in (before, after))
        spans_s = track.times_s[after] - track.times_s[before]
        speeds[inside] = np.where(spans_s <= _LONGEST_SPAN_S, (first.inv() * last).magnitude() / spans_s, np.nan)
    return speeds
