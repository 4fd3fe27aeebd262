"""Waiting until the camera shows what was asked for. Time is counted in frames, which a dropped one only lengthens."""

from collections import deque
from collections.abc import Callable
from itertools import pairwise

import numpy as np

from bopkit.capturing.camera import FPS, RESUME, ColourFrame, RealSense
from bopkit.errors import BopkitError
from bopkit.geometry.arrays import Array

_CONFIRMING_FRAMES = 4  # the metadata repeats the control, which the pixels can follow a frame or two later
_MOST_IN_FLIGHT = 2 * FPS
_MOST_UNSTEADY = 60 * FPS
_THUMBNAIL_PX = (64, 48)
_WATCHING_GAIN, _WATCHING_EXPOSURES = 64, (1, 312)  # a longer exposure would slow the frames down
# Levels are out of 255.
_CLIPPED_BELOW, _CLIPPED_ABOVE = 16, 230
_WATCHED_FROM, _WATCHED_TO = 50, 150


def manual_shot(camera: RealSense, exposure: int, gain: int) -> Array:
    camera.set_manual(exposure, gain)
    wanted = exposure, gain
    return _confirmed(camera, f"E{exposure}G{gain}", lambda frame: frame[1:3] == wanted and not frame.is_auto)


def auto_shot(camera: RealSense, start_exposure: int, start_gain: int) -> Array:
    """Take an image under auto-exposure, which starts from this setting.

    The colour sensor does not report what auto-exposure has chosen, so only the picture tells when it has ended.
    """
    manual_shot(camera, start_exposure, start_gain)
    camera.set_auto()
    _confirmed(camera, "auto-exposure", lambda frame: bool(frame.is_auto))
    if not _CLIPPED_BELOW < _steady(camera, "auto-exposure", FPS).mean() < _CLIPPED_ABOVE:
        _steady(camera, "auto-exposure", 6 * FPS)  # a picture that is black or white hides its first steps
    return camera.colour().pixels.copy()


def _confirmed(camera: RealSense, setting: str, shows: Callable[[ColourFrame], bool]) -> Array:
    """Return the last of several frames in a row that show the setting. Those without metadata do not count."""
    in_a_row, said = 0, None
    for _ in range(_MOST_IN_FLIGHT):
        frame = camera.colour()
        if frame[1:] != (None, None, None):
            in_a_row, said = in_a_row + 1 if shows(frame) else 0, frame[1:]
            if in_a_row == _CONFIRMING_FRAMES:
                return frame.pixels.copy()
    if said is None:
        hint = "Enable it as librealsense's guide to installation says for your system."
        raise BopkitError("the camera's frames have no metadata, so nothing shows which setting they have", hint)
    exposure, gain, is_auto = said
    found = f"exposure {exposure}, gain {gain} and auto-exposure {is_auto}"
    raise BopkitError(f"the camera did not take {setting}: its frames say {found}", RESUME)


def _thumbnail(camera: RealSense) -> Array:
    import cv2

    green = camera.colour().pixels[::4, ::4, 1].astype(np.float32)
    return cv2.resize(green, _THUMBNAIL_PX, interpolation=cv2.INTER_AREA)


def _differ(first: Array, second: Array, share: float, patch_levels: float) -> bool:
    """Tell whether the whole picture has changed by a `share` of its level, or a part of it by `patch_levels`."""
    level, other = float(first.mean()), float(second.mean())
    patches = int(np.count_nonzero(np.abs(first - second) > patch_levels))
    return abs(level - other) > 0.2 + share * level or patches >= 3


def _steady(camera: RealSense, what: str, frames: int) -> Array:
    """Wait until both halves of a run of `frames` look alike, and return its end. Means even out flicker and noise."""
    halves = (
        np.mean([_thumbnail(camera) for _ in range(frames // 2)], axis=0) for _ in range(2 * _MOST_UNSTEADY // frames)
    )
    for earlier, later in pairwise(halves):
        if not _differ(earlier, later, 0.005, 4):
            return np.asarray(later)
    hint = f"Keep daylight, screens and people out of its view. {RESUME}"
    raise BopkitError(f"the picture did not come to rest after {what}", hint)


class SceneWatch:
    """Sees a lamp or a turntable act, at a fixed exposure. A command may return long before its device has moved."""

    def __init__(self, camera: RealSense) -> None:
        self._camera, self._exposure = camera, _WATCHING_EXPOSURES[1] // 2

    def rest(self, what: str, frames: int = 2 * FPS) -> Array:
        """Wait until nothing changes, at an exposure that would show it, and return a thumbnail."""
        shortest, longest = _WATCHING_EXPOSURES
        tried = set()
        while True:
            tried.add(self._exposure)
            manual_shot(self._camera, self._exposure, _WATCHING_GAIN)
            seen = _steady(self._camera, what, frames)
            factor = 2 if seen.mean() < _WATCHED_FROM else 0.5 if seen.mean() > _WATCHED_TO else 1
            if (better := min(max(shortest, int(self._exposure * factor)), longest)) in tried:
                return seen
            self._exposure = better

    def follow(self, what: str, act: Callable[[], None], patience_s: float) -> bool:
        """Call `act`, wait for a change and then for its end. Return whether there was one."""
        before = self.rest("the last shot", FPS // 2)
        act()
        recent: deque[Array] = deque(maxlen=FPS // 5)
        has_changed = False
        for _ in range(round(patience_s * FPS)):
            recent.append(_thumbnail(self._camera))
            if has_changed := len(recent) == recent.maxlen and _differ(before, np.mean(recent, axis=0), 0.03, 12):
                break
        self.rest(what)
        return has_changed
