"""What instances.json holds. Poses are in millimetres, from the frame of the user's mesh file, and frames are stems."""

from collections.abc import Collection, Iterable
from itertools import groupby
from typing import Literal

import numpy as np
from msgspec import Struct
from natsort import natsorted

from bopkit.geometry.arrays import Floats

Matrix = tuple[float, ...]  # 16 numbers, row by row
Motion = Literal["resting", "moving"]
Fit = Literal["good", "unseen", "unmeasured", "doubtful", "lost"]
UNFIT = ("doubtful", "lost")


def as_matrix(transform: Floats) -> Matrix:
    rounded = np.column_stack([transform[:, :3].round(7), transform[:, 3].round(4)]) + 0.0
    return tuple(rounded.ravel().tolist())


def as_transform(matrix: Matrix) -> Floats:
    return np.reshape(matrix, (4, 4))


class _Record(Struct, frozen=True, omit_defaults=True):
    """A part of the file, which leaves out what has its usual value."""


class SavedClick(_Record, frozen=True):
    frame: str
    x: float
    y: float


class KeyFrame(_Record, frozen=True):
    """A pose that the user has chosen. One that `is_exact` was set by hand, and no fit may move it."""

    cam_T_model: Matrix
    is_exact: bool = False
    image_check: float | None = None


class FrameLabel(_Record, frozen=True):
    """One instance in one frame. A moving one has its pose here, and a resting one a check of the camera's."""

    fit: Fit = "unmeasured"
    residual_mm: float | None = None
    cam_T_model: Matrix | None = None
    path_check: float | None = None


class Basis(_Record, frozen=True):
    """Figures of what an instance was made from, by which a later change is noticed."""

    mesh: tuple[float, ...] = ()
    camera: tuple[float, ...] = ()
    images: dict[str, float] = {}  # of a few frames that it was carried through
    key_frames: float | None = None  # as they were when a resting pose was made of them
    world_T_model: float | None = None  # as it was when its fit was measured


class InstanceRecord(_Record, frozen=True):
    """One copy of an object. It rests if it has a `world_T_model`, and `motion` is only what the user insists on."""

    object: str
    id: int = 0
    motion: Motion | None = None
    world_T_model: Matrix | None = None
    clicks: tuple[SavedClick, ...] = ()
    key_frames: dict[str, KeyFrame] = {}
    checks: Basis = Basis()
    frames: dict[str, FrameLabel] = {}


class SuppliedEdit(_Record, frozen=True):
    """What the user changed of an instance that poses.csv, poses/ or capture.toml gives. Copies count from 0."""

    object: str
    copy: int = 0
    is_removed: bool = False
    key_frames: dict[str, KeyFrame] = {}  # each in place of that one frame's pose
    checks: Basis = Basis()


class SequenceLabels(_Record, frozen=True):
    dropped: tuple[tuple[str, str], ...] = ()  # the first and the last frame of each range
    supplied: tuple[SuppliedEdit, ...] = ()
    instances: tuple[InstanceRecord, ...] = ()

    def dropped_frames(self, stems: Iterable[str]) -> set[str]:
        """Return the frames in the dropped ranges, among `stems` and the ranges' own ends."""
        order = self._in_order(stems)
        places = {stem: place for place, stem in enumerate(order)}
        spans = (sorted(map(places.__getitem__, ends)) for ends in self.dropped)
        return {stem for first, last in spans for stem in order[first : last + 1]}

    def ranges_of(self, dropped: Collection[str], stems: Iterable[str]) -> tuple[tuple[str, str], ...]:
        runs = (list(run) for is_dropped, run in groupby(self._in_order(stems), dropped.__contains__) if is_dropped)
        return tuple((run[0], run[-1]) for run in runs)

    def _in_order(self, stems: Iterable[str]) -> list[str]:
        return natsorted(sorted(set(stems).union(*self.dropped)))
