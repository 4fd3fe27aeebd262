"""Bringing a headset's SLAM trajectory into the world and the clock of a motion capture system.

SLAM's drift is removed by a Kalman filter and a Rauch-Tung-Striebel pass. A correction is six numbers in the mocap
world: a turn about the device (radians) and a move (millimetres). The filter's state is the correction and its rate.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.ndimage import median_filter
from scipy.spatial.transform import Rotation

from bopkit.converters.rigs.ego import hand_eye
from bopkit.converters.rigs.ego.hand_eye import LEAST_OVERLAP_S, HandEye, HandEyeFit, Motions
from bopkit.converters.trajectories.timed import SegmentedTrack, Trajectory, noise_of, spread_of
from bopkit.errors import DataError
from bopkit.geometry.arrays import Bools, Floats
from bopkit.geometry.poses import rigid, umeyama

_SLAM_GAP_S, _MOCAP_GAP_S = 0.1, 0.05  # the longest that are bridged
_LONGEST_S = 6 * 3600
_TRIAL_WINDOWS = 150
_LEAST_TURN_DEG = 1.0  # in a window, root mean square, about each of two axes
_MOST_MISFIT = 0.2  # of the motion itself
_USUAL_SCALE_ERROR, _MOST_SCALE_ERROR = 0.01, 0.1
_MOST_LEVER_MM = 500
_MOVE_MORE = "Record at least ten seconds in which the wearer looks left and right, and up and down."
_CHECK_AXES = "Export from Motive with right-handed axes, the same for positions and rotations."
_CHECK_UNIT = "Check the export's units and scale, and `unit` under [mocap]."


@dataclass(frozen=True, slots=True)
class Drift:
    times_s: Floats
    corrections: Floats
    is_known: Bools  # for each step between two times

    def at(self, times_s: Floats) -> tuple[Floats, Bools]:
        steps = np.clip(np.searchsorted(self.times_s, times_s, "right") - 1, 0, len(self.is_known) - 1)
        corrections = np.column_stack([np.interp(times_s, self.times_s, axis) for axis in self.corrections.T])
        return corrections, self.is_known[steps]


@dataclass(frozen=True, slots=True)
class _PlacedSlam:
    """SLAM's track in the mocap world, with its drift still in it."""

    track: SegmentedTrack
    scale: float
    world_T_slam: Floats

    def at(self, times_s: Floats) -> tuple[Floats, Bools]:
        poses, is_tracked = self.track.linear(times_s)
        return self.world_T_slam @ rigid(poses[:, :3, :3], self.scale * poses[:, :3, 3]), is_tracked


@dataclass(frozen=True, slots=True)
class Alignment:
    _link: HandEye
    _slam: _PlacedSlam
    _drift: Drift
    _measures: dict[str, Any]

    def mocap_times_s(self, device_times_s: Floats) -> Floats:
        return self._link.mocap_times_s(device_times_s)

    def world_T_device(self, device_times_s: Floats) -> tuple[Floats, Bools]:
        """Return (N, 4, 4) poses in the mocap world, and whether each is known. The others are placeholders."""
        poses, is_tracked = self._slam.at(device_times_s)
        corrections, is_certain = self._drift.at(device_times_s)
        return _corrected(poses, corrections), is_tracked & is_certain

    def summary(self) -> dict[str, Any]:
        return {
            "time_offset_s": round(self._link.offset_s, 6),
            "time_offset_at_s": round(self._link.reference_s, 6),
            "clock_skew_ppm": round(self._link.skew * 1e6, 1),
            "slam_scale": round(self._link.scale, 5),
            "body_T_device": self._link.body_T_device.round(6).ravel().tolist(),
            **self._measures,
        }


def align(slam: Trajectory, headset: Trajectory) -> Alignment:
    """Relate a device's own track to that of the marker body on it. Raises a DataError if they do not fit."""
    device, body = (
        _stretches(slam, _SLAM_GAP_S, "the SLAM trajectory"),
        _stretches(headset, _MOCAP_GAP_S, "the headset"),
    )
    link = _find_link(device, body)
    times_s = link.device_times_s(headset.times_s)
    poses, is_shared = _PlacedSlam(device, link.scale, np.eye(4)).at(times_s)
    times_s, poses, targets = times_s[is_shared], poses[is_shared], headset.world_T_body[is_shared] @ link.body_T_device
    placed = _PlacedSlam(device, link.scale, _world_T_slam(poses, targets))
    measured = _corrections_between(placed.world_T_slam @ poses, targets)
    is_inlier = _find_inliers(times_s, measured)
    if is_inlier.mean() < 0.5:
        cause = f"only {is_inlier.mean():.0%} of the headset's poses agree with the SLAM trajectory"
        raise DataError(cause, "Check in Motive that the rigid body does not flip, and that its markers did not move.")
    times_s, measured = times_s[is_inlier], measured[is_inlier]
    steps_s = device.times_s[0] + _STEP_S * np.arange(np.ptp(device.times_s) // _STEP_S + 2)
    drift = _smooth_drift(steps_s, placed.at(steps_s)[0][:, :3, 3], _cut_steps(device, steps_s), times_s, measured)
    removed = drift.at(times_s)[0]
    gaps_s = np.diff(body.times_s)[body.is_gap]
    measures = {
        **_sizes("residual", measured - removed),
        **_sizes("drift_removed", removed),
        "headset_outliers": int((~is_inlier).sum()),
        "headset_gaps": len(gaps_s),
        "longest_headset_gap_s": round(float(gaps_s.max(initial=0)), 3),
    }
    return Alignment(link, placed, drift, measures)


def _stretches(track: Trajectory, max_gap_s: float, name: str) -> SegmentedTrack:
    duration_s = np.ptp(track.times_s) if len(track.times_s) else 0.0
    if duration_s < LEAST_OVERLAP_S:
        raise DataError(f"too little motion to align: {name} is tracked for {duration_s:.1f} s", _MOVE_MORE)
    if duration_s > _LONGEST_S:
        cause = f"{name} spans {duration_s / 3600:,.1f} hours, and the limit is {_LONGEST_S // 3600}"
        raise DataError(cause, "Check its timestamps, or split the take.")
    stretches = SegmentedTrack(track, max_gap_s)
    if stretches.is_cut.mean() > 0.9:
        raise DataError(f"{name} jumps about all the time, so its unit seems wrong or its tracking failed", _CHECK_UNIT)
    return stretches


def _find_link(device: SegmentedTrack, body: SegmentedTrack) -> HandEye:
    device_s, body_s = hand_eye.window_times_s(device), hand_eye.window_times_s(body)
    _require_turns(Motions.of(device_s, *device.linear(device_s)))
    motions = Motions.of(body_s, *body.smooth(body_s))
    trials = [_try_offset(device, motions, *guess) for guess in hand_eye.guess_offsets(device, body)]
    fits = sorted((fit for fit in trials if fit), key=lambda fit: fit.turn_error_rad * fit.move_error_mm)
    if not fits:
        raise DataError(
            "the headset does not turn as the SLAM trajectory does at any time offset, so the mocap file seems to be "
            "from another take",
            f"Check the files, that [mocap] headset is the body on the glasses, and that both were tracked together "
            f"for well over {LEAST_OVERLAP_S:.0f} s.",
        )
    best = fits[0]
    motions = hand_eye.shared_motions(device, motions, best.link)
    _require_turns(motions)
    _require_same_lengths(best, motions)
    for other in fits[1:]:
        worse = max(other.turn_error_rad / best.turn_error_rad, other.move_error_mm / best.move_error_mm)
        if (apart_s := abs(other.link.offset_s - best.link.offset_s)) > 0.1 and worse < 1.5:
            cause = f"the motion repeats itself, so time offsets {apart_s:.1f} s apart fit equally well"
            raise DataError(cause, "Record a take with some irregular head movement.")
    link = hand_eye.fit_link(device, motions, best.link, _USUAL_SCALE_ERROR).link
    if (lever_mm := np.linalg.norm(link.body_T_device[:3, 3])) > _MOST_LEVER_MM:
        cause = f"the headset's rigid body would be {lever_mm:,.0f} mm from the glasses"
        raise DataError(cause, f"Put its pivot on the glasses. {_CHECK_UNIT}")
    return link


def _try_offset(device: SegmentedTrack, motions: Motions, offset_s: float, body_R_device: Floats) -> HandEyeFit | None:
    """Return a quick fit from this guess, if it explains how the headset turns."""
    motions = hand_eye.shared_motions(device, motions, HandEye(0, offset_s, 0, 1, np.eye(4)))
    if motions.duration_s < LEAST_OVERLAP_S / 2:
        return None
    guess = HandEye(float(motions.starts_s.mean()) - offset_s, offset_s, 0, 1, rigid(body_R_device))
    # Standing still fits any offset, so only the livelier windows count.
    angles = np.linalg.norm(motions.turns_rad, axis=1)
    motions = motions.select(angles >= min(np.radians(_LEAST_TURN_DEG), np.quantile(angles, 0.9)))
    motions = motions.select(slice(None, None, 1 + len(motions.starts_s) // _TRIAL_WINDOWS))
    fit = hand_eye.fit_link(device, motions, guess)
    return fit if fit.turn_error_rad < _MOST_MISFIT * spread_of(motions.turns_rad) else None


def _require_turns(motions: Motions) -> None:
    """Require turns about two axes, without which the device could be anywhere along one."""
    turns = motions.turns_rad if motions.duration_s else np.zeros((1, 3))
    _, second, first = np.linalg.eigvalsh(turns.T @ turns / len(turns))
    if second < np.radians(_LEAST_TURN_DEG) ** 2:
        how = "hardly turns" if first < np.radians(_LEAST_TURN_DEG) ** 2 else "turns about one axis only"
        raise DataError(f"too little motion to align: the head {how}", _MOVE_MORE)


def _require_same_lengths(fit: HandEyeFit, motions: Motions) -> None:
    scale = fit.link.scale
    is_rescaled = abs(scale - 1) > _MOST_SCALE_ERROR + 3 * fit.scale_error
    is_unexplained = fit.move_error_mm > max(_MOST_MISFIT * spread_of(motions.start_T_end[:, :3, 3]), 3.0)
    # Mirroring a whole pose leaves turns that still fit, and moves that point backwards.
    if is_unexplained or (is_rescaled and scale < 0):
        cause = "the headset turns as the SLAM trajectory does but moves another way, so the mocap axes seem mirrored"
        raise DataError(cause, _CHECK_AXES)
    if is_rescaled:
        raise DataError(
            f"the headset moves {scale:.3g} times as far as SLAM says, so its unit seems wrong", _CHECK_UNIT
        )


def _world_T_slam(poses: Floats, targets: Floats) -> Floats:
    """Run Umeyama on the poses that fit best. Points a metre along their axes settle it even on a straight path."""
    axes_mm = np.vstack([1000 * np.hstack([np.eye(3), -np.eye(3)]), np.ones(6)])
    points, wanted = ((track[::5, :3] @ axes_mm).swapaxes(1, 2) for track in (poses, targets))
    is_used = np.ones(len(points), bool)
    for _ in range(5):
        world_T_slam = umeyama(points[is_used].reshape(-1, 3), wanted[is_used].reshape(-1, 3))
        errors = ((points @ world_T_slam[:3, :3].T + world_T_slam[:3, 3] - wanted) ** 2).sum(axis=(1, 2))
        is_used = errors <= 2 * np.median(errors)
    return world_T_slam


def _cut_steps(track: SegmentedTrack, times_s: Floats) -> Bools:
    """Say which steps between these times touch a gap or a jump."""
    begun = np.searchsorted(track.times_s[:-1][track.is_cut], times_s[1:])
    is_cut: Bools = begun > np.searchsorted(track.times_s[1:][track.is_cut], times_s[:-1], "right")
    return is_cut


def _sizes(name: str, corrections: Floats) -> dict[str, float]:
    turn_rad, move_mm = np.sqrt((corrections**2).mean(axis=0).reshape(2, 3).sum(axis=1)).tolist()
    return {f"{name}_mm": round(move_mm, 3), f"{name}_deg": round(float(np.degrees(turn_rad)), 4)}


_STEP_S = 0.05


def _six(degrees: float, millimetres: float) -> Floats:
    return np.repeat([np.radians(degrees), millimetres], 3)


_LEAST_NOISE = _six(0.005, 0.02)
_LEAST_WANDER = _six(0.005, 0.2)  # in a second
_RATE, _RATE_WANDER = _six(0.02, 1.0), _six(0.002, 0.1)  # per second
_UNKNOWN = _six(10, 1000)
_MOST_UNCERTAINTY = _six(0.15, 2.0)
_FLIPPED_RAD = np.radians(10)  # more than SLAM ever turns away
_LEAST_OUTLIER = _six(0.5, 3.0)
_MEDIAN_S = 4.0


def _corrections_between(poses: Floats, targets: Floats) -> Floats:
    turns = Rotation.from_matrix(targets[:, :3, :3] @ poses[:, :3, :3].swapaxes(1, 2)).as_rotvec()
    return np.hstack([turns, targets[:, :3, 3] - poses[:, :3, 3]])


def _corrected(poses: Floats, corrections: Floats) -> Floats:
    turns = Rotation.from_rotvec(corrections[:, :3]).as_matrix()
    return rigid(turns @ poses[:, :3, :3], poses[:, :3, 3] + corrections[:, 3:])


def _find_inliers(times_s: Floats, measured: Floats) -> Bools:
    """Find the measured corrections that are neither a flipped marker solution nor far from those around them."""
    is_inlier: Bools = np.linalg.norm(measured[:, :3], axis=1) < _FLIPPED_RAD
    if is_inlier.any():
        size = min(int(_MEDIAN_S / np.median(np.diff(times_s))), int(is_inlier.sum())) | 1
        strays = np.column_stack([axis - median_filter(axis, size) for axis in measured[is_inlier].T])
        is_inlier[is_inlier] = (np.abs(strays) < np.maximum(6 * _spreads(strays), _LEAST_OUTLIER)).all(axis=1)
    return is_inlier


def _smooth_drift(times_s: Floats, path_mm: Floats, is_cut: Bools, measured_s: Floats, measured: Floats) -> Drift:
    """Estimate the drift at times _STEP_S apart. Over a step that `is_cut`, SLAM may have lost its place."""
    nearest = np.rint((measured_s - times_s[0]) / _STEP_S).astype(int)
    # Samples in a cut step could belong to either side of it.
    is_clear = ~is_cut[np.minimum(((measured_s - times_s[0]) / _STEP_S).astype(int), len(is_cut) - 1)]
    counts, *sums = (np.bincount(nearest, weights * is_clear, len(times_s)) for weights in (1, *measured.T))
    means = np.column_stack(sums) / np.maximum(counts, 1)[:, None]
    noise = np.maximum(np.repeat([noise_of(measured[:, :3], 1), noise_of(measured[:, 3:], 1)], 3), _LEAST_NOISE)
    wander = np.r_[_wander(means[counts > 0]), _RATE_WANDER]
    disturbances = wander**2 * _STEP_S + is_cut[:, None] * np.r_[_UNKNOWN, _RATE] ** 2
    states, variances = _smooth(_transitions(path_mm), disturbances, means, counts[:, None] / noise**2)
    # Noisy tracks are held to what they reach while the markers are seen.
    limits = np.maximum(_MOST_UNCERTAINTY**2, 9 * np.median(variances[counts > 0], axis=0))
    is_certain = np.asarray((variances <= limits).all(axis=1))
    return Drift(times_s, states, is_certain[:-1] & is_certain[1:] & ~is_cut)


def _spreads(corrections: Floats) -> Floats:
    return np.repeat([spread_of(corrections[:, :3]), spread_of(corrections[:, 3:])], 3)


def _wander(means: Floats) -> Floats:
    """Estimate how far the correction moves in a second, beyond the noise that shows between neighbours."""
    lag = round(1 / _STEP_S)
    excess = _spreads(means[lag:] - means[:-lag]) ** 2 - _spreads(np.diff(means, axis=0)) ** 2
    return np.sqrt(np.maximum(excess, _LEAST_WANDER**2))


def _transitions(path_mm: Floats) -> Floats:
    transitions = np.tile(np.eye(12) + _STEP_S * np.eye(12, k=6), (len(path_mm) - 1, 1, 1))
    # A wrong heading becomes a wrong position as the device moves on.
    transitions[:, 3:6, :3] = np.cross(np.diff(path_mm, axis=0)[:, None], np.eye(3))
    return transitions


def _smooth(transitions: Floats, disturbances: Floats, means: Floats, precisions: Floats) -> tuple[Floats, Floats]:
    """Return the corrections and their variances. A precision of zero means that nothing was measured."""
    states, covariances = np.zeros((len(means), 12)), np.zeros((len(means), 12, 12))
    state: Floats = np.zeros(12)
    covariance: Floats = np.diag(np.r_[_UNKNOWN, _RATE] ** 2)

    def predict(step: int) -> tuple[Floats, Floats]:
        move = transitions[step]
        return move @ states[step], move @ covariances[step] @ move.T + np.diag(disturbances[step])

    for index, (mean, precision) in enumerate(zip(means, precisions, strict=True)):
        if index:
            state, covariance = predict(index - 1)
        if precision[0]:
            gain = np.linalg.solve(covariance[:6, :6] + np.diag(1 / precision), covariance[:6]).T
            state, covariance = state + gain @ (mean - state[:6]), covariance - gain @ covariance[:6]
        states[index], covariances[index] = state, (covariance + covariance.T) / 2
    for step in reversed(range(len(transitions))):
        state, covariance = predict(step)
        gain = np.linalg.solve(covariance, transitions[step] @ covariances[step]).T
        states[step] += gain @ (states[step + 1] - state)
        covariances[step] += gain @ (covariances[step + 1] - covariance) @ gain.T
    return states[:, :6], np.diagonal(covariances, axis1=1, axis2=2)[:, :6]
