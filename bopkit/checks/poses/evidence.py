"""What one image offers to hold its poses against. A file that is unusable is left out, and named only once."""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from bopkit.bop import records
from bopkit.bop.models import cached_mesh
from bopkit.bop.scenes import ImageRecord, image_shape
from bopkit.checks.findings import Finding, finding
from bopkit.codecs.images import decode_image, decode_mask
from bopkit.errors import DataError
from bopkit.geometry.arrays import Array, Floats
from bopkit.geometry.cameras import Camera
from bopkit.geometry.masks import Mask, Window
from bopkit.geometry.mesh import Mesh
from bopkit.geometry.poses import is_rotation
from bopkit.storage.documents import Document
from bopkit.storage.files import read_bytes

FEWEST_PIXELS = 30  # below it, a pixel of rounding is a large share
_MOST_STEPS = 65535


@dataclass(slots=True)
class Sighting:
    """One instance: its pose, and where the other labels say that it is."""

    index: int
    obj_id: int
    mesh: Mesh | None
    cam_T_model: Floats
    info: Document | None
    masks: dict[str, Mask] = field(default_factory=dict)  # by kind
    neighbours: dict[int, Floats] = field(default_factory=dict)  # its poses one frame before (-1) and after (1)

    @property
    def box(self) -> Window | None:
        """bbox_obj, unless it is one of the forms of "nothing"."""
        if not self.info or self.info["px_count_visib"] <= 0 or min(self.info["bbox_obj"][2:]) <= 0:
            return None
        left, top, width, height = map(round, self.info["bbox_obj"])
        return Window(left, top, left + width + 1, top + height + 1)


@dataclass(frozen=True, slots=True)
class View:
    im_id: int
    camera: Camera
    sightings: list[Sighting]
    depth: Array | None
    depth_scale: float
    decoded: int  # how many masks and depth images could be decoded

    @property
    def posed(self) -> list[Sighting]:
        """Those that can be rendered."""
        return [each for each in self.sightings if each.mesh is not None]


def read_view(root: Path, record: ImageRecord, models: Mapping[int, Path], findings: list[Finding]) -> View:
    """Adds what is wrong inside the masks and the depth image to `findings`."""
    camera = records.camera_from_entry(record.camera, image_shape(root, record))
    sightings, decoded = [], 0
    for index, instance in enumerate(map(records.instance_from_entry, record.gt or ())):
        mesh = None
        if instance.obj_id in models and is_rotation(instance.cam_T_model[:3, :3]):
            with suppress(DataError):
                mesh = cached_mesh(models[instance.obj_id])
        info = record.gt_info[index] if record.gt_info else None
        sightings.append(Sighting(index, instance.obj_id, mesh, instance.cam_T_model, info))
        for kind, paths in record.masks.items():
            if (path := paths[index]) and (mask := _read_mask(path, camera)):
                faults = list(_mask_faults(mask, kind, info, _relative(path)))
                findings += faults
                decoded += 1
                sightings[-1].masks |= {} if faults else {kind: mask}
    depth = _read_depth(record, camera)
    decoded += depth is not None
    if depth is not None and (faults := list(_depth_faults(depth, sightings, _relative(record.images["depth"])))):
        findings += faults
        depth = None
    return View(record.im_id, camera, sightings, depth, record.camera.get("depth_scale", 1.0), decoded)


def _relative(path: str) -> str:
    """Split, scene, folder and name."""
    return "/".join(path.replace(os.sep, "/").split("/")[-4:])


def _read_mask(path: str, camera: Camera) -> Mask | None:
    with suppress(DataError, OSError):
        mask = decode_mask(read_bytes(path), path)
        return mask if mask.shape == camera.shape else None
    return None


def _read_depth(record: ImageRecord, camera: Camera) -> Array | None:
    if "depth" in record.images and "depth_scale" in record.camera:
        with suppress(DataError, OSError):
            depth = decode_image(read_bytes(record.images["depth"]), record.images["depth"])
            return depth if depth.shape == camera.shape and depth.itemsize > 1 else None
    return None


def _mask_faults(mask: Mask, kind: str, info: Document | None, path: str) -> Iterator[Finding]:
    area, whole = mask.area, mask.shape[0] * mask.shape[1]
    visible = info["px_count_visib"] if info else 0
    if not area and visible >= FEWEST_PIXELS:
        yield finding("empty-mask", path, f"no pixel is set, but scene_gt_info has {visible:,.0f} visible")
    elif area > whole / 2 and mask.crop.shape == mask.shape:
        border = np.concatenate([mask.crop[0], mask.crop[-1], mask.crop[:, 0], mask.crop[:, -1]])
        stated = info["px_count_all" if kind == "mask" else "px_count_visib"] if info else 0
        is_complement = abs(whole - area - stated) < 0.5 * stated + FEWEST_PIXELS if info else area < whole
        if stated < whole / 2 and border.mean() > 0.7 and is_complement and whole > 10 * FEWEST_PIXELS:
            yield finding("inverted-mask", path, f"{area / whole:.0%} of the image is set, and its border too")


def _depth_faults(depth: Array, sightings: list[Sighting], path: str) -> Iterator[Finding]:
    if not depth.any():
        yield finding("empty-depth", path, "every pixel is 0")
    elif depth.dtype == np.uint16 and depth.max() == _MOST_STEPS:
        # Renderers give the background the largest value, so only the objects' pixels tell.
        boxes = (each.box.intersection(Window(0, 0, *depth.shape[::-1])) for each in sightings if each.box)
        masks = [mask for each in sightings if (mask := each.masks.get("mask_visib") or each.masks.get("mask"))]
        parts = [depth[mask.window.slices][mask.crop] for mask in masks] or [depth[box.slices].ravel() for box in boxes]
        values = np.concatenate(parts) if sum(map(len, parts)) else depth.ravel()
        if (values > 0).any() and (share := np.mean(values[values > 0] == _MOST_STEPS)) > (0.5 if masks else 0.95):
            yield finding("saturated-depth", path, f"{share:.0%} of the objects' depth is {_MOST_STEPS}")
