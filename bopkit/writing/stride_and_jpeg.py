"""What `--stride` and `--jpeg` make of any capture. Its images are read lazily, so a dropped frame costs nothing."""

from dataclasses import replace
from functools import partial

from bopkit.labels.pinhole_version import with_jpeg
from bopkit.model import Capture, Options, Scene, Take


def with_stride_and_jpeg(capture: Capture, options: Options) -> Capture:
    stride = 1 if capture.is_strided else options.stride
    if stride == 1 and not options.jpeg:
        return capture
    return replace(capture, takes=[partial(_read_take, take, stride, options.jpeg) for take in capture.takes])


def _read_take(take: Take, stride: int, jpeg: bool) -> list[Scene]:
    scenes = []
    for scene in take():
        kept = set(sorted({frame.im_id for frame in scene.frames})[::stride])
        frames = [with_jpeg(frame) if jpeg else frame for frame in scene.frames if frame.im_id in kept]
        scenes.append(replace(scene, frames=frames))
    return scenes
