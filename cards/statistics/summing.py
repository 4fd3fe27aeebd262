"""Adding the measures of scenes up to the tables of a dataset's statistics."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
from typing_extensions import TypedDict

from bopkit.bop import layout
from bopkit.bop.conditions import numbers_first
from bopkit.bop.description import SceneEntry
from bopkit.cards.statistics.coverage import PoseCoverage, describe_coverage
from bopkit.cards.statistics.measuring import StreamMeasure, Travel
from bopkit.store.base import Store

_Key = TypeVar("_Key", bound=Hashable)


class Amounts(TypedDict):
    """How much some scenes hold. What a sweep's scenes share counts once, and None is not known or private."""

    frames: int
    poses: int | None
    colour_images: int  # with grey ones
    depth_images: int
    minutes: float | None
    camera_speed_m_s: float | None
    object_speed_m_s: float | None


class ConditionAmounts(Amounts):
    condition: str
    value: Any


class CameraSummary(TypedDict):
    """One camera at one size. Each of its intrinsics is the least and the most value, in pixels."""

    sensor: str
    model: str
    width: int | None
    height: int | None
    intrinsics: dict[str, list[float]]


class DatasetStatistics(TypedDict):
    """What papers report of a dataset. Tars without bopkit's statistics.json have only a sampled `coverage`."""

    cameras: list[CameraSummary]
    splits: dict[str, Amounts]
    total: Amounts | None
    conditions: list[ConditionAmounts]  # of the scenes that have timestamps
    coverage: PoseCoverage


class _Described(NamedTuple):
    measure: StreamMeasure
    scene: SceneEntry

    def key(self, *axes: str) -> tuple[object, ...]:
        """Name the scenes that are the same but for a sweep's other axes."""
        if self.scene.is_of_sweep and self.scene.sequence:
            return self.scene.sequence, *map(self.scene.conditions.get, axes)
        return self.measure.split, self.measure.scene_id


def sum_up(store: Store, measures: Iterable[StreamMeasure]) -> DatasetStatistics:
    """Add up a dataset's statistics. The `store` tells each scene's sequence and conditions."""
    measures = sorted(measures, key=lambda measure: (measure.split, measure.scene_id, measure.sensor))
    parts = []
    for (name, scene_id), of_scene in _grouped(measures, lambda measure: (measure.split, measure.scene_id)).items():
        recorded = layout.recorded_sensors([measure.sensor for measure in of_scene])
        scene = store.splits[name].scenes.get(scene_id) or SceneEntry(scene_id, 0, {})
        parts += [_Described(measure, scene) for measure in of_scene if measure.sensor in recorded]
    alike = _grouped(parts, lambda part: (part.key(), part.measure.sensor)).values()
    return {
        "cameras": _cameras(measures),
        "splits": {name: _amounts(some) for name, some in _grouped(parts, lambda part: part.measure.split).items()},
        "total": _amounts(parts),
        "conditions": _by_condition([part for part in parts if part.measure.seconds]),
        "coverage": describe_coverage(max((part.measure.seen for part in some), key=len) for some in alike),
    }


def _grouped(items: Iterable[Any], key: Callable[[Any], _Key]) -> dict[_Key, list[Any]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups


def _amounts(parts: Sequence[_Described]) -> Amounts:
    def distinct(column: str, *axes: str) -> int:
        total = 0
        for alike in _grouped(parts, lambda part: (part.key(*axes), part.measure.sensor)).values():
            im_ids, counts = (
                np.concatenate([part.measure.images[name] for part in alike]) for name in ("im_id", column)
            )
            total += int(counts[counts > 0][np.unique(im_ids[counts > 0], return_index=True)[1]].sum())
        return total

    moments = _grouped(parts, _Described.key).values()
    # Cameras that film side by side add no time.
    timed = [max((part.measure for part in alike), key=lambda measure: measure.seconds) for alike in moments]
    return {
        "frames": sum(
            len(np.unique(np.concatenate([part.measure.images["im_id"] for part in some]))) for some in moments
        ),
        "poses": distinct("poses") or None,
        "colour_images": distinct("colour", "brightness", "rgb"),
        "depth_images": distinct("depth", "brightness", "depth_mode"),
        "minutes": round(sum(measure.seconds for measure in timed) / 60, 6) or None,
        "camera_speed_m_s": _speed_m_s(measure.camera_travel for measure in timed),
        "object_speed_m_s": _speed_m_s(measure.object_travel for measure in timed),
    }


def _speed_m_s(parts: Iterable[Travel]) -> float | None:
    mm, seconds = Travel.total(parts)
    return round(mm / 1000 / seconds, 4) if seconds else None


def _by_condition(parts: Sequence[_Described]) -> list[ConditionAmounts]:
    rows: list[ConditionAmounts] = []
    for condition in dict.fromkeys(name for part in parts for name in part.scene.conditions):
        groups = defaultdict(list)
        for part in parts:
            if condition in part.scene.conditions:
                groups[part.scene.conditions[condition]].append(part)
        for value in sorted(groups, key=numbers_first):
            rows.append({"condition": condition, "value": value, **_amounts(groups[value])})
    return rows


def _cameras(measures: Iterable[StreamMeasure]) -> list[CameraSummary]:
    found = defaultdict(list)
    for measure in measures:
        for model, ends in measure.intrinsics.items():
            found[measure.sensor, model, measure.shape or (0, 0)].append(ends)
    cameras: list[CameraSummary] = []
    for (sensor, model, (height, width)), ranges in sorted(found.items()):
        least_and_most = np.quantile(np.concatenate(ranges), [0, 1], axis=0).T.tolist()
        intrinsics = dict(zip(("fx", "fy", "cx", "cy"), least_and_most, strict=True))
        cameras.append(
            {
                "sensor": sensor,
                "model": model,
                "width": width or None,
                "height": height or None,
                "intrinsics": intrinsics,
            }
        )
    return cameras
