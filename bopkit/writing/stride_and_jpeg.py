"""What `--stride`, `--jpeg` and `--undistort` make of any capture. A dropped frame is never read."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from bopkit.bop.layout import undistorted_sensor
from bopkit.geometry.cameras import Fisheye
from bopkit.labels.pinhole_version import pinhole_version, with_jpeg
from bopkit.model import Capture, Frame, Options, Scene, Take


def with_stride_and_jpeg(capture: Capture, options: Options) -> Capture:
    stride = 1 if capture.is_strided else options.stride
    if stride == 1 and not (options.jpeg or options.undistort):
        return capture
    return replace(capture, takes=[partial(_read_take, take, stride, options) for take in capture.takes])


def _read_take(take: Take, stride: int, options: Options) -> list[Scene]:
    scenes = []
    for scene in take():
        kept = set(sorted({frame.im_id for frame in scene.frames})[::stride])
        frames = [frame for frame in scene.frames if frame.im_id in kept]
        frames = list(_with_pinhole_versions(frames)) if options.undistort else frames
        scenes.append(replace(scene, frames=list(map(with_jpeg, frames)) if options.jpeg else frames))
    return scenes


def _with_pinhole_versions(frames: Sequence[Frame]) -> Iterator[Frame]:
    """Add it for each fisheye camera that does not bring its own."""
    sensors = {frame.sensor for frame in frames}
    for frame in frames:
        yield frame
        if isinstance(frame.camera, Fisheye) and undistorted_sensor(frame.sensor) not in sensors:
            yield pinhole_version(frame)
