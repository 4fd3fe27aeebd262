"""All that was measured in one stream, and what the limits make of it."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bopkit.checks.findings import FrameId, Misfits
from bopkit.checks.poses.comparison import RenderTask, seeded_sample
from bopkit.checks.poses.limits import Limits, misfit_values
from bopkit.checks.poses.misfits import SNAP_ABOVE
from bopkit.geometry.arrays import Array, Bools

_WORST_IMAGES = 4


class MeasuredStream:
    """A stream's rendered instances. Each array has an entry for each of them, in the order of the images."""

    def __init__(self, task: RenderTask, places: Array, table: Array, limits: Limits, is_whole: bool) -> None:
        self.task, self.stream, self.table, self.is_whole = task, task.stream, table, is_whole
        self.im_ids, self.indices, self.obj_ids = places.T
        # Cameras and depth modes differ in their noise.
        own = Limits.of(table) if len(table) >= 8 else limits
        self.limits = replace(
            limits, depth=max(limits.depth, own.depth), moved=max(limits.moved, own.moved), usual_bias=own.usual_bias
        )
        self.at_fault, self.fits = self.limits.at_fault(table), self.limits.fitting(table)
        self.is_hidden: Bools = ~np.isnan(table["depth"]) & ~self.at_fault & ~self.fits
        self.is_mild: Bools = self.fits & (
            (table["depth"] + np.abs(table["bias"]) / 2 > SNAP_ABOVE)
            | (np.fmax(table["outline"], table["astray"]) > 0.04)
        )
        self.explained = np.zeros(len(table), bool)  # by a mistake that has been named

    @property
    def is_doubtful(self) -> Bools:
        """Which instances a correction might yet improve."""
        doubtful: Bools = (~self.fits | self.is_mild) & ~self.explained
        return doubtful

    def images_of(self, rows: Bools, count: int | None = None) -> list[int]:
        """List the images of some instances, or a seeded sample of them."""
        im_ids: list[int] = np.unique(self.im_ids[rows]).tolist()
        return im_ids if count is None else seeded_sample(self.stream, im_ids, count)

    def task_for(self, rows: Bools, im_ids: Sequence[int]) -> RenderTask:
        rows = rows & np.isin(self.im_ids, im_ids)
        chosen = zip(self.im_ids[rows].tolist(), self.indices[rows].tolist(), strict=True)
        return replace(self.task, im_ids=list(im_ids), chosen=frozenset(chosen))

    def worst_first(self, rows: Bools) -> Array:
        chosen = np.flatnonzero(rows)
        return chosen[np.argsort(-np.nan_to_num(misfit_values(self.table[chosen])), kind="stable")]

    def pictures(self, rows: Bools) -> tuple[FrameId, ...]:
        """Choose the frames that show these instances worst."""
        im_ids = list(dict.fromkeys(self.im_ids[self.worst_first(rows)].tolist()))[:_WORST_IMAGES]
        return tuple(self.stream.frame(im_id, self.indices[rows & (self.im_ids == im_id)].tolist()) for im_id in im_ids)

    def pointers(self, rows: Bools) -> list[str]:
        order = self.worst_first(rows)
        return [f"/{im_id}/{index}" for im_id, index in zip(self.im_ids[order], self.indices[order], strict=True)]

    def misfits(self) -> Misfits:
        scene, columns = self.stream.scene, (self.im_ids, self.indices, self.obj_ids, misfit_values(self.table))
        return Misfits(scene.split, scene.scene_id, self.stream.sensor, *columns, self.at_fault)
