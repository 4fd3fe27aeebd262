"""Recognising private poses outside their split, whatever the folder that holds them is called."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

import msgspec
import numpy as np

from bopkit.bop import layout
from bopkit.bop.layout import SceneFolder
from bopkit.geometry.arrays import Array
from bopkit.storage.documents import read_json_bytes
from bopkit.storage.files import InputFile


class _Pose(msgspec.Struct, frozen=True, gc=False):
    cam_R_m2c: tuple[float, ...]
    cam_t_m2c: tuple[float, ...]

    @property
    def is_nominal(self) -> bool:
        """A place in whole millimetres was set and not measured, so two scenes can have it without being copies."""
        return all(map(float.is_integer, self.cam_t_m2c))


_DECODER = msgspec.json.Decoder(dict[str, list[_Pose]])


def _fingerprints(scenes: Iterable[SceneFolder]) -> Iterator[tuple[SceneFolder, Array]]:
    """Yield a 64-bit hash of every pose in each distinct scene_gt file, without ids, which merging changes."""
    seen = set()
    for scene in scenes:
        for sensor in scene.sensors():
            path = scene.path / layout.scene_file("gt", sensor)
            with suppress(FileNotFoundError, msgspec.DecodeError, RecursionError):  # its readers name a broken file
                if (file := InputFile.at(path)) not in seen:
                    seen.add(file)
                    frames = _DECODER.decode(read_json_bytes(path)).values()
                    hashes = [hash(pose) for poses in frames for pose in poses if not pose.is_nominal]
                    yield scene, np.array(hashes, np.int64)


class PoseSet:
    """The poses of some scenes. Only the very same numbers match, so two measurements of one pose do not."""

    def __init__(self, scenes: Iterable[SceneFolder]) -> None:
        self._sorted = np.sort(np.concatenate([np.empty(0, np.int64), *(found for _, found in _fingerprints(scenes))]))

    def first_scene_with_any(self, scenes: Iterable[SceneFolder]) -> SceneFolder | None:
        for scene, found in _fingerprints(scenes if len(self._sorted) else ()):
            if (self._sorted.take(self._sorted.searchsorted(found), mode="clip") == found).any():
                return scene
        return None
