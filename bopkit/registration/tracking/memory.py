"""The colours that an object has shown, by which it is known again. The mesh need not have any."""

import cv2
import numpy as np

from bopkit.geometry.arrays import Floats, Ints
from bopkit.geometry.mesh import unit
from bopkit.registration.model import PreparedModel
from bopkit.registration.rgbd import RgbdImage

_LEAST_KNOWN, _MOST_COMPARED = 40, 200  # points
_FORGETTING = 0.1  # slow, so that an error in one frame's pose is not handed on
_LEAST_FACING, _CLEARLY_LESS = 0.3, 0.7
_OTHER_COLOUR, _MOST_OTHER_COLOUR = 60, 0.4  # a difference in one channel, and a share of the points
_MOST_GAIN = 1.5  # by which light or exposure may have changed
_PATTERNED = 20.0  # the deviation of the colours, over which shading alone does not explain them
_LEAST_CORRELATION, _SURE_CORRELATION = 0.3, 0.7


class ColourMemory:
    """Keeps the recent colour of each of a model's samples."""

    def __init__(self, model: PreparedModel) -> None:
        self._samples = model.samples
        self._colours = np.full(model.samples.points_mm.shape, np.nan)

    def learn(self, image: RgbdImage, cam_T_model: Floats, shown: Ints) -> None:
        if image.rgb is not None and len(shown):
            before, now = self._colours[shown], self._seen(image, cam_T_model[None], shown)[0]
            self._colours[shown] = np.where(np.isnan(before), now, before + _FORGETTING * (now - before))

    def recognises(self, image: RgbdImage, cam_T_model: Floats, shown: Ints) -> bool | None:
        """Tell whether the samples have their colours. It is None if they might as well be those of another side."""
        known = shown[np.isfinite(self._colours[shown, 0])]
        if image.rgb is None or len(known) < _LEAST_KNOWN:
            return None
        before, now = self._colours[known], self._seen(image, cam_T_model[None], known)[0]
        gain = np.clip((before.mean() + 1) / (now.mean() + 1), 1 / _MOST_GAIN, _MOST_GAIN)
        if np.mean(np.abs(gain * now - before).max(axis=1) > _OTHER_COLOUR) > _MOST_OTHER_COLOUR:
            return False
        before, now = before - before.mean(axis=0), now - now.mean(axis=0)
        if before.std() < _PATTERNED:
            return None
        correlation = np.mean(before * now) / (before.std() * now.std() + 1e-9)
        return True if correlation > _SURE_CORRELATION else None if correlation > _LEAST_CORRELATION else False

    def best_of(self, image: RgbdImage, poses: Floats, shown: Ints) -> int | None:
        """Choose from a row of (M, 4, 4) poses that differ by small steps, if the colours clearly tell one."""
        known = shown[np.isfinite(self._colours[shown, 0])][:_MOST_COMPARED]
        if image.rgb is None or len(known) < _LEAST_KNOWN:
            return None
        samples = self._samples
        normals = samples.normals[known] @ poses[:, :3, :3].swapaxes(1, 2)
        weights = np.maximum(-(normals * unit(poses[:, None, :3, 3])).sum(axis=2) - _LEAST_FACING, 1e-6)
        differences = self._seen(image, poses, known) - self._colours[known]
        differences -= np.einsum("mp,mpk->mk", weights, differences)[:, None] / weights.sum(axis=1)[:, None, None]
        costs = np.average(np.minimum(np.abs(differences).sum(axis=2), 2 * _OTHER_COLOUR), axis=1, weights=weights)
        best = int(costs.argmin())
        elsewhere = costs[np.abs(np.arange(len(poses)) - best) > len(poses) // 8]
        return best if 0 < best < len(poses) - 1 and costs[best] < _CLEARLY_LESS * elsewhere.min() else None

    def _seen(self, image: RgbdImage, poses: Floats, shown: Ints) -> Floats:
        """Look up the samples' colours at (M, 4, 4) poses."""
        assert image.rgb is not None
        points_cam = self._samples.points_mm[shown] @ poses[:, :3, :3].swapaxes(1, 2) + poses[:, None, :3, 3]
        x, y = np.moveaxis(image.camera.project(points_cam), -1, 0).astype(np.float32)
        return cv2.remap(image.rgb, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE).astype(np.float64)
