"""How badly a rendered pose fits each kind of evidence: 0 is perfect, 1 not at all, and NaN means no evidence."""

from collections.abc import Sequence

import numpy as np

from bopkit.checks.poses.evidence import FEWEST_PIXELS, Sighting, View
from bopkit.geometry.arrays import Floats
from bopkit.geometry.cameras import Camera
from bopkit.geometry.masks import Mask, Window
from bopkit.geometry.render import DepthPatch
from bopkit.labels.derive import nearest_surface

# The columns of a table of misfits. The last two are shares of the rendered pixels: those at which the sensor
# saw through the model, and those that the visible mask confirms.
COLUMNS = OUTLINE, VISIBLE, DEPTH, SEEN_THROUGH, CONFIRMED = range(5)
CHANNELS = {OUTLINE: "the masks and boxes", VISIBLE: "the visible masks", DEPTH: "the depth"}
_FAR_SHARE = 0.03  # of the distance; several times any sensor's noise
_UNHIDDEN_SHARE = 0.3  # how much of an object has to show for its depth to fit
_MOST_PIXELS = 2000


def misfits(view: View, sightings: Sequence[Sighting], patches: Sequence[DepthPatch]) -> Floats:
    """A row for each of some of a view's instances."""
    table = np.full((len(sightings), len(COLUMNS)), np.nan)
    nearest = nearest_surface(patches) if view.depth is not None else None
    for row, sighting, patch in zip(table, sightings, patches, strict=True):
        rendered = as_mask(patch, view.camera)
        row[OUTLINE], row[VISIBLE] = outline_misfit(sighting, rendered), visible_misfit(sighting, rendered)
        if not np.isnan(row[VISIBLE]):
            row[CONFIRMED] = (1 - row[VISIBLE]) * sighting.masks["mask_visib"].area / max(1, rendered.area)
        if nearest is not None and len(shares := depth_shares(view, patch, nearest)) >= FEWEST_PIXELS:
            # Whatever is in front may be an occluder, so the best fitting part decides. Nothing may be behind.
            rank = int(len(shares) * _UNHIDDEN_SHARE)
            row[SEEN_THROUGH] = np.mean(shares > _FAR_SHARE)
            row[DEPTH] = min(1.0, np.partition(np.abs(shares), rank)[rank] / _FAR_SHARE + row[SEEN_THROUGH])
    return table


def as_mask(patch: DepthPatch, camera: Camera) -> Mask:
    return Mask.from_crop(camera.shape, patch.depth_mm > 0, patch.window.left, patch.window.top)


def depth_shares(view: View, patch: DepthPatch, nearest: DepthPatch) -> Floats:
    """Measured minus rendered depth, as a share of the rendered, where no other annotated object is in front."""
    assert view.depth is not None
    stride = max(1, int(np.sqrt(patch.depth_mm.size / _MOST_PIXELS)))
    rendered_mm, steps = patch.depth_mm[::stride, ::stride], view.depth[patch.window.slices][::stride, ::stride]
    in_front = rendered_mm == nearest.depth_mm[patch.window.slices_in(nearest.window)][::stride, ::stride]
    compared = in_front & (steps > 0)
    shares: Floats = steps[compared] * np.float32(view.depth_scale) / rendered_mm[compared] - 1
    return shares


def outline_misfit(sighting: Sighting, rendered: Mask) -> float:
    """One less the IoU with the whole mask, or else with the box."""
    if (mask := sighting.masks.get("mask")) is not None:
        shared = mask.overlap(rendered)
        return _unshared(shared, mask.area + rendered.area - shared)
    return box_misfit(sighting, rendered)


def box_misfit(sighting: Sighting, rendered: Mask) -> float:
    image = Window(0, 0, *rendered.shape[::-1])
    if (box := sighting.box) is None or _area(box.intersection(image)) < _area(box) * 0.9:
        return np.nan  # what is left of a box at the border says little about the pixels in it
    shared = _area(box.intersection(rendered.window))
    return _unshared(shared, _area(box.intersection(image)) + _area(rendered.window) - shared)


def visible_misfit(sighting: Sighting, rendered: Mask) -> float:
    """The share of the visible mask that lies off the model."""
    mask = sighting.masks.get("mask_visib")
    return np.nan if mask is None else _unshared(mask.overlap(rendered), mask.area)


def _area(window: Window) -> int:
    return window.shape[0] * window.shape[1]


def _unshared(shared: int, whole: int) -> float:
    return 1 - shared / whole if whole >= FEWEST_PIXELS else np.nan


def pooled(table: Floats, channel: int) -> float:
    """A column's mean. For depth that is of the better two thirds, since an object can be hidden entirely."""
    values = np.sort(table[:, channel][~np.isnan(table[:, channel])])
    kept = values[: -(-2 * len(values) // 3)] if channel == DEPTH else values
    return float(kept.mean()) if len(kept) else np.nan
