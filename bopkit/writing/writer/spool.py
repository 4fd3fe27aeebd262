"""Where added frames wait on disk, and how they are read back as the frames of a capture."""

import hashlib
import os
import pickle
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple
from uuid import uuid4

import numpy as np

from bopkit.codecs import png
from bopkit.codecs.derived_images import encode_jpeg
from bopkit.codecs.images import ComputedImage, decode_image
from bopkit.converters.formats.images import depth_scale_for, depth_steps
from bopkit.converters.survey import ImageCache
from bopkit.geometry.arrays import Array
from bopkit.geometry.masks import Mask
from bopkit.model import Frame, Image
from bopkit.storage.build import Spool
from bopkit.storage.digest import digest
from bopkit.storage.files import read_bytes, write_bytes
from bopkit.writing.writer.samples import AddedSample

_FAR_PLANE_MM = 65535.0  # what lies farther is a renderer's background, unless the objects are out there too


@dataclass(frozen=True)
class SpooledImage(Image):
    """An encoded image that is known by its content, so that a repeat finds it unchanged."""

    name: str
    folder: Path = field(compare=False)

    @property
    def suffix(self) -> str:
        return os.path.splitext(self.name)[1]

    def encoded(self) -> bytes:
        return read_bytes(self.folder / self.name)

    def decode(self) -> Array:
        return decode_image(self.encoded(), self.name)


@dataclass(frozen=True)
class _DepthInNewSteps(ComputedImage):
    source: Image
    depth_scale: float
    new_scale: float

    def decode(self) -> Array:
        return depth_steps(self.source.pixels() * self.depth_scale, self.new_scale)


@dataclass(frozen=True, slots=True)
class _SpooledMask:
    name: str  # of the file with all the frame's masks of its kind
    index: int
    folder: Path = field(compare=False)

    def mask(self) -> Mask:
        return _read_masks(self.folder / self.name)[self.index]


@lru_cache(2)
def _read_masks(path: Path) -> list[Mask]:
    masks: list[Mask] = pickle.loads(zlib.decompress(read_bytes(path)))
    return masks


class SpooledFrame(NamedTuple):
    frame: Frame
    depth_range: dict[str, float] | None  # what `depth_scale_for` needs
    has_far_plane: bool


class FrameSpool(NamedTuple):
    """The scratch folder of one `Writer`. `put` may run in several threads, and `append` in one."""

    scratch: Path
    jpeg: bool

    @property
    def _folder(self) -> Path:
        return self.scratch / "added"

    def prepare(self) -> None:
        for folder in (self._folder, ImageCache.within(self.scratch).folder):
            folder.mkdir(parents=True, exist_ok=True)

    def put(self, sample: AddedSample) -> SpooledFrame:
        """Encode and store a sample's images and masks."""
        frame, pixels, depth_range, has_far_plane = sample.frame, dict(sample.images), None, False
        if (depth := pixels.get("depth")) is not None:
            is_far = depth >= max(_FAR_PLANE_MM, 2 * max(sample.distances_mm, default=0))
            has_far_plane = bool(np.isfinite(depth[is_far]).any())
            depth_mm = np.where((depth > 0) & ~is_far, depth, 0)
            is_whole = np.array_equal(depth_mm, np.rint(depth_mm))
            # One step more, since the last one stands for no surface.
            depth_range = {"farthest_mm": float(depth_mm.max()) * 65535 / 65534, "step_mm": float(is_whole)}
            frame = replace(frame, depth_scale=depth_scale_for([depth_range]))
            pixels["depth"] = depth_steps(depth_mm, frame.depth_scale)
        frame = replace(frame, images={modality: self._image(modality, image) for modality, image in pixels.items()})
        for kind, masks in sample.masks.items():
            frame = self.with_masks(frame, kind, masks)
        return SpooledFrame(frame, depth_range, has_far_plane)

    def with_masks(self, frame: Frame, kind: str, masks: Sequence[Mask]) -> Frame:
        self._keep(name := digest(masks), zlib.compress(pickle.dumps(masks), 1))
        instances = tuple(
            replace(instance, **{kind: _SpooledMask(name, index, self._folder)})  # type: ignore[arg-type]
            for index, instance in enumerate(frame.instances or ())
        )
        return replace(frame, instances=instances)

    def append(self, split: str, scene_id: int, spooled: SpooledFrame) -> None:
        with open(self._scene_file(split, scene_id), "ab") as file:
            pickle.dump(spooled, file)

    def frames(self, split: str, scene_id: int) -> Iterator[Frame]:
        """Yield a scene's frames in order. Each camera gets one depth scale, as some trainers read only one."""
        by_sensor: dict[str, list[SpooledFrame]] = defaultdict(list)
        for spooled in Spool(self._scene_file(split, scene_id)).read():
            by_sensor[spooled.frame.sensor].append(spooled)
        for _, stream in sorted(by_sensor.items()):
            ranges = [spooled.depth_range for spooled in stream if spooled.depth_range]
            scale = depth_scale_for(ranges) if ranges else 1.0
            for frame in sorted((spooled.frame for spooled in stream), key=lambda frame: frame.im_id):
                images = dict(frame.images)
                if "depth" in images and frame.depth_scale != scale:
                    images["depth"] = _DepthInNewSteps(images["depth"], frame.depth_scale, scale)
                yield replace(frame, images=images, depth_scale=scale)

    def _scene_file(self, split: str, scene_id: int) -> Path:
        return self._folder / f"{split}-{scene_id}"

    def _image(self, modality: str, pixels: Array) -> SpooledImage:
        data, suffix = (
            (encode_jpeg(pixels), ".jpg") if self.jpeg and modality == "rgb" else (png.encode(pixels), ".png")
        )
        image = SpooledImage(hashlib.sha256(data).hexdigest()[:32] + suffix, self._folder)
        self._keep(image.name, data)
        with suppress(OSError):  # the link is moved into the dataset; without one, the file is copied there
            os.link(self._folder / image.name, ImageCache.within(self.scratch).folder / digest(image))
        return image

    def _keep(self, name: str, data: bytes) -> None:
        if not (self._folder / name).exists():
            write_bytes(own := self._folder / uuid4().hex, data)  # another thread may have the same content
            os.replace(own, self._folder / name)
