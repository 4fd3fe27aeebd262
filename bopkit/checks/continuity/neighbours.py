"""Each label against its neighbours in time: poses that jump away and back, and labels that are lost for a moment."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bopkit.checks.continuity.tracks import StreamTracks, Track, apart_mm, finding_at
from bopkit.checks.findings import Finding
from bopkit.checks.registry import Findings
from bopkit.geometry.arrays import Bools, Floats, Ints

_LONGEST_JUMP, _LONGEST_GAP = 3, 5  # frames
_LEAST_JUMP_MM = 14.0
_OVER_NOISE, _OVER_UNEVENNESS = 6.0, 2.5
_TELLING_MM = 40.0  # where a jump of this size would pass, time is no evidence
_PLAINLY_VISIBLE = 0.7
_WELL_INSIDE = 0.85  # of the way from the image's middle to its border


class _Detours(NamedTuple):
    """How far the poses of some runs of frames are from the straight path between the poses before and after."""

    poses: Ints  # (runs, frames), as indices into the track
    away_mm: Floats  # the least for each run
    uneven_mm: Floats  # how far that path is from continuing the motion before it and after it


def _detours(tracks: StreamTracks, track: Track, length: int) -> _Detours:
    begins = tracks.runs_of(track.counts == track.counts.max(), length + 4)  # else one copy could pass for another
    starts = np.flatnonzero(np.append(False, begins)[track.frames])
    frames, start_mm = track.frames[starts], track.points_mm[starts]

    def span(first: int, last: int) -> Floats:
        return np.asarray(tracks.im_ids[frames + last] - tracks.im_ids[frames + first], float)[:, None, None]

    _, end_mm = track.nearest(frames + length + 1, start_mm)
    velocity = (end_mm - start_mm) / span(0, length + 1)
    before = (start_mm - track.nearest(frames - 1, start_mm)[1]) / span(-1, 0)
    after = (track.nearest(frames + length + 2, end_mm)[1] - end_mm) / span(length + 1, length + 2)
    uneven_mm = np.maximum(apart_mm(before, velocity), apart_mm(after, velocity)) * span(0, length + 1).ravel() / 2
    poses, away_mm = [], []
    for step in range(1, length + 1):
        expected_mm = start_mm + velocity * span(0, step)
        found, stated_mm = track.nearest(frames + step, expected_mm)
        poses.append(found)
        away_mm.append(apart_mm(stated_mm, expected_mm))
    return _Detours(np.column_stack(poses), np.min(away_mm, axis=0), uneven_mm)


def _jumps(tracks: StreamTracks, track: Track, single: _Detours, least_mm: float) -> Iterator[tuple[Ints, float]]:
    """Yield the poses and the size of each jump."""
    # The first pose of a longer jump is half as far from the path between its own neighbours.
    for length in range(1, 1 + (_LONGEST_JUMP if single.away_mm.max() > least_mm / 2 else 0)):
        detours = single if length == 1 else _detours(tracks, track, length)
        is_jump = detours.away_mm > np.maximum(least_mm, _OVER_UNEVENNESS * detours.uneven_mm) * length**0.5
        yield from zip(detours.poses[is_jump], detours.away_mm[is_jump].tolist(), strict=True)


def _lone_stray(in_world: Track, in_camera: Track) -> Iterator[tuple[Ints, float]]:
    """Yield the one pose that is not where the object rests in all other views, be it the first or the last."""
    if len(in_world.counts) < 3 or np.ptp(in_world.counts):
        return
    for frame in (0, 1):  # one of them is right
        frames = np.full(len(in_world.frames), frame)
        away_mm = apart_mm(in_world.nearest(frames, in_world.points_mm)[1], in_world.points_mm)
        second, worst = np.argsort(away_mm)[-2:]
        if away_mm[worst] > max(_LEAST_JUMP_MM, _OVER_NOISE * away_mm[second]) and away_mm[second] < _LEAST_JUMP_MM:
            seen_mm = apart_mm(in_camera.nearest(frames, in_camera.points_mm)[1], in_camera.points_mm)
            if np.delete(seen_mm, worst).max() > _TELLING_MM:  # or the other views are all one
                yield np.array([worst]), float(away_mm[worst])
                return


def check_jumps(tracks: StreamTracks) -> tuple[list[Finding], int]:
    """Find the poses that leave a smooth motion and come back to it, and count those where that would have shown."""
    jumps: dict[int, tuple[float, int, int]] = {}  # by row of scene_gt: the size in millimetres, image and object
    checked = 0
    for track, in_camera in zip(tracks.in_world or tracks.in_camera, tracks.in_camera, strict=True):
        found = list(_lone_stray(track, in_camera)) if tracks.in_world else []
        if len((single := _detours(tracks, track, 1)).poses):
            noise_mm = np.quantile(np.minimum(single.away_mm, single.uneven_mm), 0.5, method="lower")
            least_mm = max(_LEAST_JUMP_MM, _OVER_NOISE * float(noise_mm))
            checked += int(np.count_nonzero(np.maximum(least_mm, _OVER_UNEVENNESS * single.uneven_mm) < _TELLING_MM))
            found += _jumps(tracks, track, single, least_mm)
        for poses, size_mm in found:
            for row, im_id in zip(track.rows[poses], tracks.im_ids[track.frames[poses]].tolist(), strict=True):
                jumps[row] = size_mm, im_id, track.obj_id
    if not jumps:
        return [], checked
    worst_first = sorted(jumps, key=lambda row: -jumps[row][0])
    places = [tracks.stream.frame(jumps[row][1], [int(tracks.indices[row])]) for row in worst_first]
    size_mm, im_id, obj_id = jumps[worst_first[0]]
    message = f"in image {im_id}, {tracks.stream.object_name(obj_id)} jumps {size_mm:.0f} mm away from its path"
    message += " through the world" * bool(tracks.in_world)
    return [finding_at("pose-jump", tracks.stream.file("gt"), message, places)], checked


def check_gaps(tracks: StreamTracks) -> Findings:
    """Find the frames that lack the label of an object which is in plain view just before and just after them."""
    gaps = sorted(gap for track in tracks.in_camera for gap in _gaps(tracks, track))
    if gaps:
        first, length, obj_id = gaps[0]
        start = tracks.im_ids[first]
        where = f"images {start} to {tracks.im_ids[first + length - 1]}" if length > 1 else f"image {start}"
        message = f"{tracks.stream.object_name(obj_id)} has no label in {where}, but is in view before and after"
        frames = [frame for first, length, _ in gaps for frame in range(first, first + length)]
        places = [tracks.stream.frame(im_id) for im_id in tracks.im_ids[frames].tolist()]
        yield finding_at("label-gap", tracks.stream.file("gt"), message, places)


def _gaps(tracks: StreamTracks, track: Track) -> list[tuple[int, int, int]]:
    """Give the first frame, the length and the object of each gap."""
    gaps: list[tuple[int, int, int]] = []
    counts, radius_mm = track.counts, tracks.stream.diameters_mm.get(track.obj_id, 0) / 2
    drops = 1 + np.flatnonzero(np.diff(counts[1:]) < 0)  # the frames after which a label is gone
    if not len(drops) or not (reach_mm := _gentle_step_mm(track, radius_mm)):
        return gaps
    labels = tracks.labels
    assert labels.gt is not None
    stated_ids = labels.gt.im_ids[labels.gt["obj_id"] == track.obj_id]
    is_malformed = (
        np.bincount(np.searchsorted(tracks.im_ids, stated_ids), minlength=len(counts))[: len(counts)] > counts
    )
    is_plain = np.ones(len(labels.gt.im_ids), bool)
    if labels.gt_info:
        is_plain = labels.by_pose(labels.gt_info["visib_fract"] >= _PLAINLY_VISIBLE)
    for length in range(1, _LONGEST_GAP + 1):
        runs = drops[tracks.runs_of(~is_malformed, length + 4)[drops - 1], None] + np.arange(-1, length + 3)
        around = counts[runs[:, [0, 1, -2, -1]]]
        is_dip = (around == around[:, :1]).all(axis=1) & (counts[runs[:, 2:-2]] < around[:, :1]).all(axis=1)
        if not len(starts := np.flatnonzero(np.isin(track.frames, runs[is_dip, 1]))):
            continue
        frames, start_mm = track.frames[starts], track.points_mm[starts]
        ends, end_mm = track.nearest(frames + length + 1, start_mm)
        first_mm, last_mm = track.nearest(frames - 1, start_mm)[1], track.nearest(frames + length + 2, end_mm)[1]
        is_lost = is_plain[track.rows[starts]] & is_plain[track.rows[ends]]
        for near_mm, far_mm in ((start_mm[:, 0], first_mm[:, 0]), (end_mm[:, 0], last_mm[:, 0])):
            # It moves gently, and going on like that it stays in view.
            is_lost &= np.linalg.norm(near_mm - far_mm, axis=1) < reach_mm
            for centre_mm in (near_mm, near_mm + (near_mm - far_mm) * (length + 1) / 2):
                is_lost &= _is_in_view(tracks, frames, centre_mm)
        is_lost &= apart_mm(start_mm[:, :1], end_mm[:, :1]) < reach_mm * (length + 1)
        # Of several copies, the one that is lost is not the nearest to any that is left.
        left = np.flatnonzero(np.isin(track.frames, frames + 1))
        is_lost &= ~np.isin(starts, track.nearest(track.frames[left] - 1, track.points_mm[left])[0])
        gaps += [(frame + 1, length, track.obj_id) for frame in frames[is_lost].tolist()]
    return gaps


def _gentle_step_mm(track: Track, radius_mm: float) -> float:
    """Give how far the object may move in a frame and still be followed. That is 0 in a set of unordered views."""
    is_labelled = np.pad(track.counts, 1) > 0
    if not len(inner := np.flatnonzero(is_labelled[track.frames] & is_labelled[track.frames + 2])):
        return 0
    points_mm = track.points_mm[inner]
    back_mm, on_mm = ((track.nearest(track.frames[inner] + step, points_mm)[1] - points_mm)[:, 0] for step in (-1, 1))
    step_mm, bend_mm = np.median(np.linalg.norm([on_mm, on_mm + back_mm], axis=-1), axis=1).tolist()
    return max(radius_mm, 2 * step_mm) if step_mm < radius_mm or bend_mm < step_mm else 0


def _is_in_view(tracks: StreamTracks, frames: Ints, points_mm: Floats) -> Bools:
    """The principal point is taken for the image's middle, and a fisheye for a pinhole camera, which sees less."""
    camera, rows = tracks.labels.camera, tracks.camera_rows[frames]
    assert camera is not None
    matrices, sizes = camera["cam_K"][rows], camera["size"][rows]
    slopes = np.where(
        sizes > 0, sizes / 2 / camera["focal"][rows, None], matrices[:, :2, 2] / matrices[:, [0, 1], [0, 1]]
    )
    return np.asarray((np.abs(points_mm[:, :2]) < _WELL_INSIDE * slopes * points_mm[:, 2:]).all(axis=1))
