"""Correcting cam_R_w2c and cam_t_w2c, which may or may not share the mistake of the poses."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise, product
from typing import NamedTuple

import numpy as np

from bopkit.bop.corrections import Correction
from bopkit.geometry.arrays import Floats
from bopkit.geometry.poses import invert, is_out_of_view, rigid, transform_points
from bopkit.model import Frame

_PROBES_MM = np.vstack([np.zeros(3), 100 * np.eye(3)])  # points of a model, so that a turn counts as motion
_MOST_PAIRS = 200
_STILL_MM = 0.01


class CorrectedFrame(NamedTuple):
    frame: Frame  # with the corrected poses, and still with the stored extrinsics
    correction: Correction  # of the whole frame
    posed_as: Frame  # the stored frame whose poses it has; with a delay, that is another


def _stored(frame: Frame) -> Floats | None:
    extras = frame.extras
    if "cam_R_w2c" not in extras or "cam_t_w2c" not in extras:
        return None
    return rigid(np.reshape(extras["cam_R_w2c"], (3, 3)), extras["cam_t_w2c"])


# How much of a frame's correction its extrinsics need. The first is the likeliest: a camera has one set of axes.
_SHARES: list[Callable[[Correction], Correction]] = [
    lambda correction: Correction(opengl=correction.opengl, offset=correction.offset),
    lambda correction: Correction(),
    lambda correction: correction,
]


class _Reading(NamedTuple):
    is_delayed: bool
    share: Callable[[Correction], Correction]

    def cam_T_world(self, item: CorrectedFrame) -> Floats | None:
        stored = _stored(item.posed_as if self.is_delayed else item.frame)
        return stored if stored is None or np.linalg.det(stored) <= 0 else self.share(item.correction).pose(stored)

    def in_world(self, item: CorrectedFrame) -> dict[int, Floats]:
        if (cam_T_world := self.cam_T_world(item)) is None or np.linalg.det(cam_T_world) <= 0:
            return {}
        return {
            instance.obj_id: transform_points(invert(cam_T_world) @ instance.cam_T_model, _PROBES_MM)
            for instance in item.frame.instances or ()
            if not is_out_of_view(instance.cam_T_model)
        }

    def motion_mm(self, pairs: Sequence[tuple[CorrectedFrame, CorrectedFrame]]) -> float:
        """Add up how far the stillest object of each pair of frames moves in the world."""
        total_mm = 0.0
        for first, second in (map(self.in_world, pair) for pair in pairs):
            steps = (np.linalg.norm(first[obj_id] - second[obj_id], axis=1) for obj_id in first.keys() & second.keys())
            total_mm += min((float(step.mean()) for step in steps), default=0) + _STILL_MM
        return total_mm


def with_corrected_extrinsics(items: Sequence[CorrectedFrame]) -> list[Frame]:
    """Give a scene's frames the extrinsics under which its objects rest best, over time and between cameras."""
    placed = sorted((item for item in items if "cam_R_w2c" in item.frame.extras), key=lambda item: item.frame.im_id)
    untouched = Correction()
    if all(item.correction == untouched for item in placed):
        return [item.frame for item in items]
    pairs = [pair for pair in pairwise(placed) if any(item.correction != untouched for item in pair)]
    pairs = pairs[:: len(pairs) // _MOST_PAIRS + 1]
    readings = [_Reading(*choice) for choice in product((False, True), _SHARES)]
    motions_mm = [reading.motion_mm(pairs) for reading in readings]
    chosen = next(
        reading for reading, motion_mm in zip(readings, motions_mm, strict=True) if motion_mm <= 1.5 * min(motions_mm)
    )
    frames = []
    for item in items:
        if item.correction == untouched or (cam_T_world := chosen.cam_T_world(item)) is None:
            frames.append(item.frame)
        else:
            extras = {key: value for key, value in item.frame.extras.items() if key not in ("cam_R_w2c", "cam_t_w2c")}
            frames.append(replace(item.frame, cam_T_world=cam_T_world, extras=extras))
    return frames
