"""The scenes that are scored, in folders or in tars, in a form that any process can read its images' labels from."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from threading import Lock
from typing import NamedTuple
from uuid import UUID, uuid4

import numpy as np
from cachetools import LRUCache, cached

from bopkit.bop import layout
from bopkit.bop.layout import SceneFolder
from bopkit.bop.scenes import SensorReader
from bopkit.bop.view import View
from bopkit.codecs.images import read_header
from bopkit.errors import BopkitError, DataError, located
from bopkit.geometry.arrays import Ints
from bopkit.labels.pinhole_version import has_segmented
from bopkit.shards.manifest import index_file
from bopkit.storage.digest import digest
from bopkit.storage.files import StrPath, list_names
from bopkit.store.refs import ViewRef
from bopkit.store.shards import ShardSplit
from bopkit.store.split import StoredSplit

ImageShape = tuple[int, int]  # height and width
_LABEL_CACHE_BYTES = 1 << 28
_BYTES_BESIDE_LABELS = 600


def no_ground_truth(sensor: str, location: StrPath) -> BopkitError:
    hint = "Only the dataset's owner can score a split whose ground truth is private. Choose another with --split."
    return BopkitError(f"there is no {layout.scene_file('gt', sensor)}", hint, location)


def stored_shape(scene: SceneFolder, sensor: str) -> ImageShape | None:
    for folder in scene.image_folders().get(sensor, {}).values():
        for stem, suffix in map(os.path.splitext, list_names(scene.path / folder)):
            if suffix.lower() in layout.IMAGE_SUFFIXES and layout.is_number(stem.replace("_", "")):
                header = read_header(scene.path / folder / f"{stem}{suffix}")
                return header.height, header.width
    return None


@dataclass(frozen=True, slots=True)
class FolderScene:
    """One camera of a scene folder."""

    folder: SceneFolder
    sensor: str
    with_files: bool
    with_shape: bool
    usual_shape: ImageShape | None  # for a scene without images
    maker: Callable[[View], View] | None = field(default=None, compare=False)  # if its pinhole version is scored
    run: UUID = field(default_factory=uuid4)  # tells what this run has read from an earlier one's

    @property
    def scene_id(self) -> int:
        return self.folder.scene_id

    @property
    def location(self) -> StrPath:
        return self.folder.path

    @property
    def im_ids(self) -> list[int]:
        return _opened(self)[0].im_ids

    def views(self, im_ids: list[int]) -> Iterator[tuple[View, ImageShape]]:
        reader, shape = _opened(self)
        return ((self.maker(view) if self.maker else view, shape) for view in reader.read(im_ids))


@cached(LRUCache(1), lock=Lock())  # a scene's parts come in turn
def _opened(scene: FolderScene) -> tuple[SensorReader, ImageShape]:
    reader = SensorReader(scene.folder, scene.sensor, with_files=scene.with_files)
    if "gt" not in reader.tables:
        raise no_ground_truth(scene.sensor, scene.location)
    if shape := (stored_shape(scene.folder, scene.sensor) or scene.usual_shape) if scene.with_shape else (0, 0):
        return reader, shape
    hint = f"Add its images, or a {layout.camera_file(scene.sensor)} with width and height."
    raise DataError("MSPD depends on the image's width, which nothing tells", hint, scene.location)


class KeptLabels(NamedTuple):
    """What most scores need of a sample in a tar: its JSON members, and the size of its image."""

    scene_id: int
    im_id: int
    sensor: str
    tar: str
    members: dict[str, bytes]
    shape: ImageShape
    has_depth: bool

    @classmethod
    def of(cls, view: View) -> "KeptLabels":
        kinds = (
            "camera",
            "gt",
            "gt_info",
            *(["mask_visib"] if has_segmented(view.gt) else []),
        )  # for a pinhole version
        members = {kind: view.members[kind].tobytes() for kind in kinds if kind in view.members}
        return cls(view.scene_id, view.im_id, view.sensor, view.origin, members, _shape(view), "depth" in view.images)

    def open(self) -> View:
        return View.of_members(self.scene_id, self.im_id, self.sensor, self.members, self.tar)


def _shape(view: View) -> ImageShape:
    with located(view.origin, view.key):
        return view.shape()


@dataclass(frozen=True, slots=True)
class TarScene:
    """One camera's run of images in a scene that lies in tars."""

    scene_id: int
    sensor: str
    location: StrPath
    im_ids: Sequence[int]  # all of the run's, also those that are not scored
    refs: Mapping[int, ViewRef]  # of those that are, by image id
    may_lack_poses: bool  # in some images, as an onboarding scene does
    maker: Callable[[View], View] | None = None  # if its pinhole version is scored

    def views(self, im_ids: list[int]) -> Iterator[tuple[View, ImageShape]]:
        for im_id in im_ids:
            if im_id not in self.refs:
                cause = f"the targets name image {im_id}, which scene {self.scene_id} lacks"
                raise DataError(cause, "Run `bopkit validate` to list every problem.", self.location)
            view = (ref := self.refs[im_id]).open()
            if view.gt is None and not self.may_lack_poses:
                raise no_ground_truth(self.sensor, self.location)
            yield self.maker(view) if self.maker else view, ref.shape if isinstance(ref, KeptLabels) else _shape(view)


def _content_key(split: StoredSplit, rows: Ints) -> object:
    """An index has the checksum of every sample. Another tool's tars have none, so they are read each time."""
    if not isinstance(split, ShardSplit):
        return uuid4()
    return split.store.location, split.store.manifest.files[index_file(split.name)].sha256, digest(rows)


def _charge(labels: Mapping[int, KeptLabels]) -> int:
    return sum(_BYTES_BESIDE_LABELS + sum(map(len, kept.members.values())) for kept in labels.values())


@cached(LRUCache(_LABEL_CACHE_BYTES, getsizeof=_charge), key=_content_key, lock=Lock())
def read_labels(split: StoredSplit, rows: Ints) -> dict[int, KeptLabels]:
    """Read these rows of the index in stored order. The labels are kept, so that a training loop reads them once."""
    ordered = np.sort(rows).tolist()
    refs = split.prefetched((split.ref(row),) for row in ordered)
    return {row: KeptLabels.of(ref.open()) for (ref,), row in zip(refs, ordered, strict=True)}
