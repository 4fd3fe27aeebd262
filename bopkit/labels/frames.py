"""Planning and writing the images and masks of frames. What frames share is made once and hard-linked."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from bopkit.bop import layout
from bopkit.bop.origin import mask_fingerprint
from bopkit.codecs import png
from bopkit.errors import located
from bopkit.geometry.cameras import Fisheye
from bopkit.geometry.render import Silhouette
from bopkit.labels.accuracy import Accuracy
from bopkit.labels.derive import Label, kept_labels, label_frame, render_instances
from bopkit.labels.pinhole_visibility import with_pinhole_visibility
from bopkit.labels.scene_files import ImageEntries, coco_annotations, coco_image
from bopkit.model import Frame
from bopkit.storage.digest import digest
from bopkit.storage.documents import dumps
from bopkit.storage.files import link_or_copy, write_bytes


class PlannedFile(NamedTuple):
    """A file to write, with a digest of all that it is made from."""

    path: str  # from the dataset's root
    recipe: str


class LabelRecipes(NamedTuple):
    silhouettes: str
    labels: str
    masks: tuple[tuple[str, int, str], ...]  # kind, instance and recipe


@dataclass(frozen=True, slots=True)
class FrameJob:
    """A frame, with the files that it has in a dataset and what each is made from."""

    scene_path: str
    frame: Frame
    image_recipes: Mapping[str, str]  # by modality
    recipes: LabelRecipes

    def image_name(self, modality: str) -> str:
        frame = self.frame
        return layout.image_file(modality, frame.sensor, frame.im_id, frame.images[modality].suffix)

    def mask_path(self, kind: str, index: int) -> str:
        return f"{self.scene_path}/{layout.mask_file(kind, self.frame.sensor, self.frame.im_id, index)}"

    def image_targets(self) -> Iterator[tuple[str, PlannedFile]]:
        for modality, recipe in self.image_recipes.items():
            yield modality, PlannedFile(f"{self.scene_path}/{self.image_name(modality)}", recipe)

    def mask_targets(self) -> Iterator[tuple[str, int, PlannedFile]]:
        for kind, index, recipe in self.recipes.masks:
            yield kind, index, PlannedFile(self.mask_path(kind, index), recipe)

    def targets(self) -> Iterator[PlannedFile]:
        yield from (target for _, target in self.image_targets())
        yield from (target for _, _, target in self.mask_targets())


def plan_frames(frames: Sequence[tuple[str, Frame]], shapes: Mapping[int, str], delta_mm: float) -> list[FrameJob]:
    """Plan frames that each come with their scene's path. `shapes` has a digest of each object's geometry."""
    # A sweep has hundreds of frames with the very same poses and images.
    distinct = {id(image): image for _, frame in frames for image in frame.images.values()}
    image_recipes = {identity: digest(image) for identity, image in distinct.items()}
    known: dict[tuple[Any, ...], LabelRecipes] = {}
    jobs = []
    for scene_path, frame in frames:
        images = {modality: image_recipes[id(image)] for modality, image in frame.images.items()}
        depth = images.get("depth"), frame.depth_scale, frame.depth_mode, delta_mm
        key = id(frame.instances), frame.camera, depth
        if key not in known:
            known[key] = _label_recipes(frame, shapes, depth)
        jobs.append(FrameJob(scene_path, frame, images, known[key]))
    return jobs


def _label_recipes(frame: Frame, shapes: Mapping[int, str], depth: object) -> LabelRecipes:
    instances = frame.instances or ()
    poses = [(shapes.get(instance.obj_id), instance.obj_id, instance.cam_T_model) for instance in instances]
    silhouettes = digest(frame.camera, poses)
    labels = digest(silhouettes, depth, [(instance.mask, instance.mask_visib, instance.info) for instance in instances])
    masks = tuple(
        (kind, index, digest(kind, source) if (source := getattr(instance, kind)) else f"{rendered}.{index}")
        for kind, rendered in (("mask", silhouettes), ("mask_visib", labels))
        for index, instance in enumerate(instances)
    )
    return LabelRecipes(silhouettes, labels, masks)


class _Labelled(NamedTuple):
    labels: list[Label]
    gt_info: str
    coco_annotations: list[str]
    masks: list[tuple[int, int]]


@dataclass(slots=True)
class _Moment:
    """What the frames with one image id have in common, by recipe."""

    im_id: int
    silhouettes: dict[str, list[Silhouette]] = field(default_factory=dict)
    labelled: dict[str, _Labelled] = field(default_factory=dict)
    paths: dict[object, str] = field(default_factory=dict)
    compared_masks: set[str] = field(default_factory=set)


@dataclass(slots=True)
class FrameWriter:
    """Writes frames that come in the order of their image ids. Files that exist stay, unless `overwrite`."""

    root: Path
    models: Mapping[int, Path]
    delta_mm: float
    overwrite: bool = False
    compares_masks: bool = True
    accuracy: Accuracy = field(default_factory=Accuracy)
    _moment: _Moment = field(default_factory=lambda: _Moment(-1))

    def write_images(self, job: FrameJob, ready: Path) -> None:
        """Write a frame's images. `ready` may hold images that have been made already, named by recipe."""
        for modality, target in job.image_targets():
            self._write(job, target, partial(self._make_image, job, modality, f"{ready}/{target.recipe}"))

    def write_masks(self, job: FrameJob) -> None:
        for kind, index, target in job.mask_targets():
            self._write(job, target, partial(self._make_mask, job, kind, index))

    def entries(self, job: FrameJob, image_name: str) -> ImageEntries:
        frame, labelled = job.frame, self._label(job)
        return ImageEntries.of(job.scene_path, frame)._replace(
            gt_info=labelled.gt_info,
            coco_image=dumps(coco_image(frame.im_id, image_name, frame.camera.shape)).decode(),
            coco_annotations=labelled.coco_annotations,
            masks=labelled.masks,
        )

    def _at(self, job: FrameJob) -> _Moment:
        if job.frame.im_id != self._moment.im_id:
            self._moment = _Moment(job.frame.im_id)
        return self._moment

    def _write(self, job: FrameJob, target: PlannedFile, make: Callable[[str], None]) -> None:
        path = f"{self.root}/{target.path}"
        twin = self._at(job).paths.setdefault(target.recipe, path)
        if self.overwrite or not os.path.exists(path):
            make(path) if twin == path else link_or_copy(twin, path)

    def _make_image(self, job: FrameJob, modality: str, ready: str, path: str) -> None:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        try:
            os.replace(ready, path)
        except FileNotFoundError:
            write_bytes(path, job.frame.images[modality].encoded())

    def _make_mask(self, job: FrameJob, kind: str, index: int, path: str) -> None:
        data = png.encode_mask(getattr(self._label(job).labels[index], kind))
        # Depth images that differ often hide the very same pixels.
        twin = self._moment.paths.setdefault((job.frame.sensor, kind, index, data), path)
        write_bytes(path, data) if twin == path else link_or_copy(twin, path)

    def _label(self, job: FrameJob) -> _Labelled:
        known = self._at(job).labelled
        if job.recipes.labels not in known:
            with located(job.scene_path, f"image {job.frame.im_id}"):
                labels = self._derive(job)
                if isinstance(job.frame.camera, Fisheye):
                    labels = with_pinhole_visibility(job.frame, labels, self.models, self.delta_mm)
            annotations = coco_annotations((instance.obj_id for instance in job.frame.instances or ()), labels)
            gt_info = dumps([label.info for label in labels]).decode()
            coco = [dumps(entry).decode() for entry in annotations]
            masks = [(mask_fingerprint(label.mask), mask_fingerprint(label.mask_visib)) for label in labels]
            known[job.recipes.labels] = _Labelled(labels, gt_info, coco, masks)
        return known[job.recipes.labels]

    def _derive(self, job: FrameJob) -> list[Label]:
        frame, moment = job.frame, self._moment
        instances = frame.instances or ()
        can_measure = "depth" in frame.images and all(instance.obj_id in self.models for instance in instances)
        if not (instances and can_measure) and (labels := kept_labels(instances)) is not None:
            return labels
        if job.recipes.silhouettes not in moment.silhouettes:
            moment.silhouettes[job.recipes.silhouettes] = render_instances(instances, frame.camera, self.models)
        silhouettes = moment.silhouettes[job.recipes.silhouettes]
        labels = label_frame(frame, silhouettes, self.delta_mm)
        if can_measure:
            depth = frame.images["depth"].pixels()
            for instance, silhouette in zip(instances, silhouettes, strict=True):
                self.accuracy.add_depth(frame, instance.obj_id, silhouette.patch, depth)
        for instance, label in zip(instances, labels, strict=True):
            if instance.info and not instance.mask_visib:
                self.accuracy.add_derived_mask(label.mask_visib, instance.info)
        for kind, index, target in job.mask_targets() if self.compares_masks else ():
            rendered = labels[index].rendered_visib
            if kind == "mask_visib" and rendered and target.recipe not in moment.compared_masks:
                moment.compared_masks.add(target.recipe)
                self.accuracy.add_mask(instances[index].obj_id, labels[index].mask_visib, rendered, target.path)
        return labels
