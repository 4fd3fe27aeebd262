"""Trying corrections on a few instances that do not fit."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

import numpy as np

from bopkit.bop.corrections import Correction
from bopkit.checks.poses.evidence import UNCHANGED, Evidence, Sighting
from bopkit.checks.poses.limits import LEAST_EDGES_LIMIT, Limits, costs, is_echo, median
from bopkit.checks.poses.misfits import SNAP_ABOVE, measure
from bopkit.geometry.arrays import Array, Bools, Floats
from bopkit.geometry.depth_fit import tolerance_mm

Case = tuple[Evidence, Sighting]
FIRST_LOOK = 3  # instances, after which a hopeless correction is dropped
_HOPELESS, _LEAST_GAIN = 0.8, 0.12


class Candidate(NamedTuple):
    correction: Correction
    doubt: float = 0.0  # is added to its cost, so that it has to fit clearly better than a likelier one


def without_echoes(before: Array, after: Array) -> Array:
    """Leave out the masks that may have been rendered from poses which other evidence does not bear out."""
    after = after.copy()
    echoes = is_echo(before) & ~Limits().fitting(before)
    for name in ("outline", "visible", "astray", "confirmed", "covered"):
        after[name][echoes] = np.nan
    has_masks = ~np.isnan(np.fmax(after["outline"], after["visible"])) & ~is_echo(before)
    after["edges"][has_masks] = np.nan  # as masks tell more
    return after


def mended_rows(before: Array, after: Array, limits: Limits) -> Bools:
    """Tell which rows a correction makes fit, and clearly better than they did. `after` is without echoes."""
    gains = costs(without_echoes(before, before)) - costs(after)
    mended: Bools = limits.fitting(after, is_corrected=True) & (gains > _LEAST_GAIN / 2)
    return mended


class Trial:
    """Some instances, with their misfits as they are labelled."""

    def __init__(self, cases: Sequence[Case], before: Array | None = None) -> None:
        self.cases, self.obj_ids = cases, sorted({seen.obj_id for _, seen in cases})
        self.before = self.measure(UNCHANGED, reach=2) if before is None else before
        self.before["edges_limit"] = LEAST_EDGES_LIMIT

    def of_objects(self, obj_ids: Collection[int]) -> "Trial":
        rows = [row for row, (_, seen) in enumerate(self.cases) if seen.obj_id in obj_ids]
        return Trial([self.cases[row] for row in rows], self.before[rows])

    @cached_property
    def has_masks(self) -> bool:
        """Whether supplied masks or boxes tell where the instances are."""
        table = without_echoes(self.before, self.before)
        return not np.isnan(np.fmax(table["outline"], table["visible"])).all()

    @cached_property
    def has_outlines(self) -> bool:
        """Whether whole masks or boxes are among those. They are exact, where visible masks may be a segmenter's."""
        return not np.isnan(without_echoes(self.before, self.before)["outline"]).all()

    @cached_property
    def has_depth(self) -> bool:
        return any(view.depth is not None for view, _ in self.cases)

    @property
    def can_tell_scale(self) -> bool:
        """Edges alone never convince that a mesh of a likely size has another."""
        return self.has_depth or self.has_masks or not _is_likely_size(self.size_mm)

    def measure(
        self, correction: Correction, count: int | None = None, reach: int = 0, snap_above: float = SNAP_ABOVE
    ) -> Array:
        """Measure all the instances, or the first `count`."""
        return np.concatenate(list(self._by_view(correction, count, reach, snap_above)))

    def _by_view(self, correction: Correction, count: int | None, reach: int, snap_above: float) -> Iterator[Array]:
        for group in (list(group) for _, group in groupby(self.cases[:count], key=lambda case: id(case[0]))):
            yield measure(group[0][0], [seen for _, seen in group], correction, reach, snap_above)

    def after(self, correction: Correction, count: int | None = None) -> Array:
        return without_echoes(self.before[:count], self.measure(correction, count))

    def cost(self, correction: Correction, count: int | None = None) -> float:
        """Give the figure that a correction's numbers are fitted by. It takes the sensor at its word."""
        after = self.after(correction, count)
        return float((costs(after) + 0.6 * np.nan_to_num(np.abs(after["bias"]))).mean())

    @cached_property
    def is_mild(self) -> bool:
        """Whether most of the instances fit after a fashion, so that only a large correction means anything."""
        return bool(Limits.of(self.before).fitting(self.before).mean() > 0.5)

    def poses(self, correction: Correction = UNCHANGED) -> Floats:
        found = (view.pose(seen, correction) for view, seen in self.cases)
        return np.array([pose for pose in found if pose is not None]).reshape(-1, 4, 4)

    @cached_property
    def size_mm(self) -> float:
        """The median length of the instances' meshes."""
        meshes = filter(None, (view.mesh(seen.obj_id) for view, seen in self.cases))
        samples = (mesh.vertices_mm[:: 1 + len(mesh.vertices_mm) // 500] for mesh in meshes)
        return float(np.median([np.ptp(vertices_mm, axis=0).max() for vertices_mm in samples]))

    def best(self, candidates: Iterable[Candidate]) -> Candidate | None:
        """Return the correction that makes the instances fit best, with its whole cost as the doubt."""
        judged = []
        for place, (correction, doubt) in enumerate(candidates):
            if (cost := self._judge(correction, doubt)) is not None:
                judged.append(Candidate(correction, cost + doubt + 2e-4 * place))
        return min(judged, key=lambda candidate: candidate.doubt, default=None)

    def _judge(self, correction: Correction, doubt: float) -> float | None:
        size_mm = self.size_mm
        if _is_likely_size(size_mm) and not _is_likely_size(size_mm * correction.mesh) and not self.has_masks:
            return None
        if (correction.mesh != 1 and not self.can_tell_scale) or (after := self._unless_refuted(correction)) is None:
            return None
        mended, cost = mended_rows(self.before, after, Limits()), costs(after)
        if np.median((costs(without_echoes(self.before, self.before)) - cost)[mended]) < _LEAST_GAIN:
            return None
        distance_mm = float(np.median(np.linalg.norm(self.poses(correction)[:, :3, 3], axis=1)))
        if not self._is_convincing(Candidate(correction, doubt), after[mended], self.before[mended], distance_mm):
            return None
        # Images cannot tell a small, near object from a large, far one. What people capture can.
        oddness = (not _is_likely_size(size_mm * correction.mesh)) + (not _is_likely_distance(distance_mm))
        return float(cost.mean()) + 0.1 * oddness

    def _unless_refuted(self, correction: Correction) -> Array | None:
        """Measure the instances a view at a time, and give up once too many fail for the rest to make up for it."""
        after, count = self.before[:0], len(self.cases)
        for table in self._by_view(correction, None, 0, SNAP_ABOVE):
            before = self.before[: len(after) + len(table)]
            after = np.concatenate([after, without_echoes(before[len(after) :], table)])
            if len(after) >= FIRST_LOOK and count > FIRST_LOOK and costs(after[:FIRST_LOOK]).min() > _HOPELESS:
                return None
            if (~mended_rows(before, after, Limits())).sum() > count / 2 or Limits().at_fault(after).sum() > count / 5:
                return None
        return after

    def _is_convincing(self, candidate: Candidate, after: Array, before: Array, distance_mm: float) -> bool:
        """Tell a true fit from one by chance."""
        correction, size_mm, is_few = candidate.correction, self.size_mm, len(after) < FIRST_LOOK
        if median(after["depth"]) > 0.45:
            return False
        if self.has_masks:  # of which a large enough mesh covers any
            if np.isnan(after["outline"]).all():
                if correction.mesh != 1 and _is_likely_size(size_mm):
                    return not is_few and median(after["confirmed"]) > 0.7
                return median(after["confirmed"]) > 0.3
            return median(after["outline"]) < (0.02 if self.is_mild else 0.08 if is_few else 1)
        if np.isnan(after["depth"]).all():  # edges are everywhere, and most of all for a shape that is scaled to suit
            is_other_unit = not _is_likely_size(size_mm) and not 0.4 < correction.mesh < 2.5
            return (
                len(after) > FIRST_LOOK and _is_likely_distance(distance_mm) and (correction.mesh == 1 or is_other_unit)
            )
        # A small enough mesh lies on any surface, and may fit a part of the object better than a wrong pose does.
        is_shrunk = correction.mesh < 1 and _is_likely_size(size_mm)
        is_contrived = candidate.doubt > 0 or is_shrunk  # so that it may fit a flat face to a table or an occluder
        is_hidden = not Limits().at_fault(before).any()
        slack = 0.02 if is_shrunk and is_few else 0.1 if is_shrunk else 0.2
        return (
            median(after["agreeing"]) > ((0.75 if is_hidden else 0.35) if is_contrived else 0.1)
            and median(after["rim"]) > (0.55 if is_contrived else 0.35)
            and size_mm * correction.mesh > (3 if is_shrunk else 1) * tolerance_mm(distance_mm)
            and median(after["depth"] - before["snapped_depth"]) < slack
        )


def _is_likely_size(size_mm: float) -> bool:
    return 20 < size_mm < 1000


def _is_likely_distance(distance_mm: float) -> bool:
    return 150 < distance_mm < 3000
