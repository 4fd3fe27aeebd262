"""The search as a whole: many rough poses are improved and sifted, until a few distinct ones are left."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial import KDTree

from bopkit.errors import BopkitError
from bopkit.geometry.arrays import Floats, Ints
from bopkit.registration.fit import PoseFit, fit_of, scores_of, tolerance_for
from bopkit.registration.flips import shape_turns
from bopkit.registration.icp import DepthViews, align, snap_to_depth
from bopkit.registration.model import SAME_POSE, PreparedModel
from bopkit.registration.rgbd import RgbdImage
from bopkit.registration.search.colour import foreign_pixels, is_painted_evenly, likeness, log_colours, outline_contrast
from bopkit.registration.search.evidence import evidence_for
from bopkit.registration.search.starts import Anchors, rough_poses
from bopkit.registration.search.surroundings import Placed, Surroundings, surroundings_of

_ROUGH, _ALIGNED, _TURNED, _POLISHED, _SPARE = 2500, 70, 2, 8, 1  # how many poses each stage takes
_COLOUR_GAIN = 0.6  # by how much matching colours raise a score. Unlike ones never lower it.
_NEAR_EQUAL = 0.06  # the share of the best score within which finer detail decides
_PLAUSIBLE = 0.6  # the share of the best score from which a pose is worth the last, slow fit
_CACHED_MODELS = 16


@dataclass(frozen=True, slots=True)
class Proposal:
    """A 4x4 pose in millimetres, and how well it agrees with the depth."""

    cam_T_model: Floats
    fit: PoseFit
    explained_share: float  # of the surface that runs on from the click
    evidence_mm2: float  # the area that it explains, less what speaks against it, by which models can be compared


def propose(
    model: PreparedModel,
    image: RgbdImage,
    click_px: ArrayLike,
    count: int = 3,
    placed: Placed = (),
) -> list[Proposal]:
    """Find up to `count` distinct poses that put a model under the pixel (x, y), the best first.

    `placed` has the model and cam_T_model of each instance that is there already, whose surface is then not explained
    twice. If the click is on nothing like the model, the list is empty or no fit in it is good.
    """
    around = surroundings_of(image, _checked_click(image, click_px), model.diameter_mm, placed)
    if around is None:
        return []
    search = _ClickSearch(model, image, around)
    proposals: list[Proposal] = []
    taken = [cam_T_other for other, cam_T_other in placed if other is model]
    poses, merits = search.finalists(search.candidates(count + _SPARE), count + _SPARE)
    for rough, merit in zip(poses, merits, strict=True):
        if len(proposals) < count and _is_new(model, rough, taken):
            pose = search.snapped(rough) if merit >= _PLAUSIBLE * merits[0] else rough
            if _is_new(model, pose, taken):
                taken.append(pose)
                proposals.append(search.judged(pose))
    return proposals


class _ClickSearch:
    def __init__(self, model: PreparedModel, image: RgbdImage, around: Surroundings) -> None:
        self._colours = None  # of the model and of the surroundings
        if model.colours is not None and around.image.rgb is not None and not is_painted_evenly(model.colours):
            self._colours = log_colours(model.colours), log_colours(around.image.rgb)
            around = around.without(foreign_pixels(*self._colours, around.paths < 0.08))
        self._model, self._image, self._around = model, image, around
        self._cleared = around.cleared(image)

    def candidates(self, count: int) -> Floats:
        """Search the small image, and return (N, 4, 4) poses, the best first."""
        model, tolerance_mm, small = self._model, self._around.tolerance_mm, DepthViews.single(self._around.foreground)
        reaches_mm = max(0.08 * model.diameter_mm, 2 * tolerance_mm), 1.5 * tolerance_mm
        poses = _distinct(model, rough_poses(_anchors(model), self._around, _ROUGH), 0.09, _ALIGNED)
        poses = self._ranked(align(model, small, poses, reaches_mm, steps=4, points=150), is_rough=True)
        # Depth hardly tells these from the best poses, so the rough search may have passed over the right one.
        turns = _distinct(model, poses, SAME_POSE, _TURNED)[:, None] @ shape_turns(model)
        turned = _distinct(model, turns.reshape(-1, 4, 4), 0.015, 3 * _ALIGNED)
        turned = align(model, small, turned, reaches_mm, steps=4, points=150)
        poses = np.concatenate([_distinct(model, poses, 0.05, 2 * _POLISHED), turned])
        poses = self._ranked(poses, is_rough=self._colours is None)
        poses = np.concatenate([poses[:2], _distinct(model, poses, SAME_POSE, max(_POLISHED, count))[1:]])
        polished = align(model, small, poses, (1.5 * tolerance_mm, tolerance_mm), steps=5, points=400)
        return self._ranked(np.concatenate([polished, poses[:1]]))

    def finalists(self, candidates: Floats, count: int) -> tuple[Floats, Floats]:
        """Fit the first few that differ to the whole image, whose finer detail decides between near equals."""
        model, image, tolerance_mm = self._model, self._cleared, self._around.tolerance_mm
        if not len(poses := _distinct(model, candidates, SAME_POSE, count)):
            return poses, np.zeros(0)
        fitted = align(model, DepthViews.single(image), poses, tolerance_mm, steps=8, points=1500)
        poses, merits = self._unless_worse(poses, fitted, 0.9)
        if (is_rival := merits > (1 - _NEAR_EQUAL) * merits.max()).sum() > 1:
            details = scores_of(model, image, poses[is_rival], tolerance_for(model, image, poses[0]), 3000).clip(0.01)
            if image.rgb is not None:
                patches = (model.rendered(pose, image.camera) for pose in poses[is_rival])
                details *= np.sqrt([1 + outline_contrast(patch, image.rgb) for patch in patches])
            merits[is_rival] *= details / details.min()
        return poses[_best_first(merits)], merits[_best_first(merits)]

    def snapped(self, cam_T_model: Floats) -> Floats:
        """Fit a pose to the colour image's outline too, unless that leads away from what was clicked."""
        snapped = snap_to_depth(self._model, self._cleared, cam_T_model)
        return self._unless_worse(cam_T_model[None], snapped[None], _PLAUSIBLE)[0].reshape(4, 4)

    def judged(self, cam_T_model: Floats) -> Proposal:
        around, fit = self._around, fit_of(self._model, self._image, cam_T_model)
        evidence = evidence_for(self._model, cam_T_model, around)
        if fit.verdict == "good" and not evidence.is_convincing:
            fit = replace(fit, verdict="doubtful")
        pixel_mm = float(around.points_mm[around.clicked][2]) / around.image.camera.fx
        return Proposal(cam_T_model, fit, evidence.explained_share(around), evidence.score * pixel_mm**2)

    def _unless_worse(self, poses: Floats, fitted: Floats, least_share: float) -> tuple[Floats, Floats]:
        """Take each fitted pose that keeps a share of its merit, since ICP also slides onto tables and neighbours."""
        before, after = self._merits(np.concatenate([poses, fitted])).reshape(2, -1)
        is_kept = after >= least_share * before
        return np.where(is_kept[:, None, None], fitted, poses), np.where(is_kept, after, before)

    def _ranked(self, poses: Floats, is_rough: bool = False) -> Floats:
        return poses[_best_first(self._merits(poses, is_rough))]

    def _merits(self, poses: Floats, is_rough: bool = False) -> Floats:
        """Weigh poses by depth and colour. One that has drifted away from the click gets minus infinity."""
        found = [evidence_for(self._model, pose, self._around, 2 if is_rough else 1) for pose in poses]
        merits = np.array([evidence.score if evidence.has_click else -np.inf for evidence in found])
        if not is_rough and self._colours is not None:
            ours, theirs = self._colours
            for index in np.flatnonzero(merits * (1 + _COLOUR_GAIN) > merits.max(initial=0)):
                merits[index] *= 1 + _COLOUR_GAIN * likeness(ours, found[index].samples, theirs, self._around.normals)
        return merits


def _best_first(merits: Floats) -> Ints:
    return np.argsort(-merits)[: np.isfinite(merits).sum()]


def _is_new(model: PreparedModel, pose: Floats, others: Sequence[Floats]) -> bool:
    return not any(model.is_same_pose(pose, other) for other in others)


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


@lru_cache(_CACHED_MODELS)
def _twin_moments(model: PreparedModel) -> Floats:
    """Return the spread and the centre of the samples, in diameters, as (S, 4, 4) under the model's symmetries."""
    variances, axes = np.linalg.eigh(np.cov(model.samples.points_mm.T))
    moments = np.block([[axes * np.sqrt(variances.clip(0)), model.samples.centre_mm[:, None]], [np.eye(4)[3]]])
    # Some of the turns about an axis are enough. An odd step keeps those that follow a discrete symmetry.
    twins: Floats = model.symmetries[:: 1 + len(model.symmetries) // 150 * 2] @ moments / model.diameter_mm
    return twins


def _distinct(model: PreparedModel, poses: Floats, apart: float, count: int) -> Floats:
    """Keep the first poses whose points are, as a root mean square in diameters, `apart` from all kept before."""
    twins = _twin_moments(model)
    places = (poses @ twins[0])[:, :3].reshape(-1, 12)  # whose distances are those root mean squares
    tree, is_left, kept = KDTree(places, balanced_tree=False), np.ones(len(poses), bool), list[int]()
    while is_left.any() and len(kept) < count:
        kept.append(int(is_left.argmax()))
        for near in tree.query_ball_point((poses[kept[-1]] @ twins)[:, :3].reshape(-1, 12), apart):
            is_left[near] = False
    return poses[kept]
