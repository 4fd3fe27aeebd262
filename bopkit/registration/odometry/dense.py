"""Aligning one frame's points to another's depth and brightness, though some of the scene may have moved."""

from collections.abc import Sequence
from dataclasses import dataclass

from bopkit.geometry.arrays import Bools, Floats
from bopkit.registration.odometry.comparison import FrameComparison
from bopkit.registration.odometry.pyramids import FEWEST_POINTS, KeyPoints, Pyramid

_MOST_STEPS = 12  # on each level
_SETTLED_PX, _DISTINCT_PX = 0.03, 2.0
_NEGLIGIBLE = 0.02  # of the points
_DECISIVE = 2.0  # times the area that speaks for a rival motion


@dataclass(frozen=True, slots=True)
class FrameAlignment:
    b_T_a: Floats
    information: Floats  # (6, 6), about a turn in radians and a move in millimetres in b's frame
    agreeing: float  # the share of a's points that b shows too
    moving: Bools  # for each of a's patches


def align(
    points: Sequence[KeyPoints], target: Pyramid, guess: Floats, moving: Bools | None = None
) -> FrameAlignment | None:
    """Improve a guess at b_T_a, without the patches that are known to be `moving`. Return None if it stays doubtful."""
    if len(points[0]) < FEWEST_POINTS:
        return None
    fitted = _descend(points if moving is None else _within(points, ~moving), target, guess)
    best = FrameComparison(points[0], target[0], fitted.b_T_a)
    misfits = best.misfit_patches()
    surprises = misfits if moving is None else misfits & ~moving
    if surprises[points[0].patches].mean() > _NEGLIGIBLE:
        # The fit may have followed a hand, or slipped by one tile of a pattern. Then the misfits know better.
        starts = guess, _descend(_within(points, misfits), target, guess).b_T_a
        winner = _winner([best, *(_descend(points[:1], target, start) for start in starts)])
        if winner is None:
            return None
        best, fitted = winner, _descend(_within(points[:1], ~winner.moving_patches()), target, winner.b_T_a)
    if not (best.is_convincing() and fitted.is_pinned()):
        return None
    return FrameAlignment(
        fitted.b_T_a, fitted.products()[:6, :6], float(best.is_agreeing.mean()), best.moving_patches()
    )


def _within(points: Sequence[KeyPoints], patches: Bools) -> list[KeyPoints]:
    return [level.only(patches[level.patches]) for level in points]


def _descend(points: Sequence[KeyPoints], target: Pyramid, b_T_a: Floats) -> FrameComparison:
    """Fit each level that `points` has, from the coarsest to the finest."""
    for source, level in reversed(list(zip(points, target, strict=False))):
        for _ in range(_MOST_STEPS):
            comparison = FrameComparison(source, level, b_T_a)
            if comparison.is_measured.sum() < FEWEST_POINTS / 4:
                break
            b_T_a = comparison.improved()
            if comparison.pixels_from(b_T_a) < _SETTLED_PX:
                break
    return comparison


def _winner(rivals: Sequence[FrameComparison]) -> FrameComparison | None:
    """Choose the motion that fits the most, unless a different one has nearly as good a claim."""
    best = rivals[0]
    for rival in rivals[1:]:
        if rival.area_gained_over(best) > best.area_gained_over(rival):
            best = rival
    others = [rival for rival in rivals if best.pixels_from(rival.b_T_a) > _DISTINCT_PX]
    is_clear = all(best.area_gained_over(other) >= _DECISIVE * other.area_gained_over(best) for other in others)
    return best if is_clear else None
