"""Carrying resting instances through a take: one pose from many views, and its fit in every frame."""

import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby, islice

import numpy as np
from msgspec.structs import replace

from bopkit.converters.capture.instances.checks import keys_check, pose_check
from bopkit.converters.capture.instances.records import FrameLabel, InstanceRecord, as_transform
from bopkit.geometry.arrays import Floats
from bopkit.geometry.poses import invert, transform_points
from bopkit.labelling.take import OpenTake
from bopkit.registration.fit import PosedImage, PoseFit, fit_of, tolerance_for
from bopkit.registration.icp import DepthViews, align, narrowing
from bopkit.registration.model import PreparedModel, far_apart
from bopkit.registration.resting import refine_resting, spread_views
from bopkit.registration.rgbd import RgbdImage
from bopkit.registration.warping import is_same_view
from bopkit.storage.executor import Progress

_GONE = 0.5  # the share of an object that the sensor has to see past for its place to count as empty
_NUDGED, _BETTER_SCORE = 0.04, 0.15  # of the diameter, and what a pose so far off must gain to show that it moved
_STILL_VIEWS = 16
_PROBES, _HOLE = 200, 0.8  # points of the model, and the share of them without depth


def is_gone(fit: PoseFit) -> bool:
    return fit.verdict == "doubtful" and fit.seen_through > _GONE


def _has_vanished(model: PreparedModel, image: RgbdImage, cam_T_model: Floats) -> bool:
    """Tell whether there is a hole in the depth in place of an object, as when all behind it is out of range."""
    points_cam = transform_points(cam_T_model, model.samples.points_mm[:_PROBES])
    if image.depth_mm is None or (z_mm := points_cam[:, 2]).min() < 1:
        return False
    pixels = image.camera.project(points_cam).round().astype(int)
    x, y = pixels[((pixels >= 0) & (pixels < image.camera.shape[::-1])).all(axis=1)].T
    if len(x) < _PROBES / 2 or np.mean(image.depth_mm[y, x] == 0) < _HOLE:
        return False
    return bool(((image.depth_mm > z_mm.min()) & (image.depth_mm < z_mm.max())).any())  # so it is within range


def frame_label(fit: PoseFit) -> FrameLabel:
    is_measured = fit.verdict != "unseen" and math.isfinite(fit.residual_mm)
    return FrameLabel(fit.verdict, round(fit.residual_mm, 2) if is_measured else None)


def leaves_before_still_camera(take: OpenTake, record: InstanceRecord) -> bool:
    """Tell from a few frames that an object moves, which spares a camera on a tripod the odometry."""
    if not (poses := take.key_poses(record)):
        return False
    model, (stem, cam_T_model) = take.objects.prepared(record.object), poses.popitem()

    def is_away(other: str) -> bool:
        image = take.image(other, False)
        return is_gone(fit_of(model, image, cam_T_model)) or _has_vanished(model, image, cam_T_model)

    others = (take.stems[row] for row in far_apart(np.linspace(0, 1, len(take.stems))[:, None], _STILL_VIEWS))
    gone = list(islice(filter(is_away, others), 2))
    first = take.image(stem)
    return len(gone) == 2 and all(is_same_view(first, take.image(other)) for other in gone)


def resting_pose(take: OpenTake, record: InstanceRecord) -> Floats | None:
    """Make one world_T_model of an instance's key frames, or return None if they show that it does not rest."""
    cam_T_world, model = take.present().cam_T_world, take.objects.prepared(record.object)
    placed = {
        stem: invert(cam_T_world[stem]) @ pose for stem, pose in take.key_poses(record).items() if stem in cam_T_world
    }
    if not placed:
        return take.objects.from_file(record.object, record.world_T_model) if record.world_T_model else None
    stem, pose = placed.popitem()  # the latest
    if not record.motion and not all(model.is_same_pose(other, pose) for other in placed.values()):
        return None
    if record.key_frames[stem].is_exact or not take.is_measurable(record.object):
        return pose
    stems = [other for other in take.stems if other in cam_T_world]
    cameras = [take.footage.lens_of(take.footage.frames[take.rows[other]]).camera for other in stems]
    rows = sorted(spread_views(model, cameras, np.array([cam_T_world[other] for other in stems]), pose))
    views = [stems[row] for row in rows]

    def unmoved_views() -> Iterator[PosedImage]:
        for view, image in zip(views, take.images(views), strict=True):
            if not is_gone(fit_of(model, image, cam_T_world[view] @ pose)):
                yield image, cam_T_world[view]

    refined = refine_resting(model, unmoved_views(), pose)
    return refined.world_T_model if refined else pose


def rest(take: OpenTake, placed: Sequence[tuple[InstanceRecord, Floats]], progress: Progress) -> list[InstanceRecord]:
    """Give each instance its world_T_model, and the fit of that in every frame. Each image is decoded once."""
    present, objects = take.present(), take.objects
    stems = [stem for stem in take.stems if stem in present.cam_T_world]
    measurable = [(record, pose) for record, pose in placed if take.is_measurable(record.object)]
    fits: dict[int, dict[str, PoseFit]] = {record.id: {} for record, _ in placed}
    for done, (stem, image) in enumerate(zip(stems, take.images(stems, False), strict=True) if measurable else ()):
        progress("Measuring the fit", done, len(stems))
        for record, pose in measurable:
            fits[record.id][stem] = _resting_fit(
                objects.prepared(record.object), image, present.cam_T_world[stem] @ pose
            )
    rested = []
    for record, pose in placed:
        labels = _labels(fits[record.id])
        frames = dict.fromkeys(take.stems, FrameLabel("lost"))
        frames |= {
            stem: replace(labels.get(stem, FrameLabel()), path_check=present.path_checks[stem]) for stem in stems
        }
        matrix = objects.for_file(record.object, pose)
        checks = replace(
            present.carried_basis(record.object),
            key_frames=keys_check(record.key_frames),
            world_T_model=pose_check(as_transform(matrix)),
        )
        rested.append(replace(record, world_T_model=matrix, checks=checks, frames=frames))
    return rested


def _resting_fit(model: PreparedModel, image: RgbdImage, cam_T_model: Floats) -> PoseFit:
    """Judge a pose, and doubt it also where one close by fits much better, as after a slight push."""
    tolerance_mm = tolerance_for(model, image, cam_T_model)
    fit = fit_of(model, image, cam_T_model, tolerance_mm)
    if fit.verdict == "unseen" and _has_vanished(model, image, cam_T_model):
        return dataclasses.replace(fit, verdict="doubtful")
    if fit.verdict != "good":
        return fit
    nearby = align(model, DepthViews.single(image), cam_T_model, narrowing(model, tolerance_mm))
    if model.distance_mm(nearby, cam_T_model) <= _NUDGED * model.diameter_mm:
        return fit
    other = fit_of(model, image, nearby, tolerance_mm)
    if other.score > fit.score + _BETTER_SCORE and other.quality > fit.quality:  # and not just by showing more
        return dataclasses.replace(fit, verdict="doubtful")
    return fit


def _labels(fits: Mapping[str, PoseFit]) -> dict[str, FrameLabel]:
    """Label the frames of a resting instance.

    Once its place was seen empty, an object may be anywhere until it is seen there again, and since it last was.
    """
    labels = {}
    for _, run in groupby(fits, lambda stem: fits[stem].verdict == "good"):
        stems = list(run)
        has_left = any(is_gone(fits[stem]) for stem in stems)
        for stem in stems:
            label = frame_label(fits[stem])
            labels[stem] = replace(label, fit="doubtful") if has_left else label
    return labels
