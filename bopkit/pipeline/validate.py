"""Checking a dataset or a shard folder."""

from dataclasses import replace
from itertools import chain
from pathlib import Path

from bopkit.checks.dataset import check_stream, check_whole, find_streams, open_dataset
from bopkit.checks.findings import Finding, by_folder, merged
from bopkit.checks.report import Report, in_order
from bopkit.checks.shards import check_checksum, check_listing
from bopkit.checks.subjects import Summary
from bopkit.errors import BopkitError, counted
from bopkit.pipeline.executor import Executor, Progress
from bopkit.shards.manifest import is_shard_folder
from bopkit.storage.files import StrPath

_SHARED_BY_SCENES = ("translation-units", "behind-camera")
_IMPLAUSIBLE = (*_SHARED_BY_SCENES, "mesh-units")
_UNEXPLAINED = ("poses-miss-masks", "poses-miss-depth", "nothing-in-view")
_SYMPTOMS = (*_IMPLAUSIBLE, "image-size", "stale-gt-info")
_UNREAD = ("unreadable-file", "invalid-json", "schema-violation", "duplicate-key")


def validate(
    path: StrPath = ".",
    *,
    quick: bool = False,
    full: bool = False,
    strict: bool = False,
    workers: int | None = None,
    progress: Progress | None = None,
) -> Report:
    """Check a BOP dataset or a shard folder. Faults in the data are findings; they never raise.

    `quick` opens no image, `full` decodes them all, and `strict` makes warnings fail.
    """
    if quick and full:
        raise BopkitError("--quick and --full exclude each other", "Choose one.")
    root = Path(path)
    with Executor(workers, progress) as executor:
        if is_shard_folder(root):
            report = _check_shard_folder(root, executor, quick)
        else:
            report = check_dataset(root, executor, quick=quick, full=full)
    return replace(report, strict=strict)


def check_dataset(root: Path, executor: Executor, *, quick: bool, full: bool = False) -> Report:
    dataset = open_dataset(root)
    findings: list[Finding] = []
    summaries = []
    for summary, found in executor.map("checking scenes", check_stream, find_streams(dataset)):
        dataset.summaries[summary.stream.scene.split][summary.stream.scene.scene_id].append(summary)
        summaries.append(summary)
        findings += found
    findings += check_whole(dataset)

    scenes = counted(sum(map(len, dataset.splits.values())), "scene")
    images = counted(sum(len(summary.im_ids) for summary in summaries if summary.im_ids is not None), "image")
    checked = [f"annotations and file listings of {images} in {scenes}"]
    not_checked = ["the content of meshes"]
    if quick:
        not_checked += ["the content of image files, and whether poses fit it (leave out --quick)"]
    else:
        findings += _check_images(summaries, executor, full)
        files = counted(sum(summary.file_count for summary in summaries), "image file")
        checked.append(f"size, bit depth and {'all pixel data' if full else 'truncation'} of {files}")
        from bopkit.pipeline.pose_checks import check_poses

        poses = check_poses(dataset, summaries, executor, full)
        findings = [found for found in findings if not _is_symptom(found, poses.explained)]
        is_implausible = any(found.code in _IMPLAUSIBLE for found in findings)
        findings += (found for found in poses.findings if not (is_implausible and found.code in _UNEXPLAINED))
        what = (
            "poses against masks, gt_info and depth" if dataset.meshes.get(dataset.main_models) else "masks and depth"
        )
        checked.append(f"{what} in {'all' if full else 'a sample of'} {counted(poses.images, 'image')}")
        if not full:
            not_checked.append("damage inside image files, and the poses of the other images (add --full)")
    findings = merged(findings, lambda found: found.code if found.code in _SHARED_BY_SCENES else id(found))
    if any(found.code in _UNREAD for found in findings):
        not_checked.append("what depends on the broken files (repeat once they are mended)")
    return Report(in_order(findings), checked, not_checked)


def _is_symptom(found: Finding, explained: frozenset[str]) -> bool:
    """Whether rendering has named the mistake behind this finding."""
    return found.code in _SYMPTOMS and (found.path in explained or "/".join(found.path.split("/")[:2]) in explained)


def _check_images(summaries: list[Summary], executor: Executor, decode: bool) -> list[Finding]:
    from bopkit.checks.images import batches, check_batch  # the codecs, which --quick never needs

    results = executor.map(
        "checking images",
        check_batch,
        chain.from_iterable(batches(summary, decode) for summary in summaries),
        total=sum(summary.file_count for summary in summaries),
        size=lambda batch: len(batch.files),
    )
    return merged(chain.from_iterable(results), by_folder)


def _check_shard_folder(root: Path, executor: Executor, quick: bool) -> Report:
    intact, findings = check_listing(root)
    checked = ["manifest.json, and the presence and size of the files that it lists"]
    not_checked = ["the samples inside the tars"]
    if quick:
        not_checked.insert(0, "checksums (leave out --quick)")
    else:
        results = executor.map("checking checksums", check_checksum, intact, size=lambda file: file.size)
        findings += chain.from_iterable(results)
        checked.append(f"the SHA-256 of {counted(len(intact), 'file')}")
    return Report(in_order(findings), checked, not_checked)
