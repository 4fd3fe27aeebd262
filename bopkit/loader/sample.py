"""What a sample holds, and one instance cut out of it. Every kind of store comes through `build_sample`."""

from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
from typing_extensions import NotRequired, TypedDict

from bopkit.bop.layout import MASK_KINDS, MODALITIES
from bopkit.bop.view import View
from bopkit.codecs.images import as_rgb8, without_alpha
from bopkit.errors import DataError
from bopkit.geometry.arrays import Array, Bools, Floats, Ints
from bopkit.loader.mask_stacks import MaskStack
from bopkit.storage import memory
from bopkit.storage.documents import Document

_POSES = {"obj_id": (np.int64, ()), "cam_R_m2c": (np.float64, (3, 3)), "cam_t_m2c": (np.float64, (3,))}
_VISIBILITY = {
    "bbox_obj": (np.float64, (4,)),
    "bbox_visib": (np.float64, (4,)),
    "visib_fract": (np.float64, ()),
}
INSTANCE_KEYS = frozenset((*_POSES, *_VISIBILITY, *MASK_KINDS, "instance_id"))
# The condition on which each image of a sweep's group depends.
_NO_SURFACE = 65535  # the step that renderers give the background
_VARIES_WITH = {"rgb": "rgb", "depth": "depth_mode", "mask_visib": "depth_mode"}


class Sample(TypedDict):
    """One camera's view. A key is missing where the dataset has no such thing; no objects means N = 0.

    In a crop, what each instance has loses its first axis.
    """

    key: str
    scene_id: int
    im_id: int
    sensor: str  # the camera's suffix, or ""
    conditions: dict[str, Any]
    cam_K: NotRequired[Floats]  # 3x3
    cam_model: NotRequired[dict[str, Any]]
    obj_id: NotRequired[Ints]  # N
    cam_R_m2c: NotRequired[Floats]  # Nx3x3
    cam_t_m2c: NotRequired[Floats]  # Nx3, mm
    bbox_obj: NotRequired[Floats]  # Nx4: x, y, width, height
    bbox_visib: NotRequired[Floats]
    visib_fract: NotRequired[Floats]  # N
    instance_id: NotRequired[Ints]  # N; tells several of one object apart through an ego scene
    timestamp_ns: NotRequired[int]
    unlabelled_obj_ids: NotRequired[list[int]]  # objects that tracking had lost
    gt_index: NotRequired[int]  # of a crop: its instance's place in the image
    crop_T_image: NotRequired[Floats]  # of a crop, 3x3
    rgb: NotRequired[Array]  # HxWx3 uint8
    gray: NotRequired[Array]  # HxW, as stored
    depth: NotRequired[Array]  # HxW float32, mm
    aolp: NotRequired[Array]
    dolp: NotRequired[Array]
    mask: NotRequired[Bools]  # NxHxW
    mask_visib: NotRequired[Bools]


def build_sample(
    view: View,
    fields: Collection[str],
    conditions: Document,
    group: dict[object, Any] | None = None,
    packs_masks: bool = False,
) -> Sample:
    """Decode these fields of a view. `group` keeps the images that the samples of a sweep's group share."""
    decoded = {} if group is None else group
    sample: Any = {
        "key": view.key,
        "scene_id": view.scene_id,
        "im_id": view.im_id,
        "sensor": view.sensor,
        "conditions": dict(conditions),
    }
    try:
        sample |= _labels(view)
        for field in fields:
            variant = field, conditions.get(_VARIES_WITH.get(field, ""))
            if variant not in decoded:
                decoded[variant] = _decode(view, field, packs_masks)
            if decoded[variant] is not None:
                sample[field] = decoded[variant]
    except (ValueError, KeyError, TypeError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else error
        hint = "Run `bopkit validate` to list every problem."
        raise DataError(f"cannot decode this sample: {cause}", hint, view.origin, sample["key"]) from None
    result: Sample = sample
    return result


def _decode(view: View, field: str, packs_masks: bool) -> Array | MaskStack | None:
    if field in view.images:
        return _image(view, field)
    if field in MASK_KINDS and view.gt == []:
        return np.zeros((0, *view.shape()), bool)
    if field not in view.masks or not view.gt:
        return None
    stack = MaskStack.of(view.read_masks(field), len(view.gt))
    return stack if packs_masks else stack.pixels()


def _labels(view: View) -> dict[str, Any]:
    labels: dict[str, Any] = {}
    if "cam_model" in view.camera:
        labels["cam_model"] = view.camera["cam_model"]
    else:
        labels["cam_K"] = np.array(view.camera["cam_K"], np.float64).reshape(3, 3)
    for entries, columns in ((view.gt, _POSES), (view.gt_info, _VISIBILITY)):
        if entries is not None:
            for name, (dtype, shape) in columns.items():
                labels[name] = np.array([e[name] for e in entries], dtype).reshape(len(entries), *shape)
    if view.gt and all("instance_id" in entry for entry in view.gt):
        labels["instance_id"] = np.array([entry["instance_id"] for entry in view.gt], np.int64)
    return labels | {key: view.camera[key] for key in ("timestamp_ns", "unlabelled_obj_ids") if key in view.camera}


def _image(view: View, modality: str) -> Array:
    pixels = view.image(modality)
    if modality == "rgb":
        return as_rgb8(pixels)
    pixels = without_alpha(pixels)
    if pixels.ndim == 3 and modality in ("gray", "depth"):
        if (pixels != pixels[..., :1]).any():
            raise ValueError(f"its {modality} image is in colour")
        pixels = pixels[..., 0]
    if modality == "depth":
        depth_mm = memory.array(pixels.shape, np.float32)
        np.multiply(pixels, view.camera["depth_scale"], dtype=np.float32, out=depth_mm)
        if pixels.dtype == np.uint16 and pixels.max() == _NO_SURFACE:
            depth_mm[pixels == _NO_SURFACE] = 0
        return depth_mm
    return np.ascontiguousarray(pixels)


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
