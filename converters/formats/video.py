"""Video files. Frames are counted by decoding from the start, because seeking lands on the wrong one in many files."""

import os
from dataclasses import dataclass
from functools import lru_cache
from threading import Lock
from typing import Any

import numpy as np

from bopkit.codecs.images import ComputedImage
from bopkit.converters.formats.images import undecided_orientation
from bopkit.errors import DataError
from bopkit.geometry.arrays import Array
from bopkit.storage.files import InputFile

VIDEO_SUFFIXES = (".mp4", ".mov", ".m4v", ".mkv", ".avi", ".webm")
_HINT = "Export it again as H.264, or put its frames in rgb/."
_LOCK = Lock()


def _open(file: InputFile) -> Any:
    import cv2

    capture = cv2.VideoCapture(os.path.abspath(file.path), cv2.CAP_FFMPEG)
    capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 0)
    return capture


def measure_video(file: InputFile) -> dict[str, int]:
    """Decode the whole file, to measure what `Video.of` needs to know."""
    import cv2

    capture = _open(file)
    is_read, pixels = capture.read()
    if not is_read:
        raise DataError("this is damaged, or not a video that OpenCV decodes", _HINT, file.path)
    return {
        "height": pixels.shape[0],
        "width": pixels.shape[1],
        "clockwise_deg": int(capture.get(cv2.CAP_PROP_ORIENTATION_META)),
        "announced": int(capture.get(cv2.CAP_PROP_FRAME_COUNT)),
        "frames": 1 + sum(iter(capture.grab, False)),
    }


@dataclass(frozen=True, slots=True)
class Video:
    file: InputFile
    frames: int
    announced: int  # by the header, which may only estimate it
    shape: tuple[int, int]
    left_turns: int

    @classmethod
    def of(cls, file: InputFile, measure: dict[str, int], orientation: str | None) -> "Video":
        """Describe a measured file. `orientation` is "apply", "ignore", or None if the user has not said."""
        turns = -measure["clockwise_deg"] // 90 % 4
        if turns and orientation is None:
            raise undecided_orientation("its header turns the video", file.path)
        turns *= orientation == "apply"
        shape = measure["height"], measure["width"]
        return cls(file, measure["frames"], measure["announced"], shape[::-1] if turns % 2 else shape, turns)


@dataclass
class _VideoCursor:
    capture: Any = None
    index: int = -1  # of the frame last grabbed


@lru_cache(1)
def _cursor(file: InputFile) -> _VideoCursor:
    """Return the cursor of the last file, which is kept because a worker asks for frames in rising order."""
    return _VideoCursor()


@dataclass(frozen=True)
class VideoFrame(ComputedImage):
    video: Video
    index: int

    @property
    def shape(self) -> tuple[int, int]:
        return self.video.shape

    def decode(self) -> Array:
        file = self.video.file
        with _LOCK:
            cursor = _cursor(file)
            if cursor.capture is None or cursor.index > self.index:
                cursor.capture, cursor.index = _open(file), -1
            while cursor.index < self.index and cursor.capture.grab():
                cursor.index += 1
            is_read, bgr = cursor.capture.retrieve()
            if not is_read or cursor.index != self.index:
                raise DataError("it cannot be decoded", _HINT, file.path, f"frame {self.index}")
        return np.ascontiguousarray(np.rot90(bgr[..., ::-1], self.video.left_turns))
