"""What a sample holds. Every kind of store comes through `build_sample`."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from typing_extensions import NotRequired, TypedDict

from bopkit.bop.layout import MASK_KINDS
from bopkit.bop.view import View
from bopkit.codecs.images import as_rgb8, without_alpha
from bopkit.errors import DataError
from bopkit.geometry.arrays import Array, Bools, Floats, Ints
from bopkit.loader.mask_stacks import MaskStack
from bopkit.loader.pixels import Pixels
from bopkit.storage import memory
from bopkit.storage.documents import Document

_POSES = {"obj_id": (np.int64, ()), "cam_R_m2c": (np.float64, (3, 3)), "cam_t_m2c": (np.float64, (3,))}
_VISIBILITY = {
    "bbox_obj": (np.float64, (4,)),
    "bbox_visib": (np.float64, (4,)),
    "visib_fract": (np.float64, ()),
}
_WORLD_POSE = {"cam_R_w2c": (3, 3), "cam_t_w2c": (3,)}
INSTANCE_KEYS = frozenset((*_POSES, *_VISIBILITY, *MASK_KINDS, "instance_id", "keypoints", "keypoints_mm"))
_NO_SURFACE = 65535  # the step that renderers give the background
# The condition on which each image of a sweep's group depends.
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
    split: NotRequired[str]  # if several were loaded
    source: NotRequired[int | str]  # in a mix: its place in the list, or its name
    cam_K: NotRequired[Floats]  # 3x3
    cam_model: NotRequired[dict[str, Any]]
    cam_R_w2c: NotRequired[Floats]  # 3x3, from the world to the camera
    cam_t_w2c: NotRequired[Floats]  # 3, mm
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
    detection_index: NotRequired[int]  # of a detection's crop: its place in the file
    score: NotRequired[float]  # of a detection
    time: NotRequired[float]  # the detector's seconds for the whole image, or NaN
    keypoints_mm: NotRequired[Floats]  # NxKx3, in the model's frame
    keypoints: NotRequired[Floats]  # NxKx2, where the camera sees them
    xyz: NotRequired[Array]  # of a crop: HxWx3 float32, mm in the model's frame
    rgb: NotRequired[Array]  # HxWx3 uint8
    gray: NotRequired[Array]  # HxW, as stored
    depth: NotRequired[Array]  # HxW float32, mm
    aolp: NotRequired[Array]
    dolp: NotRequired[Array]
    mask: NotRequired[Bools]  # NxHxW
    mask_visib: NotRequired[Bools]


def build_sample(
    pixels: Pixels,
    fields: Collection[str],
    conditions: Document,
    group: dict[object, Any] | None = None,
    packs_masks: bool = False,
) -> Sample:
    """Decode these fields of a view. `group` keeps the images that the samples of a sweep's group share."""
    decoded = {} if group is None else group
    with decoding(pixels.view):
        sample: Any = view_labels(pixels.view, conditions) | instance_labels(pixels.view)
        for field in fields:
            variant = field, conditions.get(_VARIES_WITH.get(field, ""))
            if variant not in decoded:
                decoded[variant] = _decode(pixels, field, packs_masks)
            if decoded[variant] is not None:
                sample[field] = decoded[variant]
    result: Sample = sample
    return result


@contextmanager
def decoding(view: View) -> Iterator[None]:
    """Turn what damaged labels or pixels raise into an error that names the view."""
    try:
        yield
    except (ValueError, LookupError, TypeError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else error
        hint = "Run `bopkit validate` to list every problem."
        raise DataError(f"cannot decode this sample: {cause}", hint, view.origin, view.key) from None


def _decode(pixels: Pixels, field: str, packs_masks: bool) -> Array | MaskStack | None:
    view = pixels.view
    if field in view.images:
        return as_given(pixels.image(field), field, view)
    if field in MASK_KINDS and view.gt == []:
        return np.zeros((0, *pixels.shape), bool)
    if field not in view.masks or not view.gt:
        return None
    stack = MaskStack.of(pixels.masks(field), len(view.gt))
    return stack if packs_masks else stack.pixels()


def view_labels(view: View, conditions: Document) -> dict[str, Any]:
    """Return which view this is, and its camera."""
    camera = view.camera
    labels: dict[str, Any] = {
        "key": view.key,
        "scene_id": view.scene_id,
        "im_id": view.im_id,
        "sensor": view.sensor,
        "conditions": dict(conditions),
    }
    if "cam_model" in camera:
        labels["cam_model"] = camera["cam_model"]
    else:
        labels["cam_K"] = np.array(camera["cam_K"], np.float64).reshape(3, 3)
    if camera.keys() >= _WORLD_POSE.keys():
        labels |= {name: np.array(camera[name], np.float64).reshape(shape) for name, shape in _WORLD_POSE.items()}
    return labels | {key: camera[key] for key in ("timestamp_ns", "unlabelled_obj_ids") if key in camera}


def instance_labels(view: View, index: int | None = None) -> dict[str, Any]:
    """Return the labels of all instances, or of one without the first axis."""
    labels: dict[str, Any] = {}
    has_ids = view.gt and all("instance_id" in entry for entry in view.gt)
    poses = _POSES | ({"instance_id": (np.int64, ())} if has_ids else {})
    for entries, columns in ((view.gt, poses), (view.gt_info, _VISIBILITY)):
        if entries is not None:
            for name, (dtype, shape) in columns.items():
                if index is None:
                    labels[name] = np.array([e[name] for e in entries], dtype).reshape(len(entries), *shape)
                else:
                    labels[name] = np.array(entries[index][name], dtype).reshape(shape)[()]
    return labels


def as_given(pixels: Array, modality: str, view: View) -> Array:
    """Turn an image, or a part of one, from how it is stored into how a sample has it."""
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
        if pixels.dtype == np.uint16 and pixels.max(initial=0) == _NO_SURFACE:
            depth_mm[pixels == _NO_SURFACE] = 0
        return depth_mm
    return np.ascontiguousarray(pixels)
