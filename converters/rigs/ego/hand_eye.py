"""How a device is tied to its marker body, in time and space.

The fit compares the two tracks' motions over short windows. The transform between their worlds cancels out of
those, and SLAM drift hardly touches them.
"""

from dataclasses import dataclass

import numpy as np
from scipy import fft
from scipy.spatial.transform import Rotation

from bopkit.converters.trajectories.timed import SegmentedTrack, spread_of
from bopkit.geometry.arrays import Bools, Floats
from bopkit.geometry.poses import nearest_rotation, rigid

WINDOW_S = 0.5
_STEPS = 10  # windows start this often in each WINDOW_S
_MOST_ITERATIONS = 12
_LEAST_SPREADS = np.repeat([1e-4, 0.05], 3)  # radians and millimetres
# The unknowns: offset, skew, scale, a turn of the device, and its place on the body.
_NUDGES = np.array([1e-3, 1e-6, 1e-4, 1e-5, 1e-5, 1e-5, 0.1, 0.1, 0.1])
_USUAL_SKEW = 1e-4


@dataclass(frozen=True, slots=True)
class HandEye:
    reference_s: float  # the device time at which the offset holds
    offset_s: float  # mocap time minus device time
    skew: float
    scale: float  # mocap length over SLAM length
    body_T_device: Floats

    def mocap_times_s(self, device_times_s: Floats) -> Floats:
        return np.asarray(device_times_s + self.offset_s + self.skew * (device_times_s - self.reference_s))

    def device_times_s(self, mocap_times_s: Floats) -> Floats:
        return self.reference_s + (mocap_times_s - self.offset_s - self.reference_s) / (1 + self.skew)

    def moved(self, step: Floats) -> "HandEye":
        offset_s, skew, scale = (step[:3] + np.array([self.offset_s, self.skew, self.scale])).tolist()
        rotation = self.body_T_device[:3, :3] @ Rotation.from_rotvec(step[3:6]).as_matrix()
        return HandEye(self.reference_s, offset_s, skew, scale, rigid(rotation, self.body_T_device[:3, 3] + step[6:]))


@dataclass(frozen=True, slots=True)
class Motions:
    """A body's motion over windows of WINDOW_S."""

    starts_s: Floats
    start_T_end: Floats

    @classmethod
    def of(cls, times_s: Floats, poses: Floats, is_tracked: Bools) -> "Motions":
        """Take the motions from poses at `window_times_s`."""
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
class HandEyeFit:
    link: HandEye
    turn_error_rad: float  # typical, on each axis, over one window
    move_error_mm: float
    scale_error: float  # one standard deviation


def window_times_s(track: SegmentedTrack) -> Floats:
    return np.arange(track.times_s[0], track.times_s[-1], WINDOW_S / _STEPS)


def shared_motions(slam: SegmentedTrack, body: Motions, link: HandEye) -> Motions:
    """Select those of the body's motions that SLAM saw too."""
    starts, ends = (slam.linear(link.device_times_s(body.starts_s + lag_s))[1] for lag_s in (0, WINDOW_S))
    return body.select(starts & ends)


def fit_link(slam: SegmentedTrack, body: Motions, link: HandEye, usual_scale_error: float = np.inf) -> HandEyeFit:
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
        devices = [_device_motions(slam, body, trial) for trial in nudged[:2]] + [device] * 7
        changes = [(_errors(seen, body, trial) - errors) * weights for seen, trial in zip(devices, nudged, strict=True)]
        jacobian = np.reshape(changes, (9, -1)) / _NUDGES[:, None]
        covariance = np.linalg.inv(jacobian @ jacobian.T + prior + 1e-9 * np.eye(9))
        pull = prior @ np.array([0, link.skew, link.scale - 1, *[0] * 6])
        step = -covariance @ (jacobian @ (errors * weights).ravel() + pull)
        link = link.moved(step)
        if (np.abs(step) < 0.03 * np.sqrt(np.diag(covariance))).all():
            break
    return HandEyeFit(link, float(spreads[0]), float(spreads[3]), float(np.sqrt(covariance[2, 2])))


def _between(world_T_start: Floats, world_T_end: Floats) -> Floats:
    start_R_world = world_T_start[:, :3, :3].swapaxes(1, 2)
    moves = start_R_world @ (world_T_end[:, :3, 3:] - world_T_start[:, :3, 3:])
    return rigid(start_R_world @ world_T_end[:, :3, :3], moves[..., 0])


def _device_motions(slam: SegmentedTrack, body: Motions, link: HandEye) -> Floats:
    return _between(*(slam.linear(link.device_times_s(body.starts_s + lag_s))[0] for lag_s in (0, WINDOW_S)))


def _errors(device_motions: Floats, body: Motions, link: HandEye) -> Floats:
    """Return for each window a turn and a move, from where the markers put the device to where SLAM does."""
    scaled = rigid(device_motions[:, :3, :3], link.scale * device_motions[:, :3, 3])
    error = _between(body.start_T_end @ link.body_T_device, link.body_T_device @ scaled)
    # Twice the quaternion's vector part: as good as the rotation vector, and far quicker.
    turn = error[:, (2, 0, 1), (1, 2, 0)] - error[:, (1, 2, 0), (2, 0, 1)]
    turn /= np.sqrt(np.maximum(1 + np.trace(error[:, :3, :3], axis1=1, axis2=2), 1e-12))[:, None]
    return np.hstack([turn, error[:, :3, 3]])


LEAST_OVERLAP_S = 4.0
_STEP_S, _SPAN = 0.04, 5  # turns are taken over _SPAN steps
_FEWEST_GUESSES, _MOST_GUESSES = 5, 40
_CLOSE_MISFIT = 0.02  # so much comes from the coarse steps alone


def guess_offsets(device: SegmentedTrack, body: SegmentedTrack) -> list[tuple[float, Floats]]:
    """Return the likeliest values of body time minus device time, each with its body_R_device."""
    (device_turns, has_device), (body_turns, has_body) = _turns(device), _turns(body)
    size = fft.next_fast_len(len(has_device) + len(has_body), real=True)

    def correlate(of_body: Floats, of_device: Floats) -> Floats:
        product = fft.rfft(of_body, size, axis=0) * fft.rfft(of_device, size, axis=0).conj()
        return np.roll(fft.irfft(product, size, axis=0), len(has_device), axis=0)

    overlaps_s = correlate(has_body, has_device) * _STEP_S
    products = correlate(body_turns[:, :, None], device_turns[:, None, :])
    energies = correlate((body_turns**2).sum(axis=1), has_device) + correlate(has_body, (device_turns**2).sum(axis=1))
    # The singular values sum to the correlation under the best rotation between the two bodies.
    misfits = 1 - 2 * np.linalg.svd(products, compute_uv=False).sum(axis=1) / np.maximum(energies, 1e-6)
    scores = -np.log(np.maximum(misfits, 1e-6)) * np.maximum(overlaps_s, 0) ** 0.25
    is_peak = (scores > np.roll(scores, 1)) & (scores >= np.roll(scores, -1)) & (overlaps_s >= LEAST_OVERLAP_S)
    peaks = np.flatnonzero(is_peak)
    peaks = peaks[np.argsort(-scores[peaks])[:_MOST_GUESSES]]
    # Nearly periodic motion has many good peaks, which only a finer fit tells apart.
    is_close = misfits[peaks] < misfits[peaks[:1]] + _CLOSE_MISFIT
    peaks = peaks[(np.arange(len(peaks)) < _FEWEST_GUESSES) | (is_close & (misfits[peaks] < 5 * _CLOSE_MISFIT))]
    start_s = body.times_s[0] - device.times_s[0]
    return [(float(start_s + (lag - len(has_device)) * _STEP_S), nearest_rotation(products[lag])) for lag in peaks]


def _turns(track: SegmentedTrack) -> tuple[Floats, Floats]:
    """Return rotation vectors in the body's own frame at even steps, and 1 where they are known, else 0."""
    times_s = np.arange(track.times_s[0], track.times_s[-1], _STEP_S)
    poses, is_tracked = track.linear(times_s)
    rotations = Rotation.from_matrix(poses[:, :3, :3])
    cuts = np.searchsorted(track.times_s[:-1][track.is_cut], times_s)
    is_known = is_tracked[:-_SPAN] & is_tracked[_SPAN:] & (cuts[:-_SPAN] == cuts[_SPAN:])
    return (rotations[:-_SPAN].inv() * rotations[_SPAN:]).as_rotvec() * is_known[:, None], is_known.astype(float)
