"""A body's poses over time."""

from dataclasses import dataclass

import numpy as np

from bopkit.geometry.arrays import Bools, Floats, Ints
from bopkit.geometry.poses import invert, rigid, rotation_from_quat_xyzw


@dataclass(frozen=True, slots=True)
class Trajectory:
    """A body's measured poses over time. Where tracking was lost, there are no samples."""

    times_s: Floats  # (N,), strictly rising, by the recorder's own clock
    world_T_body: Floats  # (N, 4, 4), in millimetres


_JUMP_MM, _JUMP_RAD = 15.0, np.radians(6)  # in one step, beyond what the steps beside it explain
_TOP_SPEED_MM_S = 100_000
_GLITCH_S = 0.5  # a body that jumps twice within this time was misidentified in between
_WINDOWS = (4, 8, 14, 24, 40, 64)  # samples in each cubic fit
_BATCH = 4096
_SAME_TIME_S = 5e-4  # files round their times


class SegmentedTrack:
    """A track cut at its gaps and jumps, into stretches that are safe to interpolate."""

    def __init__(self, track: Trajectory, max_gap_s: float) -> None:
        """Cut a track, which needs at least two samples."""
        from scipy.spatial.transform import Rotation  # which most captures never need

        self.times_s, self.positions_mm = track.times_s, track.world_T_body[:, :3, 3]
        rotations = Rotation.from_matrix(track.world_T_body[:, :3, :3])
        self.quats_xyzw = rotations.as_quat()
        flips = (self.quats_xyzw[1:] * self.quats_xyzw[:-1]).sum(axis=1) < 0
        self.quats_xyzw[1:][np.cumsum(flips) % 2 == 1] *= -1
        steps_s, moves_mm = np.diff(self.times_s), np.diff(self.positions_mm, axis=0)
        turns_rad = (rotations[1:] * rotations[:-1].inv()).as_rotvec()
        self.is_gap = steps_s > max(max_gap_s + 1e-6, 1.5 * float(np.median(steps_s)))
        is_jump = ~self.is_gap & (
            (_surprise(moves_mm, steps_s) > _JUMP_MM)
            | (_surprise(turns_rad, steps_s) > _JUMP_RAD)
            | (np.linalg.norm(moves_mm, axis=1) > _JUMP_MM + _TOP_SPEED_MM_S * steps_s)
        )
        self.is_cut = self.is_gap | is_jump  # for each step
        jumps = np.flatnonzero(is_jump)
        for index in np.flatnonzero(np.diff(self.times_s[jumps]) < _GLITCH_S):
            self.is_cut[jumps[index] : jumps[index + 1]] = True
        self._bounds = np.flatnonzero(np.r_[True, self.is_cut, True])

    def _locate(self, times_s: Floats) -> tuple[Ints, Bools]:
        """Return the step that holds each time, and whether it can be trusted."""
        last = len(self.is_cut) - 1
        steps = np.clip(np.searchsorted(self.times_s, times_s, "right") - 1, 0, last)
        steps -= self.is_cut[steps] & (times_s == self.times_s[steps]) & (steps > 0)  # a stretch's last sample
        return steps, ~self.is_cut[steps] & (self.times_s[steps] <= times_s) & (times_s <= self.times_s[steps + 1])

    def linear(self, times_s: Floats) -> tuple[Floats, Bools]:
        """Interpolate a dense, smooth track linearly. Return (N, 4, 4) poses, and which are tracked."""
        steps, is_tracked = self._locate(times_s)
        share = np.clip((times_s - self.times_s[steps]) / (self.times_s[steps + 1] - self.times_s[steps]), 0, 1)
        quats, positions = (
            values[steps] + share[:, None] * (values[steps + 1] - values[steps])
            for values in (self.quats_xyzw, self.positions_mm)
        )
        return rigid(rotation_from_quat_xyzw(quats), positions), is_tracked

    def smooth(self, times_s: Floats) -> tuple[Floats, Bools]:
        """Fit cubics through as many samples as the motion allows. Return the poses, and which are tracked."""
        poses, is_tracked = self.linear(times_s)
        values = np.hstack([self.positions_mm, self.quats_xyzw])
        noises = noise_of(self.positions_mm, 4), noise_of(self.quats_xyzw, 4)
        tracked = np.flatnonzero(is_tracked)
        for start in range(0, len(tracked), _BATCH):
            batch = tracked[start : start + _BATCH]
            fits, gains = zip(*(self._cubic(values, times_s[batch], count) for count in _WINDOWS), strict=True)
            positions, quats = (
                _widest_that_agrees(part, noise * np.array(gains))
                for part, noise in zip(np.split(np.array(fits), [3], axis=2), noises, strict=True)
            )
            poses[batch] = rigid(rotation_from_quat_xyzw(quats), positions)
        return poses, is_tracked

    def _cubic(self, values: Floats, times_s: Floats, count: int) -> tuple[Floats, Floats]:
        """Return the fit through `count` samples about each time, and the factor by which it passes on their noise."""
        steps, _ = self._locate(times_s)
        stretch = np.searchsorted(self._bounds, steps, "right")
        first, end = self._bounds[stretch - 1], self._bounds[stretch]
        samples = np.maximum(np.minimum(steps + 1 - count // 2, end - count), first)[:, None] + np.arange(count)
        is_inside = samples < end[:, None]
        samples = np.minimum(samples, end[:, None] - 1)
        x = self.times_s[samples] - times_s[:, None]
        x /= np.abs(x).max(axis=1, keepdims=True)
        powers = np.stack([np.ones_like(x), x, x * x, x * x * x], axis=1) * is_inside[:, None]
        # The small penalty lowers the degree where a stretch has under four samples.
        normal = powers @ powers.swapaxes(1, 2) + np.diag([0, 0, 1e-11, 1e-8])
        weights = np.linalg.inv(normal)[:, :1] @ powers
        return (weights @ values[samples])[:, 0], np.linalg.norm(weights[:, 0], axis=1)


def poses_at(track: Trajectory, times_s: Floats, max_gap_s: float) -> tuple[Floats, Bools]:
    """Return world_T_body at each time, and whether the body was tracked then. Untracked poses are placeholders."""
    if len(track.times_s) < 2:
        return rigid(translation=np.zeros((len(times_s), 3))), np.zeros(len(times_s), bool)
    return SegmentedTrack(track, max_gap_s).smooth(times_s)


def noise_of(values: Floats, order: int) -> float:
    """Return the noise on each of three axes, from differences of an order that leaves little of the motion."""
    if len(values) <= order:
        return 0.0
    gain = np.linalg.norm(np.poly(np.ones(order)))
    return spread_of(np.diff(values, order, axis=0)) / float(gain)


def spread_of(vectors: Floats) -> float:
    """Return the standard deviation on each of three axes, unmoved by outliers."""
    return float(np.median(np.linalg.norm(vectors, axis=1))) / 1.538


def _surprise(changes: Floats, steps_s: Floats) -> Floats:
    """Measure how far each step leaves the range of its neighbours' rates. A jump does, and a bounce does not."""
    rates = changes / steps_s[:, None]
    padded = np.pad(rates, ((1, 1), (0, 0)), "reflect")
    expected = np.clip(rates, np.minimum(padded[:-2], padded[2:]), np.maximum(padded[:-2], padded[2:]))
    surprise: Floats = np.linalg.norm(rates - expected, axis=1) * steps_s
    return surprise


def _widest_that_agrees(fits: Floats, noises: Floats) -> Floats:
    """Choose from fits (windows, N, axes) the last before one strays further than noise explains."""
    best, agrees = fits[0].copy(), np.ones(fits.shape[1], bool)
    for index in range(1, len(fits)):
        explained = np.sqrt(np.abs(noises[:index] ** 2 - noises[index] ** 2))
        agrees &= (np.linalg.norm(fits[:index] - fits[index], axis=2) <= 3.3 * explained + 1e-9).all(axis=0)
        best[agrees] = fits[index][agrees]
    return np.asarray(best)


def interpolated(track: Trajectory, times_s: Floats, max_gap_s: float) -> tuple[Floats, Bools]:
    """Return cam_T_world at each time, and whether it was measured then, or shortly before and after."""
    after = np.searchsorted(track.times_s, times_s - _SAME_TIME_S).clip(max=len(track.times_s) - 1)
    is_measured = np.abs(track.times_s[after] - times_s) <= _SAME_TIME_S
    world_T_cam = track.world_T_body[after]
    if is_measured.all() or len(track.times_s) < 2:
        return invert(world_T_cam), is_measured
    between, is_bridged = SegmentedTrack(track, max_gap_s).linear(times_s)
    # A track of key frames is sparse throughout, which does not make it safe to interpolate.
    is_bridged &= track.times_s[after] - track.times_s[after - 1] <= max_gap_s + _SAME_TIME_S
    return invert(np.where(is_bridged[:, None, None], between, world_T_cam)), is_measured | is_bridged
