"""The rendered training images, which are plain BOP one level deeper: train_pbr/obj<N>/<scene>/."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from bopkit.bop.layout import SceneFolder, is_number
from bopkit.bop.scenes import SensorReader
from bopkit.converters.importing import read_images
from bopkit.converters.layouts import published
from bopkit.converters.layouts.senseshift6d.splits import IDS_EACH
from bopkit.model import Scene
from bopkit.storage.files import list_folders

SPLIT = "train_pbr"
_FOLDERS = (SPLIT, "train_pbr_all")  # GDRNPP has the same scenes in one folder
_OBJECT = re.compile(r"obj_?([0-9]{1,6})", re.IGNORECASE)


def object_folders(folder: Path) -> dict[Path, int]:
    return {folder / name: int(match[1]) for name in list_folders(folder) if (match := _OBJECT.fullmatch(name))}


def find_rendered(raw: Path) -> list[SceneFolder]:
    """Find the scenes. Each object's count from 0, so scene 3 of obj2 becomes 2003."""
    for top in _FOLDERS:
        scenes = [
            SceneFolder(SPLIT, number * IDS_EACH + int(name), folder / name)
            for folder, number in {raw / top: 0, **object_folders(raw / top)}.items()
            for name in filter(is_number, list_folders(folder))
        ]
        if scenes:
            return scenes
    return []


def read_rendered(raw: Path, scene: SceneFolder, names: Mapping[int, str], stride: int) -> list[Scene]:
    reader, frames, obj_ids = SensorReader(scene, ""), [], frozenset(names)
    for view in reader.read(reader.im_ids[::stride]):
        view.require_whole()
        images, shape = read_images(view.picture_path, view.images.get("depth"))
        frames.append(replace(published.labelled_frame(view, shape, obj_ids, scene.path), images=images))
    conditions = {"object": names.get(scene.scene_id // IDS_EACH)}
    return [Scene(SPLIT, scene.scene_id, scene.path.relative_to(raw).as_posix(), frames, conditions)]
