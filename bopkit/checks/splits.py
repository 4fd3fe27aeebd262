"""Checks of each split's scenes against each other, its manifest and the promises of a sweep's grid."""

import itertools
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from bopkit.bop import layout
from bopkit.bop.description import AUTO_EXPOSURE, SWEEP_AXES
from bopkit.checks.documents import LabelTable, TolerantReader, repeated
from bopkit.checks.findings import finding, finding_in_files
from bopkit.checks.registry import Findings
from bopkit.checks.subjects import CameraStream, DatasetFiles, StreamSummary, dataset_check
from bopkit.errors import counted, some
from bopkit.storage.documents import Document

_DERIVED = {"gt_info", "gt_coco", *layout.MASK_KINDS}


@dataset_check
def scene_names_are_padded(dataset: DatasetFiles) -> Findings:
    for split, scenes in dataset.splits.items():
        paths = [f"{split}/{scene.path.name}" for scene in scenes]
        proper = [layout.scene_path(split, scene.scene_id) for scene in scenes]
        if twice := [paths[index] for index in repeated(proper)]:
            yield finding_in_files("duplicate-id", twice, "another scene has this id")
        elif odd := {path: name for path, name in zip(paths, proper, strict=True) if path != name}:
            yield finding_in_files("unpadded-name", list(odd), f"BOP tools look for {next(iter(odd.values()))}")


@dataset_check
def one_format_in_a_split(dataset: DatasetFiles) -> Findings:
    for split in dataset.splits:
        folders: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
        for summary in dataset.summaries_of(split):
            for kind, suffixes in summary.suffixes.items():
                for suffix in sorted(suffixes):
                    folders[summary.stream.folders[kind]][suffix].append(summary.stream.folder(kind))
        for name, by_suffix in folders.items():
            if len(by_suffix) > 1:
                message = f"the {name} folders of {split} hold {some(sorted(by_suffix))} files"
                yield finding_in_files("mixed-image-formats", min(by_suffix.values(), key=len), message)


@dataset_check
def scenes_hold_the_same(dataset: DatasetFiles) -> Findings:
    for split in dataset.splits:
        by_sensor: dict[str, list[CameraStream]] = defaultdict(list)
        for summary in dataset.summaries_of(split):
            if "camera" in summary.stream.files:
                by_sensor[summary.stream.sensor].append(summary.stream)
        for streams in by_sensor.values():
            yield from _uneven(streams)
        if not any(_parts(summary.stream) & {"gt", *_DERIVED} for summary in dataset.summaries_of(split)):
            yield finding("no-ground-truth", split, "no scene has a scene_gt file")


def _parts(stream: CameraStream) -> frozenset[str]:
    return stream.files.union(stream.folders)


def _uneven(streams: list[CameraStream]) -> Findings:
    held = frozenset().union(*map(_parts, streams))
    for part in sorted(held & {"gt", "depth", *_DERIVED}):
        lacking = [stream for stream in streams if part not in _parts(stream)]
        if part == "gt":  # with labels that come from poses, their absence is an error already
            lacking = [stream for stream in lacking if not _parts(stream) & _DERIVED]
        elif part in _DERIVED:
            lacking = [stream for stream in lacking if "gt" in stream.files]
        if lacking:
            paths = [stream.file(part) if part.startswith("gt") else stream.folder(part) for stream in lacking]
            message = f"absent from {len(paths):,} of {counted(len(streams), 'scene')}"
            yield finding_in_files("uneven-split", paths, message)


@dataset_check
def manifests_match_scenes(dataset: DatasetFiles) -> Findings:
    described = dataset.manifests
    for split, manifest in described.items():
        if manifest:
            yield from _check_manifest(split, manifest, dataset.summaries.get(split, {}))
    for split in dataset.splits if described or dataset.is_ours else ():
        if split not in described:
            yield finding("manifest-unlisted-scene", split, f"the split has no {layout.manifest_file(split)}")


def _check_manifest(split: str, manifest: Document, scenes: dict[int, list[StreamSummary]]) -> Findings:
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
    stated = [entry["samples"] for entry in manifest["scenes"]]
    actual = [_count_images(scenes.get(entry["scene_id"], [])) for entry in manifest["scenes"]]
    if wrong := [index for index, count in enumerate(actual) if count not in (None, stated[index])]:
        message = f"{counted(stated[wrong[0]], 'sample')} stated, but the scene has {actual[wrong[0]]}"
        yield finding("manifest-count", path, message, [f"/scenes/{index}/samples" for index in wrong])
    elif not (twice or absent or unlisted) and manifest["samples"] != sum(stated):
        message = f"{counted(manifest['samples'], 'sample')} stated, but the scenes have {sum(stated):,}"
        yield finding("manifest-count", path, message, ["/samples"])


def _count_images(scene: list[StreamSummary]) -> int | None:
    """Count a scene's image ids, unless its files leave them in doubt."""
    im_ids = [summary.im_ids for summary in scene if summary.im_ids is not None and summary.is_agreed]
    return len(np.unique(np.concatenate(im_ids))) if scene and len(im_ids) == len(scene) else None


# Two measurements of one pose differ by less, and two poses of a turntable by more.
_SAME_POSE_MM, _SAME_POSE_DEG = 0.5, 0.25

Cell = tuple[object, ...]  # a sequence, and a value on each axis


@dataclass(frozen=True)
class _SweepSplit:
    """A split's declared grid, and the scenes that it has in each cell."""

    split: str
    declared: Document
    scene_ids: dict[Cell, list[int]]
    im_ids: dict[int, frozenset[int]]  # by scene, for those whose gt files are in order

    @property
    def path(self) -> str:
        return layout.manifest_file(self.split)


def _name(cell: Cell) -> str:
    sequence, brightness, rgb, mode = cell
    return f"{sequence} B{brightness} {rgb}" + ("" if mode is None else f" depth mode {mode}")


def _read_grid(dataset: DatasetFiles, split: str, manifest: Document) -> _SweepSplit:
    scene_ids, im_ids = defaultdict(list), {}
    distinct: dict[frozenset[int], frozenset[int]] = {}  # hundreds of scenes have the same
    for entry in manifest["scenes"]:
        scene_id = entry["scene_id"]
        scene_ids[(entry.get("sequence"), *map(entry["conditions"].get, SWEEP_AXES))].append(scene_id)
        for summary in dataset.summaries[split].get(scene_id, [])[:1]:
            if summary.im_ids is not None and summary.is_agreed:
                poses = frozenset(summary.im_ids.tolist())
                im_ids[scene_id] = distinct.setdefault(poses, poses)
    return _SweepSplit(split, manifest["grid"], dict(scene_ids), im_ids)


@dataset_check
def grids_keep_their_promises(dataset: DatasetFiles) -> Findings:
    grids = {
        split: _read_grid(dataset, split, manifest)
        for split, manifest in dataset.manifests.items()
        if manifest and "grid" in manifest and split in dataset.splits
    }
    whole = set()
    for grid in grids.values():
        faults = list(_completeness(grid))
        yield from faults
        whole |= set() if faults else {grid.split}
    for grid in grids.values():
        if grid.split in whole and grid.declared.get("within") in whole:
            yield from _containment(grid, grids[grid.declared["within"]])
    # A grid within another has no pose or setting of its own.
    outer = [grid for grid in grids.values() if grid.declared.get("within") not in grids.keys() - {grid.split}]
    for first, second in itertools.combinations(outer, 2):
        if first.declared["sequences"] != second.declared["sequences"]:
            yield from _shared_settings(first, second)
            yield from _shared_poses(dataset, first, second)


def _completeness(grid: _SweepSplit) -> Findings:
    sequences = dict.fromkeys(cell[0] for cell in grid.scene_ids)
    axes = [grid.declared[axis] or [None] for axis in SWEEP_AXES]
    if absent := next((cell for cell in itertools.product(sequences, *axes) if cell not in grid.scene_ids), None):
        yield finding("grid-incomplete", grid.path, f"there is no scene for {_name(absent)}", ["/grid"])
        return
    for cell, scene_ids in grid.scene_ids.items():
        if len(scene_ids) > 1 or any(value not in axis for value, axis in zip(cell[1:], axes, strict=True)):
            cause = f"scene {scene_ids[-1]} ({_name(cell)}) is outside the grid, or in it twice"
            yield finding("grid-incomplete", grid.path, cause, ["/grid"])
            return
    poses: dict[object, set[int]] = defaultdict(set)
    known = {cell: grid.im_ids[scene_id] for cell, (scene_id,) in grid.scene_ids.items() if scene_id in grid.im_ids}
    for cell, im_ids in known.items():
        poses[cell[0]] |= im_ids
    if short := [cell for cell, im_ids in known.items() if im_ids != poses[cell[0]]]:
        lacking = some(sorted(poses[short[0][0]] - known[short[0]]))
        cause = f"scene {grid.scene_ids[short[0]][0]} ({_name(short[0])}) lacks pose {lacking}"
        yield finding("grid-incomplete", grid.path, cause, ["/scenes"] * len(short))


def _containment(inner: _SweepSplit, outer: _SweepSplit) -> Findings:
    for cell, (scene_id,) in inner.scene_ids.items():
        poses = inner.im_ids.get(scene_id, frozenset())
        if cell not in outer.scene_ids or not poses <= outer.im_ids.get(outer.scene_ids[cell][0], poses):
            cause = f"{outer.split} lacks samples of scene {scene_id} ({_name(cell)})"
            yield finding("grid-not-within", inner.path, cause, ["/grid/within"])
            return


def _shared_settings(first: _SweepSplit, second: _SweepSplit) -> Findings:
    manual = (name for name in first.declared["rgb"] if not name.startswith(AUTO_EXPOSURE))
    shared = [name for name in manual if name in second.declared["rgb"]]
    if shared and not (first.declared.get("shares_settings") or second.declared.get("shares_settings")):
        yield finding("grid-shared-setting", first.path, f"{second.split} also has {some(shared)}", ["/grid/rgb"])


def _poses(dataset: DatasetFiles, grid: _SweepSplit) -> list[LabelTable]:
    """Read the poses of one scene of each sequence. What is wrong with a file has been reported already."""
    scene_ids = {cell[0]: ids[0] for cell, ids in grid.scene_ids.items() if ids[0] in grid.im_ids}
    streams = (dataset.summaries[grid.split][scene_id][0].stream for scene_id in scene_ids.values())
    reader = TolerantReader(dataset.root)
    tables = (reader.table(stream.file("gt"), "gt") for stream in streams if "gt" in stream.files)
    return [table for table in tables if table]


def _shared_poses(dataset: DatasetFiles, first: _SweepSplit, second: _SweepSplit) -> Findings:
    for gt, other in itertools.product(_poses(dataset, first), _poses(dataset, second)):
        if pairs := _same_poses(gt, other):
            rows, other_row = [row for row, _ in pairs], pairs[0][1]
            cause = f"{counted(len(pairs), 'pose')} also in {other.path}, the first as image {other.im_ids[other_row]}"
            chosen = np.isin(np.arange(len(gt.im_ids)), rows)
            yield finding("grid-shared-pose", gt.path, cause, gt.pointers(chosen, "/cam_t_m2c"))


def _same_poses(gt: LabelTable, other: LabelTable) -> list[tuple[int, int]]:
    """Pair each row of `gt` with the first row of `other` that has the same pose, if any."""
    # Two rotations a small angle apart differ by the root of 2 times that angle.
    limits = {"cam_t_m2c": _SAME_POSE_MM, "cam_R_m2c": np.sqrt(2) * np.radians(_SAME_POSE_DEG)}
    pairs = []
    for row in np.flatnonzero(np.isin(gt["obj_id"], other["obj_id"])).tolist():
        matches = np.flatnonzero(other["obj_id"] == gt["obj_id"][row])
        for name, limit in limits.items():
            differences = other[name][matches] - gt[name][row]
            matches = matches[np.square(differences).sum(axis=tuple(range(1, differences.ndim))) <= limit**2]
        pairs += [(row, int(match)) for match in matches[:1]]
    return pairs
