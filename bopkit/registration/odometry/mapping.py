"""Following a camera from key frame to key frame, and tying those together wherever they saw the same place."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bopkit.geometry.arrays import Bools, Floats
from bopkit.geometry.poses import invert
from bopkit.registration.odometry.comparison import FrameComparison
from bopkit.registration.odometry.dense import FrameAlignment, align
from bopkit.registration.odometry.features import ImageFeatures, guess_motion
from bopkit.registration.odometry.graph import GraphEdge, reconcile
from bopkit.registration.odometry.pyramids import FEWEST_POINTS, Pyramid, pyramid_of, surface_points
from bopkit.registration.rgbd import RgbdImage
from bopkit.storage.ahead import map_ahead

_MOST_REMEMBERED = 100  # key frames, of about 1.3 MB each
_LEAST_AGREEING = 0.55  # of a key frame's points; with fewer, it is time for the next
_KEY_SPACING, _NEIGHBOURLY = 0.25, 0.8  # in the measure of `_apart`
_RETRY_FRAMES = 8  # off the main island, the way back is sought in so many frames, and then once in so many
_RECENT, _RANDOM, _TRIED = 4, 8, 2  # other islands' key frames that are matched, and how many of them are aligned


def estimate_path(
    images: Sequence[RgbdImage], progress: Callable[[int, int], None] | None = None
) -> list[Floats | None]:
    """Return each frame's 4x4 cam_T_world in millimetres, or None for a frame that could not be placed with certainty.

    The world is the first placed frame's camera. Each image is read once and in order, so `images` may be lazy.
    `progress` is told how many frames are done, and how many there are.
    """
    mapper = _Mapper()
    with ThreadPoolExecutor(1) as reader:
        pyramids = map_ahead(reader, lambda number: pyramid_of(images[number]), range(len(images)), 1)
        for number, pyramid in enumerate(pyramids):
            if pyramid:
                mapper.add(number, pyramid)
            if progress:
                progress(number + 1, len(images))
    placed = mapper.finish()
    return [placed.get(number) for number in range(len(images))]


@dataclass(eq=False)
class _Island:
    """Frames whose poses are known relative to one another. Losing the track starts a new island."""

    cam_T_world: dict[int, Floats]  # of its key frames, by number
    followers: dict[int, tuple[int, Floats]] = field(default_factory=dict)  # each with its key frame and cam_T_key
    edges: list[GraphEdge] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.cam_T_world) + len(self.followers)

    def poses(self) -> dict[int, Floats]:
        keys = sorted(self.cam_T_world)
        rows = {number: row for row, number in enumerate(keys)}
        edges = [edge._replace(a=rows[edge.a], b=rows[edge.b]) for edge in self.edges]
        solved = reconcile(np.array([self.cam_T_world[number] for number in keys]), edges)
        solved = solved @ invert(solved[0])
        following = {number: cam_T_key @ solved[rows[key]] for number, (key, cam_T_key) in self.followers.items()}
        return dict(zip(keys, solved, strict=True)) | following


class _MapFrame:
    def __init__(self, number: int, pyramid: Pyramid, island: _Island) -> None:
        self.number, self.pyramid, self.island = number, pyramid, island
        self.points = surface_points(pyramid)
        self.moving: Bools | None = None  # its patches that did not fit the latest frame

    @property
    def cam_T_world(self) -> Floats:
        return self.island.cam_T_world[self.number]

    @cached_property
    def distance_mm(self) -> float:
        return float(np.nanmedian(1 / self.pyramid[0].per_mm))

    @cached_property
    def features(self) -> ImageFeatures:
        return ImageFeatures.of(self.pyramid[0])


class _Follower(NamedTuple):
    number: int
    pyramid: Pyramid
    from_key: FrameAlignment


def _apart(b_T_a: Floats, distance_mm: float) -> Floats:
    """Measure how far (..., 4, 4) motions move the eye and the point that it looks at, as a share of their distance."""
    eye = b_T_a[..., :3, 3] / distance_mm
    return np.asarray(np.hypot(*np.linalg.norm([eye, eye + b_T_a[..., :3, 2] - (0, 0, 1)], axis=-1)))


class _Mapper:
    def __init__(self) -> None:
        self._keys: list[_MapFrame] = []  # those that are remembered; the last is being followed
        self._last: _Follower | None = None  # the latest frame, unless that is the key frame itself
        self._velocity: Floats = np.eye(4)
        self._main = _Island({})
        self._random = np.random.default_rng(0)

    def add(self, number: int, pyramid: Pyramid) -> None:
        alignment = self._follow(pyramid) if self._keys else None
        if alignment is None and self._last:
            self._promote(self._last)
            alignment = self._follow(pyramid)
        if alignment is None:
            self._start_island(number, pyramid)
            return
        key = self._keys[-1]
        self._velocity = alignment.b_T_a @ invert(self._last_T_key)
        self._last, key.moving = _Follower(number, pyramid, alignment), alignment.moving
        key.island.followers[number] = key.number, alignment.b_T_a
        self._main = max(self._main, key.island, key=len)
        is_far = alignment.agreeing < _LEAST_AGREEING or _apart(alignment.b_T_a, key.distance_mm) > _KEY_SPACING
        is_retry_due = len(key.island) <= _RETRY_FRAMES or number - key.number >= _RETRY_FRAMES
        if is_far or (key.island is not self._main and is_retry_due):
            self._promote(self._last)

    def finish(self) -> dict[int, Floats]:
        """Return the poses of the largest island's frames, by number."""
        if self._last:
            self._promote(self._last)
        return self._main.poses() if self._main else {}

    @property
    def _last_T_key(self) -> Floats:
        return self._last.from_key.b_T_a if self._last else np.eye(4)

    def _follow(self, pyramid: Pyramid) -> FrameAlignment | None:
        key = self._keys[-1]
        return align(key.points, pyramid, self._velocity @ self._last_T_key, key.moving)

    def _promote(self, frame: _Follower) -> None:
        parent, (number, pyramid, alignment) = self._keys[-1], frame
        key, island = _MapFrame(number, pyramid, parent.island), parent.island
        del island.followers[number]
        island.cam_T_world[number] = alignment.b_T_a @ parent.cam_T_world
        island.edges.append(GraphEdge(parent.number, number, alignment.b_T_a, alignment.information))
        key.moving = FrameComparison(key.points[0], parent.pyramid[0], invert(alignment.b_T_a)).moving_patches()
        self._remember(key)

    def _start_island(self, number: int, pyramid: Pyramid) -> None:
        key, self._velocity = _MapFrame(number, pyramid, _Island({number: np.eye(4)})), np.eye(4)
        if len(key.points[0]) < FEWEST_POINTS:
            return
        self._remember(key)
        if len(self._keys) > 1 and (before := self._keys[-2]).island is key.island and before.number == number - 1:
            self._velocity = key.cam_T_world @ invert(before.cam_T_world)

    def _remember(self, key: _MapFrame) -> None:
        self._join_islands(key)
        self._tie_to_neighbours(key)
        self._keys.append(key)
        self._last, self._main = None, max(self._main, key.island, key=len)
        if len(self._keys) > _MOST_REMEMBERED:
            self._keys.remove(min(reversed(self._keys[:-_RECENT]), key=self._worth))

    def _neighbours(self, key: _MapFrame) -> list[tuple[float, _MapFrame]]:
        """Return the other key frames of its island, the oldest first, each with how far apart they are."""
        others = [other for other in self._keys if other.island is key.island and other is not key]
        poses = np.reshape([other.cam_T_world for other in others], (-1, 4, 4))
        return list(zip(_apart(poses @ invert(key.cam_T_world), key.distance_mm).tolist(), others, strict=True))

    def _worth(self, key: _MapFrame) -> float:
        """Measure what forgetting a key frame would lose: little if another stands near it, or if it led nowhere."""
        return min((apart for apart, _ in self._neighbours(key)), default=0.0)

    def _tie_to_neighbours(self, key: _MapFrame) -> None:
        """Measure the motion to the two nearest key frames, and to the oldest near one, which closes a loop."""
        near = [(apart, other) for apart, other in self._neighbours(key) if apart < _NEIGHBOURLY]
        chosen = [*sorted(near, key=lambda pair: pair[0])[:2], *near[:1]]
        for other in dict.fromkeys(other for _, other in chosen):
            alignment = align(key.points, other.pyramid, other.cam_T_world @ invert(key.cam_T_world), key.moving)
            if alignment := alignment or _align_by_features(key, other):
                key.island.edges.append(GraphEdge(key.number, other.number, alignment.b_T_a, alignment.information))

    def _join_islands(self, key: _MapFrame) -> None:
        strangers = [other for other in self._keys if other.island is not key.island]
        chosen = strangers[-_RECENT:] + [other for other in strangers if other.island is self._main][-_RECENT:]
        chosen += [strangers[index] for index in self._random.permutation(len(strangers))[:_RANDOM]]
        ranked = sorted(dict.fromkeys(chosen), key=lambda other: -len(key.features.matches(other.features)))
        for other in ranked[:_TRIED]:
            if other.island is not key.island and (alignment := _align_by_features(key, other)):
                self._merge(key, other, alignment)

    def _merge(self, key: _MapFrame, other: _MapFrame, alignment: FrameAlignment) -> None:
        small, large = sorted([key.island, other.island], key=len)
        ours_T_theirs = invert(alignment.b_T_a @ key.cam_T_world) @ other.cam_T_world
        small_T_large = ours_T_theirs if small is key.island else invert(ours_T_theirs)
        large.cam_T_world |= {number: pose @ small_T_large for number, pose in small.cam_T_world.items()}
        large.followers |= small.followers
        large.edges += [*small.edges, GraphEdge(key.number, other.number, alignment.b_T_a, alignment.information)]
        for member in (*self._keys, key):
            if member.island is small:
                member.island = large


def _align_by_features(a: _MapFrame, b: _MapFrame) -> FrameAlignment | None:
    b_T_a = guess_motion(a.features, b.features, a.features.matches(b.features))
    return None if b_T_a is None else align(a.points, b.pyramid, b_T_a, a.moving)
