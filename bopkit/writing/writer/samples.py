"""Checking and copying what one call of `Writer.add` is given, so that the caller is free to reuse its buffers."""

import math
import re
from collections.abc import Mapping
from dataclasses import replace
from difflib import get_close_matches
from typing import Any, NamedTuple

import numpy as np

from bopkit.bop import layout
from bopkit.bop.values import finite_numbers, given_camera, shaped, whole_number
from bopkit.codecs.images import without_alpha
from bopkit.converters.capture.sequences import SPLIT_NAME, SPLIT_RULE
from bopkit.errors import BopkitError, require_known, some
from bopkit.geometry.arrays import Array, Floats, as_array
from bopkit.geometry.masks import Mask
from bopkit.geometry.poses import is_out_of_view, is_rotation, rigid
from bopkit.model import Conditions, Frame, Instance

_IDS, _POSES, _WORLD = ("split", "scene_id", "im_id"), ("obj_id", "cam_R_m2c", "cam_t_m2c"), ("cam_R_w2c", "cam_t_w2c")
_OF_INSTANCES = (*_POSES, "instance_id", *layout.MASK_KINDS)
_OTHERS = ("sensor", "conditions", "sequence", "cam_K", "cam_model", "timestamp_ns", "unlabelled_obj_ids")
_DERIVED = ("key", "source", "bbox_obj", "bbox_visib", "visib_fract", "keypoints", "keypoints_mm")
_KEYS = (*_IDS, *layout.MODALITIES, *_OF_INSTANCES, *_WORLD, *_OTHERS, *_DERIVED)
_LARGEST_ID = (1 << 53) - 1  # JSON readers round larger ones
_SENSOR = re.compile(r"(?!(info|coco|visib)(_|$))[A-Za-z0-9][A-Za-z0-9_-]{0,63}|")
_ONE_FOR_EACH = "Give one for each entry of obj_id, and add the frames of a batch one by one."
_SMALLEST_MM, _SMALLEST_PX = 3.0, 3.0  # a mesh under both was in metres
_NEAREST_MM = 10.0  # no camera sees anything sharp this near, and few scenes are deeper than so many metres
_UNIT_RATIO = 20.0  # more than perspective explains, and less than a wrong unit does
_STRAY_SHARE = 0.01


class AddedSample(NamedTuple):
    """One call's values. Its frame has no images or masks yet."""

    split: str
    scene_id: int
    frame: Frame
    images: dict[str, Array]  # by modality; depth is in millimetres, and may hold any float
    masks: dict[str, list[Mask]]  # by kind
    conditions: Conditions | None
    sequence: str | None
    is_loaded: bool  # it has the `key` that `load` gives

    @property
    def distances_mm(self) -> list[float]:
        """How far from the camera the origin of each instance in view is."""
        return [_distance_mm(instance) for instance in _in_view(self.frame)]


def place_of(given: Mapping[str, Any]) -> tuple[str, int, int]:
    """Return the split, the scene id and the image id."""
    if missing := [key for key in _IDS if key not in given]:
        raise BopkitError(
            f"the frame has no {some(missing)}", 'Begin the call like add("train", scene_id, im_id, ...).'
        )
    if not (isinstance(split := given["split"], str) and SPLIT_NAME.fullmatch(split)):
        raise BopkitError(f"a split cannot be called {split!r:.80}", f"{SPLIT_RULE} Letters are in lower case.")
    scene_id, im_id = (whole_number(key, given[key]) for key in _IDS[1:])
    if max(scene_id, im_id) > _LARGEST_ID:
        raise BopkitError(f"an id is over the limit of {_LARGEST_ID:,}", "Number the frames. Times go in timestamp_ns.")
    return str(split), scene_id, im_id


def read_sample(given: Mapping[str, Any], sizes_mm: Mapping[int, float]) -> AddedSample:
    """Take one frame's values. `sizes_mm` has the longest side of each object's box."""
    _require_known_keys(given)
    split, scene_id, im_id = place_of(given)
    images = {modality: _image(modality, given[modality]) for modality in layout.MODALITIES if modality in given}
    if len(shapes := {pixels.shape[:2] for pixels in images.values()}) != 1:
        found = some(f"{modality} is {pixels.shape[:2]}" for modality, pixels in images.items())
        hint = "Give rgb, gray or depth, all as the one camera sees them."
        raise BopkitError(f"the images differ in size: {found}" if images else "the frame has no image", hint)
    if ("cam_K" in given) == ("cam_model" in given):
        raise BopkitError("a frame needs exactly one camera", "Give cam_K, or cam_model for a fisheye.")
    camera = given_camera(given.get("cam_K", given.get("cam_model")), shapes.pop())
    if not (isinstance(sensor := given.get("sensor", ""), str) and _SENSOR.fullmatch(sensor)):
        raise BopkitError(f"a sensor cannot be called {sensor!r:.80}", 'Use letters and digits, as in "cam1".')
    instances = _instances(given, sizes_mm) if given.keys() & _OF_INSTANCES else None
    frame = Frame(im_id, camera, {}, instances, sensor=str(sensor), extras=_camera_extras(given))
    if given.keys() & _WORLD:
        frame = replace(frame, cam_T_world=_transforms(given, *_WORLD, 1)[0])
    _require_millimetres(frame, sizes_mm)
    if "depth" in images:
        _require_depth_in_millimetres(images["depth"], frame)
    count = len(instances or ())
    masks = {kind: _masks(kind, given[kind], count, camera.shape) for kind in layout.MASK_KINDS if kind in given}
    conditions = _conditions(given["conditions"]) if "conditions" in given else None
    sequence = str(given["sequence"]) if "sequence" in given else None
    return AddedSample(split, scene_id, frame, images, masks, conditions, sequence, "key" in given)


def _require_known_keys(given: Mapping[str, Any]) -> None:
    if "crop_T_image" in given:
        raise BopkitError("this is a crop, and a dataset holds whole images", "Load the samples without `crop`.")
    for key in sorted(given.keys() - _KEYS):
        near = get_close_matches(key, _KEYS, 1)
        hint = f"Did you mean {near[0]}?" if near else f"Choose from {some(_KEYS[: -len(_DERIVED)], 30)}."
        raise BopkitError(f"a sample has no key {key!r}", hint)


def _image(modality: str, value: Any) -> Array:
    pixels, is_colour = as_array(value), modality == "rgb"
    if pixels.dtype.kind not in "iuf":
        raise BopkitError(f"{modality} is {value!r:.80}", "Give an array of pixels.")
    pixels = pixels[..., 0] if pixels.shape[2:] == (1,) and not is_colour else pixels
    if pixels.ndim < 2 or pixels.shape[2:] not in ([(3,), (4,)] if is_colour else [()]) or not pixels.size:
        hint = "Give (H, W, 3) or (H, W, 4), or a grey image as gray." if is_colour else "Give (H, W)."
        raise BopkitError(f"{modality} has the shape {pixels.shape}", hint)
    if modality == "depth":
        if pixels.itemsize == 1:
            raise BopkitError("depth has 8 bits, so it is only a picture of the depth", "Give millimetres.")
        with np.errstate(over="ignore"):  # to infinity, which is no measurement either
            return pixels.astype(np.float32)
    if pixels.dtype.kind == "f":
        hint = "Give uint8. For values from 0 to 1, that is (255 * image.clip(0, 1)).round().astype(np.uint8)."
        raise BopkitError(f"{modality} holds floats, whose range bopkit does not guess", hint)
    stored = np.uint16 if pixels.dtype == np.uint16 and not is_colour else np.uint8
    if pixels.dtype != stored and not 0 <= pixels.min() <= pixels.max() <= 255:
        raise BopkitError(f"{modality} has values from {pixels.min()} to {pixels.max()}", "Give 0 to 255.")
    return without_alpha(pixels).astype(stored, order="C")


def _instances(given: Mapping[str, Any], sizes_mm: Mapping[int, float]) -> tuple[Instance, ...]:
    if missing := [key for key in _POSES if key not in given]:
        hint = f"Give {some(_POSES)} together, or no labels at all for a frame without ground truth."
        raise BopkitError(f"the frame has labels but no {some(missing)}", hint)
    obj_ids = _ids("obj_id", given["obj_id"])
    require_known("model for the object", obj_ids, sizes_mm)
    poses = _transforms(given, *_POSES[1:], len(obj_ids))
    extras: list[dict[str, int]] = [{} for _ in obj_ids]
    if "instance_id" in given:
        extras = [{"instance_id": number} for number in _ids("instance_id", given["instance_id"])]
        if len(extras) != len(obj_ids):
            raise BopkitError(f"instance_id has {len(extras)} entries, and not {len(obj_ids)}", _ONE_FOR_EACH)
    return tuple(Instance(obj_id, pose, extras=own) for obj_id, pose, own in zip(obj_ids, poses, extras, strict=True))


def _ids(name: str, value: Any) -> list[int]:
    return [whole_number(name, number) for number in np.atleast_1d(_stacked(value)).tolist()]


def _stacked(value: Any) -> Array:
    """Take a list of tensors too."""
    return as_array([*map(as_array, value)] if isinstance(value, list | tuple) else value)


def _rows(count: int, *shapes: tuple[int, ...]) -> list[tuple[int, ...]]:
    """List the shapes that a value for each instance may come in. One instance needs no axis of its own."""
    return [*((count, *shape) for shape in shapes), *(shapes if count == 1 else [(0,)] if count == 0 else [])]


def _transforms(given: Mapping[str, Any], rotation: str, translation: str, count: int) -> Floats:
    rotations, translations_mm = (
        finite_numbers(key, _stacked(given.get(key)), *_rows(count, *shapes), hint=_ONE_FOR_EACH)
        for key, shapes in ((rotation, [(3, 3), (9,)]), (translation, [(3,), (3, 1)]))
    )
    transforms = rigid(rotations, translations_mm)
    for index in np.flatnonzero(~is_rotation(rotations)):
        if not is_out_of_view(transforms[index]):
            raise BopkitError(f"{rotation}[{index}] is not a rotation", "Take out any scale or reflection.")
    return transforms


def _masks(kind: str, value: Any, count: int, shape: tuple[int, int]) -> list[Mask]:
    masks = []
    for pixels in shaped(kind, _stacked(value), *_rows(count, shape), hint=_ONE_FOR_EACH):
        mask = Mask.from_pixels(pixels != 0)
        values = pixels[mask.window.slices][mask.crop] if pixels.dtype != bool else np.empty(0)
        if (values != values[:1]).any():
            hint = "Give booleans: threshold a soft mask, and compare an image of ids with each instance's id."
            raise BopkitError(f"a {kind} holds several values besides 0", hint)
        masks.append(replace(mask, crop=mask.crop.copy()))
    return masks


def _camera_extras(given: Mapping[str, Any]) -> dict[str, Any]:
    readers = {"timestamp_ns": whole_number, "unlabelled_obj_ids": _ids}
    return {key: read(key, given[key]) for key, read in readers.items() if key in given}


def _conditions(given: Any) -> Conditions:
    hint = 'Give text, finite numbers or booleans by name, as in {"light": "dim"}.'
    if not isinstance(given, Mapping):
        raise BopkitError(f"conditions is {given!r:.80}", hint)
    conditions = {name: as_array(value).tolist() for name, value in given.items()}
    for name, value in conditions.items():
        is_plain = isinstance(value, str | None) or (isinstance(value, int | float) and abs(value) < 1 << 63)
        if not (isinstance(name, str) and is_plain):
            raise BopkitError(f"the condition {name!r} is {value!r:.80}", hint)
    return conditions


def _in_view(frame: Frame) -> list[Instance]:
    return [instance for instance in frame.instances or () if not is_out_of_view(instance.cam_T_model)]


def _distance_mm(instance: Instance) -> float:
    return math.hypot(*instance.cam_T_model[:3, 3])


def _require_millimetres(frame: Frame, sizes_mm: Mapping[int, float]) -> None:
    """Refuse poses that only another unit explains. Other faults are left to the closing check."""
    seen = [(instance.obj_id, sizes_mm[instance.obj_id], _distance_mm(instance)) for instance in _in_view(frame)]
    if not seen:
        return
    cause = "object {} is {:,.4g} mm long and {:,.4g} mm from the camera".format(*seen[0])
    if all(0 < distance < max(min(size / 2, _NEAREST_MM), size / _UNIT_RATIO) for _, size, distance in seen):
        raise BopkitError(cause, "Give cam_t_m2c in millimetres, and check model_unit.")
    if all(size < min(_SMALLEST_MM, _SMALLEST_PX * distance / frame.camera.fx) for _, size, distance in seen):
        raise BopkitError(f"{cause}, which is too small to be seen", "Check model_unit.")


def _require_depth_in_millimetres(depth: Array, frame: Frame) -> None:
    sparse = depth[::4, ::4]
    values = sparse[np.isfinite(sparse) & (sparse != 0)]
    if values.size and (values < 0).all():
        raise BopkitError("depth is negative", "Give it along OpenCV's z axis, which points forward.")
    # A renderer's far plane may fill most of the image, so it is enough that some of it is all but in the lens.
    nearest_mm = min((_distance_mm(instance) / _UNIT_RATIO for instance in _in_view(frame)), default=_NEAREST_MM)
    too_near = values[(values > 0) & (values < min(nearest_mm, _NEAREST_MM))]
    if too_near.size > _STRAY_SHARE * values.size:
        cause = f"depth has values like {np.median(too_near):.3g}, which cannot be millimetres"
        raise BopkitError(cause, "Multiply metres by 1000, turn a z-buffer into lengths, and give 0 for no surface.")
