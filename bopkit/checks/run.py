"""Checking a dataset or a shard folder."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from bopkit.bop import layout
from bopkit.checks.dataset import check_stream, check_whole, find_streams, is_long, open_dataset
from bopkit.checks.findings import Finding, Report, by_folder, in_order, merged, parse_codes
from bopkit.checks.subjects import CameraStream, DatasetFiles, StreamSummary
from bopkit.errors import BopkitError, counted
from bopkit.remote.address import is_remote
from bopkit.shards.manifest import is_shard_folder
from bopkit.shards.scan import find_tars
from bopkit.storage.executor import Executor, Progress
from bopkit.storage.files import StrPath
from bopkit.storage.output import require_finished

if TYPE_CHECKING:
    from bopkit.checks.poses.run import PoseReport

_SHARED_BY_SCENES = ("translation-units", "behind-camera")
_IMPLAUSIBLE = (*_SHARED_BY_SCENES, "mesh-units")
_UNEXPLAINED = ("poses-miss-masks", "poses-miss-depth", "stray-pose", "nothing-in-view")
_SYMPTOMS = (*_IMPLAUSIBLE, "image-size")
_WRONG_GT_INFO = ("label-order", "frame-offset", "stale-gt-info")
_UNREAD = (
    "unreadable-file",
    "invalid-json",
    "not-finite",
    "json-lines",
    "broken-mesh",
    "schema-violation",
    "duplicate-key",
)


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
    """Check a BOP dataset or a shard folder. Faults in the data are findings; they never raise.

    `path` may also be another tool's BOP-webdataset: a tar, a folder of tars, or a folder of such splits.
    It may be the hf://datasets/ or http(s) address of a shard folder, whose tars only `full` downloads.
    `quick` opens no image or mesh, `full` decodes and renders everything, and `strict` makes warnings fail.
    `select` keeps only the findings with these codes, and `ignore` drops those with these.
    """
    if quick and full:
        raise BopkitError("--quick and --full exclude each other", "Choose one.")
    selected, ignored = parse_codes(select), parse_codes(ignore)
    with Executor(workers, progress, scheduler) as executor:
        report = _check(path, executor, quick, full)
    return replace(report, strict=strict).narrowed(selected, ignored)


def _check(path: StrPath, executor: Executor, quick: bool, full: bool) -> Report:
    if is_remote(path):
        from bopkit.checks.shards.folders import check_remote_folder

        return check_remote_folder(path, executor, quick, full)
    root = Path(path)
    if is_shard_folder(root):
        from bopkit.checks.shards.folders import check_shard_folder

        return check_shard_folder(root, executor, quick, full)
    if (tars := find_tars(root)) and (root.is_file() or not layout.find_scenes(root)):
        from bopkit.checks.shards.folders import check_foreign_tars

        if root.is_dir():
            require_finished(root)
        return check_foreign_tars(root, tars, executor, quick, full)
    return check_dataset(root, executor, quick=quick, full=full)


def check_dataset(root: Path, executor: Executor, *, quick: bool, full: bool = False) -> Report:
    dataset = open_dataset(root)
    findings: list[Finding] = []
    summaries = []
    streams = find_streams(dataset)
    for summary, found in executor.map("checking scenes", check_stream, streams, heavy=any(map(is_long, streams[:1]))):
        dataset.summaries[summary.stream.scene.split][summary.stream.scene.scene_id].append(summary)
        summaries.append(summary)
        findings += found
    findings += check_whole(dataset)

    scenes = counted(sum(map(len, dataset.splits.values())), "scene")
    images = counted(sum(len(summary.im_ids) for summary in summaries if summary.im_ids is not None), "image")
    checked = [f"annotations and file listings of {images} in {scenes}"]
    not_checked = []
    if quick:
        not_checked += ["meshes, image content and whether poses fit them (run `bopkit validate`, without --quick)"]
    else:
        from bopkit.checks.poses.run import check_poses  # with the codecs, which --quick never needs

        poses = check_poses(dataset, summaries, executor, full)
        findings += _check_images(summaries, executor, full, poses.decoded)
        files = counted(sum(summary.file_count for summary in summaries), "image file")
        checked.append(f"size, bit depth and {'all pixel data' if full else 'truncation'} of {files}")
        findings += _check_leaks(dataset, executor, checked)
        findings = _check_geometry(dataset, poses, executor, full, findings, checked)
        if not full:
            not_checked.append("damage inside image files, and the poses of the other images (add --full)")
    findings = merged(findings, lambda found: found.code if found.code in _SHARED_BY_SCENES else id(found))
    if any(found.code in _UNREAD for found in findings):
        not_checked.append("what depends on the broken files (repeat once they are mended)")
    return Report(in_order(findings), checked, not_checked)


def _is_symptom(found: Finding, explained: frozenset[str]) -> bool:
    """Whether rendering has named the mistake behind this finding."""
    return found.code in _SYMPTOMS and (found.path in explained or "/".join(found.path.split("/")[:2]) in explained)


def _check_images(
    summaries: list[StreamSummary], executor: Executor, full: bool, decoded: Counter[CameraStream]
) -> list[Finding]:
    from bopkit.checks.images import batches, check_batch

    results = executor.map(
        "checking images",
        check_batch,
        chain.from_iterable(batches(summary, full, decoded[summary.stream]) for summary in summaries),
        total=sum(summary.file_count for summary in summaries),
        size=lambda batch: len(batch.files),
    )
    return merged(chain.from_iterable(results), by_folder)


def _check_leaks(dataset: DatasetFiles, executor: Executor, checked: list[str]) -> list[Finding]:
    from bopkit.checks import leaks

    if folders := leaks.colour_folders(dataset):
        checked.append("that no training image is a test or validation image too")
    for sieve in leaks.SIEVES:
        folders = leaks.on_both_sides(list(executor.map("comparing splits", partial(leaks.marked, sieve), folders)))
    return leaks.leaks(folders)


def _check_geometry(
    dataset: DatasetFiles,
    poses: "PoseReport",
    executor: Executor,
    full: bool,
    findings: list[Finding],
    checked: list[str],
) -> list[Finding]:
    """All findings, with those of meshes and poses, and without what merely follows from another."""
    from bopkit.checks import meshes

    objects = list(executor.map("checking meshes", meshes.inspect, meshes.find_objects(dataset)))
    of_meshes = meshes.conclude(objects, poses.explained)
    if objects:
        checked.append(f"the meshes, models_info and symmetries of {counted(len(objects), 'object')}")
    what = "poses against masks, gt_info and depth" if objects else "masks and depth"
    checked.append(f"{what} in {'all' if full else 'a sample of'} {counted(poses.images, 'image')}")

    misdescribed = {each.path for each in objects if each.has_wrong_info}  # so its stated size says nothing
    doubts_gt_info = any(found.code in _WRONG_GT_INFO for found in poses.findings)
    findings = [
        found
        for found in findings
        if not _is_symptom(found, poses.explained)
        and not (found.code == "mesh-units" and found.path in misdescribed)
        and not (found.code == "target-count" and doubts_gt_info)
    ]
    has_cause = any(found.code in (*_IMPLAUSIBLE, "duplicate-mesh") for found in findings + of_meshes)
    return findings + of_meshes + [found for found in poses.findings if not (has_cause and found.code in _UNEXPLAINED)]
