"""Measuring how well depth bears out a camera's path, as it is declared and as it might have been meant."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from bopkit.converters.capture.footage import Footage, Lens, RawFrame
from bopkit.converters.capture.rgbd import read_rgbd
from bopkit.converters.formats.video import VideoFrame
from bopkit.converters.trajectories.convention import Convention
from bopkit.geometry.arrays import Floats
from bopkit.geometry.poses import invert, scaled
from bopkit.registration.rgbd import RgbdImage
from bopkit.registration.warping import FramePair, fit_scale, warp_misfit, warp_residual_mm

CLEARLY_BETTER = 0.02  # of a misfit between 0 and 1
_GOOD_MISFIT = 0.2
_SAME_UNIT = 1.25  # a drifting track is off by less than this factor, and a mistaken unit by more
_TURN_DEG, _MOVE = 15, 0.25  # between the frames of a pair; the move is a share of the scene's distance
_GOOD_RESIDUAL = 0.01  # as a share of the scene's distance
_NO_OVERLAP_MM = 1e9  # JSON has no infinity


class ConventionFit(NamedTuple):
    """How well one reading of the path fits."""

    direction: str
    axes: str
    factor: float  # by which its translations were multiplied
    misfit: float
    residual_mm: float
    is_scaled: bool = False  # depth determined the factor


class PathEvidence(NamedTuple):
    distance_mm: float  # of the scene
    still_misfit: float  # of a camera that had not moved at all
    fits: list[ConventionFit]  # the declared reading first, and others only if there is any doubt about it


@dataclass(frozen=True, slots=True)
class PathSample:
    """The frames of a path that have depth."""

    frames: Sequence[RawFrame]
    lens: Lens
    depth_scale: float
    cam_T_world: Floats  # (N, 4, 4)
    convention: Convention
    is_open: bool  # whether another direction or other axes could have been meant
    reach: int = 4  # the frames of a pair are at most this part of the sequence apart

    @classmethod
    def of(cls, footage: Footage, poses: Mapping[str, Floats], convention: Convention, is_open: bool) -> "PathSample":
        frames = [frame for frame in footage.frames if frame.depth is not None and frame.stem in poses]
        cam_T_world = np.reshape([poses[frame.stem] for frame in frames], (-1, 4, 4))
        return cls(frames, footage.lens, footage.depth_scale, cam_T_world, convention, is_open)


def weigh_path(sample: PathSample) -> list[object]:
    """Return a `PathEvidence` in plain lists, for a survey to keep."""
    pairs = _FramePairs(sample)
    declared = pairs.fit(sample.convention)
    if sample.convention.mm_per_unit is None:
        declared = pairs.rescaled(sample.convention)
        if not declared.is_scaled and sample.reach < 32 < len(sample.cam_T_world):  # the pairs may not overlap
            return weigh_path(replace(sample, reach=32))
        is_beyond_doubt = declared.is_scaled and declared.residual_mm < _GOOD_RESIDUAL * pairs.distance_mm
    else:
        is_beyond_doubt = declared.misfit < _GOOD_MISFIT or pairs.beats_its_neighbours(declared)
    fits = [declared]
    for convention in [] if is_beyond_doubt else [sample.convention, *pairs.rivals]:
        fit = pairs.rescaled(convention)
        is_same_unit = convention.mm_per_unit and (not fit.is_scaled or 1 / _SAME_UNIT < fit.factor < _SAME_UNIT)
        fits.append(pairs.fit(convention) if is_same_unit else fit)
    return [pairs.distance_mm, pairs.still_misfit, list(map(list, fits))]


class _FramePairs:
    """A few pairs of frames from all along the path, each far enough apart to tell readings apart."""

    def __init__(self, sample: PathSample) -> None:
        self._sample, count = sample, len(sample.cam_T_world)
        self.rivals = sample.convention.rivals() if sample.is_open else []
        self._footage = Footage(sample.lens, sample.frames, sample.depth_scale)
        self._images: dict[int, RgbdImage] = {}
        anchors = np.unique(np.linspace(0, count - 1, 4 if sample.convention.mm_per_unit else 6).astype(int)).tolist()
        depths_mm = np.concatenate([np.asarray(self._image(anchor).depth_mm).flat[::97] for anchor in anchors])
        self.distance_mm = float(np.median(depths_mm[depths_mm > 0])) if depths_mm.any() else 0.0
        self._indices = sorted({tuple(sorted((anchor, self._partner(anchor)))) for anchor in anchors})
        self.still_misfit = self.fit(sample.convention, is_still=True).misfit

    def _image(self, index: int) -> RgbdImage:
        if index not in self._images:
            frame = self._sample.frames[index]
            # To reach a frame of a video, all before it have to be decoded.
            self._images[index] = read_rgbd(self._footage, frame, not isinstance(frame.colour, VideoFrame))
        return self._images[index]

    def _partner(self, anchor: int) -> int:
        """Go towards the middle until the camera has turned or moved enough. Turns are the same in every reading."""
        poses = self._sample.cam_T_world
        step, most = 1 if anchor < len(poses) / 2 else -1, max(3, len(poses) // self._sample.reach)
        others = np.arange(anchor + step, np.clip(anchor + step * (most + 1), -1, len(poses)), step)
        motions = poses[others] @ invert(poses[anchor])
        turns_deg = np.degrees(np.arccos(np.clip((np.trace(motions[:, :3, :3], axis1=1, axis2=2) - 1) / 2, -1, 1)))
        moves = np.linalg.norm(motions[:, :3, 3], axis=1) / (_MOVE * self.distance_mm or np.inf)
        # A path that leaves the scene in one step has the wrong unit, and then its moves say nothing.
        progress = np.maximum(turns_deg / _TURN_DEG, moves * bool(self._sample.convention.mm_per_unit and moves[0] < 4))
        return int(others[np.argmax(np.minimum(progress, 1))])

    def _posed(self, convention: Convention, factor: float) -> list[FramePair]:
        pairs = []
        for first, second in self._indices:
            stored = self._sample.convention.store(self._sample.cam_T_world[[first, second]])
            a_T_world, b_T_world = convention.read(stored)
            pairs.append(
                FramePair(self._image(first), self._image(second), scaled(b_T_world @ invert(a_T_world), factor))
            )
        return pairs

    def fit(self, convention: Convention, factor: float = 1.0, is_still: bool = False) -> ConventionFit:
        pairs = [pair._replace(b_T_a=np.eye(4)) if is_still else pair for pair in self._posed(convention, factor)]
        residual_mm = float(np.median([min(warp_residual_mm(*pair), _NO_OVERLAP_MM) for pair in pairs]))
        return ConventionFit(convention.direction, convention.axes, factor, _misfit(pairs), residual_mm)

    def rescaled(self, convention: Convention) -> ConventionFit:
        scale = fit_scale(self._posed(convention, 1.0))
        return self.fit(convention, scale.mm_per_unit)._replace(is_scaled=bool(scale.is_determined))

    def beats_its_neighbours(self, declared: ConventionFit) -> bool:
        """Try a few other readings, which takes a fraction of the time that a search of all scales does."""
        others = [(rival, 1.0) for rival in self.rivals] + [(self._sample.convention, factor) for factor in (0.6, 1.6)]
        least = min(self.still_misfit, *(_misfit(self._posed(*other)) for other in others))
        return declared.misfit < least - CLEARLY_BETTER


def _misfit(pairs: Sequence[FramePair]) -> float:
    return float(np.mean([warp_misfit(pair) for pair in pairs]))
