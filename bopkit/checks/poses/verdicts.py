"""Reporting the misfits that no mistake explains, and saying what the poses were held against."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bopkit.bop.pose_check import EVIDENCE, PoseCheck
from bopkit.checks.findings import Finding, finding
from bopkit.checks.poses.limits import is_echo
from bopkit.checks.poses.measured import MeasuredStream
from bopkit.checks.registry import Findings
from bopkit.errors import counted, some
from bopkit.geometry.arrays import Bools

_ENOUGH_INSTANCES = 8  # to say that they cannot all be hidden
_SEVERAL = 3


def report_misfits(streams: Sequence[MeasuredStream]) -> Findings:
    """Many misfits in a scene, or of one object, are an error. Others are named one by one."""
    judged: Counter[int] = Counter()
    faults: Counter[int] = Counter()
    for measured in streams:
        judged.update(measured.obj_ids[measured.fits | measured.at_fault].tolist())
        faults.update(measured.obj_ids[measured.at_fault & ~measured.explained].tolist())
    everywhere = [obj_id for obj_id in faults if _are_many(faults[obj_id], judged[obj_id])]
    all_hidden = _is_nearly_all(
        [measured.is_hidden[~measured.explained & ~np.isnan(measured.table["depth"])] for measured in streams], _SEVERAL
    )
    for measured in streams:
        yield from _of_stream(measured, everywhere, all_hidden)


def _are_many(faults: int, judged: int) -> bool:
    return faults >= _SEVERAL and faults >= judged / 2


def _is_nearly_all(parts: Sequence[Bools], fewest: int) -> bool:
    return sum(map(len, parts)) >= fewest and bool(np.concatenate(parts).mean() > 0.85)


def _of_stream(measured: MeasuredStream, everywhere: Sequence[int], all_hidden: bool) -> Findings:
    left, table, obj_ids = ~measured.explained & ~measured.table["is_scaled"], measured.table, measured.obj_ids
    faults, judged = measured.at_fault & left, measured.fits | measured.at_fault
    seen = left & ~np.isnan(table["depth"])
    if (measured.is_hidden & seen).any() and (
        all_hidden or _is_nearly_all([(measured.is_hidden | faults)[seen]], _ENOUGH_INSTANCES)
    ):
        measured.at_fault |= measured.is_hidden & seen
        yield _found(
            "poses-miss-depth",
            measured,
            measured.at_fault & left,
            f"the depth touches hardly any of {counted(int(seen.sum()), 'rendered pose')}",
        )
        return
    if not faults.any():
        if left.sum() >= _ENOUGH_INSTANCES and not judged.any() and table["is_unseen"][left].mean() > 0.5:
            yield finding(
                "nothing-in-view",
                measured.stream.file("gt"),
                f"most of {counted(int(left.sum()), 'rendered pose')} are outside the image",
            )
        return
    here = (
        obj_id
        for obj_id in np.unique(obj_ids[faults]).tolist()
        if _are_many(faults[obj_ids == obj_id].sum(), judged[obj_ids == obj_id].sum())
    )
    is_of_scene = faults.sum() >= 2 and faults.sum() > judged.sum() / 3
    grouped = faults & (is_of_scene | np.isin(obj_ids, [*everywhere, *here]))
    if faults.sum() <= judged.sum() / 2:  # a picture cannot tell a wrong object from one that a hand or a box hides
        grouped &= ~measured.limits.faults(table)["edges"]
    for rows in filter(np.any, (grouped, faults & ~grouped)):
        by_kind = measured.limits.faults(table[rows])
        # Poses at the lens contradict no kind in particular, so the code is of one that the scene has.
        has = {"depth": "depth" in measured.stream.folders, "masks": False, "edges": True}
        kind = max(by_kind, key=lambda kind: (by_kind[kind].sum(), has[kind]))
        if rows is grouped:
            among = judged & (is_of_scene | np.isin(obj_ids, obj_ids[rows]))
            names = some(
                [measured.stream.object_name(obj_id) for obj_id in np.unique(obj_ids[rows]).tolist()], _SEVERAL
            )
            poses = f"{rows.sum():,} of {counted(int(among.sum()), 'pose')} of {names}"
            message = f"{poses} {'does' if rows.sum() == 1 else 'do'} not fit {EVIDENCE[kind]}"
            yield _found(f"poses-miss-{kind}", measured, rows, f"{message}; worst is {_describe(measured, rows)}")
        else:
            yield _found("stray-pose", measured, rows, _describe(measured, rows))


def _found(code: str, measured: MeasuredStream, rows: Bools, message: str) -> Finding:
    found = finding(code, measured.stream.file("gt"), message, measured.pointers(rows))
    return replace(found, pictures=measured.pictures(rows))


def _describe(measured: MeasuredStream, rows: Bools) -> str:
    """Say what is wrong with the worst of some instances."""
    worst = measured.worst_first(rows)[0]
    row, faults = measured.table[worst], measured.limits.faults(measured.table[worst : worst + 1])
    if row["is_impossible"]:
        what = "is at the lens itself"
    elif faults["depth"][0]:
        shift_mm = float(np.linalg.norm(row["shift_mm"].astype(float)))
        is_beside = row["snapped_agreeing"] > 0.6 and shift_mm > 10
        what = f"fits the depth about {shift_mm:.0f} mm from its pose" if is_beside else "does not fit the depth"
    else:
        what = "misses its mask or box" if faults["masks"][0] else "does not fit the image's edges"
    return f"{measured.stream.object_name(measured.obj_ids[worst])} in image {measured.im_ids[worst]} {what}"


def summarise(streams: Sequence[MeasuredStream], images: int, all_images: int) -> PoseCheck:
    """Count the instances that each kind of evidence has judged."""
    kinds: Counter[str] = Counter()
    instances = judged = misfits = 0
    for measured in streams:
        table, support, faults = (
            measured.table,
            measured.limits.support(measured.table),
            measured.limits.faults(measured.table),
        )
        by_kind = {kind: support[kind] | faults[kind] for kind in EVIDENCE}
        echoes = by_kind["masks"] & is_echo(table)
        by_kind["masks"] &= ~echoes
        kinds.update({kind: int(rows.sum()) for kind, rows in by_kind.items()} | {"echoes": int(echoes.sum())})
        instances += len(table)
        is_misfit = measured.at_fault | (measured.explained & (~measured.fits | measured.is_mild))
        judged += int(np.logical_or.reduce([is_misfit, *by_kind.values()]).sum())
        misfits += int(is_misfit.sum())
    evidence = tuple(kind for kind in EVIDENCE if kinds[kind] > judged / 20)
    return PoseCheck(images, all_images, instances, judged, misfits, evidence, kinds["echoes"] > 0)
