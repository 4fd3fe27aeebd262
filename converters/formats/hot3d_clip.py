"""A clip of HOT3D-Clips, as the entries and masks that the dataset's own converter gives BOP.

That converter moves masks one pixel to the right, keeps only an object's first instance and encodes the JPEGs again.
This reader does none of those.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec
import numpy as np
from msgspec import Meta, Struct

from bopkit import schemas
from bopkit.bop import layout
from bopkit.bop.records import world_entries
from bopkit.codecs.images import require_sane_size
from bopkit.errors import DataError
from bopkit.geometry.arrays import Floats
from bopkit.geometry.masks import Mask
from bopkit.geometry.poses import MM_PER_UNIT, invert, rigid, rotation_from_quat_xyzw
from bopkit.labels.derive import NO_BOX, Label, bop_box
from bopkit.shards.scan import Member, scan_tar
from bopkit.storage.documents import Document

SENSORS = {"214-1": "rgb", "1201-1": "gray1", "1201-2": "gray2"}  # by stream
_MAX_MEMBER_BYTES = 1 << 26
_HINT = "Use the clip as HOT3D publishes it."
_Count = Annotated[int, Meta(ge=0, lt=1 << 31)]
_Parsed = TypeVar("_Parsed")


class _ClipTransform(Struct):
    quaternion_wxyz: tuple[float, float, float, float]
    translation_xyz: tuple[float, float, float]  # in metres

    def __post_init__(self) -> None:
        if abs(sum(part * part for part in self.quaternion_wxyz) - 1) > 0.1:
            raise ValueError("the quaternion is not a rotation")

    def matrix_mm(self) -> Floats:
        rotation = rotation_from_quat_xyzw(np.roll(self.quaternion_wxyz, -1))
        return rigid(rotation, np.multiply(self.translation_xyz, MM_PER_UNIT["m"]))


class _ClipCamera(Struct):
    T_world_from_camera: _ClipTransform
    calibration: dict[str, Any]


class _ClipInfo(Struct):
    device: str
    image_timestamps_ns: dict[str, Annotated[int, Meta(ge=0, le=(1 << 63) - 1)]]


class _RowRuns(Struct):
    """Pairs of a start and a length, row by row, with the first pixel counted as 1."""

    height: _Count
    width: _Count
    rle: list[_Count]

    def mask(self, shape: tuple[int, int]) -> Mask:
        if (self.height, self.width) != shape or len(self.rle) % 2:
            raise ValueError("a mask does not have its camera's size, or has half a run")
        starts, lengths = np.array(self.rle, np.int64).reshape(-1, 2).T
        starts, width = starts - 1, self.width
        edges = np.stack([starts, starts + lengths], axis=1).ravel()
        if (np.diff(edges, prepend=0, append=self.height * width) < 0).any():
            raise ValueError("a mask's runs overlap, or leave the image")
        if not lengths.any():
            return _no_mask(shape)
        top, bottom = int(edges[0]) // width, -(-int(edges[-1]) // width)
        counts = np.diff(edges, prepend=top * width, append=bottom * width)
        return Mask.from_crop(shape, np.repeat(np.arange(len(counts)) % 2 == 1, counts).reshape(-1, width), 0, top)


class _ClipObject(Struct):
    """One instance. All but its pose is by stream."""

    T_world_from_object: _ClipTransform  # from the object to the world, although the dataset's README says otherwise
    boxes_amodal: dict[str, tuple[float, float, float, float]]
    masks_amodal: dict[str, _RowRuns]
    masks_modal: dict[str, _RowRuns]
    visibilities_modeled: dict[str, float]
    visibilities_predicted: dict[str, float]

    def is_in_view(self, stream: str) -> bool:
        return (
            stream in self.visibilities_modeled and stream in self.masks_amodal and bool(self.masks_amodal[stream].rle)
        )

    def label(self, stream: str, shape: tuple[int, int]) -> Label:
        mask = mask_visib = _no_mask(shape)
        box, visib_fract = NO_BOX, 0.0
        if self.is_in_view(stream):
            mask = self.masks_amodal[stream].mask(shape)
            mask_visib = self.masks_modal[stream].mask(shape) if stream in self.masks_modal else mask_visib
            visib_fract = min(self.visibilities_modeled[stream], self.visibilities_predicted.get(stream, 1.0))
            box = bop_box(mask.window)
            if stream in self.boxes_amodal:
                left, top, right, bottom = self.boxes_amodal[stream]
                box = np.clip([left, top, right - left, bottom - top], -(1 << 31), 1 << 31).astype(np.int64).tolist()
        boxes = {"bbox_obj": box, "bbox_visib": bop_box(mask_visib.window)}
        counts = {"px_count_all": mask.area, "px_count_visib": mask_visib.area}
        return Label(mask, mask_visib, {**boxes, **counts, "visib_fract": visib_fract})


def _no_mask(shape: tuple[int, int]) -> Mask:
    return Mask.from_crop(shape, np.zeros((1, 1), bool))


@dataclass(frozen=True)
class ClipView:
    """What one camera saw in one frame of a clip."""

    clip: "Clip"
    stream: str
    im_id: int
    camera: Document  # its entry in scene_camera.json
    cam_T_world: Floats
    instances: list[tuple[int, _ClipObject]] | None  # with their object ids; a test clip has none

    @property
    def sensor(self) -> str:
        return SENSORS[self.stream]

    def jpeg(self) -> bytes:
        return self.clip.read(self.im_id, f"image_{self.stream}.jpg")

    def gt(self) -> list[Document]:
        """Return its entry in scene_gt.json. An instance that is out of view keeps its place, with a pose of -1."""
        entries: list[Document] = []
        for obj_id, instance in self.instances or ():
            is_in_view = instance.is_in_view(self.stream)
            pose = self.cam_T_world @ instance.T_world_from_object.matrix_mm() if is_in_view else np.full((4, 4), -1.0)
            entries.append({"obj_id": obj_id, "cam_R_m2c": pose[:3, :3].ravel(), "cam_t_m2c": pose[:3, 3].tolist()})
        return entries

    def labels(self) -> list[Label]:
        model = self.camera["cam_model"]
        try:
            require_sane_size(width := int(model["image_width"]), height := int(model["image_height"]))
            return [instance.label(self.stream, (height, width)) for _, instance in self.instances or ()]
        except ValueError as error:
            raise DataError(str(error), _HINT, self.clip.path, f"{self.im_id:06d}.objects.json") from None


@dataclass(frozen=True)
class Clip:
    """The tar of one clip."""

    path: Path

    @cached_property
    def _members(self) -> Mapping[tuple[int, str], Member]:
        members = ((member.key.rpartition("/")[2], member) for member in scan_tar(self.path, must_be_closed=True))
        return {(int(frame), member.name): member for frame, member in members if layout.is_number(frame)}

    def read(self, im_id: int, name: str) -> bytes:
        member = self._members.get((im_id, name))
        if member is None or member.size > _MAX_MEMBER_BYTES:
            cause = f"it is over the limit of {_MAX_MEMBER_BYTES >> 20} MiB" if member else "the clip lacks this file"
            raise DataError(cause, _HINT, self.path, f"{im_id:06d}.{name}")
        with open(self.path, "rb") as file:
            file.seek(member.offset)
            return file.read(member.size)

    def views(self) -> list[ClipView]:
        """Return every camera's view of every frame, in order. No image or mask is decoded yet."""
        if not self._members:
            raise DataError("this clip has no frames", _HINT, self.path)
        has_truth, views = any(name == "objects.json" for _, name in self._members), []
        for im_id in sorted({im_id for im_id, _ in self._members}):
            info, instances = self._parse(im_id, "info.json", _ClipInfo), None
            if has_truth:
                objects = self._parse(im_id, "objects.json", dict[_Count, list[_ClipObject]])
                instances = [(obj_id, instance) for obj_id, of_object in objects.items() for instance in of_object]
            for stream, camera in self._parse(im_id, "cameras.json", dict[str, _ClipCamera]).items():
                place = f"{im_id:06d}.cameras.json"
                if stream not in SENSORS or stream not in info.image_timestamps_ns:
                    raise DataError(f"the stream {stream!r} is unknown, or has no time", _HINT, self.path, place)
                cam_T_world = invert(camera.T_world_from_camera.matrix_mm())
                entry = {
                    "cam_model": camera.calibration,
                    "device": info.device,
                    "image_timestamps_ns": info.image_timestamps_ns[stream],
                    **world_entries(cam_T_world),
                }
                schemas.require("scene_camera", {str(im_id): entry}, self.path, _HINT)
                views.append(ClipView(self, stream, im_id, entry, cam_T_world, instances))
        return views

    def _parse(self, im_id: int, name: str, kind: type[_Parsed]) -> _Parsed:
        try:
            return msgspec.json.decode(self.read(im_id, name), type=kind)
        except (ValueError, RecursionError, msgspec.DecodeError) as error:
            raise DataError(f"cannot read it: {error}", _HINT, self.path, f"{im_id:06d}.{name}") from None
