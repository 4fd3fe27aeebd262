"""From where, from how far and how much of the objects is seen. The viewer and the figures share these bins."""

from collections.abc import Iterable

import numpy as np
from typing_extensions import TypedDict

from bopkit.geometry.arrays import Array, Floats

AZIMUTHS, ELEVATIONS = 24, 12
_BARS = 20
_SEEN = np.dtype([("viewpoint", "u2"), ("distance_mm", "f4"), ("visib_fract", "f4")])


class Histogram(TypedDict):
    counts: list[int]
    edges: list[float]


class PoseCoverage(TypedDict):
    """How the poses are spread. Viewpoints and distances leave out the instances that are wholly hidden."""

    viewpoints: list[list[int]]  # rows from the model's +z axis to its -z, and columns by azimuth from -180 degrees
    distance_mm: Histogram | None
    visib_fract: Histogram | None
    is_sampled: bool


def viewpoint_cells(cam_R_m2c: Floats, cam_t_m2c: Floats) -> Array:
    """Find where the camera is as seen from the model, in cells of equal area that start at its +z axis."""
    with np.errstate(all="ignore"):
        x, y, z = -np.einsum("nij,ni->jn", cam_R_m2c.reshape(-1, 3, 3), cam_t_m2c)
        down = np.nan_to_num((1 - z / np.sqrt(x * x + y * y + z * z)) / 2)
        around = np.nan_to_num(np.arctan2(y, x) / (2 * np.pi) + 0.5)
    rows = (down * ELEVATIONS).clip(0, ELEVATIONS - 1).astype(int)
    cells: Array = rows * AZIMUTHS + (around * AZIMUTHS).astype(int) % AZIMUTHS
    return cells


def viewpoint_grid(cells: Array) -> list[list[int]]:
    grid: list[list[int]] = np.bincount(cells, minlength=AZIMUTHS * ELEVATIONS).reshape(ELEVATIONS, AZIMUTHS).tolist()
    return grid


def histogram(values: Floats, ends: tuple[float, float] | None = None) -> Histogram | None:
    """Count the finite values in bars between the `ends`, or between the least and the most."""
    if not len(values := values[np.isfinite(values)].astype(float)):
        return None
    margin = max(0.5, 1e-6 * values.max()) if np.ptp(values) <= 1e-6 * values.max() else 0  # on a turntable
    ends = ends or (values.min() - margin, values.max() + margin)
    counts, edges = np.histogram(values.clip(*ends), _BARS, ends)
    return {"counts": counts.tolist(), "edges": edges.tolist()}


def as_seen(cam_R_m2c: Floats, cam_t_m2c: Floats, visib_fract: Floats) -> Array:
    """Keep of N poses the few bytes each that `describe_coverage` needs. An unknown visibility is NaN."""
    seen = np.empty(len(visib_fract), _SEEN)
    with np.errstate(over="ignore"):
        seen["distance_mm"], seen["visib_fract"] = np.linalg.norm(cam_t_m2c, axis=1), visib_fract
    seen["viewpoint"] = viewpoint_cells(cam_R_m2c, cam_t_m2c)
    return seen


def describe_coverage(parts: Iterable[Array], is_sampled: bool = False) -> PoseCoverage:
    seen = np.concatenate([np.empty(0, _SEEN), *parts])
    shown = seen[seen["visib_fract"] != 0]
    return {
        "viewpoints": viewpoint_grid(shown["viewpoint"]),
        "distance_mm": histogram(shown["distance_mm"]),
        # As float32, a share of exactly 0.35 would fall into the bar below.
        "visib_fract": histogram(seen["visib_fract"] + np.float32(1e-6), (0, 1)),
        "is_sampled": is_sampled,
    }
