"""The frames of one scene folder, without what is dropped and with what is fixed."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bopkit.bop import layout
from bopkit.bop.corrections import DEPTH_STEPS, Correction
from bopkit.bop.description import SceneEntry
from bopkit.bop.layout import SceneFolder
from bopkit.bop.origin import LabelOrigin, find_changes, read_origin, require_current_labels
from bopkit.bop.places import Place, PlacesByImage
from bopkit.bop.scenes import SensorReader
from bopkit.bop.view import View
from bopkit.codecs.images import ComputedImage, StoredImage, read_header
from bopkit.converters.formats.images import RawImage, depth_scale_for
from bopkit.converters.layouts import published
from bopkit.converters.layouts.bop.drops import kept_readers
from bopkit.converters.layouts.bop.extrinsics import CorrectedFrame, with_corrected_extrinsics
from bopkit.converters.layouts.bop.labels import without_labels_of_mistake
from bopkit.converters.layouts.bop.objects import MeshChanges
from bopkit.converters.layouts.bop.repairs import NO_CORRECTION, Fixes, ImageFixes
from bopkit.errors import BopkitError, DataError, counted, located, some
from bopkit.geometry.arrays import Array, Floats
from bopkit.geometry.cameras import Camera
from bopkit.geometry.poses import is_out_of_view
from bopkit.model import Frame, Image, Instance, Scene
from bopkit.storage.files import InputFile


@dataclass(frozen=True, slots=True)
class SourceChanges:
    """What happens to all of one source's frames."""

    obj_ids: Mapping[int, int]  # in the output
    meshes: MeshChanges
    stride: int
    delta_mm: float  # of the output's labels
    has_model_masks: bool  # which a dataset does not tell from its authors' own, so none is evidence for a pose


class SceneToRead(NamedTuple):
    folder: SceneFolder
    scene: Scene  # that it becomes, still without frames
    drops: Sequence[Place]
    fixes: Fixes


def read_take(changes: SourceChanges, scenes: Sequence[SceneToRead]) -> list[Scene]:
    return [_SceneRewriter(changes, wanted).scene() for wanted in scenes]


@dataclass(frozen=True)
class CorrectedDepth(ComputedImage):
    """A depth image after a correction, in steps of `new_scale` millimetres."""

    source: Image
    depth_scale: float
    camera: Camera
    correction: Correction
    new_scale: float

    def depth_mm(self) -> Floats:
        if (steps := self.source.pixels()).shape != self.camera.shape:
            raise DataError("a depth image differs in size from its camera", "Run `bopkit validate` to find it.")
        return self.correction.depth_mm(steps, self.depth_scale, self.camera)

    def decode(self) -> Array:
        steps: Array = np.rint(self.depth_mm() / self.new_scale).clip(0, DEPTH_STEPS - 1).astype(np.uint16)
        return steps


class _SourceStream(NamedTuple):
    """One camera of the scene."""

    reader: SensorReader  # of the images that are kept
    all_ids: list[int]  # a delay counts the dropped images too
    origin: LabelOrigin | None
    stale: set[int]


class _SceneRewriter:
    """Makes the frames of one scene folder."""

    def __init__(self, changes: SourceChanges, wanted: SceneToRead) -> None:
        self._changes, self._wanted, self._folder = changes, wanted, wanted.folder
        self._dropped, self._fixed = PlacesByImage(wanted.drops), PlacesByImage(wanted.fixes)
        self._obj_ids = frozenset(changes.obj_ids)
        self._entry = SceneEntry(wanted.scene.scene_id, 0, dict(wanted.scene.conditions))
        self._cameras: dict[Camera, Camera] = {}  # so that a long scene holds each once

    def scene(self) -> Scene:
        items, unposed = [], set()
        for stream in self._streams():
            for view in stream.reader:
                with located(self._folder.path, f"image {view.im_id}"):
                    if item := self._frame(stream, view):
                        items.append(item)
                    else:
                        unposed.add(view.im_id)
        if not items:
            raise BopkitError("the delay leaves no frame with poses", "Give a shorter one.", self._folder.path)
        left_out = f"left out {counted(len(unposed), 'frame')} whose poses would lie beyond the scene's end"
        warnings = [f"{self._folder.relative_path}: {left_out}: {some(sorted(unposed))}"] if unposed else []
        frames = _with_one_depth_scale(with_corrected_extrinsics(items))
        return replace(self._wanted.scene, frames=frames, warnings=warnings)

    def _streams(self) -> Iterator[_SourceStream]:
        for reader in kept_readers(self._folder, self._changes.stride, self._wanted.drops):
            if not self._wanted.fixes:  # a repair may well bring the poses back to their labels
                require_current_labels(self._folder, reader.sensor)
            stale = set(find_changes(self._folder, reader.sensor).images if self._wanted.fixes else ())
            all_ids = sorted(reader.tables["camera"].entries)
            yield _SourceStream(reader, all_ids, read_origin(self._folder, reader.sensor), stale)

    def _frame(self, stream: _SourceStream, view: View) -> CorrectedFrame | None:
        """Return None if a delay leaves the image without poses."""
        stored = self._stored(stream, view)
        fixes = ImageFixes(self._wanted.fixes, self._fixed, view.sensor, view.im_id)
        later = {delay: _frame_after(stream, stored, delay) for delay in fixes.delays}
        if not all(later.values()):
            return None
        correction, meshes = fixes.of_frame, self._changes.meshes
        frame = _with_corrected_camera(stored, correction)
        frame = replace(frame, camera=self._cameras.setdefault(frame.camera, frame.camera))
        if stored.instances is not None:
            indices, instances, is_fixed = self._corrected_instances(stored, fixes, later)
            is_changed = is_fixed or len(instances) != len(stored.instances) or view.im_id in stream.stale
            if is_changed and stream.origin and not stream.origin.has_supplied_info:
                instances = [replace(instance, info=None) for instance in instances]
            frame = replace(frame, instances=tuple(instances))
            if is_fixed:
                kept = without_labels_of_mistake(
                    stored, frame, indices, meshes.paths, meshes.new_T_olds, self._changes.delta_mm
                )
                frame = replace(frame, instances=kept)
            frame = replace(frame, instances=tuple(map(self._for_output, frame.instances or ())))
        return CorrectedFrame(frame, correction, later.get(correction.delay) or frame)

    def _stored(self, stream: _SourceStream, view: View) -> Frame:
        """Read a frame without the masks that bopkit rendered. Copies of them would pass for supplied ones."""
        if not view.images:
            raise DataError("it has no image file", "Restore it, or remove its entries.")
        view.require_depth_scale()
        if (origin := stream.origin) and (origin.delta_mm == self._changes.delta_mm or view.im_id in stream.stale):
            masks = {
                kind: [
                    None if path is None or origin.has_rendered(kind, view.im_id, index, Path(path)) else path
                    for index, path in enumerate(paths)
                ]
                for kind, paths in view.masks.items()
            }
            view = replace(view, masks=masks)
        images, shape = _read_images(view)
        return replace(
            view.frame(shape), images=images, depth_mode=self._entry.depth_mode, brightness=self._entry.brightness
        )

    def _corrected_instances(
        self, stored: Frame, fixes: ImageFixes, later: Mapping[int, Frame | None]
    ) -> tuple[list[int | None], list[Instance], bool]:
        """Return the place that each instance had, the instances, and whether a fix has touched any."""
        dropped, meshes = self._dropped.of(stored.sensor, stored.im_id), self._changes.meshes
        indices, instances, is_fixed = [], [], False
        for index, instance, correction in _delayed(stored, fixes, later):
            if any(place.has_instance(-1 if index is None else index, instance.obj_id) for place in dropped):
                continue
            if correction != NO_CORRECTION:
                instance = _corrected(instance, correction, meshes.shifts_mm)
            is_fixed = is_fixed or correction != NO_CORRECTION or instance.obj_id in meshes.new_T_olds
            indices.append(index)
            instances.append(instance)
        published.require_models(instances, self._obj_ids, self._folder.path, stored.im_id)
        return indices, instances, is_fixed

    def _for_output(self, instance: Instance) -> Instance:
        old_T_centred = self._changes.meshes.old_T_centred.get(instance.obj_id)
        if old_T_centred is not None and not is_out_of_view(instance.cam_T_model):
            instance = replace(instance, cam_T_model=instance.cam_T_model @ old_T_centred)
        if self._changes.has_model_masks:
            instance = replace(instance, mask_follows_pose=True)
        obj_id = self._changes.obj_ids[instance.obj_id]
        return instance if obj_id == instance.obj_id else replace(instance, obj_id=obj_id)


def _read_images(view: View) -> tuple[dict[str, Image], tuple[int, int]]:
    """Hard links to one file are equal images, so the writer links them again."""
    images: dict[str, Image] = {
        modality: (RawImage.of if modality == "rgb" else StoredImage)(InputFile.at(path))
        for modality, path in view.images.items()
    }
    picture = images[modality := layout.picture_modality(images)]
    header = picture.header if isinstance(picture, RawImage) else read_header(view.images[modality])
    return images, (header.height, header.width)


def _frame_after(stream: _SourceStream, frame: Frame, delay: int) -> Frame | None:
    """Read the poses and the camera of the image that is `delay` places later, if there is one."""
    position = bisect_left(stream.all_ids, frame.im_id) + delay
    if not 0 <= position < len(stream.all_ids):
        return None
    (view,) = stream.reader.read([stream.all_ids[position]])
    return replace(view, masks={}, gt_info=None).frame(frame.camera.shape)


def _by_occurrence(instances: Iterable[Instance]) -> dict[tuple[int, int], Instance]:
    """Key each instance by its object, and by how many of that object come before it."""
    counts: Counter[int] = Counter()
    keyed = {}
    for instance in instances:
        keyed[instance.obj_id, counts[instance.obj_id]] = instance
        counts[instance.obj_id] += 1
    return keyed


def _delayed(
    stored: Frame, fixes: ImageFixes, later: Mapping[int, Frame | None]
) -> Iterator[tuple[int | None, Instance, Correction]]:
    """Yield each instance with its place in the image and its correction. Masks stay with their image."""
    own = _by_occurrence(stored.instances or ())
    sources = {delay: _by_occurrence(frame.instances or ()) for delay, frame in later.items() if frame}
    for index, (key, instance) in enumerate(own.items()):
        correction = fixes.of_instance(index, instance.obj_id)
        if not correction.delay:
            yield index, instance, correction
        elif source := sources[correction.delay].get(key):
            yield index, replace(instance, cam_T_model=source.cam_T_model), correction
    for delay, instances in sources.items():
        for key, instance in instances.items():
            if key not in own and (correction := fixes.of_instance(-1, instance.obj_id)).delay == delay:
                yield None, instance, correction


def _corrected(instance: Instance, correction: Correction, shifts_mm: Mapping[int, Sequence[float]]) -> Instance:
    obj_id, pose = correction.obj_id(instance.obj_id), instance.cam_T_model
    if not is_out_of_view(pose):
        if np.linalg.det(pose) <= 0:
            raise DataError("a rotation mirrors or is flat, which no fix mends", "Correct it, or use --drop.")
        pose = correction.pose(pose, *(shifts_mm.get(key, (0, 0, 0)) for key in (instance.obj_id, obj_id)))
    return replace(instance, obj_id=obj_id, cam_T_model=pose)


def _with_corrected_camera(frame: Frame, correction: Correction) -> Frame:
    if correction == NO_CORRECTION:
        return frame
    camera, images, scale = correction.camera(frame.camera), dict(frame.images), frame.depth_scale * correction.depth
    if correction.changes_depth and "depth" in images:
        depth = CorrectedDepth(images["depth"], frame.depth_scale, camera, correction, scale)
        # A z-buffer's steps are no length, and unwrapped depth needs larger ones.
        measure = {"farthest_mm": float(depth.depth_mm().max()), "step_mm": 0 if correction.z_buffer else scale}
        scale = depth_scale_for([measure])
        images["depth"] = replace(depth, new_scale=scale)
    return replace(frame, camera=camera, images=images, depth_scale=scale)


def _with_one_depth_scale(frames: list[Frame]) -> list[Frame]:
    """Give each camera's corrected depth images the largest scale that any of them needs, as trainers expect one."""
    scales: dict[str, float] = {}
    for frame in frames:
        if isinstance(frame.images.get("depth"), CorrectedDepth):
            scales[frame.sensor] = max(frame.depth_scale, scales.get(frame.sensor, 0))
    for position, frame in enumerate(frames if scales else ()):
        if isinstance(depth := frame.images.get("depth"), CorrectedDepth):
            images = {**frame.images, "depth": replace(depth, new_scale=scales[frame.sensor])}
            frames[position] = replace(frame, images=images, depth_scale=scales[frame.sensor])
    return frames
