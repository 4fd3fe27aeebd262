"""Following a moving object from one frame to the next."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from bopkit.geometry.arrays import Floats
from bopkit.registration.fit import PoseFit, fit_of
from bopkit.registration.icp import snap_to_depth
from bopkit.registration.model import PreparedModel
from bopkit.registration.rgbd import RgbdImage


class TrackedPose(NamedTuple):
    cam_T_model: Floats | None  # None where the track is lost or doubtful
    fit: PoseFit


class ObjectTracker:
    """Follows one object from its pose in a key frame. Several trackers can be given the same images."""

    def __init__(self, model: PreparedModel, key_image: RgbdImage, cam_T_model: Floats) -> None:
        self._model, self._pose = model, cam_T_model

    def step(self, image: RgbdImage) -> TrackedPose:
        """Find the object in the next image, which may be the one before in time."""
        pose = snap_to_depth(self._model, image, self._pose)
        fit = fit_of(self._model, image, pose)
        if fit.verdict != "good":
            return TrackedPose(None, fit)
        self._pose = pose
        return TrackedPose(pose, fit)


def track(
    model: PreparedModel, key_image: RgbdImage, cam_T_model: Floats, images: Iterable[RgbdImage]
) -> Iterator[TrackedPose]:
    """Yield a result for each of the images that follow a key frame, or that lead away from it backwards."""
    return map(ObjectTracker(model, key_image, cam_T_model).step, images)
