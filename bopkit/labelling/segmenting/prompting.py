"""Asking the model for what is visible of each rendered instance, and judging its answers."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from bopkit.converters.capture.footage import Lens
from bopkit.geometry.arrays import Array, Bools
from bopkit.geometry.cameras import Camera, Pinhole
from bopkit.geometry.masks import Mask, Window
from bopkit.geometry.mesh import Mesh
from bopkit.geometry.render import nearest_surface, render_depth
from bopkit.model import Instance, MaskSlot

Predictor = Callable[[Array, Sequence[Window]], Iterable[Bools]]  # as `Sam.masks`
# SAM answers with 256 cells across, so an instance that spans a twelfth of its crop gets 21 of them.
_LEAST_CROP_PX, _MOST_CROP_PER_BOX = 640, 12
_CONTEXT = 1.5  # a crop's side over that of what it is for, so that a hand shows as a hand
_SLACK_PX, _SLACK_PER_SIDE = 3, 0.03  # by which a good pose may miss the outline
_MOST_ASTRAY = 0.15
_LEAST_PIXELS = 16


class SamAnswer(NamedTuple):
    mask: Mask | None
    problem: str = ""  # why there is none


def rendered_masks(slot: MaskSlot, instances: Sequence[Instance], meshes: Mapping[int, Mesh]) -> list[Mask]:
    """Return what the objects leave visible of each other, in the image as the lens saw it."""
    import cv2

    patches = [render_depth(meshes[instance.obj_id], instance.cam_T_model, slot.camera) for instance in instances]
    masks = []
    for patch in patches:
        is_seen = (patch.depth_mm > 0) & (patch.depth_mm <= nearest_surface(patches, patch.window).depth_mm)
        mask = Mask.from_crop(slot.camera.shape, is_seen, patch.window.left, patch.window.top)
        if any(slot.distortion):
            places = _undistorted_places(slot.camera, slot.distortion)
            mask = Mask.from_pixels(cv2.remap(mask.pixels().view(np.uint8), *places, cv2.INTER_NEAREST) > 0)
        masks.append(mask)
    return masks


@lru_cache(maxsize=1)
def _undistorted_places(camera: Camera, distortion: tuple[float, ...]) -> tuple[Array, Array]:
    assert isinstance(camera, Pinhole)
    rays = Lens(camera, distortion).rays(np.arange(camera.width), np.arange(camera.height)).astype(np.float32)
    return rays[..., 0] * camera.fx + camera.cx, rays[..., 1] * camera.fy + camera.cy


def visible_parts(predict: Predictor, rgb: Array, rendered: Mapping[int, Mask]) -> Iterator[tuple[int, SamAnswer]]:
    """Yield an answer for each of the rendered masks that is large enough to ask about, with its key."""
    boxes = {key: mask.window for key, mask in rendered.items() if mask.area >= _LEAST_PIXELS}
    for crop, keys in crops(boxes, (rgb.shape[0], rgb.shape[1])):
        found = predict(rgb[crop.slices], [boxes[key].shifted(-crop.left, -crop.top) for key in keys])
        for key, pixels in zip(keys, found, strict=True):
            yield key, _judged(pixels, rendered[key], crop)


def crops(boxes: Mapping[int, Window], shape: tuple[int, int]) -> list[tuple[Window, list[int]]]:
    """Group boxes into few crops. A crop costs an embedding, so only a box that would be lost in one gets another."""
    groups: list[tuple[Window, list[int]]] = []
    for key in sorted(boxes, key=lambda key: -max(boxes[key].shape)):
        most_px = max(_LEAST_CROP_PX, _MOST_CROP_PER_BOX * max(boxes[key].shape))
        for number, (hull, keys) in enumerate(groups):
            if max(_around(joined := hull.hull(boxes[key]), shape).shape) <= most_px:
                groups[number] = joined, [*keys, key]
                break
        else:
            groups.append((boxes[key], [key]))
    return [(_around(hull, shape), keys) for hull, keys in groups]


def _around(box: Window, shape: tuple[int, int]) -> Window:
    side = max(_LEAST_CROP_PX, round(_CONTEXT * max(box.shape)))
    height, width = min(side, shape[0]), min(side, shape[1])
    left = min(max((box.left + box.right - width) // 2, 0), shape[1] - width)
    top = min(max((box.top + box.bottom - height) // 2, 0), shape[0] - height)
    return Window(left, top, left + width, top + height)


def _judged(found: Bools, rendered: Mask, crop: Window) -> SamAnswer:
    """Cut the model's mask to the render, or reject it.

    Only what lies outside the render counts against a mask, since a hand may hide any part of the inside.
    """
    import cv2

    inside = rendered.pixels()[crop.slices]
    if not (found & inside).any():
        return SamAnswer(None, "nothing was found inside the outline")
    distances_px = cv2.distanceTransform((~inside).view(np.uint8), cv2.DIST_L2, 3)[found]
    astray = float(np.mean(distances_px > max(_SLACK_PX, _SLACK_PER_SIDE * rendered.area**0.5)))
    if astray > _MOST_ASTRAY:
        return SamAnswer(None, f"{astray:.0%} lay outside the outline")
    return SamAnswer(Mask.from_crop(rendered.shape, found & inside, crop.left, crop.top))
