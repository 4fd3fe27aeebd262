"""Making footage of a list of image files, whatever layout they were found in."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from bopkit.converters.capture.config import Config
from bopkit.converters.capture.exclusions import read_excluded, require_strided, stepped_over
from bopkit.converters.capture.footage import Footage, Lens, RawFrame, lens_from, read_lens, require_shape
from bopkit.converters.capture.footage.depth import DepthCamera, DepthEncoding, registered, survey_depth
from bopkit.converters.capture.objects import read_transform
from bopkit.converters.capture.sequences import RawSequence
from bopkit.converters.formats.images import NOT_MEASURED, RawImage, SensorDepth, is_stored_as_is
from bopkit.converters.formats.video import VideoFrame
from bopkit.converters.listing import number_names
from bopkit.errors import DataError
from bopkit.model import Survey
from bopkit.storage.files import InputFile


class ListedFrame(NamedTuple):
    """The files of one frame, which nobody has opened yet."""

    stem: str  # folded
    colour: str | VideoFrame
    depth: str | None = None
    timestamp_ns: int | None = None
    lens: Lens | None = None  # if each frame has its own


def survey_listed(
    config: Config, sequence: RawSequence, listed: Sequence[ListedFrame], left_out: Collection[str], survey: Survey
) -> DepthEncoding:
    """Choose the depth scale by the frames that the sequence's stride keeps."""
    stems = {*left_out, *(frame.stem for frame in listed)}
    skipped = stepped_over(stems | read_excluded(sequence.folder, stems), sequence.stride)
    kept = [frame for frame in listed if frame.stem not in skipped]
    if listed:
        require_strided(kept, sequence.folder)
    # A dropped file is not measured, unless it alone makes the sequence need that.
    is_measured = any(frame.depth and not is_stored_as_is(frame.depth) for frame in kept)
    return survey_depth(config, [frame.depth for frame in (kept if is_measured else listed) if frame.depth], survey)


def read_files(
    config: Config,
    sequence: RawSequence,
    listed: Sequence[ListedFrame],
    encoding: DepthEncoding,
    lens: Lens | None = None,
    depth_camera: DepthCamera | None = None,
    left_out: Collection[str] = (),
) -> Footage:
    """Number the frames, check their files' headers, and register their depth. Excluded frames are not looked at.

    A `lens` or `depth_camera` that the layout does not give comes from capture.toml. `left_out` has the stems
    of further frames, such as those without depth.
    """
    by_stem, section = {frame.stem: frame for frame in listed}, config.camera_section(sequence.name, sequence.sensor)
    if not sequence.sensor and "depth" in config.section("camera") and "depth" not in section:
        hint = f"Add [cameras.{sequence.name}.depth], which may be empty."
        raise config.error("[camera.depth]", f"nothing says whether this holds for {sequence.name} too", hint)
    stems = {*by_stem, *left_out}
    numbers = number_names(stems, read_excluded(sequence.folder, stems).union(left_out), sequence.im_ids)
    if not numbers:
        raise DataError("there is no frame left to convert", "Shorten exclude.txt.", sequence.folder)
    is_along_ray = section.get("depth", {}).get("measures") == "ray"
    frames, warnings, depth_shape = [], [], None
    is_view_known = bool(lens or listed[0].lens or section.get("depth", {}).get("same_view"))
    for stem, im_id in numbers.items():
        _, colour, depth_path, timestamp_ns, own_lens = by_stem[stem]
        picture = (
            RawImage.of(InputFile.at(colour), section.get("exif_orientation")) if isinstance(colour, str) else colour
        )
        lens = lens or own_lens or read_lens(config, sequence.name, picture.shape, sequence.sensor)
        path = colour if isinstance(colour, str) else colour.video.file.path
        hint = "Put images of another size in their own sequence."
        require_shape(path, picture.shape, (own_lens or lens).camera.shape, hint)
        depth = None
        if depth_path:
            steps, shape = encoding.steps(InputFile.at(depth_path))
            steps = SensorDepth(steps) if isinstance(steps, RawImage) else steps
            if depth_shape is None:
                depth_shape, depth_camera = shape, depth_camera or _declared_depth_camera(config, sequence, shape)
                if isinstance(steps, SensorDepth) and steps.has_marks:
                    warnings.append(f"{sequence.folder}: depth of {NOT_MEASURED} was stored as 0, for no measurement")
            if own_lens is None:
                require_shape(depth_path, shape, depth_shape, "Give every depth image one size.")
            depth = registered(
                depth_path, steps, shape, encoding.depth_scale, own_lens or lens, depth_camera, is_along_ray
            )
        frames.append(RawFrame(stem, im_id, picture, depth, timestamp_ns=timestamp_ns, lens=own_lens))
    assert lens is not None
    if depth_shape and depth_shape != lens.camera.shape and not (depth_camera or is_view_known):
        cause = (
            f"resized depth of {depth_shape[1]}x{depth_shape[0]} to the colour images, as if it showed the same view"
        )
        hint = f"under [{config.camera_key(sequence.sensor)}.depth], set same_view = true or give its own intrinsics"
        warnings.append(f"{sequence.folder}: {cause}; {hint}")
    return Footage(lens, frames, encoding.depth_scale, warnings, frozenset(stems - numbers.keys()))


def _declared_depth_camera(config: Config, sequence: RawSequence, shape: tuple[int, int]) -> DepthCamera | None:
    values = config.camera_section(sequence.name, sequence.sensor).get("depth", {})
    if not values.keys() - {"measures", "pairing", "same_view", "tolerance_ms"}:
        return None
    key = f"[{config.camera_key(sequence.sensor)}.depth]"
    lens = lens_from(config, key, values, sequence.name, shape)
    if "camera_T_depth" not in values:
        hint = "Set it: 16 numbers, row by row, in mm. It is the identity if both images have one viewpoint."
        raise config.error(key, "camera_T_depth is not set, and bopkit does not guess where a camera is", hint)
    colour_T_depth = read_transform(config, f"{key} camera_T_depth", values["camera_T_depth"])
    return DepthCamera(lens, tuple(np.ravel(colour_T_depth).tolist()))
