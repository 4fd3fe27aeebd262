"""Leaving out the findings that only follow from another one, so that a report names each mistake once."""

from collections.abc import Callable, Sequence

from bopkit.checks import meshes
from bopkit.checks.findings import Finding
from bopkit.checks.poses.run import PoseReport

_IMPLAUSIBLE = ("translation-units", "behind-camera", "mesh-units")
_MISFITS = ("poses-miss-masks", "poses-miss-depth", "poses-miss-edges", "stray-pose", "nothing-in-view")
_OF_WRONG_POSES = (*_IMPLAUSIBLE, "image-size", "stale-labels", "scaled-rotation", "cameras-disagree", "pose-jump")
_OF_WRONG_MASKS = ("empty-mask", "overlapping-masks")  # which were rendered from wrong poses
_WRONG_GT_INFO = ("label-order", "frame-offset", "stale-gt-info")

# Codes, and whether a finding with one of them has a cause that is reported anyway.
_Rule = tuple[Sequence[str], Callable[[Finding], bool]]


def without_symptoms(earlier: list[Finding], poses: PoseReport, objects: list[meshes.CheckedObject]) -> list[Finding]:
    """Join the findings of the checks that do not render, of the meshes and of the poses."""

    def is_named(found: Finding) -> bool:
        return poses.explains(found.path)

    misdescribed = {model.path for model in objects if model.has_wrong_info}  # so its stated size says nothing
    shown = {frame for found in poses.findings if found.code in _MISFITS for frame in found.pictures}
    doubts_gt_info = any(found.code in _WRONG_GT_INFO for found in poses.findings)
    kept = _unexplained(
        earlier,
        (_OF_WRONG_POSES, is_named),
        (["mesh-units"], lambda found: found.path in misdescribed),
        (["target-count"], lambda _: doubts_gt_info),
        (["pose-jump"], lambda found: shown.issuperset(found.pictures)),
    ) + meshes.conclude(objects, poses.explained)
    has_cause = any(found.code in (*_IMPLAUSIBLE, "duplicate-mesh") for found in kept)
    return kept + _unexplained(poses.findings, (_MISFITS, lambda _: has_cause), (_OF_WRONG_MASKS, is_named))


def _unexplained(findings: list[Finding], *rules: _Rule) -> list[Finding]:
    return [found for found in findings if not any(found.code in codes and holds(found) for codes, holds in rules)]
