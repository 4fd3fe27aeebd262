"""The check that `convert` ends with, whose result `shard` takes over for as long as the labels stay as they are."""

import os
from collections.abc import Iterator
from dataclasses import replace

from msgspec import Struct, json

from bopkit.bop.pose_check import PoseCheck
from bopkit.checks.findings import Report
from bopkit.checks.run import check_dataset
from bopkit.storage.digest import digest
from bopkit.storage.documents import read_note, write_note
from bopkit.storage.executor import Executor
from bopkit.storage.output import STATE
from bopkit.storage.seals import stamp
from bopkit.store.scenes import SceneFolders

_NOTE, _MOST_BYTES = f"{STATE}/last-check", 1 << 20


class _PassedCheck(Struct):
    labels: str  # see `_stamp`
    warnings: list[str]
    poses: PoseCheck | None


def _stamp(store: SceneFolders) -> str:
    """Follow the meshes and every file of the scenes. A new time with the old content costs only another check."""
    models = sorted({str(path.parent) for path in store.models.values()})
    scenes = [str(scene.path) for split in store.splits.values() for scene in split.folders]
    return digest([digest(sorted(_file_stamps(folder))) for folder in (*models, *scenes)])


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
    report = check_dataset(store, executor, "poses")
    passed = _PassedCheck(_stamp(store), codes_of(report, "warning"), report.poses) if report.ok else None
    if not passed or read_note(store.root / _NOTE, _PassedCheck, _MOST_BYTES) != passed:
        write_note(store.root / _NOTE, json.encode(passed))
    return report


def check_again(store: SceneFolders, executor: Executor) -> tuple[Report, list[str]]:
    """Run the quick checks, and render a sample again only if `convert`'s did not pass or the labels have changed.

    Also returns the codes of the warnings of a check that still holds.
    """
    passed: _PassedCheck | None = read_note(store.root / _NOTE, _PassedCheck, _MOST_BYTES)
    if passed and passed.labels == _stamp(store):
        return replace(check_dataset(store, executor, "quick"), poses=passed.poses), passed.warnings
    return check_dataset(store, executor, "poses" if (store.root / _NOTE).exists() else "quick"), []
