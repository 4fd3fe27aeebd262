"""The rules that make a sample of one camera's view, shared by the shard writer and the loader."""

from collections.abc import Iterable, Iterator
from itertools import pairwise

from bopkit.bop import layout
from bopkit.bop.layout import SceneFolder
from bopkit.bop.scenes import ImageRecord, SceneTable, require_depth_scale
from bopkit.codecs.images import decode_mask
from bopkit.errors import DataError
from bopkit.geometry.masks import Mask
from bopkit.storage.files import read_bytes

FIELDS = (*layout.MODALITIES, *layout.MASK_KINDS)
_LARGEST_OBJ_ID = 2**32 - 1
_REDO_MASKS = "Run `bopkit annotate --overwrite`."


def sample_key(scene_id: int, im_id: int, sensor: str) -> str:
    return layout.with_sensor(f"{scene_id:06d}_{im_id:06d}", sensor)


def require_distinct(scenes: list[SceneFolder]) -> None:
    for first, second in pairwise(scenes):
        if first.scene_id == second.scene_id:
            raise DataError(f"{first.path.name} has the same scene id", "Renumber one of them.", second.path)


def scene_sensors(scene: SceneFolder) -> list[str]:
    """A scene with images but no scene file has the plain camera, so that reading it names what it lacks."""
    return scene.sensors() or ([""] if scene.image_folders() else [])


def scene_fields(scene: SceneFolder) -> set[str]:
    folders = scene.image_folders()
    return {field for sensor in scene.sensors() for field in folders.get(sensor, ())}


def in_field_order(fields: Iterable[str]) -> list[str]:
    return sorted(set(fields), key=FIELDS.index)


def image_ids(scene: SceneFolder, sensor: str) -> list[int]:
    """The ids that a `SensorReader` would give, without listing any image folder."""
    paths = {kind: scene.path / layout.scene_file(kind, sensor) for kind in ("camera", "gt")}
    tables = [SceneTable(path, kind) for kind, path in paths.items() if path.exists()]
    return sorted({im_id for table in tables for im_id in table.entries})


def require_whole(record: ImageRecord, scene: SceneFolder) -> None:
    """Refuse a view that would make a misleading sample."""
    im_id, sensor = record.im_id, record.sensor
    camera_file = scene.path / layout.scene_file("camera", sensor)
    if not record.images:
        hint = f"Put it in {layout.with_sensor('rgb', sensor)}/, or remove its entries from the scene files."
        raise DataError(f"image {im_id} has no picture", hint, camera_file)
    require_depth_scale(record, scene.path)
    if any(pose["obj_id"] > _LARGEST_OBJ_ID for pose in record.gt or ()):
        cause = f"image {im_id} has an obj_id over the limit of {_LARGEST_OBJ_ID:,}"
        raise DataError(cause, "Renumber the object.", scene.path / layout.scene_file("gt", sensor))
    for kind, paths in record.masks.items():
        if any(paths) and None in paths:
            missing = scene.path / layout.mask_file(kind, sensor, im_id, paths.index(None))
            raise DataError("this mask is missing, though its image has others", _REDO_MASKS, missing)


def mask_paths(record: ImageRecord) -> dict[str, list[str]]:
    """The kinds of mask that every pose has."""
    return {kind: list(filter(None, paths)) for kind, paths in record.masks.items() if all(paths)}


def read_masks(paths: list[str]) -> Iterator[Mask]:
    shape = None
    for path in paths:
        mask = decode_mask(read_bytes(path), path)
        if mask.shape != (shape := shape or mask.shape):
            raise DataError("this mask differs in size from the others of its image", _REDO_MASKS, path)
        yield mask
