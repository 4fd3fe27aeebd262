"""Masks and scene_gt_info, by BOP's rules."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bopkit.bop.models import cached_mesh
from bopkit.errors import DataError
from bopkit.geometry.arrays import Array, Bools
from bopkit.geometry.cameras import Camera
from bopkit.geometry.masks import NO_PIXELS, Mask, Window, large_overlaps
from bopkit.geometry.poses import is_out_of_view
from bopkit.geometry.render import DepthPatch, Silhouette, nearest_surface, render_silhouette
from bopkit.model import Frame, Instance, MaskSource
from bopkit.storage.documents import Document

_CONTACT_SHARE = 0.1  # of an object's pixels; objects that touch share fewer, and keep them as in bop_toolkit
NO_BOX = [-1, -1, -1, -1]
_UNSEEN = Silhouette(DepthPatch(NO_PIXELS, np.zeros((0, 0), np.float32)), 0, NO_PIXELS)


@dataclass(frozen=True, slots=True)
class Label:
    """The masks and the visibility of one instance."""

    mask: Mask
    mask_visib: Mask
    info: Document  # the instance's entry in scene_gt_info.json
    rendered_visib: Mask | None = None  # what a supplied `mask_visib` takes the place of


def render_instances(instances: Sequence[Instance], camera: Camera, models: Mapping[int, Path]) -> list[Silhouette]:
    return [
        _UNSEEN
        if is_out_of_view(instance.cam_T_model)
        else render_silhouette(cached_mesh(models[instance.obj_id]), instance.cam_T_model, camera)
        for instance in instances
    ]


def kept_labels(instances: Sequence[Instance]) -> list[Label] | None:
    """Return the labels that the instances came with, or None unless they have them all."""
    if not all(instance.mask and instance.mask_visib and instance.info for instance in instances):
        return None
    return [
        Label(instance.mask.mask(), instance.mask_visib.mask(), instance.info)
        for instance in instances
        if instance.mask and instance.mask_visib and instance.info
    ]


def label_frame(frame: Frame, silhouettes: Sequence[Silhouette], delta_mm: float) -> list[Label]:
    """Label every instance. Visibility comes from a supplied mask, else from the depth image, else from the objects."""
    depth = frame.images["depth"].pixels() if "depth" in frame.images else None
    if depth is None:
        nearest = nearest_surface([silhouette.patch for silhouette in silhouettes])
    else:
        _require_shape(frame, "depth image", depth.shape)
    instances, masks, visible = frame.instances or (), [], []
    for instance, silhouette in zip(instances, silhouettes, strict=True):
        patch = silhouette.patch
        window, covered = patch.window, patch.depth_mm > 0
        if depth is None:
            hidden = covered & (patch.depth_mm > nearest.depth_mm[window.slices_in(nearest.window)])
        else:
            hidden = covered & ~visible_in_depth(patch, depth, frame.depth_scale, frame.camera, delta_mm)
        mask = _supplied(frame, instance.mask) or Mask.from_crop(frame.camera.shape, covered, window.left, window.top)
        masks.append(mask)
        visible.append(mask.without(window, hidden))
    if depth is not None and len(instances) > 1:
        visible = _without_thin_neighbours(visible, silhouettes, depth, frame.depth_scale, delta_mm)
    labels = []
    for instance, silhouette, mask, rendered in zip(instances, silhouettes, masks, visible, strict=True):
        window, covered = silhouette.patch.window, silhouette.patch.depth_mm > 0
        supplied = _supplied(frame, instance.mask_visib)
        measured = 0 if depth is None else int(np.count_nonzero(covered & (depth[window.slices] > 0)))
        info = instance.info or _info(silhouette, supplied or rendered, measured)
        compared = rendered if supplied and not instance.mask_follows_pose else None
        labels.append(Label(mask, supplied or rendered, info, compared))
    return labels


def _without_thin_neighbours(
    visible: list[Mask], silhouettes: Sequence[Silhouette], depth: Array, depth_scale: float, delta_mm: float
) -> list[Mask]:
    """Give the nearer object the pixels that two share, where BOP's tolerance sees right through a thin one."""
    result, areas = list(visible), [silhouette.area for silhouette in silhouettes]
    for first, second, window, shared in large_overlaps(visible, areas, _CONTACT_SHARE, depth):
        first_mm, second_mm = (silhouettes[index].patch.within(window) for index in (first, second))
        shared &= (first_mm > 0) & (second_mm > 0)
        # Where the sensor saw past both, it has met no thin part, and BOP's rule stands.
        is_met = np.abs(depth[window.slices] * depth_scale - np.minimum(first_mm, second_mm)) <= delta_mm
        if np.count_nonzero(shared & is_met) > max(_CONTACT_SHARE * min(areas[first], areas[second]), shared.sum() / 2):
            result[first] = result[first].without(window, shared & (first_mm > second_mm))
            result[second] = result[second].without(window, shared & (second_mm > first_mm))
    return result


def _supplied(frame: Frame, source: MaskSource | None) -> Mask | None:
    if source is None:
        return None
    mask = source.mask()
    _require_shape(frame, "mask", mask.shape)
    return mask


def visible_in_depth(patch: DepthPatch, depth: Array, depth_scale: float, camera: Camera, delta_mm: float) -> Bools:
    """Return where the model is no more than delta behind the measurement along the ray, or nothing was measured."""
    measured_mm = depth[patch.window.slices] * np.float32(depth_scale)
    behind_mm = (patch.depth_mm - measured_mm) * camera.distance_per_depth(patch.window)
    visible: Bools = (patch.depth_mm > 0) & ((behind_mm <= delta_mm) | (measured_mm == 0))
    return visible


def _info(silhouette: Silhouette, mask_visib: Mask, px_count_valid: int) -> Document:
    visible = mask_visib.area
    return {
        "bbox_obj": bop_box(silhouette.bounds) if visible else NO_BOX,
        "bbox_visib": bop_box(mask_visib.window),
        "px_count_all": silhouette.area,
        "px_count_valid": px_count_valid,
        "px_count_visib": visible,
        "visib_fract": min(1.0, visible / silhouette.area) if silhouette.area else 0.0,
    }


def bop_box(window: Window) -> list[int]:
    """Return BOP's box, which measures from the first pixel to the last and so is one less than COCO's width."""
    height, width = window.shape
    return NO_BOX if window.is_empty else [window.left, window.top, width - 1, height - 1]


def _require_shape(frame: Frame, what: str, shape: tuple[int, ...]) -> None:
    if shape != frame.camera.shape:
        raise DataError(
            f"the {what} has the shape {shape}, but the camera's is {frame.camera.shape}",
            "It must have one channel and be aligned to the colour image.",
        )
