"""Exact counts of the images and labels in each scene, made in the background."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from threading import Event, Thread

import msgspec
import numpy as np

from bopkit.bop import layout
from bopkit.bop.layout import SceneFolder
from bopkit.bop.scenes import SensorReader
from bopkit.cards.statistics.spreads import count_values
from bopkit.errors import noting
from bopkit.store.scenes import PoseObject, SceneSplit
from bopkit.store.split import StoredSplit
from bopkit.viewer.frames import relative

_PATIENCE_S = 0.5  # so that a small dataset's first answer is its last
_IMAGES_AT_ONCE = 1 << 15


@dataclass(slots=True)
class SceneCount:
    images: int = 0
    unreadable: int = 0  # images whose poses are broken, which a filter does not hide
    labels: Counter[int] = field(default_factory=Counter)  # by object
    images_with: Counter[int] = field(default_factory=Counter)  # by object

    def showing(self, obj_id: int | None) -> int:
        return self.images if obj_id is None else self.images_with[obj_id] + self.unreadable


class SplitCounts:
    """Counts one camera's images of a split. `scenes` fills while the page is in use."""

    def __init__(self, split: StoredSplit, sensor: str) -> None:
        self.scenes: dict[int, SceneCount] = {}
        self.problems: list[str] = []
        self._ended = Event()
        Thread(target=self._count, args=(split, sensor), daemon=True).start()
        self._ended.wait(_PATIENCE_S)

    @property
    def is_done(self) -> bool:
        return self._ended.is_set()

    def stop(self) -> None:
        self._ended.set()

    def _count(self, split: StoredSplit, sensor: str) -> None:
        problems: list[str] = []
        try:
            with noting(problems):
                for scene_id, count in _counts(split, sensor):
                    if self.is_done:
                        return
                    self.scenes[scene_id] = count
        finally:
            self.problems = [relative(problem, split.store.root) for problem in problems]
            self._ended.set()


def _counts(split: StoredSplit, sensor: str) -> Iterator[tuple[int, SceneCount]]:
    """A camera that is made on request is counted by the one that it is made from."""
    stored = {scene_id: split.stored_camera(scene_id, sensor) for scene_id in split.scene_ids}
    if isinstance(split, SceneSplit):
        scenes = (scene for scene in split.folders if stored[scene.scene_id] in scene.cameras())
        return ((scene.scene_id, _count_folder(scene, stored[scene.scene_id])) for scene in scenes)
    made_from = (name for name in set(stored.values()) if name in split.cameras or not layout.is_undistorted(name))
    return (pair for name in made_from for pair in _count_index(split, name) if stored[pair[0]] == name)


_decode_labels = msgspec.json.Decoder(list[PoseObject]).decode


def _count_folder(scene: SceneFolder, sensor: str) -> SceneCount:
    """Only the object ids are parsed, which is many times quicker than reading the poses."""
    reader = SensorReader(scene, sensor, ("gt",), with_files=False, problems=[])
    count = SceneCount(len(reader.im_ids))
    contents: Counter[tuple[float, ...]] = Counter()
    for entry in reader.tables["gt"].entries.values() if "gt" in reader.tables else ():
        try:
            contents[tuple([label.obj_id for label in _decode_labels(entry)])] += 1
        except msgspec.DecodeError:
            count.unreadable += 1
    for obj_ids, images in contents.items():
        for obj_id, labels in Counter(map(int, obj_ids)).items():
            count.labels[obj_id] += labels * images
            count.images_with[obj_id] += images
    return count


def _count_index(split: StoredSplit, sensor: str) -> Iterator[tuple[int, SceneCount]]:
    per_row, instances = split.instances()
    sizes = per_row.clip(0)
    starts = np.cumsum(sizes) - sizes
    rows = np.flatnonzero(split.chosen(camera=[sensor]))
    rows = rows[np.argsort(split.index["scene_id"][rows], kind="stable")]
    scene_ids, firsts = np.unique(split.index["scene_id"][rows], return_index=True)
    for scene_id, of_scene in zip(scene_ids.tolist(), np.split(rows, firsts[1:]), strict=False):
        count = SceneCount(len(of_scene))
        for part in np.array_split(of_scene, 1 + len(of_scene) // _IMAGES_AT_ONCE):
            owners = np.repeat(part, sizes[part])
            places = np.arange(len(owners)) - np.searchsorted(owners, owners)
            obj_ids = instances["obj_id"][starts[owners] + places]
            count.labels.update(count_values(obj_ids))
            count.images_with.update(count_values(np.unique(owners << 32 | obj_ids) & 0xFFFFFFFF))  # once an image
        yield scene_id, count
