"""A second look at what a click found, for when no person chooses among its proposals.

One frame often lets a half turn pass, or a smaller mesh on a part of a larger object. The other frames and the other
meshes tell more.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bopkit.geometry.arrays import Floats
from bopkit.geometry.poses import invert
from bopkit.labelling.identity import share_a_place
from bopkit.labelling.session import LabelSession, Pixel
from bopkit.labelling.state import InstanceState
from bopkit.labelling.take import OpenTake
from bopkit.registration.fit import fit_of, scores_of, tolerance_for
from bopkit.registration.icp import DepthViews, align
from bopkit.registration.model import far_apart
from bopkit.registration.search import Proposal
from bopkit.registration.search.colour import is_painted_evenly

_WHOLE = 0.95  # of the clicked surface; a model that explains as much is not suspected of being another object's
_MOST_RIVALS, _MORE_EVIDENCE = 8, 1.3
_VIEWS, _LEAST_VIEWS, _POINTS = 12, 3, 1500
_POOR_QUALITY, _WORSE_ELSEWHERE = 0.45, 0.8
_LEAST_GAIN, _LEAST_GAIN_OVER_COLOUR = 0.003, 0.04  # of the score


class SecondLook(NamedTuple):
    is_contradicted: bool = False  # the mesh fits the clicked frame only
    model_T_better: Floats | None = None  # leads to the proposal that fits the other frames better than the first


def better_object(
    session: LabelSession, sequence: str, stem: str, obj_id: int, click_px: Pixel, found: Proposal
) -> str | None:
    """Name another object whose mesh explains more at a click, and fits it more closely too."""
    if found.explained_share >= _WHOLE:
        return None
    sizes = {other: model.mesh.length_mm for other, model in session.objects.items() if not model.is_transparent}
    own_mm = sizes.pop(obj_id)
    for other in sorted(sizes, key=lambda other: abs(sizes[other] - own_mm))[:_MOST_RIVALS]:
        for rival in session.propose(sequence, stem, other, click_px, 1):
            is_closer = rival.fit.verdict == "good" and rival.fit.quality > found.fit.quality
            if is_closer and rival.evidence_mm2 > _MORE_EVIDENCE * found.evidence_mm2:
                return session.objects[other].name
    return None


def second_look(take: OpenTake, instance: InstanceState, stem: str, proposals: Sequence[Proposal]) -> SecondLook:
    """Hold the proposals of a click against other frames, through which the first of them has been carried."""
    model, (first, *others) = take.objects.prepared(take.objects.index.names[instance.obj_id]), proposals
    rivals = [
        other.cam_T_model
        for other in others
        if other.fit.verdict == "good" and share_a_place(model, first.cam_T_model, other.cam_T_model)
    ]
    is_suspect, views = first.explained_share < _WHOLE, _other_views(instance, stem)
    if len(views) < _LEAST_VIEWS or not (rivals or is_suspect):
        return SecondLook()
    turns = invert(first.cam_T_model) @ np.array([first.cam_T_model, *rivals])
    qualities, scores = [], []
    for pose, image in zip(views.values(), take.images(list(views), False), strict=True):
        tolerance_mm = tolerance_for(model, image, pose)
        poses = align(model, DepthViews.single(image), pose @ turns, tolerance_mm)
        qualities.append(fit_of(model, image, pose, tolerance_mm).quality)
        scores.append(scores_of(model, image, poses, tolerance_mm, _POINTS))
    gains = np.array(scores) - np.array(scores)[:, :1]
    sure_gains = gains.mean(axis=0) - gains.std(axis=0, ddof=1) / len(gains) ** 0.5
    has_colour = model.colours is not None and not is_painted_evenly(model.colours)
    best = int(sure_gains.argmax())
    if best and gains[:, best].mean() > (_LEAST_GAIN_OVER_COLOUR if has_colour else _LEAST_GAIN):
        return SecondLook(model_T_better=turns[best])
    is_poor = np.median(qualities) < min(_POOR_QUALITY, _WORSE_ELSEWHERE * first.fit.quality)
    return SecondLook(is_contradicted=bool(is_suspect and is_poor))


def _other_views(instance: InstanceState, stem: str) -> dict[str, Floats]:
    """Choose frames in which the instance is seen from different sides, and at different times."""
    poses = {
        other: pose
        for other, (pose, verdict, _) in instance.frames.items()
        if pose is not None and verdict == "good" and other != stem
    }
    stems, forwards = list(poses), np.reshape([pose[2, :3] for pose in poses.values()], (-1, 3))
    rows = far_apart(np.column_stack([forwards, np.linspace(0, 0.5, len(stems))]), _VIEWS)
    return {stems[row]: poses[stems[row]] for row in sorted(rows)}
