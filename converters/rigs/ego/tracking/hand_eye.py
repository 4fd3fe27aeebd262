"""How a device is tied to its marker body, in time and space.

The fit compares the two tracks' motions over short windows. The transform between their worlds cancels out of
those, and SLAM drift hardly touches them.
"""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from bopkit.converters.rigs.ego.tracking.trajectories import Stretches, spread_of
from bopkit.geometry.arrays import Bools, Floats
from bopkit.geometry.poses import rigid

WINDOW_S = 0.5
_STEPS = 10  # windows start this often in each WINDOW_S
_MOST_ITERATIONS = 12
_LEAST_SPREADS = np.repeat([1e-4, 0.05], 3)  # radians and millimetres
# The unknowns: offset, skew, scale, a turn of the device, and its place on the body.
_NUDGES = np.array([1e-3, 1e-6, 1e-4, 1e-5, 1e-5, 1e-5, 0.1, 0.1, 0.1])
_USUAL_SKEW = 1e-4


@dataclass(frozen=True, slots=True)
class Link:
    reference_s: float  # the device time at which the offset holds
    offset_s: float  # mocap time minus device time
    skew: float
    scale: float  # mocap length over SLAM length
    body_T_device: Floats

    def mocap_times_s(self, device_times_s: Floats) -> Floats:
        return np.asarray(device_times_s + self.offset_s + self.skew * (device_times_s - self.reference_s))

    def device_times_s(self, mocap_times_s: Floats) -> Floats:
        return self.reference_s + (mocap_times_s - self.offset_s - self.reference_s) / (1 + self.skew)

    def moved(self, step: Floats) -> "Link":
        offset_s, skew, scale = (step[:3] + np.array([self.offset_s, self.skew, self.scale])).tolist()
        rotation = self.body_T_device[:3, :3] @ Rotation.from_rotvec(step[3:6]).as_matrix()
        return Link(self.reference_s, offset_s, skew, scale, rigid(rotation, self.body_T_device[:3, 3] + step[6:]))


@dataclass(frozen=True, slots=True)
class Motions:
    """A body's motion over windows of WINDOW_S."""

    starts_s: Floats
    start_T_end: Floats

    @classmethod
    def of(cls, times_s: Floats, poses: Floats, is_tracked: Bools) -> "Motions":
        """From poses at `window_times_s`."""
        starts = np.flatnonzero(is_tracked[:-_STEPS] & is_tracked[_STEPS:])
        return cls(times_s[starts], _between(poses[starts], poses[starts + _STEPS]))

    @property
    def duration_s(self) -> float:
        return len(self.starts_s) * WINDOW_S / _STEPS

    @property
    def turns_rad(self) -> Floats:
        return Rotation.from_matrix(self.start_T_end[:, :3, :3]).as_rotvec()

    def select(self, which: Bools | slice) -> "Motions":
        return Motions(self.starts_s[which], self.start_T_end[which])


@dataclass(frozen=True, slots=True)
class Fit:
    link: Link
    turn_error_rad: float  # typical, on each axis, over one window
    move_error_mm: float
    scale_error: float  # one standard deviation


def window_times_s(track: Stretches) -> Floats:
    return np.arange(track.times_s[0], track.times_s[-1], WINDOW_S / _STEPS)


def shared_motions(slam: Stretches, body: Motions, link: Link) -> Motions:
    """Those of the body's motions that SLAM saw too."""
    starts, ends = (slam.linear(link.device_times_s(body.starts_s + lag_s))[1] for lag_s in (0, WINDOW_S))
    return body.select(starts & ends)


def fit_link(slam: Stretches, body: Motions, link: Link, usual_scale_error: float = np.inf) -> Fit:
    """Improve a guess by Gauss-Newton steps with Cauchy weights."""
    prior = np.diag(1 / np.array([np.inf, _USUAL_SKEW, usual_scale_error, *[np.inf] * 6]) ** 2)
    # Overlapping windows are not independent evidence.
    share = min(1.0, float(np.median(np.diff(body.starts_s))) / WINDOW_S)
    for _ in range(_MOST_ITERATIONS):
        device = _device_motions(slam, body, link)
        errors = _errors(device, body, link)
        spreads = np.maximum(np.repeat([spread_of(errors[:, :3]), spread_of(errors[:, 3:])], 3), _LEAST_SPREADS)
        weights = np.sqrt(share / (1 + ((errors / spreads) ** 2).sum(axis=1, keepdims=True) / 16)) / spreads
        nudged = [link.moved(nudge) for nudge in np.diag(_NUDGES)]
        devices = [_device_motions(slam, body, each) for each in nudged[:2]] + [device] * 7
        changes = [(_errors(seen, body, each) - errors) * weights for seen, each in zip(devices, nudged, strict=True)]
        jacobian = np.reshape(changes, (9, -1)) / _NUDGES[:, None]
        covariance = np.linalg.inv(jacobian @ jacobian.T + prior + 1e-9 * np.eye(9))
        pull = prior @ np.array([0, link.skew, link.scale - 1, *[0] * 6])
        step = -covariance @ (jacobian @ (errors * weights).ravel() + pull)
        link = link.moved(step)
        if (np.abs(step) < 0.03 * np.sqrt(np.diag(covariance))).all():
            break
    return Fit(link, float(spreads[0]), float(spreads[3]), float(np.sqrt(covariance[2, 2])))


def _between(world_T_start: Floats, world_T_end: Floats) -> Floats:
    start_R_world = world_T_start[:, :3, :3].swapaxes(1, 2)
    moves = start_R_world @ (world_T_end[:, :3, 3:] - world_T_start[:, :3, 3:])
    return rigid(start_R_world @ world_T_end[:, :3, :3], moves[..., 0])


def _device_motions(slam: Stretches, body: Motions, link: Link) -> Floats:
    return _between(*(slam.linear(link.device_times_s(body.starts_s + lag_s))[0] for lag_s in (0, WINDOW_S)))


def _errors(device_motions: Floats, body: Motions, link: Link) -> Floats:
    """For each window, a turn and a move from where the markers put the device to where SLAM does."""
    scaled = rigid(device_motions[:, :3, :3], link.scale * device_motions[:, :3, 3])
    error = _between(body.start_T_end @ link.body_T_device, link.body_T_device @ scaled)
    # Twice the quaternion's vector part: as good as the rotation vector, and far quicker.
    turn = error[:, (2, 0, 1), (1, 2, 0)] - error[:, (1, 2, 0), (2, 0, 1)]
    turn /= np.sqrt(np.maximum(1 + np.trace(error[:, :3, :3], axis1=1, axis2=2), 1e-12))[:, None]
    return np.hstack([turn, error[:, :3, 3]])
