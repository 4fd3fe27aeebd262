"""What bopkit keeps of a sensor_msgs/CameraInfo."""

from typing import Any, NamedTuple

import numpy as np

from bopkit.geometry.arrays import Floats


class CameraInfo(NamedTuple):
    """The message's fields as JSON values. Matrices are row by row."""

    size: list[int]  # width and height, as in the others
    model: str
    d: list[float]
    k: list[float]
    r: list[float]
    p: list[float]
    binning: list[int]
    roi_offset: list[int]
    roi_size: list[int]
    do_rectify: bool

    @classmethod
    def of(cls, message: Any) -> "CameraInfo":
        roi, size = message.roi, [message.width, message.height]
        # JSON has no NaN, and a zero is what an uncalibrated camera sends.
        d, k, r, p = (np.nan_to_num(getattr(message, name), posinf=0, neginf=0).tolist() for name in "dkrp")
        binning = [message.binning_x or 1, message.binning_y or 1]
        roi_size = [roi.width, roi.height] if roi.width and roi.height else size
        offset = [roi.x_offset, roi.y_offset]
        return cls(size, message.distortion_model, d, k, r, p, binning, offset, roi_size, bool(roi.do_rectify))

    @property
    def projection(self) -> Floats:
        return np.reshape(self.p, (3, 4))
