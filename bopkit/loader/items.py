"""What a dataset's items are made of: one sample each, one instance each, or a pose's whole group."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from bopkit.geometry.arrays import Array, Bools
from bopkit.storage.documents import Document


@dataclass(frozen=True, slots=True)
class Items:
    """Items come in units that are never shuffled apart, so that an image with several is decoded once."""

    rows: Array  # in the source's table
    starts: Array | None = None  # of each unit in `rows`, and the end; None if every row is one
    instances: Array | None = None  # beside `rows`, where each item is an instance
    are_groups: bool = False  # each unit is one item

    @property
    def units(self) -> int:
        return len(self.rows) if self.starts is None else len(self.starts) - 1

    def __len__(self) -> int:
        return self.units if self.are_groups else len(self.rows)

    def in_order(self, units: Array) -> Array:
        """The items of these units."""
        if self.starts is None or self.are_groups:
            return units
        sizes = np.diff(self.starts)[units]
        items: Array = np.repeat(self.starts[units] - (np.cumsum(sizes) - sizes), sizes) + np.arange(sizes.sum())
        return items

    def rows_of(self, item: int) -> list[int]:
        if self.are_groups and self.starts is not None:
            return list(map(int, self.rows[self.starts[item] : self.starts[item + 1]]))
        return [int(self.rows[item])]


def _starts(keys: Array) -> Array:
    return (
        np.concatenate([[0], np.flatnonzero(keys[1:] != keys[:-1]) + 1, [len(keys)]]) if len(keys) else np.zeros(1, int)
    )


def instance_items(owners: Array, chosen: Bools) -> Items:
    """`owners` has each instance's row."""
    numbers = np.flatnonzero(chosen)
    rows = owners[numbers]
    return Items(rows, _starts(rows), numbers - np.searchsorted(owners, rows))


def group_items(table: Array, rows: Array, scenes: Mapping[int, Document]) -> Items:
    """A group is one pose under one light. Within it, samples follow their scene ids."""
    lights: dict[object, int] = {}
    light_of = {
        scene_id: lights.setdefault((scene.get("sequence"), scene["conditions"].get("brightness")), len(lights))
        for scene_id, scene in scenes.items()
    }
    scene_ids, places = np.unique(table["scene_id"][rows], return_inverse=True)
    light = np.array([light_of[scene_id] for scene_id in scene_ids.tolist()], np.int64)[places]
    _, first, groups = np.unique(
        np.column_stack([light, table["im_id"][rows]]), axis=0, return_index=True, return_inverse=True
    )
    order = np.lexsort((places, first[groups.ravel()]))
    return Items(rows[order], _starts(groups.ravel()[order]), are_groups=True)
