"""The colours that an object has shown, by which it is known again. The mesh need not have any."""

import numpy as np

from bopkit.geometry.arrays import Floats, Ints
from bopkit.geometry.poses import transform_points
from bopkit.registration.model import PreparedModel
from bopkit.registration.rgbd import RgbdImage

_LEAST_KNOWN = 40  # points
_OTHER_COLOUR, _MOST_OTHER_COLOUR = 60, 0.4  # a difference in one channel, and a share of the points
_MOST_GAIN = 1.5  # by which light or exposure may have changed
_PATTERNED = 20.0  # the deviation of the colours, over which shading alone does not explain them
_LEAST_CORRELATION, _SURE_CORRELATION = 0.3, 0.7


class ColourMemory:
    """Keeps the latest colour of each of a model's samples."""

    def __init__(self, model: PreparedModel) -> None:
        self._points_mm = model.samples.points_mm
        self._colours = np.full(self._points_mm.shape, np.nan)

    def learn(self, image: RgbdImage, cam_T_model: Floats, shown: Ints) -> None:
        if image.rgb is not None:
            self._colours[shown] = self._seen(image, cam_T_model, shown)

    def recognises(self, image: RgbdImage, cam_T_model: Floats, shown: Ints) -> bool | None:
        """Tell whether the samples have their colours. It is None if they might as well be those of another side."""
        known = shown[np.isfinite(self._colours[shown, 0])]
        if image.rgb is None or len(known) < _LEAST_KNOWN:
            return None
        before, now = self._colours[known], self._seen(image, cam_T_model, known)
        gain = np.clip((before.mean() + 1) / (now.mean() + 1), 1 / _MOST_GAIN, _MOST_GAIN)
        if np.mean(np.abs(gain * now - before).max(axis=1) > _OTHER_COLOUR) > _MOST_OTHER_COLOUR:
            return False
        before, now = before - before.mean(axis=0), now - now.mean(axis=0)
        if before.std() < _PATTERNED:
            return None
        correlation = np.mean(before * now) / (before.std() * now.std() + 1e-9)
        return True if correlation > _SURE_CORRELATION else None if correlation > _LEAST_CORRELATION else False

    def _seen(self, image: RgbdImage, cam_T_model: Floats, shown: Ints) -> Floats:
        assert image.rgb is not None
        x, y = np.rint(image.camera.project(transform_points(cam_T_model, self._points_mm[shown]))).astype(int).T
        return image.rgb[y.clip(0, image.camera.height - 1), x.clip(0, image.camera.width - 1)].astype(np.float64)
