"""Telling whether a click is on an instance that is there already, or on another copy of its object."""

from collections.abc import Sequence

import numpy as np

from bopkit.geometry.arrays import Floats
from bopkit.labelling.resting import is_gone
from bopkit.labelling.state import InstanceState
from bopkit.labelling.take import OpenTake
from bopkit.registration.fit import fit_of
from bopkit.registration.model import PreparedModel
from bopkit.registration.rgbd import RgbdImage
from bopkit.registration.tracking import track

_ON_SURFACE = 0.05  # of the diameter


def is_hit(model: PreparedModel, image: RgbdImage, cam_T_model: Floats, click_px: tuple[float, float]) -> bool:
    """Tell whether a pixel shows a placed model, and not something before it."""
    x, y = map(round, click_px)
    if not (0 <= x < image.camera.width and 0 <= y < image.camera.height):
        return False
    drawn_mm = model.rendered(cam_T_model, image.camera).within(image.camera.window)[y, x]
    measured_mm = 0 if image.depth_mm is None else image.depth_mm[y, x]
    return bool(drawn_mm > 0 and (not measured_mm or abs(measured_mm - drawn_mm) < _ON_SURFACE * model.diameter_mm))


def share_a_place(model: PreparedModel, first: Floats, second: Floats) -> bool:
    """Tell whether two poses must be of one instance.

    Two solid copies cannot come nearer to each other than they are thick, however they are turned.
    """
    thickness_mm = np.ptp(model.samples.points_mm @ model.samples.directions.T, axis=0).min()
    return bool(np.linalg.norm(model.centre_in(first) - model.centre_in(second)) < thickness_mm / 2)


def same_instance(
    take: OpenTake, copies: Sequence[InstanceState], name: str, stem: str, cam_T_model: Floats
) -> int | None:
    """Return the id of the one among an object's copies that a new pose belongs to."""
    model, astray = take.objects.prepared(name), []
    for instance in copies:
        pose, verdict, _ = instance.frames[stem]
        if pose is not None and share_a_place(model, pose, cam_T_model):
            return instance.id
        if pose is None or (instance.is_moving and verdict == "doubtful"):
            astray.append(instance)
        elif take.is_measurable(name) and (fit := fit_of(model, take.image(stem, False), pose)).verdict == "doubtful":
            astray += [instance] * (is_gone(fit) or not _known_rows(take, instance))
    astray.sort(key=lambda instance: _distance_mm(take, instance, stem, cam_T_model))
    return next(
        (instance.id for instance in astray if not _is_elsewhere(take, instance, name, stem, cam_T_model)), None
    )


def _known_rows(take: OpenTake, instance: InstanceState) -> list[int]:
    trusted = ("good",) if instance.is_supplied else ("good", "unmeasured")
    return [take.rows[stem] for stem, pose in instance.frames.items() if pose.verdict in trusted]


def _nearest_known(take: OpenTake, instance: InstanceState, stem: str) -> tuple[int, Floats] | None:
    row = min(_known_rows(take, instance), key=lambda row: abs(row - take.rows[stem]), default=None)
    pose = None if row is None else instance.frames[take.stems[row]].cam_T_model
    return None if row is None or pose is None else (row, pose)


def _distance_mm(take: OpenTake, instance: InstanceState, stem: str, cam_T_model: Floats) -> float:
    known = _nearest_known(take, instance, stem)
    return float(np.linalg.norm((known[1] - cam_T_model)[:3, 3])) if known else 0.0


def _is_elsewhere(take: OpenTake, instance: InstanceState, name: str, stem: str, cam_T_model: Floats) -> bool:
    """Track the new pose to the nearest frame where a lost instance is known, and see whether they are two there."""
    if (known := _nearest_known(take, instance, stem)) is None or not take.is_measurable(name):
        return False
    (row, known_pose), start, model = known, take.rows[stem], take.objects.prepared(name)
    step = 1 if row > start else -1
    stems = [take.stems[between] for between in range(start + step, row + step, step)]
    pose: Floats | None = cam_T_model
    for tracked in track(model, take.image(stem), cam_T_model, take.images(stems)):
        pose = tracked.cam_T_model
    return pose is not None and not share_a_place(model, pose, known_pose)
