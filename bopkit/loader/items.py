"""What a dataset's items are made of: one sample each, one instance each, or a pose's whole group."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from bopkit.bop.conditions import as_list
from bopkit.bop.description import SceneEntry
from bopkit.errors import BopkitError, require_known
from bopkit.geometry.arrays import Array, Bools
from bopkit.loader.training.crops import Subject
from bopkit.loader.training.detections import DetectedItems, rows_of_detections
from bopkit.store.base import Store
from bopkit.store.split import StoredSplit


@dataclass(frozen=True, slots=True)
class Items:
    """Items come in units that are never shuffled apart, so that an image with several is decoded once."""

    rows: Array  # in the split's index
    starts: Array | None = None  # of each unit in `rows`, and the end; None if every row is one
    instances: Array | None = None  # beside `rows`, where each item is an instance
    are_groups: bool = False  # each unit is one item
    detected: DetectedItems | None = None  # if so, `instances` are places in its file

    @property
    def units(self) -> int:
        return len(self.rows) if self.starts is None else len(self.starts) - 1

    def __len__(self) -> int:
        return self.units if self.are_groups else len(self.rows)

    def in_order(self, units: Array) -> Array:
        """Return the items of these units."""
        if self.starts is None or self.are_groups:
            return units
        sizes = np.diff(self.starts)[units]
        items: Array = np.repeat(self.starts[units] - (np.cumsum(sizes) - sizes), sizes) + np.arange(sizes.sum())
        return items

    def rows_of(self, item: int) -> list[int]:
        if self.are_groups and self.starts is not None:
            return list(map(int, self.rows[self.starts[item] : self.starts[item + 1]]))
        return [int(self.rows[item])]

    def unit_of(self, item: int) -> int:
        return item if self.starts is None or self.are_groups else int(self.starts.searchsorted(item, "right")) - 1

    def subjects_in(self, unit: int) -> tuple[Subject, ...]:
        items = () if self.starts is None or self.are_groups else range(*self.starts[unit : unit + 2])
        return tuple(filter(None, map(self.subject_of, items)))

    def subject_of(self, item: int) -> Subject | None:
        if self.instances is None:
            return None
        number = int(self.instances[item])
        return Subject(number, self.detected(number) if self.detected else None)


def _starts(keys: Array) -> Array:
    return (
        np.concatenate([[0], np.flatnonzero(keys[1:] != keys[:-1]) + 1, [len(keys)]]) if len(keys) else np.zeros(1, int)
    )


def _instance_items(owners: Array, chosen: Bools) -> Items:
    """`owners` has each instance's row."""
    numbers = np.flatnonzero(chosen)
    rows = owners[numbers]
    return Items(rows, _starts(rows), numbers - np.searchsorted(owners, rows))


def detection_items(
    split: StoredSplit, detected: DetectedItems, chosen: Bools, camera: Any, objects: Any, min_score: float | None
) -> Items:
    """Make an item of each chosen detection, in the order of the split's rows."""
    found, rows = detected.detections, rows_of_detections(detected.detections, split, camera)
    wanted = (rows >= 0) & chosen[rows]
    if min_score is not None:
        wanted &= found.scores >= min_score
    if objects is not None:
        wanted &= are_of_objects(found.ids[:, 2], objects, split.store, split.store.objects)
    numbers = np.flatnonzero(wanted)[np.argsort(rows[wanted], kind="stable")]
    return Items(rows[numbers], _starts(rows[numbers]), numbers, detected=detected)


def _group_items(table: Array, rows: Array, scenes: Mapping[int, SceneEntry]) -> Items:
    """A group is one pose under one light. Within it, samples follow their scene ids."""
    lights: dict[object, int] = {}
    light_of = {
        scene_id: lights.setdefault((scene.sequence, scene.conditions["brightness"]), len(lights))
        for scene_id, scene in scenes.items()
    }
    scene_ids, places = np.unique(table["scene_id"][rows], return_inverse=True)
    light = np.array([light_of[scene_id] for scene_id in scene_ids.tolist()], np.int64)[places]
    _, first, groups = np.unique(
        np.column_stack([light, table["im_id"][rows]]), axis=0, return_index=True, return_inverse=True
    )
    order = np.lexsort((places, first[groups.ravel()]))
    return Items(rows[order], _starts(groups.ravel()[order]), are_groups=True)


def choose_items(
    split: StoredSplit,
    chosen: Bools,
    objects: Any,
    min_visibility: float | None,
    of_instances: bool,
    of_groups: bool,
    also_known: Iterable[int],
) -> Items:
    """Make items of the `chosen` rows that show one of the objects well enough. Only the index is read."""
    if of_instances or objects is not None or min_visibility is not None:
        counts, instances = split.instances_of(chosen)
        owners = np.repeat(np.arange(len(counts)), counts.clip(0))
        wanted = chosen[owners] & _wanted_instances(
            split.store, instances, objects, min_visibility, of_instances, also_known
        )
        if of_instances:
            return _instance_items(owners, wanted)
        chosen = np.bincount(owners[wanted], minlength=len(chosen)) > 0
    if not of_groups:
        return Items(np.flatnonzero(chosen))
    if not split.is_sweep:
        raise BopkitError("only a sweep has groups", "Leave `groups` out.", split.store.location)
    return _group_items(split.index, np.flatnonzero(chosen), split.scenes)


def are_of_objects(obj_ids: Array, objects: Any, store: Store, also_known: Iterable[int] = ()) -> Bools:
    """Mark the ids that `objects` has, as an id or a name."""
    ids: dict[Any, int] = {obj_id: obj_id for obj_id in (*np.unique(obj_ids).tolist(), *also_known)}
    ids |= {name: obj_id for obj_id, name in store.object_names.items() if obj_id in ids}
    require_known("object", as_list(objects), ids, store.location)
    return np.isin(obj_ids, [ids[name] for name in as_list(objects)])


def _wanted_instances(
    store: Store,
    instances: Array,
    objects: Any,
    min_visibility: float | None,
    must_show: bool,
    also_known: Iterable[int],
) -> Bools:
    if not len(instances):
        hint = "Leave out objects, min_visibility and crop."
        raise BopkitError("this split has no poses to choose by", hint, store.location)
    wanted = np.ones(len(instances), bool)
    if objects is not None:
        wanted &= are_of_objects(instances["obj_id"], objects, store, also_known)
    if must_show or min_visibility is not None:
        if not 0 <= (min_visibility or 0) <= 1:
            raise BopkitError(f"min_visibility is {min_visibility}", "Give a share from 0 to 1.")
        if np.isnan(instances["visib_fract"]).any():
            raise BopkitError("visibility and boxes need gt_info", "Run `bopkit annotate` first.", store.location)
        wanted &= instances["visib_fract"] >= np.float32(min_visibility or 0)
        wanted &= (instances["visib_fract"] > 0) | (not must_show)
    return wanted
