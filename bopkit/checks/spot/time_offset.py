"""Fitting how much later the labels have to be taken, for them to meet the clicks.

A wrong pose looks like a wrong time while the motion keeps one direction. So each point of each instance may also be
somewhere else on its model, and the whole picture may be shifted. Only what those cannot explain counts as time.
"""

from collections.abc import Sequence

import numpy as np
from scipy import sparse, stats

from bopkit.checks.spot.motion import LONGEST_GAP_MS, PixelPath
from bopkit.geometry.arrays import Floats, Ints
from bopkit.storage.documents import Document

_FEWEST_FRAMES = 5
_USEFUL_MS = 5.0  # an offset that is less certain than this is given only if it is plainly not zero
_LEAST_NOISE_PX = 0.25
_STRAY = 3.0  # a click that misses by more standard deviations weighs less
_MEDIAN_MISS = 1.177  # of a normal scatter in two dimensions, in standard deviations
_LOOSE = 1e-6  # the weight that keeps an unknown, which nothing else decides, near zero
_ROUNDS = 12


class _Curves:
    """A polynomial through each path, which goes on straight past its ends."""

    def __init__(self, paths: Sequence[PixelPath], kept: slice) -> None:
        times_ms = np.array([path.times_ms[kept] for path in paths])
        self._ends_ms, self._powers = (times_ms[:, 0], times_ms[:, -1]), np.arange(times_ms.shape[1])
        misses_px = np.array([path.misses_px[kept] for path in paths])
        self._coefficients = np.linalg.solve(times_ms[..., None] ** self._powers, misses_px)

    def at(self, times_ms: Floats) -> tuple[Floats, Floats]:
        """Return each path's (N, 2) miss, and its velocity in pixels a millisecond."""
        inside_ms = times_ms.clip(*self._ends_ms)[:, None]
        terms = inside_ms**self._powers
        velocities = np.einsum("np,npc->nc", terms[:, :-1] * self._powers[1:], self._coefficients[:, 1:])
        misses_px = np.einsum("np,npc->nc", terms, self._coefficients)
        return misses_px + velocities * (times_ms[:, None] - inside_ms), velocities


def fit_offsets(groups: Sequence[Sequence[PixelPath]]) -> list[Document]:
    """Fit an offset to each group of paths. The groups share what is wrong with the poses."""
    paths = [path for group in groups for path in group]
    if not paths:
        cause = f"no click has two labelled frames on each side, at most {LONGEST_GAP_MS} ms apart"
        return [{"clicks": 0, "frames": 0, "unknown_because": cause} for _ in groups]
    owners = np.repeat(np.arange(len(groups)), list(map(len, groups)))
    curves, frames = _Curves(paths, slice(None)), np.array([path.frame for path in paths])
    offsets_ms, deviations_ms = _solve(paths, curves, owners, len(groups))
    # What a parabola makes of it differs by more than the finer curve misses the true motion.
    coarse_ms, _ = _solve(paths, _Curves(paths, slice(1, -1)), owners, len(groups))
    before_px, after_px = (np.linalg.norm(curves.at(offsets_ms[owners] * share)[0], axis=1) for share in (0, 1))
    fits: list[Document] = []
    for group, offset_ms in enumerate(offsets_ms.tolist()):
        own = owners == group
        fit: dict[str, object] = {"clicks": int(own.sum()), "frames": (count := len(np.unique(frames[own])))}
        reach_ms = stats.t.ppf(0.975, max(1, count - 1)) * deviations_ms[group]
        reach_ms = float(np.hypot(reach_ms, coarse_ms[group] - offset_ms))
        if count < _FEWEST_FRAMES:
            fit["unknown_because"] = f"it takes clicks in {_FEWEST_FRAMES} frames whose motion is known"
        elif not reach_ms <= max(_USEFUL_MS, abs(offset_ms) / 3):
            fit["unknown_because"] = "the motion is too slow or too even to tell it from these clicks"
        else:
            figures = {"offset_ms": offset_ms, "uncertainty_ms": reach_ms}
            figures |= {"mean_px_before": before_px[own].mean(), "mean_px_after": after_px[own].mean()}
            fit |= {name: round(float(value), 2) + 0.0 for name, value in figures.items()}  # and never -0.0
        fits.append(fit)
    return fits


def _blocks(blocks: Floats, columns: Ints, count: int) -> sparse.csr_matrix:
    """Give each path two rows, with its block in one of `count` places."""
    shape = 2 * len(blocks), count * blocks.shape[2]
    return sparse.bsr_matrix((blocks, columns, np.arange(len(blocks) + 1)), shape).tocsr()


def _solve(paths: Sequence[PixelPath], curves: _Curves, owners: Ints, count: int) -> tuple[Floats, Floats]:
    """Return each group's offset and its standard deviation, by Gauss-Newton with Huber's weights."""
    points: dict[object, int] = {}
    columns = np.array([points.setdefault(path.point, len(points)) for path in paths])
    moves = _blocks(np.array([path.px_per_mm for path in paths]), columns, len(points))
    others = sparse.hstack([moves, sparse.csr_matrix(np.tile(np.eye(2), (len(paths), 1)))]).tocsr()
    unknowns = np.zeros(count + others.shape[1])
    for _ in range(_ROUNDS):
        misses_px, velocities = curves.at(unknowns[owners])
        misses_px = misses_px.ravel() + others @ unknowns[count:]
        sizes_px = np.linalg.norm(misses_px.reshape(-1, 2), axis=1)
        noise_px = max(_LEAST_NOISE_PX, float(np.median(sizes_px)) / _MEDIAN_MISS)
        weights = np.repeat(1 / np.maximum(1, sizes_px / (_STRAY * noise_px)), 2)
        slopes = sparse.hstack([_blocks(velocities[..., None], owners, count), others]).tocsr()
        weighted = sparse.diags(weights) @ slopes
        inverse = np.linalg.inv((weighted.T @ slopes).toarray() + _LOOSE * np.eye(len(unknowns)))
        unknowns -= inverse @ (weighted.T @ misses_px + _LOOSE * unknowns)
    # The clicks of a frame share the error of its pose, so the scatter between frames counts if it is the larger.
    frames = np.repeat([path.frame for path in paths], 2)
    pulls = sparse.csr_matrix((misses_px, (frames, np.arange(len(frames))))) @ weighted @ inverse[:, :count]
    variances = np.maximum(noise_px**2 * inverse.diagonal()[:count], np.square(pulls).sum(axis=0))
    spare = len(misses_px) - (len(unknowns) - _LOOSE * inverse.trace())  # the degrees of freedom that the fit leaves
    return unknowns[:count], np.sqrt(variances * len(misses_px) / max(spare, _LOOSE))
