"""Writing the images and masks of frames. What frames share is made once and hard-linked."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple

from bopkit.codecs import png
from bopkit.errors import located
from bopkit.geometry.render import Silhouette
from bopkit.labels.accuracy import Accuracy
from bopkit.labels.coco import coco_annotations, coco_image
from bopkit.labels.derive import Label, kept_labels, label_frame, render_instances
from bopkit.labels.frame_jobs import FrameJob, Target
from bopkit.labels.scene_files import ImageEntries
from bopkit.storage.documents import dumps
from bopkit.storage.files import link_or_copy, write_bytes


class _Labelled(NamedTuple):
    labels: list[Label]
    gt_info: str
    coco_annotations: list[str]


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
        """`ready` may hold images that have been made already, named by recipe."""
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
        )

    def _at(self, job: FrameJob) -> _Moment:
        if job.frame.im_id != self._moment.im_id:
            self._moment = _Moment(job.frame.im_id)
        return self._moment

    def _write(self, job: FrameJob, target: Target, make: Callable[[str], None]) -> None:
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
            annotations = coco_annotations((instance.obj_id for instance in job.frame.instances or ()), labels)
            gt_info = dumps([label.info for label in labels]).decode()
            known[job.recipes.labels] = _Labelled(labels, gt_info, [dumps(each).decode() for each in annotations])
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
                self.accuracy.add_depth(frame.depth_mode, instance.obj_id, silhouette.patch, depth, frame.depth_scale)
        for instance, label in zip(instances, labels, strict=True):
            if instance.info and not instance.mask_visib:
                self.accuracy.add_derived_mask(label.mask_visib, instance.info)
        for kind, index, target in job.mask_targets() if self.compares_masks else ():
            rendered = labels[index].rendered_visib
            if kind == "mask_visib" and rendered and target.recipe not in moment.compared_masks:
                moment.compared_masks.add(target.recipe)
                self.accuracy.add_mask(instances[index].obj_id, labels[index].mask_visib, rendered, target.path)
        return labels
