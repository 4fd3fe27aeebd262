"""Rough guesses at the offset between two clocks, from how two bodies that are fixed together turn."""

import numpy as np
from scipy import fft
from scipy.spatial.transform import Rotation

from bopkit.converters.rigs.ego.tracking.trajectories import Stretches
from bopkit.geometry.arrays import Floats
from bopkit.geometry.poses import nearest_rotation

LEAST_OVERLAP_S = 4.0
_STEP_S, _SPAN = 0.04, 5  # turns are taken over _SPAN steps
_FEWEST_GUESSES, _MOST_GUESSES = 5, 40
_CLOSE_MISFIT = 0.02  # so much comes from the coarse steps alone


def guess_offsets(device: Stretches, body: Stretches) -> list[tuple[float, Floats]]:
    """The likeliest values of body time minus device time, each with its body_R_device."""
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


def _turns(track: Stretches) -> tuple[Floats, Floats]:
    """Rotation vectors in the body's own frame at even steps, and 1 where they are known, else 0."""
    times_s = np.arange(track.times_s[0], track.times_s[-1], _STEP_S)
    poses, is_tracked = track.linear(times_s)
    rotations = Rotation.from_matrix(poses[:, :3, :3])
    cuts = np.searchsorted(track.times_s[:-1][track.is_cut], times_s)
    is_known = is_tracked[:-_SPAN] & is_tracked[_SPAN:] & (cuts[:-_SPAN] == cuts[_SPAN:])
    return (rotations[:-_SPAN].inv() * rotations[_SPAN:]).as_rotvec() * is_known[:, None], is_known.astype(float)
