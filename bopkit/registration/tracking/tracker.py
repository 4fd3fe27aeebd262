"""Deciding, frame by frame, where a moving object is, or that this cannot be told."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from bopkit.geometry.arrays import Floats
from bopkit.geometry.poses import angle_between_deg, invert, rigid
from bopkit.registration.fit import PoseFit, fit_of, scores_of, tolerance_for
from bopkit.registration.flips import flips
from bopkit.registration.icp import DepthViews, align, made_rigid, narrowing
from bopkit.registration.model import SAME_POSE, PreparedModel
from bopkit.registration.motions import back_along, own_motions
from bopkit.registration.rgbd import RgbdImage
from bopkit.registration.tracking.finishing import JudgedPose, finished
from bopkit.registration.tracking.memory import ColourMemory
from bopkit.registration.tracking.recovery import poses_nearby, without

_POINTS = 200
# In diameters: a step that needs no second look, and how far the object may have gone, at once and in each lost frame.
_SMALL_STEP, _FARTHEST, _FARTHEST_PER_FRAME = 0.25, 1.5, 0.5
_COPIES_WITHIN = 4.0
_MOST_TURN_DEG = 60.0
_SHORT_GAP, _LONG_GAP, _SEARCH_EVERY = 5, 30, 4  # frames; after a long gap, not each one is searched
# Shares of the quality that the track has had: a fit that needs no second look, and the worst that counts.
_AS_USUAL, _LEAST_QUALITY = 0.85, 0.7
_AS_GOOD = 0.85  # of a pose's score, which makes another a rival
_LEAST_VISIBLE_ANEW, _COVERED = 0.45, 0.3  # shares of the model
_LEAST_SHOWN = 40  # samples; a plate that is seen on edge fits anywhere
_FORGETTING = 0.3


class TrackedPose(NamedTuple):
    cam_T_model: Floats | None  # None where the track is lost or doubtful
    fit: PoseFit  # of that pose, or else of the best guess, which may look good


class ObjectTracker:
    """Follows one object from its pose in a key frame. Several trackers can be given the same images.

    A pose is given only if it fits about as well as those before it, if what is visible holds it in place, and if it
    can be nothing but the same object, the same way round. The images' colours are used if they have any.
    """

    def __init__(self, model: PreparedModel, key_image: RgbdImage, cam_T_model: Floats) -> None:
        self._model, self._memory, pose = model, ColourMemory(model), made_rigid(cam_T_model)
        self._last = JudgedPose.of(model, key_image, pose, tolerance_for(model, key_image, pose))
        self._usual_quality = self._finished(key_image, pose, self._last.tolerance_mm).fit.quality
        self._memory.learn(key_image, pose, self._last.shown)
        self._step_before: Floats = np.eye(4)  # in the model's frame
        self._copies: list[Floats] | None = None  # the poses of lookalikes in the last image, once they are needed
        self._gap = 0  # frames since the last one with a pose
        self._away = 0  # those of them in which nothing covered its place

    def step(self, image: RgbdImage) -> TrackedPose:
        """Find the object in the next image, which may be the one before in time."""
        guess = self._followed(image)
        found = guess if self._goes_on(guess) else self._recovered(guess)
        if found is None:
            self._gap += 1
            self._away += JudgedPose.of(self._model, image, self._last.pose, guess.tolerance_mm).hidden < _COVERED
            return TrackedPose(None, guess.fit)
        self._step_before = np.eye(4) if self._gap else invert(self._last.pose) @ found.pose
        self._usual_quality += _FORGETTING * (found.fit.quality - self._usual_quality)
        self._memory.learn(image, found.pose, found.shown)
        self._last, self._copies, self._gap, self._away = found, None, 0, 0
        return TrackedPose(found.pose, found.fit)

    def _followed(self, image: RgbdImage) -> JudgedPose:
        """Fit the model from where it was, and from where its motion leads."""
        model, last, views = self._model, self._last.pose, DepthViews.single(image)
        tolerance_mm = tolerance_for(model, image, last)
        staying = align(model, views, last[None], tolerance_mm, points=_POINTS)
        starts = np.array([last, last @ self._step_before])
        poses = np.concatenate([staying, align(model, views, starts, narrowing(model, tolerance_mm), points=_POINTS)])
        best = poses[scores_of(model, image, poses, tolerance_mm, 2 * _POINTS).argmax()]
        return self._finished(image, best, tolerance_mm)

    def _finished(self, image: RgbdImage, pose: Floats, tolerance_mm: float) -> JudgedPose:
        pose = back_along(self._model, pose, own_motions(self._model), self._last.pose)
        return finished(self._model, self._memory, image, pose, tolerance_mm)

    def _fits(self, found: JudgedPose, least_quality: float) -> bool:
        return found.fit.verdict == "good" and found.fit.quality >= least_quality * self._usual_quality

    def _is_within(self, diameters: float, first: Floats, second: Floats) -> bool:
        return self._model.distance_mm(first, second) < diameters * self._model.diameter_mm

    def _goes_on(self, found: JudgedPose) -> bool:
        """Tell whether a pose plainly continues the track, or is where the object stood before it was hidden."""
        last = self._last.pose
        if not (found.is_held and self._fits(found, _AS_USUAL)):
            return False
        if self._gap:
            return self._model.is_same_pose(found.pose, last) and self._may_be_it(found) and self._is_unturned(found)
        return any(self._is_within(_SMALL_STEP, found.pose, pose) for pose in (last, last @ self._step_before))

    def _recovered(self, guess: JudgedPose) -> JudgedPose | None:
        """Search for the object, and return it if there is exactly one pose that it can have."""
        model, image = self._model, guess.image
        if self._gap > _LONG_GAP and self._gap % _SEARCH_EVERY:
            return None
        within_mm = (_FARTHEST + _FARTHEST_PER_FRAME * self._gap) * model.diameter_mm
        poses = poses_nearby(model, image, self._last.pose, within_mm, guess.tolerance_mm)
        good = (pose for pose in poses if fit_of(model, image, pose, guess.tolerance_mm).verdict == "good")
        found = [guess, *(self._finished(image, pose, tolerance_for(model, image, pose)) for pose in good)]
        found = sorted(filter(self._may_be_it, found), key=lambda one: -one.fit.score)
        if not found:
            return None
        best, *others = found
        rivals = (other for other in others if other.fit.score > _AS_GOOD * best.fit.score)
        is_alone = all(self._model.is_same_pose(best.pose, rival.pose) for rival in rivals)
        return best if is_alone and best.is_held and self._is_unturned(best) else None

    def _may_be_it(self, found: JudgedPose) -> bool:
        if not self._gap and self._is_within(_SMALL_STEP, found.pose, self._last.pose):
            return self._fits(found, _LEAST_QUALITY)
        return (
            self._is_recognised(found, _LEAST_QUALITY if self._gap < _SHORT_GAP else _AS_USUAL)
            and angle_between_deg(found.pose, self._last.pose) < _MOST_TURN_DEG
            and not any(self._may_be_the_copy(found, copy) for copy in self._copies_before())
        )

    def _is_recognised(self, found: JudgedPose, least_quality: float) -> bool:
        """Tell whether enough shows of something that has the object's shape and colours."""
        return (
            self._fits(found, least_quality)
            and found.fit.visible > _LEAST_VISIBLE_ANEW
            and len(found.shown) > _LEAST_SHOWN
            and self._memory.recognises(found.image, found.pose, found.shown) is not False
        )

    def _copies_before(self) -> list[Floats]:
        """List what else had the object's shape, and lay much as it did, when it was last seen."""
        if self._copies is None:
            model, last = self._model, self._last
            others = without(model, last.image, last.pose, last.tolerance_mm)
            poses = poses_nearby(model, others, last.pose, _COPIES_WITHIN * model.diameter_mm, last.tolerance_mm)
            self._copies = [pose for pose in poses if self._is_alike(others, pose)]
        return self._copies

    def _is_alike(self, image: RgbdImage, pose: Floats) -> bool:
        found = JudgedPose.of(self._model, image, pose, tolerance_for(self._model, image, pose))
        return self._is_recognised(found, _LEAST_QUALITY)

    def _may_be_the_copy(self, found: JudgedPose, copy: Floats) -> bool:
        """Tell whether a copy could have come to a pose, and is not to be seen elsewhere."""
        model, last = self._model, self._last.pose
        here_mm, before_mm, ahead_mm, copy_mm = model.centre_in(
            np.array([found.pose, last, last @ self._step_before, copy])
        )
        per_frame_mm = 2 * np.linalg.norm(ahead_mm - before_mm) + SAME_POSE * model.diameter_mm
        if np.linalg.norm(copy_mm - here_mm) > 2 * np.linalg.norm(here_mm - before_mm) + (self._gap + 1) * per_frame_mm:
            return False
        # It has stayed where it was, or the camera has moved and so shifted both.
        others = without(model, found.image, found.pose, found.tolerance_mm)
        starts = np.array([copy, rigid(translation=here_mm - before_mm) @ copy])
        poses = align(model, DepthViews.single(others), starts, narrowing(model, found.tolerance_mm), points=_POINTS)
        return not any(self._is_alike(others, pose) for pose in poses)

    def _is_unturned(self, found: JudgedPose) -> bool:
        """Tell whether the object cannot have made a half turn unseen: for lack of time, or by its looks."""
        model, image, tolerance_mm = self._model, found.image, found.tolerance_mm
        if self._away < _SHORT_GAP and (self._gap < _LONG_GAP or self._model.is_same_pose(found.pose, self._last.pose)):
            return True
        turned = np.reshape(flips(model, found.pose), (-1, 4, 4))
        turned = align(model, DepthViews.single(image), turned, narrowing(model, tolerance_mm), points=2 * _POINTS)
        best_score = scores_of(model, image, turned, tolerance_mm, 4 * _POINTS).max(initial=0)
        if best_score < _AS_GOOD * found.fit.score:
            return True
        return _AS_GOOD * best_score < found.fit.score and bool(self._memory.recognises(image, found.pose, found.shown))


def track(
    model: PreparedModel, key_image: RgbdImage, cam_T_model: Floats, images: Iterable[RgbdImage]
) -> Iterator[TrackedPose]:
    """Yield a result for each of the images that follow a key frame, or that lead away from it backwards."""
    return map(ObjectTracker(model, key_image, cam_T_model).step, images)
