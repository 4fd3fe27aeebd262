"""Poses against the extrinsics: an object that rests, or that several cameras see, has one place in the world."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from bopkit.checks.continuity.tracks import StreamTracks, Track, apart_mm, finding_at, landmarks
from bopkit.checks.findings import Finding, FrameId
from bopkit.checks.registry import Findings
from bopkit.checks.subjects import DatasetFiles, StreamSummary, WorldPoses, dataset_check
from bopkit.errors import counted
from bopkit.geometry.arrays import Floats, Ints
from bopkit.geometry.poses import OPENCV_T_OPENGL, rigid

_PAIRS = 12  # of frames, by which a stream's motion is judged
_SHARED_IMAGES = 16  # of a scene, in which its cameras are compared
_APART_MM, _OVER_USUAL = 18.0, 5.0
_REST_SHARE = 0.2  # of an object's motion before the camera, that may be left in the world


def _scaled(factor: float) -> Callable[[Floats], Floats]:
    return lambda written: rigid(written[:, :3, :3], written[:, :3, 3] * factor)


# What may be wrong with the extrinsics, and the cam_T_world that they would then stand for.
_MISTAKES: dict[str, Callable[[Floats], Floats]] = {
    "the extrinsics and the poses differ in their axes, OpenGL's and OpenCV's": lambda written: (
        OPENCV_T_OPENGL @ written
    ),
    "the extrinsics go from camera to world": np.linalg.inv,
    "the extrinsics go from an OpenGL camera to the world": lambda written: OPENCV_T_OPENGL @ np.linalg.inv(written),
    "cam_R_w2c is transposed": lambda written: rigid(written[:, :3, :3].swapaxes(1, 2), written[:, :3, 3]),
    "cam_t_w2c is in metres": _scaled(1000),
    "cam_t_w2c is in centimetres": _scaled(10),
}


def _motion_mm(track: Track, starts: Ints, lag: int) -> float:
    """Measure how far the object usually moves within `lag` frames."""
    _, later_mm = track.nearest(track.frames[starts] + lag, track.points_mm[starts])
    return float(np.median(apart_mm(later_mm, track.points_mm[starts])))


def check_rest(tracks: StreamTracks) -> tuple[list[Finding], int]:
    """Find extrinsics under which objects wander that would rest but for a usual mistake. Count the poses at rest.

    An object that wanders is no fault in itself, since it may really move.
    """
    if (written := tracks.cam_T_worlds) is None:
        return [], 0
    resting, findings = {}, []
    # Far frames show a video's motion best, while rendered sets lay out a new scene every few frames.
    for lag in sorted({max(1, len(written) // 3), 1}, reverse=True):
        firsts = np.unique(np.linspace(0, max(0, len(written) - lag - 1), _PAIRS).astype(int))
        is_sampled = np.isin(np.arange(len(written)), [firsts, firsts + lag])
        sampled = np.flatnonzero(is_sampled)
        world_T_cams = np.zeros((1 + len(_MISTAKES), *written.shape))
        world_T_cams[:, sampled] = np.linalg.inv(
            [written[sampled], *(undo(written[sampled]) for undo in _MISTAKES.values())]
        )
        for whole in tracks.in_camera:
            track = whole.only(is_sampled)
            starts = np.flatnonzero(
                np.isin(track.frames, firsts) & (np.r_[track.counts, [0] * lag][track.frames + lag] > 0)
            )
            if len(np.unique(track.frames[starts])) < 2 or (seen_mm := _motion_mm(track, starts, lag)) < _APART_MM:
                continue
            if (stated_mm := _motion_mm(track.moved(world_T_cams[0]), starts, lag)) < _APART_MM:
                resting[track.obj_id] = len(whole.rows) * (stated_mm < _REST_SHARE * seen_mm)
                continue
            motions_mm = [_motion_mm(track.moved(each), starts, lag) for each in world_T_cams[1:]]
            if (least_mm := min(motions_mm)) < min(_APART_MM, _REST_SHARE * min(stated_mm, seen_mm)):
                message = (
                    f"{list(_MISTAKES)[motions_mm.index(least_mm)]}: {tracks.stream.object_name(track.obj_id)} moves "
                    f"{stated_mm:,.0f} mm in the world within {counted(lag, 'image')}, "
                    f"but {least_mm:.1f} mm with that undone"
                )
                places = [tracks.stream.frame(int(tracks.im_ids[track.frames[starts[0]] + step])) for step in (0, lag)]
                findings.append(finding_at("cameras-disagree", tracks.stream.file("camera"), message, places))
    return [] if any(resting.values()) else findings[:1], sum(resting.values())


def sample_world(tracks: StreamTracks) -> WorldPoses | None:
    """Keep the poses of a few images. The choice goes by a hash of the id, so that all cameras make the same."""
    if len(tracks.stream.recorded_sensors) < 2 or not tracks.in_world:
        return None
    frames = np.argsort(tracks.im_ids % 2**31 * 2654435761 % 2**32)[:_SHARED_IMAGES]
    chosen = [track.only(np.isin(np.arange(len(tracks.im_ids)), frames)) for track in tracks.in_world]
    return WorldPoses(
        im_ids=tracks.im_ids[np.concatenate([track.frames for track in chosen])],
        obj_ids=np.concatenate([np.full(len(track.rows), track.obj_id) for track in chosen]),
        indices=tracks.indices[np.concatenate([track.rows for track in chosen])],
        world_T_models=np.concatenate([track.poses[:, :3] for track in chosen], dtype=np.float32),
        has_copies=frozenset(track.obj_id for track in tracks.in_world if track.counts.max() > 1),
        is_origin=bool(np.all(tracks.cam_T_worlds == np.eye(4))),
    )


class _Difference(NamedTuple):
    """How far apart two cameras put an object at one moment. Of several copies, it is the pair that agrees best."""

    apart_mm: float
    obj_id: int
    places: tuple[FrameId, FrameId]


def _differences(first: StreamSummary, second: StreamSummary) -> Iterator[_Difference]:
    ours, theirs = first.in_world, second.in_world
    assert ours and theirs
    if ours.is_origin and theirs.is_origin:  # a tool that knows no extrinsics may write the identity
        return
    for obj_id in np.intersect1d(ours.obj_ids, theirs.obj_ids).tolist():
        points = landmarks(first.stream.infos.get(obj_id, {}))
        left, right = np.flatnonzero(ours.obj_ids == obj_id), np.flatnonzero(theirs.obj_ids == obj_id)
        pairs = np.nonzero(ours.im_ids[left, None] == theirs.im_ids[right])
        left, right = left[pairs[0]], right[pairs[1]]
        ours_mm = points[0] @ ours.world_T_models[left].swapaxes(1, 2)
        distances_mm = apart_mm(ours_mm, points[:, None] @ theirs.world_T_models[right].swapaxes(1, 2)).min(axis=0)
        order = np.argsort(distances_mm)
        for pair in order[np.unique(ours.im_ids[left[order]], return_index=True)[1]]:
            im_id = int(ours.im_ids[left[pair]])
            here, there = int(ours.indices[left[pair]]), int(theirs.indices[right[pair]])
            places = first.stream.frame(im_id, [here]), second.stream.frame(im_id, [there])
            yield _Difference(float(distances_mm[pair]), obj_id, places)


@dataset_check
def cameras_agree(dataset: DatasetFiles) -> Findings:
    for scene in (scene for scenes in dataset.summaries.values() for scene in scenes.values()):
        yield from _disagreement([summary for summary in scene if summary.in_world])


def _disagreement(cameras: Sequence[StreamSummary]) -> Findings:
    """Report the camera that disagrees with the others most often."""
    wrong: list[_Difference] = []
    has_copies = {obj_id for camera in cameras if camera.in_world for obj_id in camera.in_world.has_copies}
    for first, second in combinations(cameras, 2):
        differences = list(_differences(first, second))
        apart = [difference for difference in differences if difference.apart_mm > _APART_MM]
        if len(apart) <= len(differences) / 2:
            # Now and then the two may see different copies. And real labels differ a little throughout.
            usual_mm = np.median([difference.apart_mm for difference in differences]) if apart else 0
            apart = [each for each in apart if each.obj_id not in has_copies and each.apart_mm > _OVER_USUAL * usual_mm]
        wrong += apart
    if wrong:
        blame = Counter(place.sensor for difference in wrong for place in difference.places)
        stream = max(reversed(cameras), key=lambda camera: blame[camera.stream.sensor]).stream
        wrong = [difference for difference in wrong if stream.sensor in [place.sensor for place in difference.places]]
        wrong.sort(key=lambda difference: -difference.apart_mm)
        places = {(at, at.instances): at for each in wrong for at in each.places if at.sensor == stream.sensor}
        distance_mm, obj_id, (one, other) = wrong[0]
        names = " and ".join(repr(place.sensor) for place in (one, other))
        message = (
            f"in image {one.im_id}, the cameras {names} put {stream.object_name(obj_id)} {distance_mm:,.0f} mm apart"
        )
        yield finding_at("cameras-disagree", stream.file("gt"), message, list(places.values()))
