"""Holding a frame's clicks against its poses."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import linear_sum_assignment

from bopkit.bop.records import camera_from_entry, instance_from_entry
from bopkit.bop.view import View
from bopkit.checks.spot.keypoints import MarkedObject
from bopkit.checks.spot.record import KeypointClick
from bopkit.checks.spot.sample import labelled
from bopkit.geometry.arrays import Floats
from bopkit.geometry.poses import transform_points


@dataclass(frozen=True, slots=True)
class MatchedClick:
    """A click, and the point of a label that it is on."""

    click: KeypointClick
    instance: int  # its place in the frame's poses
    point_mm: Floats  # the keypoint, or the place of the model that looks the same
    error_px: float


def project(view: View, shape: tuple[int, int], instance: int, points_mm: Floats) -> Floats:
    """Return where a pose puts (N, 3) points of its model, with the centres of the pixels at whole numbers.

    That is how cameras are calibrated. A point behind the camera is nowhere, and gives NaN.
    """
    points_cam = transform_points(instance_from_entry((view.gt or [])[instance]).cam_T_model, points_mm)
    points_cam[points_cam[:, 2] <= 0] = np.nan
    return camera_from_entry(view.camera, shape).project(points_cam)


def match_clicks(
    view: View, shape: tuple[int, int], clicks: Sequence[KeypointClick], objects: Mapping[int, MarkedObject]
) -> Iterator[MatchedClick]:
    """Pair each clicked copy of an object with a label of its own, since the page cannot say which one it means."""

    def sight(click: KeypointClick, instance: int) -> MatchedClick:
        points_mm = objects[click.obj_id].lookalikes_mm(click.source_mm)
        distances_px = np.linalg.norm(project(view, shape, instance, points_mm) - np.array(click.pixel), axis=1)
        errors_px = np.fmin(distances_px, math.hypot(*shape))
        return MatchedClick(click, instance, points_mm[errors_px.argmin()], float(errors_px.min()))

    copies: dict[int, dict[int, list[KeypointClick]]] = defaultdict(lambda: defaultdict(list))
    for click in clicks:
        copies[click.obj_id][click.copy].append(click)
    for obj_id, by_copy in copies.items():
        instances = labelled(view, obj_id)
        pairs = [[[sight(click, index) for click in own] for index in instances] for own in by_copy.values()]
        costs = [[sum(each.error_px for each in pair) for pair in row] for row in pairs]
        for row, column in zip(*linear_sum_assignment(costs), strict=True):
            yield from pairs[row][column]
