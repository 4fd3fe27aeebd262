"""Scene folders as takes."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from bopkit.bop import layout
from bopkit.bop.layout import SceneFolder
from bopkit.bop.scenes import SensorReader
from bopkit.bop.view import View
from bopkit.codecs.images import StoredImage, read_header
from bopkit.converters.formats.images import RawImage
from bopkit.converters.layouts import published
from bopkit.converters.layouts.bop.repairs import Fix, factors_at, repaired_pose
from bopkit.errors import DataError
from bopkit.geometry.cameras import Camera
from bopkit.model import Frame, Image, Instance, Scene
from bopkit.storage.files import InputFile


@dataclass(frozen=True, slots=True)
class FrameChanges:
    """What happens to one source's frames."""

    obj_ids: Mapping[int, int]
    fixes: Sequence[Fix]
    stride: int


def read_take(changes: FrameChanges, scenes: Sequence[tuple[SceneFolder, Scene]]) -> list[Scene]:
    """Each folder comes with the scene that it becomes, still without frames."""
    return [replace(scene, frames=_SceneRewriter(changes, folder, scene).frames()) for folder, scene in scenes]


class _SceneRewriter:
    """Makes the frames of one scene folder."""

    def __init__(self, changes: FrameChanges, folder: SceneFolder, scene: Scene) -> None:
        self._changes, self._folder, self._obj_ids = changes, folder, frozenset(changes.obj_ids)
        self._factors = factors_at(changes.fixes, layout.scene_path(folder.split, folder.scene_id))
        self._rescaled = {obj_id for obj_id in self._obj_ids if factors_at(changes.fixes, str(obj_id), of_mesh=True)}
        self._depth_mode = mode if isinstance(mode := scene.conditions.get("depth_mode"), int) else None
        self._cameras: dict[Camera, Camera] = {}  # so that a long scene holds each once

    def frames(self) -> list[Frame]:
        return list(map(self._frame, _kept_records(self._folder, self._changes.stride)))

    def _frame(self, view: View) -> Frame:
        path = self._folder.path
        if not view.images:
            raise DataError("it has no image file", "Restore it, or remove its entries.", path, f"image {view.im_id}")
        view.require_depth_scale()
        images, shape = _read_images(view)
        frame = published.labelled_frame(view, shape, self._obj_ids, path)
        instances = frame.instances
        if instances:
            is_repaired = bool(self._factors) or any(instance.obj_id in self._rescaled for instance in instances)
            if is_repaired and "depth" in images:  # its labels may have been rendered from the mistake
                instances = tuple(replace(instance, mask=None, mask_visib=None, info=None) for instance in instances)
            instances = tuple(map(self._changed, instances))
        return replace(
            frame,
            camera=self._cameras.setdefault(frame.camera, frame.camera),
            images=images,
            instances=instances,
            depth_scale=frame.depth_scale * self._factors.get("depth", 1),
            depth_mode=self._depth_mode,
        )

    def _changed(self, instance: Instance) -> Instance:
        if self._factors:
            instance = replace(instance, cam_T_model=repaired_pose(instance.cam_T_model, self._factors))
        obj_id = self._changes.obj_ids[instance.obj_id]
        return instance if obj_id == instance.obj_id else replace(instance, obj_id=obj_id)


def _kept_records(folder: SceneFolder, stride: int) -> Iterator[View]:
    readers = [SensorReader(folder, sensor) for sensor in folder.sensors() or [""]]
    kept = sorted({im_id for reader in readers for im_id in reader.im_ids})[::stride]
    if not kept:
        raise DataError("the scene has no frames", "Remove its folder.", folder.path)
    for reader in readers:
        reader.im_ids = [im_id for im_id in kept if im_id in reader]
        yield from reader  # which parses a batch at a time


def _read_images(view: View) -> tuple[dict[str, Image], tuple[int, int]]:
    """Hard links to one file are equal images, so the writer links them again."""
    images: dict[str, Image] = {
        modality: (RawImage.of if modality == "rgb" else StoredImage)(InputFile.at(path))
        for modality, path in view.images.items()
    }
    picture = images[modality := layout.picture_modality(images)]
    header = picture.header if isinstance(picture, RawImage) else read_header(view.images[modality])
    return images, (header.height, header.width)
