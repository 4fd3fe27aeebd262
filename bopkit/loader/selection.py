"""Choosing samples by camera and condition, from the index alone."""

from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from bopkit.bop.layout import undistorted_sensor
from bopkit.errors import BopkitError, some
from bopkit.geometry.arrays import Array, Bools
from bopkit.storage.documents import Document

_MOST_LISTED = 60


def as_list(value: Any) -> list[Any]:
    """One choice or several."""
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def require_known(noun: str, wanted: Iterable[Any], valid: Collection[Any], root: Path) -> None:
    for name in wanted:
        if name not in list(valid):
            hint = f"Choose from {some(map(repr, valid), _MOST_LISTED)}." if valid else "It has none."
            raise BopkitError(f"there is no {noun} {name!r}", hint, root)


def by_camera(table: Array, sensors: list[str], camera: str | Iterable[str] | None, root: Path) -> Bools:
    if camera is not None:
        wanted = as_list(camera)
        require_known("camera", wanted, sensors, root)
        return np.isin(table["sensor"], [sensors.index(sensor) for sensor in wanted])
    chosen = np.ones(len(table), bool)
    for number, original in enumerate(sensors):
        derived = undistorted_sensor(original)
        if derived in sensors:  # the same moments again, in the scenes that have both
            has_original = np.isin(table["scene_id"], table["scene_id"][table["sensor"] == number])
            chosen &= ~(has_original & (table["sensor"] == sensors.index(derived)))
    return chosen


def by_conditions(table: Array, conditions: Mapping[int, Document], where: Document, root: Path) -> Bools:
    require_known("condition", where, sorted({name for scene in conditions.values() for name in scene}), root)
    chosen = np.ones(len(table), bool)
    for name, value in where.items():
        values = {scene_id: scene.get(name) for scene_id, scene in conditions.items()}
        wanted = as_list(value)
        require_known(name, wanted, dict.fromkeys(values.values()), root)
        chosen &= np.isin(table["scene_id"], [scene_id for scene_id in values if values[scene_id] in wanted])
    return chosen
