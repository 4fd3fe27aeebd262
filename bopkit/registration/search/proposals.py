"""The search as a whole: many rough poses are improved and sifted, until a few distinct ones are left."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike

from bopkit.errors import BopkitError
from bopkit.geometry.arrays import Floats
from bopkit.registration.fit import PoseFit, fit_of
from bopkit.registration.flips import SAME_POSE, shape_turns
from bopkit.registration.icp import DepthViews, align
from bopkit.registration.model import PreparedModel
from bopkit.registration.rgbd import RgbdImage
from bopkit.registration.search.colour import is_plain, likeness, log_colours
from bopkit.registration.search.evidence import evidence_for
from bopkit.registration.search.starts import Anchors, rough_poses
from bopkit.registration.search.surroundings import Surroundings, surroundings_of

_ROUGH, _ALIGNED, _TURNED, _POLISHED = 4000, 200, 4, 24  # how many poses each stage takes
_COLOUR_GAIN = 0.6  # by how much matching colours raise a score. Unlike ones never lower it.
_MOST_EDGELESS = 0.5
_CACHED_MODELS = 16


@dataclass(frozen=True, slots=True)
class Proposal:
    """A 4x4 pose in millimetres, and how well it agrees with the depth."""

    cam_T_model: Floats
    fit: PoseFit


def propose(
    model: PreparedModel,
    image: RgbdImage,
    click_px: ArrayLike,
    count: int = 3,
    placed: Sequence[tuple[PreparedModel, Floats]] = (),
) -> list[Proposal]:
    """Find up to `count` distinct poses that put a model under the pixel (x, y), the best first.

    `placed` has the model and cam_T_model of each instance that is there already, whose surface is then not explained
    twice. If the click is on nothing like the model, the list is empty or no fit in it is good.
    """
    meshes = [(other.mesh, cam_T_other) for other, cam_T_other in placed]
    around = surroundings_of(image, _checked_click(image, click_px), model.diameter_mm, meshes)
    if around is None:
        return []
    tolerance_mm, small = around.tolerance_mm, DepthViews.single(around.foreground)
    reaches_mm = max(0.08 * model.diameter_mm, 2 * tolerance_mm), 1.5 * tolerance_mm

    poses = _distinct(model, rough_poses(_anchors(model), around, _ROUGH), 0.09, _ALIGNED)
    poses = _ranked(model, around, align(model, small, poses, reaches_mm, steps=4, points=200))
    # Depth hardly tells these from the best poses, so the rough search may have passed over the right one.
    turned = (_distinct(model, poses, SAME_POSE, _TURNED)[:, None] @ shape_turns(model)).reshape(-1, 4, 4)
    turned = align(model, small, _distinct(model, turned, 0.015, _ALIGNED), reaches_mm, steps=4, points=200)
    poses = _ranked(model, around, np.concatenate([poses[: 2 * _POLISHED], turned]), with_colour=True)
    poses = _distinct(model, poses, 0.02, max(_POLISHED, 2 * count))
    poses = align(model, small, poses, (1.5 * tolerance_mm, tolerance_mm), steps=8, points=800)

    proposals: list[Proposal] = []
    taken, whole = [cam_T_other for other, cam_T_other in placed if other is model], DepthViews.single(image)
    for rough in _ranked(model, around, poses, with_colour=True):
        if len(proposals) >= count:
            break
        pose = align(model, whole, rough, tolerance_mm, steps=8, points=1500)
        if all(model.distance_mm(pose, other) > SAME_POSE * model.diameter_mm for other in taken):
            taken.append(pose)
            proposals.append(Proposal(pose, _fit(model, image, around, pose)))
    return proposals


def _checked_click(image: RgbdImage, click_px: ArrayLike) -> Floats:
    if image.depth_mm is None:
        raise BopkitError("this frame has no depth, which a click needs", "Pick four or more point pairs instead.")
    click, last = np.asarray(click_px, float), np.array([image.camera.width, image.camera.height]) - 1
    if click.shape != (2,) or not ((click >= -0.5) & (click <= last + 1)).all():
        cause = f"the click {click.tolist()} is not in the image of {image.camera.width}x{image.camera.height} pixels"
        raise BopkitError(cause, "Give x and y in pixels from its top left corner.")
    inside: Floats = click.clip(0, last)
    return inside


@lru_cache(_CACHED_MODELS)
def _anchors(model: PreparedModel) -> Anchors:
    return Anchors.of(model.samples.points_mm, model.samples.normals, model.diameter_mm)


def _distinct(model: PreparedModel, poses: Floats, apart: float, count: int) -> Floats:
    """Keep the first poses whose points are, as a root mean square in diameters, `apart` from all kept before."""
    variances, axes = np.linalg.eigh(np.cov(model.samples.points_mm.T))
    moments = np.block([[axes * np.sqrt(variances.clip(0)), model.samples.centre_mm[:, None]], [np.eye(4)[3]]])
    twins = model.symmetries[:: 1 + len(model.symmetries) // 150 * 2] @ moments / model.diameter_mm
    places = (poses @ twins[0])[:, :3].reshape(-1, 12)  # whose distances are those root mean squares
    left, kept = np.arange(len(poses)), list[int]()
    while len(left) and len(kept) < count:
        kept.append(left[0])
        same, others = (poses[left[0]] @ twins)[:, :3].reshape(-1, 12), places[left]
        squares = (np.square(same).sum(axis=1) - 2 * others @ same.T).min(axis=1) + np.square(others).sum(axis=1)
        left = left[squares > apart**2]
    return poses[kept]


def _ranked(model: PreparedModel, around: Surroundings, poses: Floats, with_colour: bool = False) -> Floats:
    """Sort poses by their evidence, and drop those that have drifted away from the click."""
    found = [evidence_for(model, pose, around) for pose in poses]
    scores = np.array([evidence.score if evidence.has_click else -np.inf for evidence in found])
    if with_colour and model.colours is not None and around.image.rgb is not None:
        ours, theirs = log_colours(model.colours), log_colours(around.image.rgb)
        if not is_plain(ours):
            for index in np.flatnonzero(scores * (1 + _COLOUR_GAIN) > scores.max(initial=0) / 1.2):
                scores[index] *= 1 + _COLOUR_GAIN * likeness(ours, found[index].samples, theirs, around.normals)
    return poses[np.argsort(-scores)[: np.isfinite(scores).sum()]]


def _fit(model: PreparedModel, image: RgbdImage, around: Surroundings, cam_T_model: Floats) -> PoseFit:
    fit, evidence = fit_of(model, image, cam_T_model), evidence_for(model, cam_T_model, around)
    is_borne_out = evidence.score > 0 and evidence.edgeless_share <= _MOST_EDGELESS
    return replace(fit, verdict="doubtful") if fit.verdict == "good" and not is_borne_out else fit
