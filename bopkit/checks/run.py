"""Checking a dataset or a shard folder."""

import gc
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from bopkit.checks import models, scenes, splits, targets  # noqa: F401  (they register checks)
from bopkit.checks.continuity.run import check_continuity, what_was_compared
from bopkit.checks.documents import TolerantReader
from bopkit.checks.findings import Finding, Report, finding, in_order, merged, parse_codes
from bopkit.checks.registry import guarded
from bopkit.checks.subjects import (
    CameraStream,
    DatasetFiles,
    Extent,
    SceneLabels,
    StreamSummary,
    dataset_check,
    stream_check,
)
from bopkit.errors import BopkitError, DataError, counted
from bopkit.remote.address import is_remote, parse_address
from bopkit.shards.manifest import MANIFEST
from bopkit.storage.executor import Executor, Progress
from bopkit.storage.files import StrPath
from bopkit.store.opening import open_dataset, open_store
from bopkit.store.scenes import SceneFolders
from bopkit.store.shards import ShardFolder

if TYPE_CHECKING:
    from bopkit.checks.poses.run import PoseReport

_NOT_CHECKED = {
    "quick": ["meshes, image content and whether poses fit them (run `bopkit validate`, without --quick)"],
    "poses": ["meshes, image files, and the poses of other images (run `bopkit validate`)"],
    "default": ["damage inside image files, and the poses of the other images (add --full)"],
    "full": [],
}
_SHARED_BY_SCENES = ("translation-units", "behind-camera")
_BROKEN_JSON = ("invalid-json", "not-finite", "json-lines", "schema-violation", "duplicate-key")
UNREAD = (*_BROKEN_JSON, "unreadable-file", "broken-mesh")
_LONG_STREAM_BYTES = 10 << 20  # of scene files, which take longer to check than a worker takes to start


def validate(
    path: StrPath = ".",
    *,
    quick: bool = False,
    full: bool = False,
    strict: bool = False,
    select: str | Iterable[str] = (),
    ignore: str | Iterable[str] = (),
    workers: int | None = None,
    scheduler: str | None = None,
    progress: Progress | None = None,
) -> Report:
    """Check a dataset without changing it. Faults in the data are findings in the report, and never raise.

    Args:
        path: A BOP dataset, a shard folder, the hf://datasets/ or http(s) address of a shard folder, or another tool's
            BOP-webdataset: a tar, a folder of tars, or a folder of such splits.
        quick: Read only annotations and listings, and open no image or mesh.
        full: Decode and render every image instead of a sample. Only this downloads the tars at an address.
        strict: Make warnings fail the report too.
        select: Keep only the findings with these codes.
        ignore: Drop the findings with these codes.
        workers: The number of processes. By default there is one for each CPU.
        scheduler: The address of a Dask scheduler to run on instead.
        progress: A function that is called with the name of a stage, how much of it is done, and its total.

    Raises:
        BopkitError: If there is nothing to check, as with an unfinished output or a server that cannot be reached.
    """
    if quick and full:
        raise BopkitError("--quick and --full exclude each other", "Choose one.")
    selected, ignored = parse_codes(select), parse_codes(ignore)
    with Executor(workers, progress, scheduler) as executor:
        report = _check(path, executor, quick, full)
    return replace(report, strict=strict).narrowed(selected, ignored)


def check_labelled(
    path: StrPath, ignore: Iterable[str], workers: int | None, scheduler: str | None, progress: Progress | None
) -> Report:
    """Give a dataset that has just been labelled the check that `convert` ends with."""
    with Executor(workers, progress, scheduler) as executor:
        return check_dataset(open_dataset(path), executor, "poses").narrowed((), parse_codes(ignore))


def _check(path: StrPath, executor: Executor, quick: bool, full: bool) -> Report:
    try:
        store = open_store(path)
    except DataError as error:  # a server's manifest is read at once
        if not is_remote(path):
            raise
        findings = [finding("bad-shard-manifest", f"{parse_address(path).shown}/{MANIFEST}", error.cause)]
        return Report(findings, [MANIFEST], ["everything else (repeat once the folder is mended)"])
    if isinstance(store, SceneFolders):
        return check_dataset(store, executor, "quick" if quick else "full" if full else "default")
    from bopkit.checks.shards.folders import check_foreign_tars, check_shard_folder
    from bopkit.store.foreign import ForeignTars

    if isinstance(store, ShardFolder):
        return check_shard_folder(store, executor, quick, full)
    assert isinstance(store, ForeignTars)
    return check_foreign_tars(store, executor, quick, full)


def check_dataset(store: SceneFolders, executor: Executor, extent: Extent) -> Report:
    """Check scene folders: each stream, then the dataset as a whole, then the content of its files."""
    dataset = DatasetFiles(store)
    findings: list[Finding] = []
    summaries = []
    is_heavy = any(map(_is_long, dataset.streams[:1]))
    for summary, of_stream in executor.map("checking scenes", check_stream, dataset.streams, heavy=is_heavy):
        dataset.summaries[summary.stream.scene.split][summary.stream.scene.scene_id].append(summary)
        summaries.append(summary)
        findings += of_stream
    with _without_collector():
        findings += dataset_check.run(dataset, ".") + dataset.findings

    scene_count = counted(sum(map(len, dataset.splits.values())), "scene")
    image_count = counted(sum(len(summary.im_ids) for summary in summaries if summary.im_ids is not None), "image")
    checked = [f"annotations and file listings of {image_count} in {scene_count}", *what_was_compared(summaries)]
    poses, not_checked = None, list(_NOT_CHECKED[extent])
    if extent != "quick":
        findings, content, poses = _check_content(dataset, summaries, findings, executor, extent)
        checked += content
    findings = merged(findings, lambda found: found.code if found.code in _SHARED_BY_SCENES else id(found))
    if any(found.code in UNREAD for found in findings):
        not_checked.append("what depends on the broken files (repeat once they are mended)")
    report = Report(in_order(findings), checked, not_checked)
    return replace(report, poses=poses.check, misfits=poses.misfits) if poses else report


def _is_long(stream: CameraStream) -> bool:
    paths = (stream.root / stream.file(kind) for kind in stream.files)
    return sum(path.stat().st_size for path in paths if os.path.isfile(path)) > _LONG_STREAM_BYTES


def check_stream(stream: CameraStream) -> tuple[StreamSummary, list[Finding]]:
    reader, summary = TolerantReader(stream.root), StreamSummary(stream)
    with guarded("reading", stream.path, reader.findings), _without_collector(), np.errstate(all="ignore"):
        labels = SceneLabels(stream, reader)
        reader.findings.extend(stream_check.run(labels, stream.path))
        summary = labels.summarise()
        with guarded("continuity", stream.path, reader.findings):
            summary, findings = check_continuity(labels, summary)
            reader.findings.extend(findings)
    return summary, reader.findings


@contextmanager
def _without_collector() -> Iterator[None]:
    """Parsed JSON has no cycles, and looking for them costs about as much as parsing."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _check_content(
    dataset: DatasetFiles, summaries: list[StreamSummary], earlier: list[Finding], executor: Executor, extent: Extent
) -> tuple[list[Finding], list[str], "PoseReport"]:
    """Check poses, images and meshes. Return all findings but the symptoms of others, and what was checked."""
    from bopkit.checks import images, leaks, meshes  # with the codecs, which --quick never needs
    from bopkit.checks.poses.run import check_poses
    from bopkit.checks.symptoms import without_symptoms

    full = extent == "full"
    poses = check_poses(dataset, summaries, executor, extent)
    findings, checked, objects = earlier, [], []
    if extent != "poses":
        findings = earlier + images.check_images(summaries, executor, full, poses.decoded)
        files = counted(sum(summary.file_count for summary in summaries), "image file")
        checked.append(f"size, bit depth and {'all pixel data' if full else 'truncation'} of {files}")
        if folders := leaks.colour_folders(dataset):
            findings += leaks.check_leaks(folders, executor)
            checked.append("that no training image is a test or validation image too")
        if objects := meshes.check_objects(dataset, executor):
            checked.append(f"the meshes, models_info and symmetries of {counted(len(objects), 'object')}")
    what = "poses, masks, gt_info and depth" if dataset.models else "masks and depth"
    checked.append(f"{what} in {'all' if full else 'a sample of'} {counted(poses.images, 'image')}")
    return without_symptoms(findings, poses, objects), checked, poses
