"""One camera's view of one moment, as it is stored in a scene folder or a tar."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import starmap
from pathlib import Path
from typing import Any

import orjson

from bopkit.bop import layout
from bopkit.bop.records import camera_from_entry, declared_shape, instance_from_entry, unmodelled
from bopkit.codecs.images import Region, StoredImage, decode_image, decode_mask, decode_region, read_header
from bopkit.codecs.run_lengths import decode_masks, is_inverted
from bopkit.errors import DataError
from bopkit.geometry.arrays import Array
from bopkit.geometry.masks import Mask, Window
from bopkit.model import Frame, Instance
from bopkit.storage.documents import Document
from bopkit.storage.files import InputFile, read_bytes

_LARGEST_OBJ_ID = 2**32 - 1
_REDO_MASKS = "Run `bopkit annotate --overwrite`."


@dataclass(frozen=True, slots=True)
class View:
    """One camera's view of a frame, as it is stored.

    Its labels are BOP's entries, unknown keys included. Images are read only on request.

    Attributes:
        scene_id: The scene's id.
        im_id: The image's id.
        sensor: The camera's suffix, or "".
        camera: The entry in scene_camera.json.
        gt: The entries in scene_gt.json, or None without ground truth.
        gt_info: The entries in scene_gt_info.json, or None without them.
        images: By modality, the file's path, or the names of the tar and its member.
        masks: By kind, each pose's file, or None where that is missing. A view from a tar has none.
        origin: The scene folder or the tar.
        members: The contents of a tar's members, by modality and kind of mask.
        foreign_key: Its key in another tool's tar.
    """

    scene_id: int
    im_id: int
    sensor: str
    camera: Document
    gt: list[Document] | None
    gt_info: list[Document] | None
    images: Mapping[str, str]
    masks: Mapping[str, Sequence[str | None]]
    origin: str
    members: Mapping[str, memoryview] = field(default_factory=dict)
    foreign_key: str = ""

    @classmethod
    def of_members(cls, scene_id: int, im_id: int, sensor: str, members: Mapping[str, Any], tar: str) -> "View":
        """Read a sample of a tar, from its members by name. Raises ValueError if its labels are not JSON."""
        key, names = layout.sample_key(scene_id, im_id, sensor), {name.partition(".")[0]: name for name in members}
        by_kind = {kind: memoryview(members[name]) for kind, name in names.items()}
        camera, gt, gt_info = (orjson.loads(by_kind.get(kind, b"null")) for kind in ("camera", "gt", "gt_info"))
        images = {kind: f"{tar}, {key}.{name}" for kind, name in names.items() if kind in layout.MODALITIES}
        masks = {kind: () for kind in names if kind in layout.MASK_KINDS}
        return cls(scene_id, im_id, sensor, camera, gt, gt_info, images, masks, tar, by_kind)

    @property
    def key(self) -> str:
        return self.foreign_key or layout.sample_key(self.scene_id, self.im_id, self.sensor)

    @property
    def stored(self) -> "View":
        """The view whose files are read: this one, or the fisheye view that a pinhole version is made from."""
        return self

    @property
    def picture_path(self) -> str:
        """The image that stands for the view: its colour image, if it has one."""
        return self.images[layout.picture_modality(self.images)]

    @property
    def mask_paths(self) -> dict[str, list[str]]:
        """The files of each kind of mask that every pose has."""
        return {kind: list(filter(None, paths)) for kind, paths in self.masks.items() if all(paths)}

    def read(self, modality: str) -> bytes:
        """Return an image's file."""
        return self.members[modality].tobytes() if self.members else read_bytes(self.images[modality])

    def image(self, modality: str) -> Array:
        """Decode an image as it is stored, (H, W) or (H, W, channels). Depth is in steps of `depth_scale`."""
        return decode_image(self.read(modality), self.images[modality])

    def region(self, modality: str, window: Window) -> Region:
        """Decode the part of `window` that lies in an image."""
        return decode_region(self.read(modality), self.images[modality], window)

    def shape(self) -> tuple[int, int]:
        """Return the picture's height and width, or without one, those that the camera states."""
        if self.images:
            modality = layout.picture_modality(self.images)
            header = read_header(self.images[modality], self.read(modality) if self.members else None)
            return header.height, header.width
        path = Path(self.origin).parent.parent / layout.camera_file(self.sensor)
        if shape := declared_shape(self.camera, [path]):
            return shape
        hint = f"Restore the image, or give width and height in {path.name}."
        raise DataError("there is no image file to take the size from", hint)

    def read_masks(self, kind: str) -> Iterator[Mask]:
        """Decode each pose's mask. Damaged run lengths raise ValueError."""
        if not self.members:
            return _read_mask_files(self.mask_paths[kind])
        masks = decode_masks(self.members[kind], len(self.gt or ()))
        if not (self.foreign_key and self.gt_info):
            return masks
        areas = (info[layout.AREA_KEYS[kind]] for info in self.gt_info)
        return starmap(_the_right_way, zip(masks, areas, strict=True))

    def frame(self, shape: tuple[int, int]) -> Frame:
        """Return the frame of a scene folder's view, with its camera and all its labels, but without images."""
        camera, extras = camera_from_entry(self.camera, shape), unmodelled(self.camera)
        instances = None if self.gt is None else tuple(starmap(self._instance, enumerate(self.gt)))
        depth_scale = self.camera.get("depth_scale", 1.0)
        return Frame(self.im_id, camera, {}, instances, depth_scale, self.sensor, extras=extras)

    def _instance(self, index: int, entry: Document) -> Instance:
        masks = {kind: StoredImage(InputFile.at(path)) for kind, paths in self.masks.items() if (path := paths[index])}
        info = self.gt_info[index] if self.gt_info else None
        return replace(
            instance_from_entry(entry), mask=masks.get("mask"), mask_visib=masks.get("mask_visib"), info=info
        )

    def scene_file(self, kind: str) -> Path:
        return Path(self.origin, layout.scene_file(kind, self.sensor))

    def require_depth_scale(self) -> None:
        if "depth" in self.images and "depth_scale" not in self.camera:
            path, hint = self.scene_file("camera"), "Add it: the millimetres for each step."
            raise DataError("there is depth but no depth_scale", hint, path, f"image {self.im_id}")

    def require_whole(self) -> None:
        """Refuse a scene folder's view that would make a misleading sample."""
        if not self.images:
            hint = f"Put it in {layout.with_sensor('rgb', self.sensor)}/, or remove its entries from the scene files."
            raise DataError(f"image {self.im_id} has no picture", hint, self.scene_file("camera"))
        self.require_depth_scale()
        if any(pose["obj_id"] > _LARGEST_OBJ_ID for pose in self.gt or ()):
            cause = f"image {self.im_id} has an obj_id over the limit of {_LARGEST_OBJ_ID:,}"
            raise DataError(cause, "Renumber the object.", self.scene_file("gt"))
        for kind, paths in self.masks.items():
            if any(paths) and None in paths:
                missing = Path(self.origin, layout.mask_file(kind, self.sensor, self.im_id, paths.index(None)))
                raise DataError("this mask is missing, though its image has others", _REDO_MASKS, missing)


def _read_mask_files(paths: list[str]) -> Iterator[Mask]:
    shape = None
    for path in paths:
        mask = decode_mask(read_bytes(path), path)
        if mask.shape != (shape := shape or mask.shape):
            raise DataError("this mask differs in size from the others of its image", _REDO_MASKS, path)
        yield mask


def _the_right_way(mask: Mask, stated_area: float) -> Mask:
    """bop_toolkit's encoder inverts a mask whose top-left pixel is set, and published tars have such masks."""
    is_wrong = is_inverted(mask.area, mask.shape[0] * mask.shape[1], stated_area)
    return Mask.from_pixels(~mask.pixels()) if is_wrong else mask
