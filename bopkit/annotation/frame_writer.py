"""Writing the images and masks of frames. What frames share is made once and hard-linked."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from bopkit.annotation.coco import coco_annotations, coco_image
from bopkit.annotation.labels import Label, label_frame, render_instances
from bopkit.annotation.scene_files import ImageEntries
from bopkit.bop import layout, png, records
from bopkit.errors import DataError
from bopkit.geometry.render import Silhouette
from bopkit.model import Frame
from bopkit.storage.digest import digest
from bopkit.storage.documents import dumps
from bopkit.storage.files import link_or_copy, write_bytes


class Target(NamedTuple):
    path: str  # from the dataset's root
    recipe: str


@dataclass(frozen=True, slots=True)
class FrameJob:
    """A frame, where it goes, and digests of what its files are made from."""

    scene_path: str
    frame: Frame
    image_recipes: Mapping[str, str]
    silhouettes_recipe: str
    labels_recipe: str

    def image_name(self, modality: str) -> str:
        frame = self.frame
        return layout.image_file(modality, frame.sensor, frame.im_id, frame.images[modality].suffix)

    def image_targets(self) -> Iterator[tuple[str, Target]]:
        for modality, recipe in self.image_recipes.items():
            yield modality, Target(f"{self.scene_path}/{self.image_name(modality)}", recipe)

    def mask_targets(self) -> Iterator[tuple[str, int, Target]]:
        for kind, recipe in (("mask", self.silhouettes_recipe), ("mask_visib", self.labels_recipe)):
            for index in range(len(self.frame.instances or ())):
                name = layout.mask_file(kind, self.frame.sensor, self.frame.im_id, index)
                yield kind, index, Target(f"{self.scene_path}/{name}", f"{recipe}.{index}")

    def targets(self) -> Iterator[Target]:
        yield from (target for _, target in self.image_targets())
        yield from (target for _, _, target in self.mask_targets())


def plan_frames(frames: Sequence[tuple[str, Frame]], shapes: Mapping[int, str], delta_mm: float) -> list[FrameJob]:
    """Each frame comes with its scene's path. `shapes` has a digest of each object's geometry."""
    known: dict[tuple[Any, ...], str] = {}

    def once(key: tuple[Any, ...], *parts: Any) -> str:
        # A sweep has hundreds of frames with the very same poses and images.
        return known.get(key) or known.setdefault(key, digest(*parts))

    jobs = []
    for scene_path, frame in frames:
        instances = frame.instances or ()
        images = {modality: once((id(image),), image) for modality, image in frame.images.items()}
        poses = [(shapes[instance.obj_id], instance.obj_id, instance.cam_T_model) for instance in instances]
        silhouettes = once((frame.camera, id(instances)), frame.camera, poses)
        visibility = (silhouettes, images.get("depth"), frame.depth_scale, delta_mm)
        labels = once((*visibility, id(instances)), visibility, [instance.mask_visib for instance in instances])
        jobs.append(FrameJob(scene_path, frame, images, silhouettes, labels))
    return jobs


class _Labelled(NamedTuple):
    labels: list[Label]
    gt_info: str
    coco_annotations: list[str]


class FrameWriter:
    """Writes frames that come in the order of their image ids. Files that exist stay, unless `overwrite`."""

    def __init__(self, root: Path, models: Mapping[int, Path], delta_mm: float, overwrite: bool = False) -> None:
        self._root, self._models, self._delta_mm, self._overwrite = root, models, delta_mm, overwrite
        self._written: dict[str, str] = {}
        self._im_id = -1
        self._silhouettes: dict[str, list[Silhouette]] = {}
        self._labelled: dict[str, _Labelled] = {}

    def write_images(self, job: FrameJob) -> None:
        for modality, target in job.image_targets():
            self._write(target, job.frame.images[modality].encoded)

    def write_masks(self, job: FrameJob) -> None:
        labels = self._label(job).labels
        for kind, index, target in job.mask_targets():
            self._write(target, partial(png.encode_mask, getattr(labels[index], kind)))

    def entries(self, job: FrameJob, image_name: str, labels: list[Label] | None = None) -> ImageEntries:
        """`labels` are rendered unless they are given."""
        frame = job.frame
        labelled = self._label(job) if labels is None else _serialise(frame, labels)
        return ImageEntries(
            job.scene_path,
            frame.sensor,
            frame.im_id,
            dumps(records.camera_entry(frame)).decode(),
            dumps([records.gt_entry(instance) for instance in frame.instances or ()]).decode(),
            labelled.gt_info,
            dumps(coco_image(frame.im_id, image_name, frame.camera.shape)).decode(),
            labelled.coco_annotations,
        )

    def _label(self, job: FrameJob) -> _Labelled:
        frame = job.frame
        if frame.im_id != self._im_id:  # only frames of one moment share anything
            self._im_id, self._silhouettes, self._labelled = frame.im_id, {}, {}
        if job.labels_recipe not in self._labelled:
            if job.silhouettes_recipe not in self._silhouettes:
                rendered = render_instances(frame.instances or (), frame.camera, self._models)
                self._silhouettes[job.silhouettes_recipe] = rendered
            try:
                labels = label_frame(frame, self._silhouettes[job.silhouettes_recipe], self._delta_mm)
            except DataError as error:
                if error.path:
                    raise
                raise DataError(error.cause, error.hint, job.scene_path, f"image {frame.im_id}") from None
            self._labelled[job.labels_recipe] = _serialise(frame, labels)
        return self._labelled[job.labels_recipe]

    def _write(self, target: Target, encode: Callable[[], bytes]) -> None:
        path = f"{self._root}/{target.path}"
        twin = self._written.setdefault(target.recipe, path)
        if not self._overwrite and os.path.exists(path):
            return
        if twin == path:
            write_bytes(path, encode())
        else:
            link_or_copy(twin, path)


def _serialise(frame: Frame, labels: list[Label]) -> _Labelled:
    annotations = coco_annotations((instance.obj_id for instance in frame.instances or ()), labels)
    gt_info = dumps([label.info for label in labels]).decode()
    return _Labelled(labels, gt_info, [dumps(annotation).decode() for annotation in annotations])
