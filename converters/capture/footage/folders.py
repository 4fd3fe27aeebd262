"""Footage in one's own folders: colour images or a video, and depth images."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from bopkit.converters.capture.config import Config
from bopkit.converters.capture.exclusions import read_excluded
from bopkit.converters.capture.footage import Footage
from bopkit.converters.capture.footage.depth import DepthEncoding
from bopkit.converters.capture.footage.entries import camera_names, depth_paths, find_camera_files
from bopkit.converters.capture.footage.files import ListedFrame, read_files, survey_listed
from bopkit.converters.capture.footage.pairing import Pairing, read_times
from bopkit.converters.capture.footage.timing import unpaired_warnings
from bopkit.converters.capture.sequences import RawSequence
from bopkit.converters.formats.images import COLOUR_SUFFIXES, DEPTH_SUFFIXES
from bopkit.converters.formats.video import Video, VideoFrame, measure_video
from bopkit.errors import DataError, some
from bopkit.model import Survey
from bopkit.storage.files import InputFile, list_folders, list_names


class _Listing(NamedTuple):
    frames: list[ListedFrame]
    left_out: frozenset[str]
    warnings: list[str]
    used: list[str]


def footage_entries(folder: Path) -> list[Path]:
    plain = find_camera_files(folder)
    cameras = [plain] if plain.has_colour else [find_camera_files(folder, name) for name in camera_names(folder)]
    images = [path for files in cameras for kind in (files.colour, files.depth) if kind for path in kind.paths()]
    return images + [files.video for files in cameras if files.video]


def footage_reader(config: Config, sequence: RawSequence, survey: Survey) -> Callable[[], Footage]:
    video = survey_video(config, sequence, survey)
    frames, left_out, *_ = _list(config, sequence, video)
    return partial(_read, config, sequence, video, survey_listed(config, sequence, frames, left_out, survey))


def survey_video(config: Config, sequence: RawSequence, survey: Survey) -> Video | None:
    """Measure the video that holds a camera's colour images, if one does."""
    path = find_camera_files(sequence.folder, sequence.sensor).video
    if path is None:
        return None
    file = InputFile.at(path)
    (measure,) = survey("Counting frames", measure_video, [file])
    return Video.of(file, measure, config.camera_section(sequence.name, sequence.sensor).get("exif_orientation"))


def pairing_for(config: Config, sequence: RawSequence, nouns: tuple[str, str], part: str = "") -> Pairing:
    """Read the rules of pairing from a camera's section of capture.toml, or from a `part` of that."""
    section, key = config.camera_section(sequence.name, sequence.sensor), config.camera_key(sequence.sensor)
    if part:
        section, key = section.get(part, {}), f"{key}.{part}"
    unit = config.section("units").get("time")
    return Pairing(sequence.folder, nouns, key, section.get("pairing"), section.get("tolerance_ms"), unit)


def _read(config: Config, sequence: RawSequence, video: Video | None, encoding: DepthEncoding) -> Footage:
    frames, left_out, warnings, used = _list(config, sequence, video)
    footage = read_files(config, sequence, frames, encoding, left_out=left_out)
    return replace(footage, warnings=[*warnings, *footage.warnings], used=used)


def _list(config: Config, sequence: RawSequence, video: Video | None) -> _Listing:
    files, warnings = find_camera_files(sequence.folder, sequence.sensor), []
    colours: Mapping[str, str | VideoFrame]
    if video:
        colours, used = {str(index): VideoFrame(video, index) for index in range(video.frames)}, [video.file.path]
        if video.frames < video.announced:
            warnings.append(f"{video.file.path}: only {video.frames} of its {video.announced} frames could be decoded")
    else:
        colours = paths = files.colour.by_stem(COLOUR_SUFFIXES) if files.colour else {}
        used = list(paths.values())
    excluded = read_excluded(sequence.folder, colours)
    if not colours:
        _require_no_camera_folders(sequence.folder)
        name = f"{files.colour.folder.name}/" if files.colour else "rgb/"
        hint = f"They end in {', '.join(COLOUR_SUFFIXES)}. docs/images.md has the names that their folder may have."
        raise DataError(f"{name} has no images to convert", hint, sequence.folder)
    depths, partners = depth_paths(files.depth), dict[str, str]()
    if files.depth and not depths and list_names(files.depth.folder):
        raise DataError("none of these files is a depth image", f"Use {', '.join(DEPTH_SUFFIXES)}.", files.depth.folder)
    if depths:
        pairing = pairing_for(config, sequence, ("colour", "depth"), "depth")
        partners, tolerance_ns = pairing.pair(colours, depths, excluded)
        if tolerance_ns is None:
            pairing.require_whole(colours, depths, partners, excluded)
        else:
            wanted = [stem for stem in colours if stem in partners or stem not in excluded]
            paired = {index for index, stem in enumerate(wanted) if stem in partners}
            warnings += unpaired_warnings(sequence.folder, wanted, len(depths), paired, tolerance_ns)
    times = read_times(colours, config.section("units").get("time")) if not video else None
    frames = [
        ListedFrame(stem, colour, depths[partners[stem]] if depths else None, times.times_ns[stem] if times else None)
        for stem, colour in colours.items()
        if stem not in excluded and (stem in partners or not depths)
    ]
    left_out = frozenset(colours).difference(frame.stem for frame in frames)
    return _Listing(frames, left_out, warnings, [*used, *depths.values()])


def _require_no_camera_folders(folder: Path) -> None:
    if names := [name for name in list_folders(folder) if find_camera_files(folder / name).has_colour]:
        hint = f"If each is a camera's, give it a section such as [sensors.{names[0]}] in capture.toml."
        raise DataError(f"its images lie one folder further down, in {some(names)}", hint, folder)
