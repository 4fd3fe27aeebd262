"""A dataset as it was opened, and what the viewer has worked out about it since."""

from collections.abc import Mapping
from functools import lru_cache
from threading import Lock

from bopkit.bop.conditions import matching
from bopkit.errors import BopkitError, noting
from bopkit.storage.documents import Document
from bopkit.storage.files import StrPath
from bopkit.store import opening
from bopkit.store.scenes import SceneSplit
from bopkit.store.split import StoredSplit
from bopkit.viewer.counts import SplitCounts
from bopkit.viewer.frames import relative
from bopkit.viewer.sampling import LabelSample, sample_labels


class Snapshot:
    """It is replaced as a whole when a file changes, so nothing in it needs to be forgotten."""

    def __init__(self, source: StrPath, stamp: str) -> None:
        self.store, self.stamp = opening.open(source), stamp
        self._counts: dict[tuple[str, str], SplitCounts] = {}
        self._counting, self._sampling = Lock(), Lock()
        self._sample = lru_cache(8)(sample_labels)
        self._cameras = lru_cache(None)(lambda split: split.offered_cameras())

    def close(self) -> None:
        for counts in list(self._counts.values()):
            counts.stop()

    def describe(self) -> Document:
        """Broken descriptions cost only the names that they would give."""
        store = self.store
        problems: list[str] = []
        name, names = store.default_name, {}
        with noting(problems):
            name, names = store.info.name, store.object_names
        return {
            "name": name,
            "kind": store.kind,
            "splits": list(store.splits),
            "first_split": max(store.splits.values(), key=_interest).name,
            "split_sizes": list(map(_stated_size, store.splits.values())),
            "objects": [{"id": obj_id, "name": names.get(obj_id)} for obj_id in sorted({*names, *store.model_files})],
            "problems": [relative(problem, store.root) for problem in problems],
        }

    def describe_split(self, split: StoredSplit) -> Document:
        problems: list[str] = []
        entries, is_private, scenes = {}, False, []
        with noting(problems):
            entries = split.scenes
            is_private = split.is_private
        for scene_id, cameras in self._cameras(split).items():
            entry = entries.get(scene_id)
            known = {"sequence": entry and entry.sequence, "conditions": entry.conditions if entry else {}}
            scenes.append({"id": scene_id, "cameras": cameras, **known})
        shown = [relative(problem, self.store.root) for problem in problems]
        return {"scenes": scenes, "private": is_private, "problems": shown}

    def scene_ids(self, split: StoredSplit, sensor: str, where: Mapping[str, str]) -> frozenset[int]:
        """Find the scenes that have a camera and meet some conditions."""
        cameras = self._cameras(split)
        try:
            chosen = matching({key: split.conditions_of(key) for key in cameras}, where) if where else cameras
        except BopkitError:  # an old bookmark may name a value that is gone
            chosen = set()
        return frozenset(scene_id for scene_id in chosen if sensor in cameras[scene_id])

    def counts(self, split: StoredSplit, sensor: str) -> SplitCounts:
        with self._counting:
            if (split.name, sensor) not in self._counts:
                self._counts[split.name, sensor] = SplitCounts(split, sensor)
            return self._counts[split.name, sensor]

    def sample(self, split: StoredSplit, sensor: str, scene_ids: frozenset[int], obj_id: int | None) -> LabelSample:
        if obj_id is not None and (counts := self.counts(split, sensor)).is_done:
            scene_ids -= {scene_id for scene_id, count in counts.scenes.items() if not count.showing(obj_id)}
        with self._sampling:
            return self._sample(split, sensor, scene_ids, obj_id)


def _interest(split: StoredSplit) -> tuple[bool, int]:
    """The viewer opens on the first split that has poses, or in a sweep, on the one with most of the grid."""
    with noting([]):
        return isinstance(split, SceneSplit) or not split.is_private, len(split.scenes) if split.is_sweep else 0
    return True, 0


def _stated_size(split: StoredSplit) -> tuple[int, str]:
    """Tell a split's size without opening any scene or tar."""
    with noting([]):
        if split.manifest.samples:
            return split.manifest.samples, "frame"
    return len(split.folders) if isinstance(split, SceneSplit) else 0, "scene"
