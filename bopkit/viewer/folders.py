"""A BOP dataset for the viewer. A scene's files are opened when it is shown, and may be broken."""

from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import msgspec
import numpy as np

from bopkit.bop import layout
from bopkit.bop.layout import SceneFolder
from bopkit.bop.records import instance_from_entry
from bopkit.bop.scenes import SceneTable, image_names
from bopkit.checks.findings import FrameId
from bopkit.codecs.images import decode_image, decode_mask, without_alpha
from bopkit.errors import BopkitError, DataError
from bopkit.storage.documents import Document
from bopkit.storage.files import read_bytes
from bopkit.viewer.shot import Shot, inside, noting

_OPEN_SCENES = 4


class _Pose(msgspec.Struct):
    obj_id: float


class _Stream:
    """One camera in one scene. Unlike `SensorReader`, it reads each file whatever is wrong with the others."""

    def __init__(self, root: Path, scene: SceneFolder, sensor: str) -> None:
        self.problems: list[str] = []
        self.tables: dict[str, SceneTable] = {}
        self.files: dict[str, dict[tuple[int, ...], str]] = {}
        self._path, self._folders = scene.path, scene.image_folders().get(sensor, {})
        for kind in ("camera", "gt", "gt_info"):
            path = scene.path / layout.scene_file(kind, sensor)
            if kind == "camera" or path.exists():
                with noting(self.problems):
                    self.tables[kind] = SceneTable(inside(root, path), kind)
        for kind, name in self._folders.items():
            with noting(self.problems):
                self.files[kind] = image_names(scene.path / name)

    def im_ids(self) -> list[int]:
        pictured = {key[0] for kind in layout.MODALITIES for key in self.files.get(kind, ()) if len(key) == 1}
        return sorted(pictured.union(*(table.entries for table in self.tables.values())))

    def entry(self, kind: str, im_id: int, problems: list[str]) -> list[Document]:
        """As a list: of the poses, or of the one camera."""
        if kind in self.tables:
            with noting(problems):
                (entry,) = self.tables[kind].parse([im_id])
                return entry if isinstance(entry, list) else [entry]
        return []

    def file(self, kind: str, *numbers: int) -> Path | None:
        name = self.files.get(kind, {}).get(numbers)
        return self._path / self._folders[kind] / name if name else None


class SceneFolders:
    kind = "dataset"

    def __init__(self, root: Path) -> None:
        self.root, self._models = root, layout.main_models(root)
        self._scenes = {
            split: {scene.scene_id: scene for scene in scenes} for split, scenes in layout.require_dataset(root).items()
        }
        self.splits = list(self._scenes)
        self._stream = lru_cache(_OPEN_SCENES)(_Stream)

    def scenes(self, split: str) -> dict[int, list[str]]:
        return {
            scene_id: scene.sensors() or sorted(scene.image_folders()) or [""]
            for scene_id, scene in self._scenes[split].items()
        }

    def _open(self, split: str, scene_id: int, sensor: str) -> _Stream:
        scene = self._scenes.get(split, {}).get(scene_id)
        if scene is None or sensor not in ("", *scene.sensors(), *scene.image_folders()):
            raise BopkitError(f"{split} has no scene {scene_id} with this camera")
        return self._stream(self.root, scene, sensor)

    def im_ids(self, split: str, scene_id: int, sensor: str, obj_id: int | None) -> list[int]:
        stream = self._open(split, scene_id, sensor)
        if obj_id is None:
            return stream.im_ids()
        entries = stream.tables["gt"].entries if "gt" in stream.tables else {}
        return sorted(im_id for im_id, entry in entries.items() if _may_show(entry, obj_id))

    def shot(self, place: FrameId) -> Shot:
        stream, im_id = self._open(place.split, place.scene_id, place.sensor), place.im_id
        shot = Shot(self.root, problems=list(stream.problems))
        cameras, poses, infos = (stream.entry(kind, im_id, shot.problems) for kind in ("camera", "gt", "gt_info"))
        images = {kind: path for kind in layout.MODALITIES if (path := stream.file(kind, im_id))}
        with noting(shot.problems):
            if not images:
                raise DataError(f"image {im_id} has no picture", path=layout.scene_path(place.split, place.scene_id))
            path = images[layout.picture_modality(images)]
            shot.set_picture(decode_image(read_bytes(inside(self.root, path)), path))
        for camera in cameras:
            shot.set_camera(camera)
            if path_of_depth := images.get("depth"):
                with noting(shot.problems):
                    if "depth_scale" not in camera:
                        raise DataError(f"image {im_id} has depth but no depth_scale", "The depth is not drawn.")
                    depth = without_alpha(decode_image(read_bytes(inside(self.root, path_of_depth)), path_of_depth))
                    shot.set_depth(np.multiply(depth, camera["depth_scale"], dtype=np.float32))
        if infos and poses and len(infos) != len(poses):
            shot.problems.append(f"gt_info has {len(infos)} entries for {len(poses)} poses. Boxes are not drawn.")
        for index, pose in enumerate(poses):
            mask = None
            if file := stream.file("mask_visib", im_id, index) or stream.file("mask", im_id, index):
                with noting(shot.problems):
                    mask = decode_mask(read_bytes(inside(self.root, file)), file)
            info = infos[index] if len(infos) == len(poses) else None
            shot.add(replace(instance_from_entry(pose), info=info), mask, self._models)
        return shot


def _may_show(entry: msgspec.Raw, obj_id: int) -> bool:
    try:
        return any(pose.obj_id == obj_id for pose in msgspec.json.decode(entry, type=list[_Pose]))
    except msgspec.DecodeError:
        return True  # a filter does not hide a broken entry
