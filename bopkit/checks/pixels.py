"""Checks of what is in one image's masks and depth. They need neither a pose nor a mesh."""

import os
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bopkit.bop.layout import AREA_KEYS
from bopkit.bop.view import View
from bopkit.checks.findings import Finding, finding
from bopkit.checks.registry import Checks, Findings
from bopkit.codecs.images import decode_mask
from bopkit.codecs.run_lengths import is_inverted
from bopkit.errors import DataError
from bopkit.geometry.arrays import Array
from bopkit.geometry.masks import Mask, Window, large_overlaps
from bopkit.storage.documents import Document
from bopkit.storage.files import read_bytes

FEWEST_PIXELS = 30  # below it, a pixel of rounding is a large share
_MOST_STEPS = 65535
_MOST_SHARED = 1 / 3  # of the smaller of two objects


class DecodedMask(NamedTuple):
    path: str
    kind: str  # mask or mask_visib
    mask: Mask
    info: Document | None  # its instance's entry in gt_info


class DecodedDepth(NamedTuple):
    path: str
    depth: Array  # in steps of depth_scale
    masks: list[dict[str, Mask]]  # of each instance, by kind
    infos: list[Document]  # the image's entries in gt_info


mask_check = Checks[DecodedMask]()
depth_check = Checks[DecodedDepth]()


@dataclass(frozen=True, slots=True)
class DecodedFiles:
    """One image's masks and depth, without the files that a check has found fault with."""

    masks: list[dict[str, Mask]]  # of each instance, by kind
    depth: Array | None  # in steps of depth_scale
    decoded: int  # how many files could be decoded
    findings: list[Finding]


def read_pixels(stored: View, shape: tuple[int, int]) -> DecodedFiles:
    """Decode and check an image's masks and depth. The checks of image files report those that cannot be read."""
    findings: list[Finding] = []
    masks: list[dict[str, Mask]] = [{} for _ in stored.gt or ()]
    decoded, depth = 0, None
    for index, by_kind in enumerate(masks):
        info = stored.gt_info[index] if stored.gt_info else None
        for kind, paths in stored.masks.items():
            with suppress(DataError, OSError):
                if (path := paths[index]) and (mask := decode_mask(read_bytes(path), path)).shape == shape:
                    path, decoded = _relative(path), decoded + 1
                    findings += (faults := mask_check.run(DecodedMask(path, kind, mask, info), path))
                    by_kind |= {} if faults else {kind: mask}
    if (path := stored.images.get("depth")) and "depth_scale" in stored.camera:
        with suppress(DataError, OSError):
            if (steps := stored.image("depth")).shape == shape and steps.itemsize > 1:
                path, decoded = _relative(path), decoded + 1
                findings += (faults := depth_check.run(DecodedDepth(path, steps, masks, stored.gt_info or []), path))
                depth = None if faults else steps
    findings += _overlapping_masks(stored, masks, depth)
    return DecodedFiles(masks, depth, decoded, findings)


def _overlapping_masks(stored: View, masks: list[dict[str, Mask]], depth: Array | None) -> Findings:
    """BOP's masks overlap a little where objects touch, and wherever no depth was measured."""
    shown = [index for index, kinds in enumerate(masks) if "mask_visib" in kinds]
    if len(shown) < 2 or (depth is None and "depth" in stored.images):
        return
    visible = [masks[index]["mask_visib"] for index in shown]
    stated = [stored.gt_info[index]["px_count_all"] if stored.gt_info else 0 for index in shown]
    areas = [
        max(masks[index].get("mask", mask).area, area, 3 * FEWEST_PIXELS)
        for index, mask, area in zip(shown, visible, stated, strict=True)
    ]
    for first, second, _, shared in large_overlaps(visible, areas, _MOST_SHARED, depth):
        message = f"{np.count_nonzero(shared):,} of its pixels are in the visible mask of instance {shown[first]} too"
        yield finding("overlapping-masks", _relative(stored.masks["mask_visib"][shown[second]] or ""), message)


def _relative(path: str) -> str:
    """Keep the split, scene, folder and name."""
    return "/".join(path.replace(os.sep, "/").split("/")[-4:])


def whole_box(info: Document | None) -> Window | None:
    """Return the window of bbox_obj, unless that is one of the forms of "nothing"."""
    if not info or info["px_count_visib"] <= 0 or min(info["bbox_obj"][2:]) <= 0:
        return None
    left, top, width, height = map(round, info["bbox_obj"])
    return Window(left, top, left + width + 1, top + height + 1)


@mask_check
def mask_shows_its_object(decoded: DecodedMask) -> Findings:
    path, kind, mask, info = decoded
    area, pixels = mask.area, mask.shape[0] * mask.shape[1]
    if not area and info and (visible := info["px_count_visib"]) >= FEWEST_PIXELS:
        yield finding("empty-mask", path, f"no pixel is set, but scene_gt_info has {visible:,.0f} visible")
    elif area > pixels / 2 and mask.crop.shape == mask.shape and pixels > 10 * FEWEST_PIXELS:
        border = np.concatenate([mask.crop[0], mask.crop[-1], mask.crop[:, 0], mask.crop[:, -1]])
        if border.mean() > 0.7 and (is_inverted(area, pixels, info[AREA_KEYS[kind]]) if info else area < pixels):
            yield finding("inverted-mask", path, f"{area / pixels:.0%} of the image is set, and its border too")


@depth_check
def depth_is_within_its_range(decoded: DecodedDepth) -> Findings:
    path, depth, by_instance, infos = decoded
    if not depth.any():
        yield finding("empty-depth", path, "every pixel is 0")
    elif depth.dtype == np.uint16 and depth.max() == _MOST_STEPS:
        # Renderers give the background the largest value. Clipped depth comes near it, or has nothing else.
        if 0 < depth.max(initial=0, where=depth < _MOST_STEPS) < 0.9 * _MOST_STEPS:
            return
        boxes = (box.intersection(Window(0, 0, *depth.shape[::-1])) for box in map(whole_box, infos) if box)
        masks = [mask for kinds in by_instance if (mask := kinds.get("mask_visib") or kinds.get("mask"))]
        parts = [depth[mask.window.slices][mask.crop] for mask in masks] or [depth[box.slices].ravel() for box in boxes]
        is_located = any(map(len, parts))
        values = np.concatenate(parts) if is_located else depth.ravel()
        least_share = (0.5 if masks else 0.95) if is_located else 1.0
        if by_instance and values.any() and (share := np.mean(values[values > 0] == _MOST_STEPS)) >= least_share:
            yield finding("saturated-depth", path, f"{share:.0%} of the objects' depth is {_MOST_STEPS}")
