"""`Store.render` and `Store.draw`."""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

from bopkit.bop import layout
from bopkit.bop.models import cached_mesh
from bopkit.bop.values import finite_numbers, given_camera, shaped
from bopkit.codecs.images import displayable
from bopkit.errors import BopkitError, require_known
from bopkit.geometry.arrays import Array, as_array
from bopkit.geometry.masks import Mask
from bopkit.geometry.poses import is_out_of_view, rigid
from bopkit.geometry.render import Rendering
from bopkit.store.objects import StoredObject, StoredObjects, appearance

_ONE_SAMPLE = "Give one sample as `bopkit.load` yields it, and not a batch or a group."


def render(stored: StoredObject, cam_R_m2c: Any, cam_t_m2c: Any, intrinsics: Any, shape: Any) -> Rendering:
    rotation = finite_numbers("cam_R_m2c", cam_R_m2c, (3, 3), (9,))
    translation_mm = finite_numbers("cam_t_m2c", cam_t_m2c, (3,), (3, 1), (1, 3))
    camera, mesh = given_camera(intrinsics, shape), cached_mesh(stored.mesh_path)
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
        return shaped(key, sample.get(key), (*obj_ids.shape, *inner)).reshape(-1, *inner)

    masks = column("mask_visib" if "mask_visib" in sample else "mask", *shape)
    poses = map(rigid, column("cam_R_m2c", 3, 3), column("cam_t_m2c", 3))
    posed = []
    for obj_id, cam_T_model, pixels, box in zip(obj_ids.flat, poses, masks, column("bbox_visib", 4), strict=True):
        if not is_out_of_view(cam_T_model):
            stored, colour = objects.get(obj_id), overlay.object_colour(int(obj_id))
            mesh = cached_mesh(stored.mesh_path) if stored and stored.has_mesh else None
            mask = None if pixels is None else Mask.from_pixels(pixels != 0)
            posed.append(overlay.Posed(cam_T_model, mesh, colour, mask, box))
    camera = given_camera(sample.get("cam_model", sample.get("cam_K")), shape) if posed else None
    depth_mm = shaped("depth", sample["depth"], shape) if needs_depth else None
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
