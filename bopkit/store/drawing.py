"""`Store.render` and `Store.draw`, which take a sample's values as NumPy, torch or plain Python has them."""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np

from bopkit.bop import layout
from bopkit.bop.models import cached_mesh
from bopkit.bop.records import camera_from_entry
from bopkit.codecs.images import displayable
from bopkit.errors import BopkitError, DataError, require_known
from bopkit.geometry.arrays import Array, Floats, as_array
from bopkit.geometry.cameras import Camera
from bopkit.geometry.masks import Mask
from bopkit.geometry.poses import is_out_of_view, rigid
from bopkit.geometry.render import Rendering
from bopkit.store.objects import StoredObject, StoredObjects, appearance

_LARGEST = 1e9  # far beyond any length in millimetres or pixels, and far from overflowing
_ONE_OF_EACH = "Give the value of one object in one image, and not a batch."
_ONE_SAMPLE = "Give one sample as `bopkit.load` yields it, and not a batch or a group."


def render(stored: StoredObject, cam_R_m2c: Any, cam_t_m2c: Any, intrinsics: Any, shape: Any) -> Rendering:
    rotation = _numbers("cam_R_m2c", cam_R_m2c, (3, 3), (9,))
    translation_mm = _numbers("cam_t_m2c", cam_t_m2c, (3,), (3, 1), (1, 3))
    camera, mesh = _camera(intrinsics, shape), cached_mesh(stored.mesh_path)
    return Rendering(mesh, rigid(rotation, translation_mm), camera, partial(appearance, stored.mesh_path))


def draw(objects: StoredObjects, sample: Mapping[str, Any], layers: str | Iterable[str]) -> Array:
    from bopkit.geometry import overlay  # OpenCV, which `render` does not need

    layers = [layers] if isinstance(layers, str) else list(layers)
    require_known("layer", layers, overlay.LAYERS)
    picture = _picture(sample)
    shape, obj_ids = picture.shape[:2], as_array(sample.get("obj_id", ()))
    needs_depth = not {"depth", "residual"}.isdisjoint(layers)
    if needs_depth and "depth" not in sample:
        raise BopkitError("the sample has no depth image", 'Leave out the layers "depth" and "residual".')

    def column(key: str, *inner: int) -> Any:
        """Return one row for each instance. A crop's values lack that axis."""
        if not obj_ids.size or (key not in sample and not key.startswith("cam_")):
            return [None] * obj_ids.size
        return _shaped(key, sample.get(key), (*obj_ids.shape, *inner)).reshape(-1, *inner)

    masks = column("mask_visib" if "mask_visib" in sample else "mask", *shape)
    poses = map(rigid, column("cam_R_m2c", 3, 3), column("cam_t_m2c", 3))
    posed = []
    for obj_id, cam_T_model, pixels, box in zip(obj_ids.flat, poses, masks, column("bbox_visib", 4), strict=True):
        if not is_out_of_view(cam_T_model):
            stored, colour = objects.get(obj_id), overlay.object_colour(int(obj_id))
            mesh = cached_mesh(stored.mesh_path) if stored and stored.has_mesh else None
            mask = None if pixels is None else Mask.from_pixels(pixels != 0)
            posed.append(overlay.Posed(cam_T_model, mesh, colour, mask, box))
    camera = _camera(sample.get("cam_model", sample.get("cam_K")), shape) if posed else None
    depth_mm = _shaped("depth", sample["depth"], shape) if needs_depth else None
    return overlay.draw_overlay(picture, camera, posed, layers, depth_mm=depth_mm)


def _picture(sample: Mapping[str, Any]) -> Array:
    if not isinstance(sample, Mapping):
        raise BopkitError(f"the sample is a {type(sample).__name__}", _ONE_SAMPLE)
    if sample.keys().isdisjoint(layout.MODALITIES):
        raise BopkitError("the sample has no image to draw on", 'Load it with one in its fields, such as "rgb".')
    modality = layout.picture_modality(sample.keys() & layout.MODALITIES)
    pixels = as_array(sample[modality])
    if pixels.ndim < 2 or pixels.shape[2:] != ((3,) if modality == "rgb" else ()) or not pixels.size:
        raise BopkitError(f"the sample's {modality} has the shape {pixels.shape}", _ONE_SAMPLE)
    return displayable(pixels)


def _shaped(name: str, value: Any, *shapes: tuple[int, ...]) -> Array:
    """Return numbers that have one of these shapes, in the first of them."""
    array = as_array(value)
    if array.dtype.kind not in "biuf":
        raise BopkitError(f"{name} is {value!r:.80}", f"Give numbers of the shape {shapes[0]}.")
    if array.shape not in shapes:
        raise BopkitError(f"{name} has the shape {array.shape}, and not {shapes[0]}", _ONE_OF_EACH)
    return array.reshape(shapes[0])


def _numbers(name: str, value: Any, *shapes: tuple[int, ...]) -> Floats:
    array = _shaped(name, value, *shapes).astype(np.float64)
    if not np.abs(array).max() <= _LARGEST:
        raise BopkitError(f"{name} is {array.tolist()}", f"Give finite numbers of at most {_LARGEST:.0e}.")
    return array


def _camera(intrinsics: Any, shape: Any) -> Camera:
    height, width = _numbers("the image's (height, width)", shape, (2,)).tolist()
    if min(height, width) < 1 or height % 1 or width % 1:
        raise BopkitError(f"the image's (height, width) is {shape!r}", "Give two whole numbers from 1.")
    size = int(height), int(width)
    try:
        camera = camera_from_entry(_camera_entry(intrinsics), size)
    except KeyError as key:
        raise BopkitError(f"cam_model has no {key}", 'Give sample["cam_model"] or sample["cam_K"].') from None
    except DataError as error:  # whose hint is meant for a file
        raise BopkitError(error.cause, "Give a cam_K or a FISHEYE624 cam_model, and its (height, width).") from None
    if camera.shape != size:
        raise BopkitError(f"cam_model is for images of {camera.shape}, and not {size}", "Give its (height, width).")
    return camera


def _camera_entry(intrinsics: Any) -> dict[str, Any]:
    if not isinstance(intrinsics, Mapping):
        cam_K = _numbers("cam_K", intrinsics, (9,), (3, 3))
        if cam_K[[3, 6, 7, 8]].tolist() != [0, 0, 0, 1]:
            raise BopkitError(f"cam_K is {cam_K.tolist()}", "Give [[fx, skew, cx], [0, fy, cy], [0, 0, 1]].")
        return {"cam_K": cam_K}
    model = dict(intrinsics)
    for key in model.keys() & {"image_width", "image_height", "valid_radius"}:
        model[key] = None if key == "valid_radius" and model[key] is None else float(_numbers(key, model[key], ()))
    if "FISHEYE624" in str(model["projection_model_type"]):
        params = model["projection_params"]
        model["projection_params"] = _numbers("projection_params", params, (16 if as_array(params).size > 15 else 15,))
    return {"cam_model": model}
