"""Taking a sample's values from a caller, as NumPy, torch or plain Python has them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from bopkit.bop.records import camera_from_entry
from bopkit.errors import BopkitError, DataError
from bopkit.geometry.arrays import Array, Floats, as_array
from bopkit.geometry.cameras import Camera

_LARGEST = 1e9  # far beyond any length in millimetres or pixels, and far from overflowing
_ONE_OF_EACH = "Give the value of one object in one image, and not a batch."


def shaped(name: str, value: Any, *shapes: tuple[int, ...], hint: str = _ONE_OF_EACH) -> Array:
    """Return numbers that have one of these shapes, in the first of them."""
    array = as_array(value)
    if array.dtype.kind not in "biuf":
        raise BopkitError(f"{name} is {value!r:.80}", f"Give numbers of the shape {shapes[0]}.")
    if array.shape not in shapes:
        raise BopkitError(f"{name} has the shape {array.shape}, and not {shapes[0]}", hint)
    return array.reshape(shapes[0])


def finite_numbers(name: str, value: Any, *shapes: tuple[int, ...], hint: str = _ONE_OF_EACH) -> Floats:
    """Return a copy of numbers that are finite and have one of these shapes."""
    array = shaped(name, value, *shapes, hint=hint).astype(np.float64)
    if not np.abs(array).max(initial=0) <= _LARGEST:
        raise BopkitError(f"{name} is {array.tolist()}", f"Give finite numbers of at most {_LARGEST:.0e}.")
    return array


def given_camera(intrinsics: Any, shape: Any) -> Camera:
    """Make a camera from a `cam_K` or a `cam_model`, and its image's height and width."""
    height, width = finite_numbers("the image's (height, width)", shape, (2,)).tolist()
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
        cam_K = finite_numbers("cam_K", intrinsics, (9,), (3, 3))
        if cam_K[[3, 6, 7, 8]].tolist() != [0, 0, 0, 1]:
            raise BopkitError(f"cam_K is {cam_K.tolist()}", "Give [[fx, skew, cx], [0, fy, cy], [0, 0, 1]].")
        return {"cam_K": cam_K}
    model = dict(intrinsics)
    for key in model.keys() & {"image_width", "image_height", "valid_radius"}:
        model[key] = (
            None if key == "valid_radius" and model[key] is None else float(finite_numbers(key, model[key], ()))
        )
    if "FISHEYE624" in str(model["projection_model_type"]):
        params = model["projection_params"]
        model["projection_params"] = finite_numbers(
            "projection_params", params, (16 if as_array(params).size > 15 else 15,)
        )
    return {"cam_model": model}


def whole_number(name: str, value: Any) -> int:
    """Return an id, which may come as a NumPy or torch scalar."""
    number = as_array(value)
    if number.shape or number.dtype.kind not in "iuf" or not 0 <= number < 1 << 63 or number % 1:
        raise BopkitError(f"{name} is {value!r:.80}", "Give a whole number from 0.")
    return int(number)
