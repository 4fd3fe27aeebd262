"""What differs between two versions of a dataset, from their indexes and manifests alone."""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from bopkit.bop import layout
from bopkit.bop.description import SWEEP_AXES
from bopkit.errors import counted, some
from bopkit.geometry.arrays import Array
from bopkit.storage.digest import digest
from bopkit.storage.files import StrPath, file_hash
from bopkit.store.base import Store
from bopkit.store.opening import open_store
from bopkit.store.shards import ShardFolder
from bopkit.store.split import StoredSplit


@dataclass(frozen=True, slots=True)
class SceneChange:
    """Some samples of one scene, which were added, vanished or moved.

    Attributes:
        sequence: The name of the scene's sequence, if it is known.
        old: Its split and scene id in the old version, or None if it is absent there.
        new: The same for the new version.
        im_ids: The images that the change concerns.
        samples: The number of samples, one for each camera's view of each image.
    """

    sequence: str | None
    old: tuple[str, int] | None
    new: tuple[str, int] | None
    im_ids: list[int]
    samples: int

    def __str__(self) -> str:
        places = " -> ".join(layout.scene_path(*place) for place in dict.fromkeys((self.old, self.new)) if place)
        return f"{places} ({self.sequence})" if self.sequence else places


@dataclass(frozen=True, slots=True)
class ObjectChange:
    """One way in which an object differs.

    Attributes:
        obj_id: Its old id, unless it was added.
        name: The object's name.
        change: What happened to it.
    """

    obj_id: int
    name: str
    change: Literal["added", "vanished", "renumbered", "renamed", "other mesh", "other size or symmetries"]


@dataclass(frozen=True, slots=True)
class Diff:
    """What `diff` found. It is false if nothing differs.

    Attributes:
        added_splits: The splits that only the new version has.
        vanished_splits: The splits that only the old version has.
        added: The samples that only the new version has, scene by scene.
        vanished: The samples that only the old version has.
        moved: The samples that went to another split.
        renumbered: The samples whose scene got another id within its split.
        objects: The ways in which objects differ.
    """

    added_splits: list[str] = field(default_factory=list)
    vanished_splits: list[str] = field(default_factory=list)
    added: list[SceneChange] = field(default_factory=list)
    vanished: list[SceneChange] = field(default_factory=list)
    moved: list[SceneChange] = field(default_factory=list)
    renumbered: list[SceneChange] = field(default_factory=list)
    objects: list[ObjectChange] = field(default_factory=list)

    def __bool__(self) -> bool:
        return bool(self.lines())

    @property
    def is_breaking(self) -> bool:
        """Whether a sample or an object id of the old version is gone or means something else."""
        has_other_ids = any(found.change == "renumbered" for found in self.objects)
        return bool(self.vanished or self.moved or self.renumbered or has_other_ids)

    def lines(self) -> list[str]:
        """Describe each kind of change in a line, with its first few cases."""
        splits = {"added": self.added_splits, "vanished": self.vanished_splits}
        lines = [f"{kind}: {counted(len(names), 'split')}: {some(names)}" for kind, names in splits.items() if names]
        scenes = {"added": self.added, "vanished": self.vanished, "moved": self.moved, "renumbered": self.renumbered}
        for kind, changes in scenes.items():
            if changes:
                samples = counted(sum(change.samples for change in changes), "sample")
                lines.append(f"{kind}: {samples} of {counted(len(changes), 'scene')}: {some(changes)}")
        return lines + [f"object {found.obj_id} ({found.name}): {found.change}" for found in self.objects]


@dataclass(frozen=True, slots=True, eq=False)
class IndexedScene:
    """A scene's rows in its split's index, and what it is known by."""

    split: StoredSplit
    scene_id: int
    rows: Array  # in the order of their image ids
    sequence: str | None
    identity: Hashable  # its sequence and its cell of a sweep, or None
    checksum: str | None  # of its samples' keys and bytes, in a shard folder

    @property
    def place(self) -> tuple[str, int]:
        return self.split.name, self.scene_id

    def im_ids(self) -> dict[str, Array]:
        """Return the image ids of each camera."""
        sensors, im_ids = self.split.index["sensor"][self.rows], self.split.index["im_id"][self.rows]
        return {self.split.cameras[number]: im_ids[sensors == number] for number in np.unique(sensors)}


def diff(old: StrPath | Store, new: StrPath | Store) -> Diff:
    """Compare two versions of a dataset: which splits, scenes, samples and objects were added, vanished or moved.

    Each is anything that `bopkit.open` takes or gives. No tar is downloaded, and no pixel or pose is compared.
    """
    before, after = (source if isinstance(source, Store) else open_store(source) for source in (old, new))
    result = Diff(
        added_splits=[name for name in after.splits if name not in before.splits],
        vanished_splits=[name for name in before.splits if name not in after.splits],
        objects=list(_object_changes(before, after)),
    )
    old_scenes, new_scenes = indexed_scenes(before), indexed_scenes(after)
    successors = match_scenes(old_scenes, new_scenes)
    matched = set(successors.values())
    pairs: list[tuple[IndexedScene | None, IndexedScene | None]]
    pairs = [(scene, successors.get(scene)) for scene in old_scenes]
    pairs += [(None, scene) for scene in new_scenes if scene not in matched]
    for was, now in pairs:
        _note_changes(result, was, now)
    return result


def indexed_scenes(store: Store) -> list[IndexedScene]:
    if isinstance(store, ShardFolder):
        store.fetch_descriptions(store.splits.values())
    return [scene for split in store.splits.values() for scene in _scenes_of(split)]


def _scenes_of(split: StoredSplit) -> Iterator[IndexedScene]:
    index = split.index
    order = np.lexsort((index["sensor"], index["im_id"], index["scene_id"]))
    scene_ids, starts = np.unique(index["scene_id"][order], return_index=True)
    for scene_id, rows in zip(scene_ids.tolist(), np.split(order, starts)[1:], strict=True):
        entry = split.scenes.get(scene_id)
        sequence = entry.sequence if entry else None
        cell = tuple(map(entry.conditions.get, SWEEP_AXES)) if entry and entry.is_of_sweep else ()
        checksum = digest(index["crc32"][rows]) if isinstance(split.store, ShardFolder) else None
        yield IndexedScene(split, scene_id, rows, sequence, (sequence, cell) if sequence else None, checksum)


def match_scenes(old: list[IndexedScene], new: list[IndexedScene]) -> dict[IndexedScene, IndexedScene]:
    """Find what became of each old scene. One without a sequence's name is known by its id."""
    successors: dict[IndexedScene, IndexedScene] = {}

    def match(key: Callable[[IndexedScene], tuple[Hashable, ...]], is_last_resort: bool = False) -> None:
        taken = set(successors.values())
        free: dict[Hashable, deque[IndexedScene]] = defaultdict(deque)
        for scene in new:
            if scene not in taken and None not in key(scene):
                free[key(scene)].append(scene)
        for scene in old:
            candidates = None if scene in successors else free.get(key(scene))
            if candidates and not (is_last_resort and scene.identity and candidates[0].identity):
                successors[scene] = candidates.popleft()

    match(lambda scene: (scene.place, scene.checksum))  # whatever its sequence is called now
    match(lambda scene: (scene.place, scene.identity))
    match(lambda scene: (scene.split.name, scene.identity))
    match(lambda scene: (scene.scene_id, scene.identity))
    match(lambda scene: (scene.identity,))
    match(lambda scene: (scene.place,), is_last_resort=True)
    match(lambda scene: (scene.scene_id, len(scene.rows)), is_last_resort=True)
    return successors


def _note_changes(result: Diff, old: IndexedScene | None, new: IndexedScene | None) -> None:
    was, now = (scene.im_ids() if scene else {} for scene in (old, new))
    sequence = (new.sequence if new else None) or (old.sequence if old else None)

    def note(changes: list[SceneChange], these: dict[str, Array], those: dict[str, Array], in_both: bool) -> None:
        parts = [im_ids[np.isin(im_ids, those.get(sensor, ())) == in_both] for sensor, im_ids in these.items()]
        if samples := sum(map(len, parts)):
            im_ids = np.unique(np.concatenate(parts)).tolist()
            changes.append(
                SceneChange(sequence, old.place if old else None, new.place if new else None, im_ids, samples)
            )

    note(result.added, now, was, in_both=False)
    note(result.vanished, was, now, in_both=False)
    if old and new and old.place != new.place:
        note(result.renumbered if old.split.name == new.split.name else result.moved, was, now, in_both=True)


def _object_changes(old: Store, new: Store) -> Iterator[ObjectChange]:
    old_ids, new_ids = ({*store.object_names, *store.model_files, *store.models_info} for store in (old, new))
    old_names, new_names = old.object_names, new.object_names
    for obj_id in sorted(old_ids):
        name = old_names.get(obj_id, f"obj_{obj_id:06d}")
        if new_names.get(obj_id) != name and name in new_names.values() and obj_id in old_names:
            yield ObjectChange(obj_id, name, "renumbered")
        elif obj_id not in new_ids:
            yield ObjectChange(obj_id, name, "vanished")
        else:
            if obj_id in old_names and new_names.get(obj_id, name) != name:
                yield ObjectChange(obj_id, name, "renamed")
            if _mesh_hash(old, obj_id) != _mesh_hash(new, obj_id):
                yield ObjectChange(obj_id, name, "other mesh")
            if old.models_info.get(obj_id) != new.models_info.get(obj_id):
                yield ObjectChange(obj_id, name, "other size or symmetries")
    for obj_id in sorted(new_ids - old_ids):
        if (name := new_names.get(obj_id, f"obj_{obj_id:06d}")) not in old_names.values():
            yield ObjectChange(obj_id, name, "added")


def _mesh_hash(store: Store, obj_id: int) -> str | None:
    if (name := store.model_files.get(obj_id)) is None:
        return None
    return store.manifest.files[name].sha256 if isinstance(store, ShardFolder) else file_hash(store.path(name))
