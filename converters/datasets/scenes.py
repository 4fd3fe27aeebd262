"""Scene folders as takes."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from bopkit.bop import layout
from bopkit.bop.images import StoredImage, read_header
from bopkit.bop.layout import SceneFolder
from bopkit.bop.scenes import ImageRecord, SensorReader, require_depth_scale
from bopkit.converters import published
from bopkit.converters.datasets.repairs import Fix, factors_at, repaired_pose
from bopkit.converters.formats.pictures import Picture
from bopkit.errors import DataError
from bopkit.model import Frame, Image, Instance, Scene
from bopkit.storage.files import InputFile


@dataclass(frozen=True, slots=True)
class Changes:
    """What happens to one source's frames."""

    obj_ids: Mapping[int, int]
    fixes: Sequence[Fix]
    stride: int


def read_take(changes: Changes, scenes: Sequence[tuple[SceneFolder, Scene]]) -> list[Scene]:
    """Each folder comes with the scene that it becomes, still without frames."""
    first_paths: dict[tuple[int, int], str] = {}

    def shared(path: Any) -> Any:
        """One name for a file's hard links, so that the writer links them again."""
        stat = path and os.stat(path)
        return first_paths.setdefault((stat.st_dev, stat.st_ino), path) if stat and stat.st_ino else path

    return [replace(scene, frames=_read_frames(changes, folder, scene, shared)) for folder, scene in scenes]


def _read_frames(changes: Changes, folder: SceneFolder, scene: Scene, shared: Callable[[Any], Any]) -> list[Frame]:
    readers = [SensorReader(folder, sensor) for sensor in folder.sensors() or [""]]
    kept = sorted({im_id for reader in readers for im_id in reader.im_ids})[:: changes.stride]
    if not kept:
        raise DataError("the scene has no frames", "Remove its folder.", folder.path)
    mode, frames = scene.conditions.get("depth_mode"), []
    for reader in readers:
        for record in reader.read([im_id for im_id in kept if im_id in reader]):
            images = {modality: shared(path) for modality, path in record.images.items()}
            masks = {kind: list(map(shared, paths)) for kind, paths in record.masks.items()}
            frame = _frame(replace(record, images=images, masks=masks), folder, changes)
            frames.append(replace(frame, depth_mode=mode if isinstance(mode, int) else None))
    return frames


def _frame(record: ImageRecord, folder: SceneFolder, changes: Changes) -> Frame:
    if not record.images:
        raise DataError(
            "it has no image file", "Restore it, or remove its entries.", folder.path, f"image {record.im_id}"
        )
    require_depth_scale(record, folder.path)
    images: dict[str, Image] = {
        modality: (Picture.of if modality == "rgb" else StoredImage)(InputFile.at(path))
        for modality, path in record.images.items()
    }
    picture = images[modality := layout.picture_modality(images)]
    header = picture.header if isinstance(picture, Picture) else read_header(record.images[modality])
    frame = published.labelled_frame(record, (header.height, header.width), frozenset(changes.obj_ids), folder.path)
    factors = factors_at(changes.fixes, layout.scene_path(folder.split, folder.scene_id))
    is_repaired = bool(factors) or any(
        factors_at(changes.fixes, str(each.obj_id), of_mesh=True) for each in frame.instances or ()
    )

    def changed(instance: Instance) -> Instance:
        if is_repaired and "depth" in images:  # its labels may have been rendered from the mistake
            instance = replace(instance, mask=None, mask_visib=None, info=None)
        cam_T_model = repaired_pose(instance.cam_T_model, factors) if factors else instance.cam_T_model
        return replace(instance, obj_id=changes.obj_ids[instance.obj_id], cam_T_model=cam_T_model)

    instances = None if frame.instances is None else tuple(map(changed, frame.instances))
    return replace(frame, images=images, instances=instances, depth_scale=frame.depth_scale * factors.get("depth", 1))
