"""The views that `load` chooses by scene, condition and camera. A choice has to be in one of the splits, not in all."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from bopkit.bop.conditions import as_list, matching
from bopkit.errors import require_known
from bopkit.geometry.arrays import Bools
from bopkit.store.split import StoredSplit


def choose_rows(
    splits: Sequence[StoredSplit],
    where: Mapping[str, Any] | None,
    camera: str | Iterable[str] | None,
    scenes: int | Iterable[int] | None,
    sequences: str | Iterable[str] | None,
) -> list[Bools]:
    """Mark, in each split's index, the rows that meet all of these choices."""
    location = splits[0].store.location
    entries = {(split.name, scene_id): entry for split in splits for scene_id, entry in split.scenes.items()}
    kept = {(split.name, scene_id) for split in splits for scene_id in split.scene_ids}
    if scenes is not None:
        require_known("scene", wanted := as_list(scenes), sorted({scene_id for _, scene_id in kept}), location)
        ids = set(wanted)
        kept = {place for place in kept if place[1] in ids}
    if sequences is not None:
        names = dict.fromkeys(entry.sequence for entry in entries.values() if entry.sequence)
        require_known("sequence", wanted := as_list(sequences), names, location)
        kept &= {place for place, entry in entries.items() if entry.sequence in wanted}
    if where:
        kept &= matching({place: entry.conditions for place, entry in entries.items()}, where, location)
    cameras = None if camera is None else as_list(camera)
    require_known("camera", cameras or (), dict.fromkeys(name for split in splits for name in split.cameras), location)
    return [
        split.chosen(camera=cameras and [name for name in cameras if name in split.cameras])
        & np.isin(split.index["scene_id"], [scene_id for name, scene_id in kept if name == split.name])
        for split in splits
    ]
