"""One instance of a sample, cut out with intrinsics to match, as instance-level trainers take it."""

from typing import Any, NamedTuple

import numpy as np

from bopkit.bop.layout import MASK_KINDS, MODALITIES
from bopkit.geometry.arrays import Array, Floats
from bopkit.loader.sample import INSTANCE_KEYS


class Crop(NamedTuple):
    size_px: int
    margin: float  # the square's side over the longer side of the visible box


def cut_instance(sample: dict[str, Any], index: int, crop: Crop) -> dict[str, Any]:
    """Cut out one instance. What each instance has loses its first axis, and `crop_T_image` maps the pixels."""
    left, top, width, height = sample["bbox_visib"][index]
    scale = crop.size_px / (crop.margin * (max(width, height) + 1))
    middle = (crop.size_px - 1) / 2
    crop_T_image = np.array(
        [[scale, 0, middle - scale * (left + width / 2)], [0, scale, middle - scale * (top + height / 2)], [0, 0, 1]]
    )
    cut = {key: value[index] if key in INSTANCE_KEYS else value for key, value in sample.items()}
    for key in cut.keys() & {*MODALITIES, *MASK_KINDS}:
        cut[key] = _resample(cut[key], crop_T_image, crop.size_px, blend=key in ("rgb", "gray"))
    for key in ("bbox_obj", "bbox_visib"):
        cut[key] = cut[key] * scale + (*crop_T_image[:2, 2], 0, 0)
    if "cam_K" in cut:
        cut["cam_K"] = crop_T_image @ cut["cam_K"]
    else:
        cut["cam_model"] = _cut_model(cut["cam_model"], crop_T_image, crop.size_px)
    conditions = dict(sample["conditions"])
    return cut | {
        "key": f"{sample['key']}/{index}",
        "conditions": conditions,
        "gt_index": index,
        "crop_T_image": crop_T_image,
    }


def _resample(pixels: Array, crop_T_image: Floats, size_px: int, blend: bool) -> Array:
    import cv2

    values = pixels.view(np.uint8) if pixels.dtype == bool else pixels
    flags = cv2.INTER_LINEAR if blend else cv2.INTER_NEAREST
    return cv2.warpAffine(values, crop_T_image[:2], (size_px, size_px), flags=flags).view(pixels.dtype)


def _cut_model(model: dict[str, Any], crop_T_image: Floats, size_px: int) -> dict[str, Any]:
    """A fisheye's distortion is in focal lengths, so it stays as it is."""
    params, scale = model["projection_params"], float(crop_T_image[0, 0])
    *focal_lengths, cx, cy = params[:-12]
    centre = (crop_T_image @ (cx, cy, 1))[:2].tolist()
    cut = {"image_width": size_px, "image_height": size_px}
    cut |= {"valid_radius": model["valid_radius"] * scale} if "valid_radius" in model else {}
    return {
        **model,
        **cut,
        "projection_params": [*(length * scale for length in focal_lengths), *centre, *params[-12:]],
    }
