"""Footage in one's own folders: colour images or a video, and depth images."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from bopkit.converters.capture.config import Config
from bopkit.converters.capture.footage import Footage
from bopkit.converters.capture.footage.depth import DepthEncoding, survey_depth
from bopkit.converters.capture.footage.files import ListedFrame, read_files
from bopkit.converters.capture.sequences import RawSequence, read_excluded
from bopkit.converters.formats.images import COLOUR_SUFFIXES, DEPTH_SUFFIXES
from bopkit.converters.formats.video import VIDEO_SUFFIXES, Video, VideoFrame, measure_video
from bopkit.converters.listing import child, files_by_stem
from bopkit.errors import DataError, some
from bopkit.model import Survey
from bopkit.storage.files import InputFile, list_names


def footage_entries(folder: Path) -> list[Path]:
    colour = child(folder, "rgb") or find_video(folder)
    return [Path(path) for path in (colour, child(folder, "depth")) if colour and path]


def footage_reader(config: Config, sequence: RawSequence, survey: Survey) -> Callable[[], Footage]:
    encoding = survey_depth(config, list(depth_paths(child(sequence.folder, "depth")).values()), survey)
    return partial(_read, config, sequence, encoding, _survey_video(config, sequence, survey))


def depth_paths(folder: Path | None) -> dict[str, str]:
    paths = files_by_stem(folder, DEPTH_SUFFIXES)
    if folder and not paths and list_names(folder):
        raise DataError("none of these files is a depth image", f"Use {', '.join(DEPTH_SUFFIXES)}.", folder)
    return paths


def find_video(folder: Path) -> str | None:
    """Find rgb.mp4 or the like. Other videos in a folder are mostly previews."""
    names = [name for name in list_names(folder) if name.lower() in {f"rgb{suffix}" for suffix in VIDEO_SUFFIXES}]
    if len(names) > 1:
        raise DataError(f"there is both {names[0]} and {names[1]}", "Keep one of them here.", folder)
    return str(folder / names[0]) if names else None


def _survey_video(config: Config, sequence: RawSequence, survey: Survey) -> Video | None:
    """Measure the video, unless there is rgb/, which often holds frames that were picked from it by hand."""
    path = None if child(sequence.folder, "rgb") else find_video(sequence.folder)
    if path is None:
        return None
    file = InputFile.at(path)
    (measure,) = survey("Counting frames", measure_video, [file])
    return Video.of(file, measure, config.camera_section(sequence.name).get("exif_orientation"))


def _read(config: Config, sequence: RawSequence, encoding: DepthEncoding, video: Video | None) -> Footage:
    colours: dict[str, str | VideoFrame] = dict(files_by_stem(child(sequence.folder, "rgb"), COLOUR_SUFFIXES))
    warnings = []
    if video:
        colours = {str(index): VideoFrame(video, index) for index in range(video.frames)}
        if video.frames < video.announced:
            warnings.append(f"{video.file.path}: only {video.frames} of its {video.announced} frames could be decoded")
    depths, excluded = depth_paths(child(sequence.folder, "depth")), read_excluded(sequence.folder)
    if not colours.keys() - excluded:
        raise DataError("rgb/ has no images to convert", f"They end in {', '.join(COLOUR_SUFFIXES)}.", sequence.folder)
    if depths and (unpaired := sorted((colours.keys() ^ depths.keys()).difference(excluded))):
        lacking = some(f"{stem} has no {'depth' if stem in colours else 'colour'}" for stem in unpaired)
        hint = "Files in rgb/ and depth/ are paired by their name's stem. exclude.txt leaves frames out."
        raise DataError(f"frame {lacking}", hint, sequence.folder)
    listed = [ListedFrame(stem, colour, depths.get(stem)) for stem, colour in colours.items()]
    return replace(read_files(config, sequence, listed, encoding), warnings=warnings)
