"""Searching for the mistakes behind misfits: first those that a scene's objects share, then those of each mesh."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import combinations

import numpy as np

from bopkit.bop.corrections import Correction
from bopkit.checks.findings import Finding
from bopkit.checks.poses import candidates
from bopkit.checks.poses.comparison import RenderTask, read_views
from bopkit.checks.poses.confirmation import Mistake, confirm
from bopkit.checks.poses.measured import MeasuredStream
from bopkit.checks.poses.trial import FIRST_LOOK, Trial
from bopkit.checks.registry import guarded
from bopkit.geometry.arrays import Bools
from bopkit.storage.executor import Executor

_IMAGES, _MOST_INSTANCES = 6, 24  # of one trial
_MOST_SWAPPED = 5  # objects at fault, among which pairs are tried
_ROUNDS = (2, 8)  # streams that are searched at first, and from then on for as long as that finds something
_FEW_OBJECTS, _MOST_OBJECTS = 3, 16  # whose meshes are searched in vain


def diagnose(streams: Sequence[MeasuredStream], executor: Executor, failures: list[Finding]) -> Iterator[Mistake]:
    """Yield each mistake whose correction has been tried, and mark the instances that it explains."""

    def search(
        stage: str, function: Callable[[Trial], Iterable[Correction]], tasks: list[list[RenderTask]]
    ) -> list[list[Correction]]:
        results = list(executor.map(stage, partial(_search, function), tasks, renders=True))
        failures.extend(failure for _, failed in results for failure in failed)
        return [found for found, _ in results]

    tried: set[Correction] = set()
    waiting = sorted(streams, key=lambda measured: -np.mean(~measured.fits * (1 + measured.at_fault)))
    count, most = _ROUNDS
    while waiting := [measured for measured in waiting if _suspects(measured, measured.im_ids >= 0).any()]:
        tasks = [[_task(measured, _suspects(measured, measured.im_ids >= 0), _IMAGES)] for measured in waiting[:count]]
        new = [correction for found in search("Diagnosing", _shared_causes, tasks) for correction in found]
        mistakes = [
            confirm(found, None, streams, executor, failures) for found in dict.fromkeys(new) if found not in tried
        ]
        yield from filter(None, mistakes)
        if count == most and not any(mistakes):
            break
        waiting, count, tried = waiting[count:], most, tried.union(new)

    suspects = list(_suspect_objects(streams).items())
    # If no object fits, their meshes share a mistake or have none, and the first few tell which.
    is_hopeless = len(suspects) == len(np.unique(np.concatenate([measured.obj_ids for measured in streams])))
    count = _FEW_OBJECTS if is_hopeless else _MOST_OBJECTS
    while suspects:
        obj_ids, tasks = map(list, zip(*suspects[:count], strict=True))
        suspects, count = suspects[count:], _MOST_OBJECTS
        causes = zip(obj_ids, search("Diagnosing meshes", _mesh_cause, tasks), strict=True)
        mistakes = [confirm(found[0], obj_id, streams, executor, failures) for obj_id, found in causes if found]
        yield from filter(None, mistakes)
        if not any(mistakes):
            break


def _suspects(measured: MeasuredStream, among: Bools) -> Bools:
    """Choose the instances to diagnose by. One that is hidden or out of view is suspect only if most are."""
    among = among & ~measured.explained
    at_fault, doubtful = measured.at_fault & among, measured.is_doubtful & among
    if at_fault.sum() >= min(_IMAGES, doubtful.sum() / 2) or doubtful.sum() <= among.sum() / 2:
        return at_fault
    return doubtful


def _task(measured: MeasuredStream, rows: Bools, images: int) -> RenderTask:
    return measured.task_for(rows, measured.images_of(rows, images))


def _suspect_objects(streams: Sequence[MeasuredStream]) -> dict[int, list[RenderTask]]:
    """Find the objects that are in doubt wherever they are seen, the worst first, with some views of each."""
    obj_ids = np.concatenate([measured.obj_ids for measured in streams])
    doubtful = np.concatenate([measured.is_doubtful for measured in streams])
    at_fault = np.concatenate([measured.at_fault for measured in streams])
    fits = np.concatenate([measured.fits for measured in streams])
    has_edges = np.concatenate([~np.isnan(measured.table["edges"]) for measured in streams])
    found = {}
    for obj_id in sorted(np.unique(obj_ids[doubtful]).tolist(), key=lambda obj_id: -at_fault[obj_ids == obj_id].mean()):
        own = obj_ids == obj_id
        # A mesh that fits after a fashion is not blamed on the strength of a view or two.
        is_glanced_at = own.sum() < FIRST_LOOK and fits[own].all()
        # In clutter, many right outlines neither fit the edges nor miss them.
        is_cluttered = has_edges[own].mean() > 1 / 3 and not at_fault[own].any()
        if doubtful[own].mean() >= 0.5 and not is_glanced_at and not is_cluttered:
            shown = [
                (measured, rows)
                for measured in streams
                if (rows := _suspects(measured, measured.obj_ids == obj_id)).any()
            ]
            shown = shown[:: 1 + len(shown) // (_IMAGES + 1)]
            found[obj_id] = [_task(measured, rows, -(-(_IMAGES + 2) // len(shown))) for measured, rows in shown]
    return {obj_id: tasks for obj_id, tasks in found.items() if tasks}


def _search(
    function: Callable[[Trial], Iterable[Correction]], tasks: Sequence[RenderTask]
) -> tuple[list[Correction], list[Finding]]:
    failures: list[Finding] = []
    with guarded("diagnosing", tasks[0].stream.path, failures), np.errstate(all="ignore"):
        cases = [
            (view, seen)
            for task in tasks
            for view in read_views(task)
            for seen in view.posed
            if (view.stored.im_id, seen.index) in task.chosen and (view.stored.images or seen.supplied)
        ]
        return list(function(Trial(cases[:: -(-len(cases) // _MOST_INSTANCES)]))) if cases else [], failures
    return [], failures


def _shared_causes(trial: Trial) -> Iterator[Correction]:
    if best := trial.best(candidates.of_scenes(trial)):
        # What one object shows may as well be the fault of its mesh, and then the search of meshes names it.
        is_alone = len(trial.obj_ids) == 1 and (best.correction.offset or best.correction.delay or best.doubt > 0.3)
        rival = trial.best(candidates.of_mesh(trial)) if is_alone else None
        if not rival or best.doubt <= rival.doubt:
            yield best.correction
    elif 2 < len(trial.obj_ids) <= _MOST_SWAPPED and not trial.is_mild:
        for pair in combinations(trial.obj_ids, 2):
            if swap := (of_pair := trial.of_objects(pair)).best(candidates.swaps(of_pair)):
                yield swap.correction


def _mesh_cause(trial: Trial) -> Iterator[Correction]:
    if best := trial.best(candidates.of_mesh(trial)):
        yield best.correction
