"""Checks of the promises that a sweep's manifests make."""

import itertools
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from bopkit.bop import layout
from bopkit.checks.documents import Reader
from bopkit.checks.findings import finding
from bopkit.checks.registry import Findings
from bopkit.checks.subjects import Dataset, dataset_check
from bopkit.checks.tables import Table, read_table
from bopkit.errors import counted, some
from bopkit.storage.documents import Document

_AXES = ("brightness", "rgb", "depth_mode")
# Two measurements of one pose differ by less, and two poses of a turntable by more.
_SAME_POSE_MM, _SAME_POSE_DEG = 0.5, 0.25

Cell = tuple[object, ...]  # a sequence, and a value on each axis


@dataclass(frozen=True)
class _Grid:
    split: str
    declared: Document
    scene_ids: dict[Cell, list[int]]
    im_ids: dict[int, frozenset[int]]  # by scene, for those whose own files are in order

    @property
    def path(self) -> str:
        return layout.manifest_file(self.split)


def _name(cell: Cell) -> str:
    sequence, brightness, rgb, mode = cell
    return f"{sequence} B{brightness} {rgb}" + ("" if mode is None else f" depth mode {mode}")


def _read_grid(dataset: Dataset, split: str, manifest: Document) -> _Grid:
    scene_ids, im_ids = defaultdict(list), {}
    distinct: dict[frozenset[int], frozenset[int]] = {}  # hundreds of scenes have the same
    for entry in manifest["scenes"]:
        scene_id = entry["scene_id"]
        scene_ids[entry.get("sequence"), *map(entry["conditions"].get, _AXES)].append(scene_id)
        for summary in dataset.summaries[split].get(scene_id, [])[:1]:
            if summary.im_ids is not None and summary.is_agreed:
                own = frozenset(summary.im_ids.tolist())
                im_ids[scene_id] = distinct.setdefault(own, own)
    return _Grid(split, manifest["grid"], dict(scene_ids), im_ids)


@dataset_check
def grids_keep_their_promises(dataset: Dataset) -> Findings:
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


def _completeness(grid: _Grid) -> Findings:
    sequences = dict.fromkeys(cell[0] for cell in grid.scene_ids)
    axes = [grid.declared[axis] or [None] for axis in _AXES]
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


def _containment(inner: _Grid, outer: _Grid) -> Findings:
    for cell, (scene_id,) in inner.scene_ids.items():
        own = inner.im_ids.get(scene_id, frozenset())
        if cell not in outer.scene_ids or not own <= outer.im_ids.get(outer.scene_ids[cell][0], own):
            cause = f"{outer.split} lacks samples of scene {scene_id} ({_name(cell)})"
            yield finding("grid-not-within", inner.path, cause, ["/grid/within"])
            return


def _shared_settings(first: _Grid, second: _Grid) -> Findings:
    shared = [name for name in first.declared["rgb"] if name in second.declared["rgb"] and not name.startswith("AE")]
    if shared and not (first.declared.get("shares_settings") or second.declared.get("shares_settings")):
        yield finding("grid-shared-setting", first.path, f"{second.split} also has {some(shared)}", ["/grid/rgb"])


def _poses(dataset: Dataset, grid: _Grid) -> list[Table]:
    """Of one scene of each sequence. What is wrong with a file has been reported already."""
    scene_ids = {cell[0]: ids[0] for cell, ids in grid.scene_ids.items() if ids[0] in grid.im_ids}
    streams = (dataset.summaries[grid.split][scene_id][0].stream for scene_id in scene_ids.values())
    reader = Reader(dataset.reader.root)
    tables = (read_table(reader, stream.file("gt"), "gt") for stream in streams if "gt" in stream.files)
    return [table for table in tables if table]


def _shared_poses(dataset: Dataset, first: _Grid, second: _Grid) -> Findings:
    for own, other in itertools.product(_poses(dataset, first), _poses(dataset, second)):
        if pairs := _same_poses(own, other):
            rows, other_row = [row for row, _ in pairs], pairs[0][1]
            cause = f"{counted(len(pairs), 'pose')} also in {other.path}, the first as image {other.im_ids[other_row]}"
            chosen = np.isin(np.arange(len(own.im_ids)), rows)
            yield finding("grid-shared-pose", own.path, cause, own.instance_pointers(chosen, "cam_t_m2c"))


def _same_poses(own: Table, other: Table) -> list[tuple[int, int]]:
    """The rows of `own` that have a match, each with its first."""
    # Two rotations a small angle apart differ by the root of 2 times that angle.
    limits = {"cam_t_m2c": _SAME_POSE_MM, "cam_R_m2c": np.sqrt(2) * np.radians(_SAME_POSE_DEG)}
    pairs = []
    for row in np.flatnonzero(np.isin(own["obj_id"], other["obj_id"])).tolist():
        matches = np.flatnonzero(other["obj_id"] == own["obj_id"][row])
        for name, limit in limits.items():
            differences = other[name][matches] - own[name][row]
            matches = matches[np.square(differences).sum(axis=tuple(range(1, differences.ndim))) <= limit**2]
        pairs += [(row, int(match)) for match in matches[:1]]
    return pairs
