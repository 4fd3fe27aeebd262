"""`bopkit.load`."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from bopkit.bop.description import scene_entries
from bopkit.geometry.arrays import Array
from bopkit.loader.order import shuffled
from bopkit.loader.sample import Sample, build_sample
from bopkit.loader.selection import as_list, by_camera, by_conditions, require_known
from bopkit.loader.sources import Source, open_source
from bopkit.storage.documents import Document
from bopkit.storage.files import StrPath


@dataclass(eq=False, repr=False)
class Dataset:
    """The chosen samples of one split. Each pass yields every one of them once."""

    _source: Source
    _positions: Array
    _conditions: Mapping[int, Document]
    fields: list[str]
    shuffle: bool
    seed: int
    epoch: int = 0

    def __len__(self) -> int:
        return len(self._positions)

    def __repr__(self) -> str:
        return f"<bopkit dataset of {len(self):,} samples with {self.fields}>"

    def set_epoch(self, epoch: int) -> None:
        """Choose the order of the passes that follow, if they are shuffled."""
        self.epoch = epoch

    def __iter__(self) -> Iterator[Sample]:
        order: Iterable[int] = self._positions
        if self.shuffle:
            order = shuffled(self._positions, self._source.groups, self.seed, self.epoch)
        return (
            build_sample(view, self.fields, self._conditions.get(view.scene_id, {}))
            for view in self._source.read(order)
        )


def load(
    source: StrPath,
    split: str,
    *,
    fields: str | Iterable[str] | None = None,
    where: Mapping[str, Any] | None = None,
    camera: str | Iterable[str] | None = None,
    shuffle: bool = False,
    seed: int = 0,
) -> Dataset:
    """Open one split of a shard folder or a BOP dataset.

    fields: the images to decode, such as ["rgb", "mask_visib"]. By default, all there are.
    where: a value, or a list of them, for each condition that a sample's scene has to meet.
    camera: one or more camera suffixes. By default, all but undistorted copies.
    """
    root = Path(source).absolute()
    opened = open_source(root, split)
    wanted = opened.fields if fields is None else as_list(fields)
    require_known("field", wanted, opened.fields, root)
    conditions = {scene_id: scene["conditions"] for scene_id, scene in scene_entries(root, split).items()}
    chosen = by_camera(opened.table, opened.sensors, camera, root)
    chosen &= by_conditions(opened.table, conditions, where or {}, root)
    return Dataset(opened, np.flatnonzero(chosen), conditions, wanted, shuffle, seed)
