"""What is scored and how, in parts that workers can take."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import pairwise, tee
from typing import cast

import numpy as np

from bopkit.bop.official import MOST_ESTIMATES
from bopkit.geometry.arrays import Ints
from bopkit.scoring.metrics import TASKS_2D, Metric
from bopkit.scoring.objects import ModelFolder
from bopkit.scoring.results import Estimates
from bopkit.scoring.sources import FolderScene, TarScene
from bopkit.store.split import StoredSplit
from bopkit.store.targets import Targets

_LEAST_IMAGES, _MOST_PARTS = 25, 16  # each worker that gets a part of a scene opens its files
_ALL_IMAGES = 2**62


@dataclass(frozen=True, slots=True)
class Rules:
    recalls: tuple[Metric, ...]
    precisions: tuple[Metric, ...]
    models: ModelFolder
    add_models: ModelFolder  # for ADD and ADD-S, which some papers measure on other vertices
    delta_mm: float
    with_proxy: bool
    with_errors: bool
    most_estimates: int = MOST_ESTIMATES  # in an image, for detection
    symmetric_ids: tuple[int, ...] | None = None  # for ADD(-S), where a benchmark lists them
    symmetric_ids_10cm: tuple[int, ...] | None = None  # for its AUC up to 10 cm, where that has a list of its own
    curves: tuple[Metric, ...] = ()  # whose recall at each threshold is wanted
    traced: tuple[str, ...] = ()  # the errors that are kept for each target

    @property
    def errors(self) -> list[str]:
        """VSD is last, since it cannot tell far estimates apart."""
        kinds = dict.fromkeys(metric.error for metric in (*self.recalls, *self.precisions))
        return sorted(kinds, key=lambda kind: kind == "vsd")

    @property
    def listed_errors(self) -> list[str]:
        """The columns of the list of errors. Those in the thresholds' units come first."""
        in_mm = [f"{kind}_mm" for kind in self.errors if kind in ("add", "add-s", "add(-s)", "mssd")]
        kinds = dict.fromkeys((*self.errors, "rotation_deg", "translation_mm", *in_mm))
        return [kind for kind in kinds if kind != "5deg5cm"] + ["vsd_recall"] * ("vsd" in kinds)

    @property
    def is_2d(self) -> bool:
        return any(kind in TASKS_2D for kind in self.errors)

    @property
    def needs_depth(self) -> bool:
        return self.with_proxy or "vsd" in self.errors

    @property
    def needs_files(self) -> bool:
        """Whether the views need their images or masks, and not only their labels."""
        return self.needs_depth or self.is_2d

    @property
    def needs_camera(self) -> bool:
        return self.needs_depth or "mspd" in self.errors

    def is_symmetric(self, obj_id: int, in_mm: bool = False) -> bool:
        """Whether ADD(-S) is ADD-S for this object."""
        if in_mm and self.symmetric_ids_10cm is not None:
            return obj_id in self.symmetric_ids_10cm
        if self.symmetric_ids is None:
            return len(self.add_models[obj_id].symmetries) > 1
        return obj_id in self.symmetric_ids


@dataclass(frozen=True, slots=True)
class ScoringRun:
    scene: FolderScene | TarScene
    im_ids: range
    targets: Targets | None  # None: every instance that is visible enough
    searched: set[int] | None  # the images that detection is scored on; None: all
    estimates: Estimates
    first_row: int  # of these estimates among all


def plan_jobs(
    scenes: Iterable[FolderScene | TarScene],
    estimates: Estimates,
    targets: Mapping[int, Targets] | None,
    searched: Mapping[int, Targets] | None,
) -> Iterator[ScoringRun]:
    """Cut each scene into runs of images, which together cover every image id."""
    scene_ids = np.ascontiguousarray(estimates.ids[:, 0])
    for scene in scenes:
        first, last = np.searchsorted(scene_ids, (scene.scene_id, scene.scene_id + 1)).tolist()
        starts = _cuts(scene, im_ids := np.ascontiguousarray(estimates.ids[first:last, 1]))
        sought, seen = (_in_runs(listed, scene.scene_id, starts) for listed in (targets, searched))
        for run, (low, high) in enumerate(pairwise([0, *starts, _ALL_IMAGES])):
            start, stop = (first + np.searchsorted(im_ids, (low, high))).tolist()
            yield ScoringRun(
                _narrowed(scene, low, high) if isinstance(scene, TarScene) else scene,
                range(low, high),
                sought[run] if sought else None,
                set(seen[run]) if seen else None,
                estimates[start:stop],
                start,
            )


def _cuts(scene: FolderScene | TarScene, estimated_im_ids: Ints) -> list[int]:
    """A folder's runs have about equally many images with estimates. Those of tars are short, as they carry samples."""
    if isinstance(scene, TarScene):
        return sorted(scene.refs)[_LEAST_IMAGES::_LEAST_IMAGES]
    distinct = np.unique(estimated_im_ids)
    parts = np.array_split(distinct, np.clip(len(distinct) // _LEAST_IMAGES, 1, _MOST_PARTS))
    return [int(part[0]) for part in parts[1:]]


def _in_runs(targets: Mapping[int, Targets] | None, scene_id: int, starts: list[int]) -> list[Targets] | None:
    if targets is None:
        return None
    runs: list[Targets] = [{} for _ in range(len(starts) + 1)]
    for im_id, counts in targets.get(scene_id, {}).items():
        runs[bisect_right(starts, im_id)][im_id] = counts
    return runs


def _narrowed(scene: TarScene, low: int, high: int) -> TarScene:
    im_ids = scene.im_ids[bisect_left(scene.im_ids, low) : bisect_left(scene.im_ids, high)]
    return replace(scene, im_ids=im_ids, refs={im_id: scene.refs[im_id] for im_id in im_ids if im_id in scene.refs})


def prefetched(split: StoredSplit, jobs: Iterator[ScoringRun]) -> Iterator[ScoringRun]:
    """Put the samples of a remote split into the jobs, shortly before each is taken."""
    ahead, behind = tee(jobs)
    groups = (tuple(cast(TarScene, job.scene).refs.values()) for job in ahead)
    for refs, job in zip(split.prefetched(groups), behind, strict=True):
        scene = cast(TarScene, job.scene)
        yield replace(job, scene=replace(scene, refs=dict(zip(scene.refs, refs, strict=True))))
