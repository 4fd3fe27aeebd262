"""Deciding, frame by frame, where a moving object is, or that this cannot be told."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from bopkit.geometry.arrays import Floats, Ints
from bopkit.geometry.poses import angle_between_deg, invert
from bopkit.registration.anchors import NO_ANCHORS, outline_anchors, texture_anchors
from bopkit.registration.fit import PoseFit, compare_with_depth, fit_of, scores_of, tolerance_for
from bopkit.registration.flips import SAME_POSE, flips
from bopkit.registration.freedom import WEAK_SENSITIVITY, is_own_motion, unseen_motions
from bopkit.registration.icp import DepthViews, align, made_rigid, narrowing, weakest_motions
from bopkit.registration.model import PreparedModel
from bopkit.registration.projective import AGREES
from bopkit.registration.rgbd import RgbdImage
from bopkit.registration.tracking.memory import ColourMemory
from bopkit.registration.tracking.recovery import poses_nearby, without

_POINTS = 400
# In diameters: a step that needs no second look, and how far the object may have gone, at once and in each lost frame.
_SMALL_STEP, _FARTHEST, _FARTHEST_PER_FRAME = 0.25, 1.5, 0.5
_SMALL_TURN_DEG, _MOST_TURN_DEG = 20.0, 60.0
_SHORT_GAP, _LONG_GAP, _SEARCH_EVERY = 8, 30, 4  # frames; after a long gap, not each one is searched
# Shares of the quality that the track has had: a fit that needs no second look, and the worst that counts.
_AS_USUAL, _LEAST_QUALITY = 0.85, 0.7
_LEAST_VISIBLE_ANEW = 0.45
_AS_GOOD = 0.85  # of a pose's score, which makes another a rival
_FORGETTING = 0.3


class TrackedPose(NamedTuple):
    cam_T_model: Floats | None  # None where the track is lost or doubtful
    fit: PoseFit  # of that pose, or else of the best guess, which may look good


class _Sighting(NamedTuple):
    """A pose in an image, with all that is known of it."""

    image: RgbdImage
    pose: Floats
    tolerance_mm: float
    fit: PoseFit
    shown: Ints  # the samples that face the camera and agree with the depth
    is_weak: bool  # in that some motion hardly changes the depth or the outline
    is_held: bool  # in that every motion shows, unless it maps the whole model onto itself

    @property
    def quality(self) -> float:
        """The score that it would have if nothing were hidden."""
        return self.fit.score / max(self.fit.visible, 1e-9)


class ObjectTracker:
    """Follows one object from its pose in a key frame. Several trackers can be given the same images.

    A pose is given only if it fits about as well as those before it, if what is visible holds it in place, and if it
    can be nothing but the same object, the same way round. The images' colours are used if they have any.
    """

    def __init__(self, model: PreparedModel, key_image: RgbdImage, cam_T_model: Floats) -> None:
        self._model, self._memory, pose = model, ColourMemory(model), made_rigid(cam_T_model)
        tolerance_mm = tolerance_for(model, key_image, pose)
        self._last = self._judged(key_image, pose, tolerance_mm, NO_ANCHORS, NO_ANCHORS)
        self._memory.learn(key_image, pose, self._last.shown)
        self._usual_quality = self._polished(key_image, pose, tolerance_mm).quality
        self._step_before: Floats = np.eye(4)  # in the model's frame
        self._gap = 0  # frames since the last one with a pose

    def step(self, image: RgbdImage) -> TrackedPose:
        """Find the object in the next image, which may be the one before in time."""
        guess = self._followed(image)
        found = guess if self._goes_on(guess) else self._recovered(guess)
        if found is None:
            self._gap += 1
            return TrackedPose(None, guess.fit)
        self._step_before = np.eye(4) if self._gap else invert(self._last.pose) @ found.pose
        self._usual_quality += _FORGETTING * (found.quality - self._usual_quality)
        self._memory.learn(image, found.pose, found.shown)
        self._last, self._gap = found, 0
        return TrackedPose(found.pose, found.fit)

    def _followed(self, image: RgbdImage) -> _Sighting:
        """Fit the model from where it was, and from where its motion leads."""
        model, last, views = self._model, self._last, DepthViews.single(image)
        tolerance_mm, texture = tolerance_for(model, image, last.pose), NO_ANCHORS
        if last.is_weak and not self._gap:
            texture = texture_anchors(last.image, last.pose, model.samples.points_mm[last.shown], image)
        starts, reaches_mm = np.array([last.pose, last.pose @ self._step_before]), narrowing(model, tolerance_mm)
        # Nothing would stop a motion that does not show, so a weak pose is not made to go on moving.
        poses = np.concatenate(
            [
                align(model, views, starts[:1], reaches_mm[2:], points=_POINTS // 2, anchors=texture),
                align(model, views, starts[: 2 - last.is_weak], reaches_mm, points=_POINTS // 2, anchors=texture),
            ]
        )
        best = poses[scores_of(model, image, poses, tolerance_mm, _POINTS).argmax()]
        return self._polished(image, best, tolerance_mm, texture)

    def _polished(self, image: RgbdImage, pose: Floats, tolerance_mm: float, texture: Floats = NO_ANCHORS) -> _Sighting:
        outline = outline_anchors(self._model, image, pose, tolerance_mm)
        anchors = np.vstack([outline, texture])
        pose = align(self._model, DepthViews.single(image), pose, tolerance_mm, points=2 * _POINTS, anchors=anchors)
        return self._judged(image, pose, tolerance_mm, outline, anchors)

    def _judged(
        self, image: RgbdImage, pose: Floats, tolerance_mm: float, outline: Floats, anchors: Floats
    ) -> _Sighting:
        model, views = self._model, DepthViews.single(image)
        compared = compare_with_depth(model, image, pose, tolerance_mm)
        shown = compared.indices[(compared.findings == AGREES) & (compared.areas > 0.5)]
        is_weak = bool(weakest_motions(model, views, pose, tolerance_mm, outline)[1][0] < WEAK_SENSITIVITY)
        unseen = unseen_motions(model, [(image, np.eye(4))], pose, tolerance_mm, anchors) if is_weak else []
        is_held = all(is_own_motion(model, motion) for _, motion in unseen)
        return _Sighting(image, pose, tolerance_mm, compared.fit(tolerance_mm), shown, is_weak, is_held)

    def _fits(self, found: _Sighting, least_quality: float) -> bool:
        return found.fit.verdict == "good" and found.is_held and found.quality >= least_quality * self._usual_quality

    def _goes_on(self, found: _Sighting) -> bool:
        """Tell whether a pose plainly continues the track, or is where the object stood before it was hidden."""
        model, last = self._model, self._last.pose
        if not self._fits(found, _AS_USUAL):
            return False
        if self._gap:
            is_still = model.distance_mm(found.pose, last) < SAME_POSE * model.diameter_mm
            return is_still and self._memory.recognises(found.image, found.pose, found.shown) is not False
        step_mm = min(model.distance_mm(found.pose, expected) for expected in (last, last @ self._step_before))
        return step_mm < _SMALL_STEP * model.diameter_mm

    def _recovered(self, guess: _Sighting) -> _Sighting | None:
        """Search for the object, and return it if there is exactly one pose that it can have."""
        model, image, tolerance_mm = self._model, guess.image, guess.tolerance_mm
        if self._gap > _LONG_GAP and self._gap % _SEARCH_EVERY:
            return None
        within_mm = (_FARTHEST + _FARTHEST_PER_FRAME * self._gap) * model.diameter_mm
        poses = poses_nearby(model, image, self._last.pose, within_mm, tolerance_mm)
        good = (pose for pose in poses if fit_of(model, image, pose, tolerance_mm).verdict == "good")
        found = [guess, *(self._polished(image, pose, tolerance_for(model, image, pose)) for pose in good)]
        found = sorted(filter(self._may_be_it, found), key=lambda sighting: -sighting.fit.score)
        if not found:
            return None
        best, *others = found
        rivals = (other for other in others if other.fit.score > _AS_GOOD * best.fit.score)
        if any(model.distance_mm(best.pose, rival.pose) > SAME_POSE * model.diameter_mm for rival in rivals):
            return None
        return best if self._is_the_same_way_round(best) else None

    def _may_be_it(self, found: _Sighting) -> bool:
        model, last = self._model, self._last
        is_near = model.distance_mm(found.pose, last.pose) < _SMALL_STEP * model.diameter_mm
        if is_near and not self._gap:
            return self._fits(found, _LEAST_QUALITY)
        return (
            self._fits(found, _LEAST_QUALITY if self._gap < _SHORT_GAP else _AS_USUAL)
            and found.fit.visible > _LEAST_VISIBLE_ANEW
            and angle_between_deg(found.pose, last.pose) < _MOST_TURN_DEG
            and self._memory.recognises(found.image, found.pose, found.shown) is not False
            and (is_near or not self._is_another_copy(found))
        )

    def _is_another_copy(self, found: _Sighting) -> bool:
        """Tell whether something else of this shape was about as near to a pose, when the object was last seen."""
        model, last, centre_mm = self._model, self._last, self._model.centre_in(found.pose)
        within_mm = 2 * float(np.linalg.norm(centre_mm - model.centre_in(last.pose)))
        others = without(model, last.image, last.pose, last.tolerance_mm)
        for pose in poses_nearby(model, others, found.pose, within_mm, found.tolerance_mm):
            fit = fit_of(model, others, pose, found.tolerance_mm)
            is_alike = fit.verdict == "good" and fit.score > _AS_USUAL * found.quality * fit.visible
            if is_alike and np.linalg.norm(model.centre_in(pose) - centre_mm) < within_mm:
                return True
        return False

    def _is_the_same_way_round(self, found: _Sighting) -> bool:
        """Tell whether the object can not have made a half turn unseen: for lack of time, or by its looks."""
        model, image, tolerance_mm = self._model, found.image, found.tolerance_mm
        is_steady = angle_between_deg(found.pose, self._last.pose) < _SMALL_TURN_DEG
        if self._gap < (_LONG_GAP if is_steady else _SHORT_GAP):
            return True
        turned = np.reshape(flips(model, found.pose), (-1, 4, 4))
        turned = align(model, DepthViews.single(image), turned, narrowing(model, tolerance_mm), points=_POINTS)
        scores = scores_of(model, image, turned, tolerance_mm, 2 * _POINTS)
        if (scores < _AS_GOOD * found.fit.score).all():
            return True
        return bool(
            (scores < found.fit.score / _AS_GOOD).all() and self._memory.recognises(image, found.pose, found.shown)
        )


def track(
    model: PreparedModel, key_image: RgbdImage, cam_T_model: Floats, images: Iterable[RgbdImage]
) -> Iterator[TrackedPose]:
    """Yield a result for each of the images that follow a key frame, or that lead away from it backwards."""
    return map(ObjectTracker(model, key_image, cam_T_model).step, images)
