"""Checks of each split's scenes against each other and against its manifest."""

from collections import defaultdict

import numpy as np

from bopkit.bop import layout
from bopkit.checks.documents import repeated
from bopkit.checks.findings import finding, finding_in_files
from bopkit.checks.registry import Findings
from bopkit.checks.subjects import Dataset, Stream, Summary, dataset_check
from bopkit.errors import counted, some
from bopkit.storage.documents import Document

_DERIVED = {"gt_info", "gt_coco", *layout.MASK_KINDS}


@dataset_check
def scene_names_are_padded(dataset: Dataset) -> Findings:
    for split, scenes in dataset.splits.items():
        paths = [f"{split}/{scene.path.name}" for scene in scenes]
        proper = [layout.scene_path(split, scene.scene_id) for scene in scenes]
        if twice := repeated(proper):
            yield finding_in_files("duplicate-id", [paths[index] for index in twice], "another scene has this id")
        elif odd := [index for index, path in enumerate(paths) if path != proper[index]]:
            yield finding_in_files(
                "unpadded-name", [paths[index] for index in odd], f"BOP tools look for {proper[odd[0]]}"
            )


@dataset_check
def one_format_in_a_split(dataset: Dataset) -> Findings:
    for split in dataset.splits:
        folders: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
        for summary in dataset.streams(split):
            for kind, suffixes in summary.suffixes.items():
                for suffix in sorted(suffixes):
                    folders[summary.stream.folders[kind]][suffix].append(summary.stream.folder(kind))
        for name, by_suffix in folders.items():
            if len(by_suffix) > 1:
                message = f"the {name} folders of {split} hold {some(sorted(by_suffix))} files"
                yield finding_in_files("mixed-image-formats", min(by_suffix.values(), key=len), message)


@dataset_check
def scenes_hold_the_same(dataset: Dataset) -> Findings:
    for split in dataset.splits:
        by_sensor: dict[str, list[Stream]] = defaultdict(list)
        for summary in dataset.streams(split):
            if "camera" in summary.stream.files:
                by_sensor[summary.stream.sensor].append(summary.stream)
        for streams in by_sensor.values():
            yield from _uneven(streams)
        if not any(_parts(summary.stream) & {"gt", *_DERIVED} for summary in dataset.streams(split)):
            yield finding("no-ground-truth", split, "no scene has a scene_gt file")


def _parts(stream: Stream) -> frozenset[str]:
    return stream.files.union(stream.folders)


def _uneven(streams: list[Stream]) -> Findings:
    held = frozenset().union(*map(_parts, streams))
    for part in sorted(held & {"gt", "depth", *_DERIVED}):
        lacking = [stream for stream in streams if part not in _parts(stream)]
        if part == "gt":  # with labels that come from poses, their absence is an error already
            lacking = [stream for stream in lacking if not _parts(stream) & _DERIVED]
        elif part in _DERIVED:
            lacking = [stream for stream in lacking if "gt" in stream.files]
        if lacking:
            paths = [stream.file(part) if part.startswith("gt") else stream.folder(part) for stream in lacking]
            yield finding_in_files(
                "uneven-split", paths, f"absent from {len(paths):,} of {counted(len(streams), 'scene')}"
            )


@dataset_check
def manifests_match_scenes(dataset: Dataset) -> Findings:
    described = dataset.manifests
    for split, manifest in described.items():
        if manifest:
            yield from _check_manifest(split, manifest, dataset.summaries.get(split, {}))
    for split in dataset.splits if described or dataset.is_ours else ():
        if split not in described:
            yield finding("manifest-unlisted-scene", split, f"the split has no {layout.manifest_file(split)}")


def _check_manifest(split: str, manifest: Document, scenes: dict[int, list[Summary]]) -> Findings:
    path = layout.manifest_file(split)
    listed = [entry["scene_id"] for entry in manifest["scenes"]]
    if listed and not scenes:
        yield finding("manifest-without-split", path, f"there is no folder {split} with scenes")
        return
    if manifest["name"] != split:
        yield finding("manifest-name", path, f"the name is {manifest['name']!r}, not {split!r}", ["/name"])
    if twice := repeated(listed):
        pointers = [f"/scenes/{index}" for index in twice]
        yield finding("manifest-duplicate-scene", path, f"scene {listed[twice[0]]} is listed twice", pointers)
    if absent := [index for index, scene_id in enumerate(listed) if scene_id not in scenes]:
        pointers = [f"/scenes/{index}" for index in absent]
        yield finding("manifest-absent-scene", path, f"scene {listed[absent[0]]} has no folder in {split}", pointers)
    if unlisted := sorted(scenes.keys() - listed):
        paths = [layout.scene_path(split, scene_id) for scene_id in unlisted]
        yield finding_in_files("manifest-unlisted-scene", paths, f"the scene is not in {path}")
    yield from _sample_counts(path, manifest, scenes, has_right_scenes=not (twice or absent or unlisted))


def _sample_counts(path: str, manifest: Document, scenes: dict[int, list[Summary]], has_right_scenes: bool) -> Findings:
    stated = [entry["samples"] for entry in manifest["scenes"]]
    actual = [_count_images(scenes.get(entry["scene_id"], [])) for entry in manifest["scenes"]]
    if wrong := [index for index, count in enumerate(actual) if count not in (None, stated[index])]:
        message = f"{counted(stated[wrong[0]], 'sample')} stated, but the scene has {actual[wrong[0]]}"
        yield finding("manifest-count", path, message, [f"/scenes/{index}/samples" for index in wrong])
    elif has_right_scenes and manifest["samples"] != sum(stated):
        message = f"{counted(manifest['samples'], 'sample')} stated, but the scenes have {sum(stated):,}"
        yield finding("manifest-count", path, message, ["/samples"])


def _count_images(scene: list[Summary]) -> int | None:
    """None if the scene's own files leave it in doubt."""
    im_ids = [summary.im_ids for summary in scene if summary.im_ids is not None and summary.is_agreed]
    return len(np.unique(np.concatenate(im_ids))) if scene and len(im_ids) == len(scene) else None
