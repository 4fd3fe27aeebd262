"""Poses as one matrix file for each frame: the objects' own, or the camera's in a static scene."""

from collections import defaultdict
from collections.abc import Collection
from pathlib import Path

from bopkit.converters.capture.config import Config
from bopkit.converters.capture.objects import Catalogue, read_transform
from bopkit.converters.capture.pose_table import in_opencv_axes
from bopkit.converters.capture.sequences import RawSequence
from bopkit.converters.formats.matrices import MATRIX_SUFFIXES, read_pose
from bopkit.converters.listing import files_by_stem
from bopkit.converters.rigs.board.detection import named_objects
from bopkit.errors import DataError, some
from bopkit.geometry.arrays import Floats
from bopkit.model import Instance
from bopkit.storage.files import list_folders

POSES_FOLDER, CAMERA_POSES_FOLDER = "poses", "camera_poses"


def read_object_poses(
    config: Config,
    objects: Catalogue,
    sequence: RawSequence,
    folder: Path,
    stems: Collection[str],
    excluded: Collection[str],
) -> dict[str, tuple[Instance, ...]]:
    """From poses/FRAME.txt or poses/OBJECT/FRAME.txt, by folded stem."""
    is_inverse = config.section("poses").get("direction") == "camera_to_model"
    instances: dict[str, tuple[Instance, ...]] = defaultdict(tuple)
    for obj_id, own in _object_folders(config, objects, sequence, folder):
        for stem, cam_T_source in _read_folder(config, own, stems, excluded, is_inverse).items():
            instances[stem] += (Instance(obj_id, cam_T_source @ objects.source_T_model[obj_id]),)
    return dict(instances)


def _object_folders(config: Config, objects: Catalogue, sequence: RawSequence, folder: Path) -> list[tuple[int, Path]]:
    names = list_folders(folder)
    if not names:
        obj_ids = named_objects(config, objects, sequence) or list(objects.names)
        if len(obj_ids) > 1:
            hint = f"Move them to {POSES_FOLDER}/OBJECT/, or name it in the column `object` of sequences.csv."
            raise DataError("nothing says which object these poses are for", hint, folder)
        return [(obj_ids[0], folder)]
    if files_by_stem(folder, MATRIX_SUFFIXES):
        raise DataError("there are both pose files and folders", "Move the files to their object's folder.", folder)
    folders = []
    for name in names:
        if (obj_id := objects.find(name)) is None:
            raise DataError(f"{name!r} is not an object", f"capture.toml has {some(objects.names.values())}.", folder)
        folders.append((obj_id, folder / name))
    return sorted(folders)


def read_camera_poses(
    config: Config, folder: Path, stems: Collection[str], excluded: Collection[str]
) -> dict[str, Floats]:
    """cam_T_world by folded stem."""
    direction = config.section("poses").get("camera")
    if direction is None:
        hint = 'Set it to "camera_to_world" (the camera\'s place in the world) or "world_to_camera" (extrinsics).'
        raise config.error("[poses]", f"camera is not set, and {CAMERA_POSES_FOLDER}/ could run either way", hint)
    return _read_folder(config, folder, stems, excluded, direction == "camera_to_world")


def objects_in_world(config: Config, objects: Catalogue, sequence: RawSequence) -> dict[int, Floats]:
    """world_T_model of the objects that sequences.csv names, or else of all."""
    placed: dict[int, Floats] = {}
    for obj_id in named_objects(config, objects, sequence) or objects.names:
        key, values = f"[objects.{objects.names[obj_id]}]", config.section("objects")[objects.names[obj_id]]
        if "world_T_model" not in values:
            hint = "Set it: 16 numbers, row by row, in mm. Or name the scene's objects in sequences.csv."
            raise config.error(key, f"world_T_model is not set, and {sequence.name} has camera poses", hint)
        world_T_source = read_transform(config, f"{key} world_T_model", values["world_T_model"])
        placed[obj_id] = world_T_source @ objects.source_T_model[obj_id]
    return placed


def _read_folder(
    config: Config, folder: Path, stems: Collection[str], excluded: Collection[str], is_inverse: bool
) -> dict[str, Floats]:
    paths = {stem: path for stem, path in files_by_stem(folder, MATRIX_SUFFIXES).items() if stem not in excluded}
    if strays := sorted(paths.keys() - set(stems)):
        raise DataError(f"there is no image for frame {some(strays)}", "Name each file as its image is named.", folder)
    mm_per_unit = config.mm_per_unit("pose")
    return {stem: in_opencv_axes(config, read_pose(path, mm_per_unit), is_inverse) for stem, path in paths.items()}
