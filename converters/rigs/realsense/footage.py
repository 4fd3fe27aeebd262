"""A RealSense recording as a sequence's footage: colour and depth paired by time, and depth aligned to colour."""

from bisect import bisect_left, bisect_right
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bopkit.codecs.images import ComputedImage
from bopkit.converters.capture.config import Config
from bopkit.converters.capture.footage import Footage, Shot
from bopkit.converters.capture.lens import Lens
from bopkit.converters.capture.sequences import RawSequence
from bopkit.converters.rigs.realsense.pixels import COLOUR_ENCODINGS, DEPTH_ENCODINGS, RecordedImage
from bopkit.converters.rigs.realsense.streams import Stream, read_streams
from bopkit.errors import DataError, counted, some
from bopkit.geometry.arrays import Array
from bopkit.model import Image
from bopkit.storage.files import InputFile, list_names

# Whatever the names say, the SDK applies all three forwards, and within 0.03 px of OpenCV's model.
_OPENCV_MODELS = ("Brown Conrady", "Inverse Brown Conrady", "Modified Brown Conrady")


@dataclass(frozen=True, slots=True)
class _Rig:
    depth: Lens
    colour: Lens
    colour_T_depth: tuple[float, ...]
    depth_scale: float


@dataclass(frozen=True)
class _AlignedDepth(ComputedImage):
    source: Image
    mm_per_unit: float
    rig: _Rig

    def decode(self) -> Array:
        from bopkit.converters.rigs.realsense.alignment import align_depth

        rig = self.rig
        pose = np.reshape(rig.colour_T_depth, (4, 4))
        pose[:3, 3] /= rig.depth_scale
        lenses = rig.depth.camera, rig.depth.distortion, rig.colour.camera, rig.colour.distortion
        return align_depth(self.source.decode(), *lenses, pose, self.mm_per_unit / rig.depth_scale)


def find_recording(folder: Path) -> Path | None:
    names = [name for name in list_names(folder) if name.lower().endswith((".bag", ".db3"))]
    names = [name for name in names if not (folder / name).is_dir()]
    if len(names) > 1:
        raise DataError(f"there are several recordings: {some(names)}", "Give each its own sequence folder.", folder)
    return folder / names[0] if names else None


def read_recording(config: Config, sequence: RawSequence, path: Path) -> Footage:
    """A shot's stem and id are its position among all the colour frames, from 0."""
    file = InputFile.at(path)
    colour, depth = read_streams(file.path)
    colours = _images(file, colour, COLOUR_ENCODINGS)
    if config.camera_section(sequence.name).keys() & {"fx", "fy", "cx", "cy", "distortion"}:
        lens = config.lens(sequence.name, colours[0].shape)
    else:
        lens = _lens(path, colour)
    pairs, warnings = _pair_streams(path, colour, depth) if depth else ({}, [])
    if not (depth and pairs):
        return Footage(lens, [_shot(index, colour, image) for index, image in enumerate(colours)], warnings=warnings)
    depths, units_mm = _images(file, depth, DEPTH_ENCODINGS), _depth_units_mm(path, depth)
    rig = _Rig(_lens(path, depth), lens, _colour_T_depth(path, colour, depth), max(units_mm))
    shots = [
        _shot(index, colour, colours[index], _AlignedDepth(depths[partner], units_mm[partner], rig))
        for index, partner in sorted(pairs.items())
    ]
    unpaired = frozenset(str(index) for index in range(len(colours)) if index not in pairs)
    return Footage(lens, shots, rig.depth_scale, warnings, unpaired)


def pair_times(first_ns: Sequence[int], second_ns: Sequence[int], tolerance_ns: int) -> dict[int, int]:
    """Positions in `second_ns` by position in `first_ns`. The closest are paired first, and none twice."""
    order = sorted(range(len(second_ns)), key=second_ns.__getitem__)
    times = [second_ns[index] for index in order]
    candidates = []
    for first, time in enumerate(first_ns):
        start, end = bisect_left(times, time - tolerance_ns), bisect_right(times, time + tolerance_ns)
        middle = bisect_left(times, time)
        # Only near neighbours, so that a clock that stands still cannot make this quadratic.
        for near in range(max(start, middle - 2), min(end, middle + 2)):
            candidates.append((abs(times[near] - time), first, order[near]))
    pairs: dict[int, int] = {}
    taken = set()
    for _, first, second in sorted(candidates):
        if first not in pairs and second not in taken:
            pairs[first] = second
            taken.add(second)
    return pairs


def _pair_streams(path: Path, colour: Stream, depth: Stream) -> tuple[dict[int, int], list[str]]:
    # Streams are not always in phase, but a whole period away is the partner of a dropped frame.
    tolerance_ns = 750_000_000 // max(colour.fps, depth.fps, 1)
    pairs = pair_times(_times_ns(path, colour), _times_ns(path, depth), tolerance_ns)
    within = f"within {tolerance_ns / 1e6:.0f} ms"
    if not pairs:
        lost = counted(len(depth.frames), "depth frame")
        return pairs, [f"{path}: left out all {lost}, with no colour frame {within}; the scene has colour only"]
    warnings = []
    if alone := [index for index in range(len(colour.frames)) if index not in pairs]:
        warnings.append(
            f"{path}: left out {counted(len(alone), 'colour frame')} ({some(alone)}) with no depth {within}"
        )
    if spare := len(depth.frames) - len(pairs):
        warnings.append(f"{path}: left out {counted(spare, 'depth frame')} with no colour {within}")
    return pairs, warnings


def _times_ns(path: Path, stream: Stream) -> list[int]:
    times = [frame.timestamp_ns for frame in stream.frames if frame.timestamp_ns is not None]
    if len(times) < len(stream.frames):
        raise DataError("a frame has no timestamp", "Stop the recording before unplugging the camera.", path)
    return times


def _shot(index: int, stream: Stream, colour: Image, depth: Image | None = None) -> Shot:
    frame = stream.frames[index]
    extras = {
        "timestamp_ns": frame.timestamp_ns,
        "frame_number": frame.number,
        "exposure": frame.exposure,
        "gain": frame.gain,
    }
    return Shot(str(index), index, colour, depth, {key: value for key, value in extras.items() if value is not None})


def _images(file: InputFile, stream: Stream, encodings: Collection[str]) -> list[RecordedImage]:
    if stream.encoding not in encodings:
        cause = f"a stream has the pixel format {stream.encoding!r}, which bopkit cannot read"
        raise DataError(
            cause, "Record colour as RGB8, BGR8, RGBA8, BGRA8, YUYV, UYVY or Y8, and depth as Z16.", file.path
        )
    (intrinsics,) = stream.intrinsics
    shape = intrinsics.camera.shape
    return [RecordedImage(file, frame.place, frame.is_compressed, stream.encoding, shape) for frame in stream.frames]


def _lens(path: Path, stream: Stream) -> Lens:
    ((camera, model, coefficients),) = stream.intrinsics
    hint = "Calibrate the camera. For the colour camera, [camera] in capture.toml replaces the recording's values."
    if not (1 <= camera.fx < 1e6 and 1 <= camera.fy < 1e6):
        raise DataError("a stream has no usable focal length", hint, path)
    if model == "None" or not any(coefficients):
        return Lens(camera)
    if model not in _OPENCV_MODELS:
        raise DataError(f"a stream has the distortion model {model!r}, which bopkit cannot undo", hint, path)
    if len(coefficients) != 5:
        raise DataError(f"a stream has {len(coefficients)} distortion coefficients, not 5", hint, path)
    return Lens(camera, coefficients)


def _depth_units_mm(path: Path, depth: Stream) -> list[float]:
    # Six digits turn the float32 nearest to 0.001 m into exactly 1 mm.
    units = [float(f"{frame.metres_per_unit * 1000:.6g}") for frame in depth.frames]
    if not all(0 < unit < np.inf for unit in units):
        raise DataError("the recording does not state its depth unit", "Record with the RealSense Viewer or SDK.", path)
    return units


def _colour_T_depth(path: Path, colour: Stream, depth: Stream) -> tuple[float, ...]:
    if colour.stream_T_reference is None or depth.stream_T_reference is None or colour.reference != depth.reference:
        cause = "the recording has no extrinsics between its depth and colour cameras"
        raise DataError(cause, "Record both with the RealSense Viewer or SDK.", path)
    return tuple((colour.stream_T_reference @ np.linalg.inv(depth.stream_T_reference)).ravel().tolist())
