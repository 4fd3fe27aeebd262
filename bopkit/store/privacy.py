"""Recognising private poses outside their split, whatever the folder that holds them is called."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress

import msgspec
import numpy as np

from bopkit.bop import layout
from bopkit.bop.description import ObjectEntry
from bopkit.bop.layout import SceneFolder
from bopkit.geometry.arrays import Floats
from bopkit.storage.documents import Document, read_json_bytes
from bopkit.storage.files import InputFile

# The distance of two poses is the largest difference of their numbers, in these units. Most of a scene within 1 is a
# copy with three decimals of a metre and a quaternion. Two measurements can be that near, so one pose has to be nearer.
_ROTATION_UNIT, _UNIT_MM = 0.006, 1.0
_ONE_POSE_DISTANCE = 0.07  # four such decimals
_FARTHEST = 1e12


class _Pose(msgspec.Struct, frozen=True, gc=False):
    cam_R_m2c: tuple[float, ...]
    cam_t_m2c: tuple[float, ...]
    obj_id: float = -1


_DECODER = msgspec.json.Decoder(dict[str, list[_Pose]])


def other_origins(objects: Iterable[ObjectEntry], models_info: Mapping[int, Document]) -> dict[float, list[float]]:
    """Return by object where its origin lay before it was centred, or where centring would put it, in millimetres."""
    origins: dict[float, list[float]] = {}
    for obj_id, info in models_info.items():
        origins[obj_id] = [info.get(f"min_{axis}", 0) + info.get(f"size_{axis}", 0) / 2 for axis in "xyz"]
    return origins | {entry.id: list(entry.shift_mm) for entry in objects if entry.shift_mm and any(entry.shift_mm)}


class PoseSet:
    """The poses of some scenes, which are known again when they are rounded, or are for the model's other origin."""

    def __init__(self, scenes: Iterable[SceneFolder], origins_mm: Mapping[float, list[float]]) -> None:
        self._origins_mm, self._tree = origins_mm, None
        found = [np.unique(_measured(points).reshape(-1, 9), axis=0) for _, points in self._points(scenes)]
        if sum(map(len, found)):
            from scipy.spatial import KDTree

            self._tree = KDTree(np.concatenate(found))

    def first_scene_with_copies(self, scenes: Iterable[SceneFolder]) -> SceneFolder | None:
        if self._tree is None:
            return None
        return next((scene for scene, points in self._points(scenes) if self._has_copies(points)), None)

    def has_copies_in(self, entries: Iterable[Document]) -> bool:
        """Judge one scene that is not written yet, by its entries for scene_gt.json."""
        poses = [msgspec.convert(entry, _Pose) for entry in entries] if self._tree else []
        return bool(poses) and self._has_copies(self._as_points(poses))

    def _has_copies(self, points: Floats) -> bool:
        assert self._tree is not None
        distances = np.min(self._tree.query(points, p=np.inf, distance_upper_bound=1)[0], axis=1)
        return bool(distances.min() <= _ONE_POSE_DISTANCE or np.isfinite(distances).mean() > 0.5)

    def _points(self, scenes: Iterable[SceneFolder]) -> Iterator[tuple[SceneFolder, Floats]]:
        """Yield (poses, 2, 9) for each distinct scene_gt file: the place of either origin, and two rows of R."""
        seen = set()
        for scene in scenes:
            for sensor in scene.sensors():
                path, poses = scene.path / layout.scene_file("gt", sensor), []
                with suppress(FileNotFoundError, msgspec.DecodeError, RecursionError):  # its readers name a broken file
                    if (file := InputFile.at(path)) not in seen:
                        seen.add(file)
                        poses = [pose for frame in _DECODER.decode(read_json_bytes(path)).values() for pose in frame]
                if poses := [pose for pose in poses if (len(pose.cam_R_m2c), len(pose.cam_t_m2c)) == (9, 3)]:
                    yield scene, self._as_points(poses)

    def _as_points(self, poses: list[_Pose]) -> Floats:
        rows = [(*pose.cam_R_m2c, *pose.cam_t_m2c, *self._origins_mm.get(pose.obj_id, (0, 0, 0))) for pose in poses]
        rotations, places_mm, origins_mm = np.split(np.array(rows, float).clip(-_FARTHEST, _FARTHEST), [9, 12], axis=1)
        others_mm = places_mm + np.einsum("nij,nj->ni", rotations.reshape(-1, 3, 3), origins_mm)
        turns = rotations[:, :6] / _ROTATION_UNIT
        return np.stack([np.hstack([place_mm / _UNIT_MM, turns]) for place_mm in (places_mm, others_mm)], axis=1)


def _measured(points: Floats) -> Floats:
    """A place in whole millimetres was set and not measured, so two scenes can have it without being copies."""
    places_mm = points[..., :3] * _UNIT_MM
    measured: Floats = points[(np.abs(places_mm - places_mm.round()).max(axis=2) > 1e-6).all(axis=1)]
    return measured
