"""SLAM's drift against motion capture, from a Kalman filter and a Rauch-Tung-Striebel pass.

A correction is six numbers in the mocap world: a turn about the device (radians) and a move (millimetres).
The filter's state is the correction and its rate.
"""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import median_filter
from scipy.spatial.transform import Rotation

from bopkit.converters.rigs.ego.trajectories import noise_of, spread_of
from bopkit.geometry.arrays import Bools, Floats
from bopkit.geometry.poses import rigid

STEP_S = 0.05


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


@dataclass(frozen=True, slots=True)
class Drift:
    times_s: Floats
    corrections: Floats
    is_known: Bools  # for each step between two times

    def at(self, times_s: Floats) -> tuple[Floats, Bools]:
        steps = np.clip(np.searchsorted(self.times_s, times_s, "right") - 1, 0, len(self.is_known) - 1)
        corrections = np.column_stack([np.interp(times_s, self.times_s, axis) for axis in self.corrections.T])
        return corrections, self.is_known[steps]


def corrections_between(poses: Floats, targets: Floats) -> Floats:
    turns = Rotation.from_matrix(targets[:, :3, :3] @ poses[:, :3, :3].swapaxes(1, 2)).as_rotvec()
    return np.hstack([turns, targets[:, :3, 3] - poses[:, :3, 3]])


def corrected(poses: Floats, corrections: Floats) -> Floats:
    turns = Rotation.from_rotvec(corrections[:, :3]).as_matrix()
    return rigid(turns @ poses[:, :3, :3], poses[:, :3, 3] + corrections[:, 3:])


def find_inliers(times_s: Floats, measured: Floats) -> Bools:
    """Find the measured corrections that are neither a flipped marker solution nor far from those around them."""
    is_inlier: Bools = np.linalg.norm(measured[:, :3], axis=1) < _FLIPPED_RAD
    if is_inlier.any():
        size = min(int(_MEDIAN_S / np.median(np.diff(times_s))), int(is_inlier.sum())) | 1
        strays = np.column_stack([axis - median_filter(axis, size) for axis in measured[is_inlier].T])
        is_inlier[is_inlier] = (np.abs(strays) < np.maximum(6 * _spreads(strays), _LEAST_OUTLIER)).all(axis=1)
    return is_inlier


def smooth_drift(times_s: Floats, path_mm: Floats, is_cut: Bools, measured_s: Floats, measured: Floats) -> Drift:
    """Estimate the drift at times STEP_S apart. Over a step that `is_cut`, SLAM may have lost its place."""
    nearest = np.rint((measured_s - times_s[0]) / STEP_S).astype(int)
    # Samples in a cut step could belong to either side of it.
    is_clear = ~is_cut[np.minimum(((measured_s - times_s[0]) / STEP_S).astype(int), len(is_cut) - 1)]
    counts, *sums = (np.bincount(nearest, weights * is_clear, len(times_s)) for weights in (1, *measured.T))
    means = np.column_stack(sums) / np.maximum(counts, 1)[:, None]
    noise = np.maximum(np.repeat([noise_of(measured[:, :3], 1), noise_of(measured[:, 3:], 1)], 3), _LEAST_NOISE)
    wander = np.r_[_wander(means[counts > 0]), _RATE_WANDER]
    disturbances = wander**2 * STEP_S + is_cut[:, None] * np.r_[_UNKNOWN, _RATE] ** 2
    states, variances = _smooth(_transitions(path_mm), disturbances, means, counts[:, None] / noise**2)
    # Noisy tracks are held to what they reach while the markers are seen.
    limits = np.maximum(_MOST_UNCERTAINTY**2, 9 * np.median(variances[counts > 0], axis=0))
    is_certain = np.asarray((variances <= limits).all(axis=1))
    return Drift(times_s, states, is_certain[:-1] & is_certain[1:] & ~is_cut)


def _spreads(corrections: Floats) -> Floats:
    return np.repeat([spread_of(corrections[:, :3]), spread_of(corrections[:, 3:])], 3)


def _wander(means: Floats) -> Floats:
    """Estimate how far the correction moves in a second, beyond the noise that shows between neighbours."""
    lag = round(1 / STEP_S)
    excess = _spreads(means[lag:] - means[:-lag]) ** 2 - _spreads(np.diff(means, axis=0)) ** 2
    return np.sqrt(np.maximum(excess, _LEAST_WANDER**2))


def _transitions(path_mm: Floats) -> Floats:
    transitions = np.tile(np.eye(12) + STEP_S * np.eye(12, k=6), (len(path_mm) - 1, 1, 1))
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
