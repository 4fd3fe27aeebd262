"""What one image offers to hold its poses against, and how badly a rendered pose fits each kind of evidence.

A misfit is 0 for a perfect fit and 1 for none at all, and NaN where there is no evidence.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from bopkit.bop import records
from bopkit.bop.models import cached_mesh
from bopkit.bop.view import View
from bopkit.checks.findings import Finding
from bopkit.checks.pixels import FEWEST_PIXELS, read_pixels, whole_box
from bopkit.errors import DataError
from bopkit.geometry.arrays import Array, Floats
from bopkit.geometry.cameras import Camera
from bopkit.geometry.masks import Mask, Window
from bopkit.geometry.mesh import Mesh
from bopkit.geometry.poses import is_rotation
from bopkit.geometry.render import DepthPatch, nearest_surface
from bopkit.storage.documents import Document

# The columns of a table of misfits. The last two are shares of the rendered pixels: those at which the sensor
# saw through the model, and those that the visible mask confirms.
COLUMNS = OUTLINE, VISIBLE, DEPTH, SEEN_THROUGH, CONFIRMED = range(5)
CHANNELS = {OUTLINE: "the masks and boxes", VISIBLE: "the visible masks", DEPTH: "the depth"}
_FAR_SHARE = 0.03  # of the distance; several times any sensor's noise
_UNHIDDEN_SHARE = 0.3  # how much of an object has to show for its depth to fit
_MOST_PIXELS = 2000


@dataclass(frozen=True, slots=True)
class Sighting:
    """One instance: its pose, and where the other labels say that it is."""

    index: int
    obj_id: int
    mesh: Mesh | None
    cam_T_model: Floats
    info: Document | None
    masks: dict[str, Mask]  # by kind
    neighbours: dict[int, Floats] = field(default_factory=dict)  # its poses one frame before (-1) and after (1)

    @property
    def box(self) -> Window | None:
        """The window of bbox_obj, unless that is one of the forms of "nothing"."""
        return whole_box(self.info)


@dataclass(frozen=True, slots=True)
class Evidence:
    """One image's instances and depth, without the files that are unusable."""

    im_id: int
    camera: Camera
    sightings: list[Sighting]
    depth: Array | None
    depth_scale: float
    decoded: int  # how many masks and depth images could be decoded

    @property
    def posed(self) -> list[Sighting]:
        """The instances that can be rendered."""
        return [sighting for sighting in self.sightings if sighting.mesh is not None]


def read_evidence(stored: View, models: Mapping[int, Path]) -> tuple[Evidence, list[Finding]]:
    """Decode and check an image's masks and depth. A file with a finding is no evidence."""
    camera = records.camera_from_entry(stored.camera, stored.shape())
    pixels, sightings = read_pixels(stored, camera.shape), []
    for index, instance in enumerate(map(records.instance_from_entry, stored.gt or ())):
        mesh, info = None, stored.gt_info[index] if stored.gt_info else None
        if instance.obj_id in models and is_rotation(instance.cam_T_model[:3, :3]):
            with suppress(DataError):
                mesh = cached_mesh(models[instance.obj_id])
        sightings.append(Sighting(index, instance.obj_id, mesh, instance.cam_T_model, info, pixels.masks[index]))
    depth_scale = stored.camera.get("depth_scale", 1.0)
    return Evidence(stored.im_id, camera, sightings, pixels.depth, depth_scale, pixels.decoded), pixels.findings


def misfits(view: Evidence, sightings: Sequence[Sighting], patches: Sequence[DepthPatch]) -> Floats:
    """Make a table of misfits, with a row for each of the given instances of a view."""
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


def depth_shares(view: Evidence, patch: DepthPatch, nearest: DepthPatch) -> Floats:
    """Give measured minus rendered depth, as a share of the rendered, where no other annotated object is in front."""
    assert view.depth is not None
    stride = max(1, int(np.sqrt(patch.depth_mm.size / _MOST_PIXELS)))
    rendered_mm, steps = patch.depth_mm[::stride, ::stride], view.depth[patch.window.slices][::stride, ::stride]
    in_front = rendered_mm == nearest.depth_mm[patch.window.slices_in(nearest.window)][::stride, ::stride]
    compared = in_front & (steps > 0)
    shares: Floats = steps[compared] * np.float32(view.depth_scale) / rendered_mm[compared] - 1
    return shares


def outline_misfit(sighting: Sighting, rendered: Mask) -> float:
    """Give one less the IoU with the whole mask, or else with the box."""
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
    """Give the share of the visible mask that lies off the model."""
    mask = sighting.masks.get("mask_visib")
    return np.nan if mask is None else _unshared(mask.overlap(rendered), mask.area)


def _area(window: Window) -> int:
    return window.shape[0] * window.shape[1]


def _unshared(shared: int, whole: int) -> float:
    return 1 - shared / whole if whole >= FEWEST_PIXELS else np.nan


def pooled(table: Floats, channel: int) -> float:
    """Average a column. For depth only the better two thirds count, since an object can be hidden entirely."""
    values = np.sort(table[:, channel][~np.isnan(table[:, channel])])
    kept = values[: -(-2 * len(values) // 3)] if channel == DEPTH else values
    return float(kept.mean()) if len(kept) else np.nan
