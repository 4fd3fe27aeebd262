"""The table of the recordings' layouts, which is one source of footage. capture.toml may overrule what they state."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

from bopkit.converters.capture.config import Config
from bopkit.converters.capture.footage import Footage, folders, read_lens
from bopkit.converters.capture.footage.depth import DepthCamera, DepthEncoding
from bopkit.converters.capture.footage.files import read_files, survey_listed
from bopkit.converters.capture.sequences import RawSequence
from bopkit.converters.recordings import colmap, nerfstudio, open3d, record3d, scans, stray, tum
from bopkit.converters.recordings.record3d_images import DEPTH_SCALE, PackedJpeg
from bopkit.converters.recordings.stored import RecordingLayout, StoredCamera, StoredFootage
from bopkit.errors import DataError
from bopkit.model import Survey
from bopkit.storage.files import InputFile

# The first that fits is taken. People run the last three tools on the recordings above them.
LAYOUTS = (
    stray.LAYOUT,
    record3d.LAYOUT,
    tum.LAYOUT,
    scans.SCANNET_LAYOUT,
    scans.SEVEN_SCENES_LAYOUT,
    open3d.LAYOUT,
    nerfstudio.LAYOUT,
    colmap.LAYOUT,
)


def recording_at(folder: Path) -> RecordingLayout | None:
    return next((layout for layout in LAYOUTS if any(layout.entries(folder))), None)


def footage_entries(folder: Path) -> list[Path]:
    return next(filter(None, (list(filter(None, layout.entries(folder))) for layout in LAYOUTS)), [])


def footage_reader(config: Config, sequence: RawSequence, survey: Survey) -> Callable[[], Footage]:
    layout = recording_at(sequence.folder)
    if layout is None or sequence.sensor:
        return folders.footage_reader(config, sequence, survey)
    stored = layout.read(config, sequence, survey)
    if stored.cameras and config.has_intrinsics(sequence.name):
        if stored.is_from_app and sequence.name not in config.section("cameras"):
            cause = f"it keeps its own intrinsics, which only [cameras.{sequence.name}] would replace, not [camera]"
        else:
            cause, stored = "its own intrinsics give way to those in capture.toml", stored._replace(cameras=None)
        stored = stored._replace(warnings=[*stored.warnings, f"{sequence.folder}: {cause}"])
    config = _completed(config, sequence, stored)
    if stored.frames is None:
        return partial(_as_stored, sequence.folder, stored, folders.footage_reader(config, sequence, survey))
    if stored.unpacked:
        return partial(_as_stored, sequence.folder, stored, partial(_read_unpacked, config, sequence, stored))
    if not stored.frames:
        raise DataError(f"this is {layout.name} without images", "Copy all of it here.", sequence.folder)
    encoding = survey_listed(config, sequence, stored.frames, stored.left_out, survey)
    return partial(_as_stored, sequence.folder, stored, partial(_read_listed, config, sequence, stored, encoding))


def _completed(config: Config, sequence: RawSequence, stored: StoredFootage) -> Config:
    """Add what the recording states to what the user does."""
    units, section = dict(config.section("units")), dict(config.camera_section(sequence.name))
    if stored.depth_mm_per_unit and (stored.is_from_app or "depth" not in units):
        units["depth"] = stored.depth_mm_per_unit
    if stored.is_from_app:
        section["depth"] = {"same_view": True}
    if camera := _camera_of(stored.cameras, ""):
        section.setdefault("exif_orientation", "ignore")  # as the tools do
        section |= {key: getattr(camera, key) for key in ("fx", "fy", "cx", "cy", "distortion")}
        if camera.shape and "fx" in section.get("depth", {}):  # depth is moved into this very lens
            section |= {"height": camera.shape[0], "width": camera.shape[1]}
    return replace(config, values={**config.values, "units": units, "cameras": {sequence.name: section}})


def _camera_of(cameras: StoredCamera | Mapping[str, StoredCamera] | None, stem: str) -> StoredCamera | None:
    """Return a frame's camera. A frame that the tool could not place has no camera of its own, and gets the first."""
    return cameras.get(stem) or next(iter(cameras.values()), None) if isinstance(cameras, Mapping) else cameras


def _as_stored(folder: Path, stored: StoredFootage, read: Callable[[], Footage]) -> Footage:
    """Give each frame its own lens, at the size that the images turn out to have."""
    footage, frames = read(), []
    for frame in footage.frames:
        if camera := _camera_of(stored.cameras, frame.stem):
            frame = frame._replace(lens=camera.lens(footage.lens.camera.shape))
        frames.append(frame)
    warnings = [*footage.warnings, *stored.warnings]
    used = [*footage_entries(folder), *footage.used]
    return replace(footage, lens=footage.lens_of(frames[0]), frames=frames, warnings=warnings, used=used)


def _read_unpacked(config: Config, sequence: RawSequence, stored: StoredFootage) -> Footage:
    first = stored.unpacked[0].colour
    assert isinstance(first, PackedJpeg)
    return Footage(
        read_lens(config, sequence.name, first.shape), stored.unpacked, DEPTH_SCALE, left_out=stored.left_out
    )


def _read_listed(config: Config, sequence: RawSequence, stored: StoredFootage, encoding: DepthEncoding) -> Footage:
    listed, depth_camera = stored.frames or (), None
    if stored.depth_camera and isinstance(listed[0].depth, str):
        camera, colour_T_depth = stored.depth_camera
        lens = camera.lens(encoding.steps(InputFile.at(listed[0].depth))[1])
        depth_camera = DepthCamera(lens, tuple(colour_T_depth.ravel().tolist()))
    footage = read_files(config, sequence, listed, encoding, depth_camera=depth_camera, left_out=stored.left_out)
    files = [path for frame in listed for path in (frame.colour, frame.depth) if isinstance(path, str)]
    return replace(footage, used=files)
