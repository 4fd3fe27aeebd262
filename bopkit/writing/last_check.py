"""The check that `convert` ends with, whose result a repeat and `shard` take over while nothing has changed."""

import os
from collections.abc import Iterator
from dataclasses import astuple, replace
from pathlib import Path

import numpy as np
from msgspec import Struct, json

from bopkit.bop.pose_check import PoseCheck
from bopkit.checks.findings import Misfits, Report
from bopkit.checks.run import UNREAD, check_dataset
from bopkit.storage.digest import digest
from bopkit.storage.documents import read_note, write_note
from bopkit.storage.executor import Executor
from bopkit.storage.output import STATE
from bopkit.storage.seals import stamp
from bopkit.store.scenes import SceneFolders

_NOTE, _MOST_BYTES = f"{STATE}/last-check", 1 << 20
_REPORT_NOTE = f"{STATE}/last-report"
_PASSING_FAULTS = ("check-crashed", *UNREAD)  # which may be gone although no file has changed


class _PassedCheck(Struct):
    labels: str  # see `_stamp`
    warnings: list[str]
    poses: PoseCheck | None


class _LastReport(Struct):
    dataset: str  # see `_whole_stamp`
    report: Report  # without its misfits, whose arrays follow
    misfits: list[tuple[str, int, str, list[tuple[str, bytes]]]]

    @classmethod
    def of(cls, dataset: str, report: Report) -> "_LastReport":
        misfits = [
            (split, scene_id, sensor, [(column.dtype.str, column.tobytes()) for column in columns])
            for split, scene_id, sensor, *columns in map(astuple, report.misfits)
        ]
        return cls(dataset, replace(report, misfits=()), misfits)

    def whole(self) -> Report:
        misfits = [
            Misfits(split, scene_id, sensor, *(np.frombuffer(data, dtype).copy() for dtype, data in columns))
            for split, scene_id, sensor, columns in self.misfits
        ]
        return replace(self.report, misfits=misfits)


def _stamp(store: SceneFolders) -> str:
    """Follow the meshes and every file of the scenes. A new time with the old content costs only another check."""
    models = sorted({str(path.parent) for path in store.models.values()})
    scenes = [str(scene.path) for split in store.splits.values() for scene in split.folders]
    return digest([digest(sorted(_file_stamps(folder))) for folder in (*models, *scenes)])


def _whole_stamp(store: SceneFolders, labels: str) -> str:
    """Add all else that a report depends on to the stamp of the labels. Its hints name the dataset's path."""
    known = {str(store.root / STATE), *(str(scene.path) for scene in store.folders)}
    entries = []
    for folder, folders, files in os.walk(store.root):
        folders[:] = [name for name in folders if str(Path(folder, name)) not in known]
        paths = (os.path.join(folder, name) for name in files)
        entries += [folder, *(stamp(os.stat(path)) + path if os.path.exists(path) else path for path in paths)]
    return digest(str(store.root.resolve()), labels, sorted(entries))


def _file_stamps(folder: str) -> Iterator[str]:
    for entry in os.scandir(folder):
        if entry.is_dir():
            yield from (f"{entry.name}/{inside}" for inside in _file_stamps(entry.path))
        elif entry.is_file():
            yield stamp(entry.stat()) + entry.name


def codes_of(report: Report, severity: str) -> list[str]:
    return sorted({found.code for found in report.findings if found.severity == severity})


def check_and_note(store: SceneFolders, executor: Executor) -> Report:
    """Check a dataset that has just been written, its poses in a sample."""
    labels = _stamp(store)
    report = _check_if_changed(store, _whole_stamp(store, labels), executor)
    passed = _PassedCheck(labels, codes_of(report, "warning"), report.poses) if report.ok else None
    if not passed or read_note(store.root / _NOTE, _PassedCheck, _MOST_BYTES) != passed:
        write_note(store.root / _NOTE, json.encode(passed))
    return report


def _check_if_changed(store: SceneFolders, dataset_stamp: str, executor: Executor) -> Report:
    last: _LastReport | None = read_note(store.root / _REPORT_NOTE, _LastReport, _MOST_BYTES)
    if last and last.dataset == dataset_stamp:
        return last.whole()
    report = check_dataset(store, executor, "poses")
    if not any(found.code in _PASSING_FAULTS for found in report.findings):
        write_note(store.root / _REPORT_NOTE, json.encode(_LastReport.of(dataset_stamp, report)))
    return report


def check_again(store: SceneFolders, executor: Executor) -> tuple[Report, list[str]]:
    """Run the quick checks, and render a sample again only if `convert`'s did not pass or the labels have changed.

    Also returns the codes of the warnings of a check that still holds.
    """
    passed: _PassedCheck | None = read_note(store.root / _NOTE, _PassedCheck, _MOST_BYTES)
    if passed and passed.labels == _stamp(store):
        return replace(check_dataset(store, executor, "quick"), poses=passed.poses), passed.warnings
    return check_dataset(store, executor, "poses" if (store.root / _NOTE).exists() else "quick"), []
