"""A sequence's colour and depth images, paired, and the lens that they were taken through."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bopkit.codecs.derived_images import Undistorted, undistort
from bopkit.converters.capture.config import Config
from bopkit.converters.capture.sequences import RawSequence
from bopkit.converters.formats import images
from bopkit.converters.formats.images import COLOUR_SUFFIXES, DEPTH_SUFFIXES, RawImage, RescaledDepth
from bopkit.converters.formats.video import VIDEO_SUFFIXES, Video, VideoFrame
from bopkit.converters.listing import child, files_by_stem, number_names
from bopkit.errors import DataError, some
from bopkit.geometry.cameras import Pinhole
from bopkit.geometry.masks import Mask
from bopkit.model import Image, MaskSource, Survey
from bopkit.storage.files import InputFile, list_names


@dataclass(frozen=True, slots=True)
class Lens:
    camera: Pinhole
    distortion: tuple[float, ...] = ()  # k1, k2, p1, p2, and perhaps k3 and more

    def undistorted(self, image: Image, blend: bool = True) -> Image:
        return Undistorted(image, self.camera, self.distortion, blend) if any(self.distortion) else image

    def undistorted_mask(self, mask: MaskSource) -> MaskSource:
        return _UndistortedMask(mask, self) if any(self.distortion) else mask


@dataclass(frozen=True, slots=True)
class _UndistortedMask:
    source: MaskSource
    lens: Lens

    def mask(self) -> Mask:
        pixels = self.source.mask().pixels().view(np.uint8)
        return Mask.from_pixels(undistort(pixels, self.lens.camera, self.lens.distortion, blend=False) != 0)


def read_lens(config: Config, sequence: str, shape: tuple[int, int]) -> Lens:
    """Read from capture.toml the camera of a sequence whose images have this height and width."""
    values = config.camera_section(sequence)
    if missing := [key for key in ("fx", "fy", "cx", "cy") if key not in values]:
        raise config.error("[camera]", f"no {', '.join(missing)} for {sequence}", "Give the intrinsics in pixels.")
    height, width = shape
    declared = values.get("width", width), values.get("height", height)
    if declared != (width, height):
        cause = f"the intrinsics are for {declared[0]}x{declared[1]}, but {sequence} has {width}x{height} images"
        raise config.error("[camera]", cause, "Give the intrinsics for the images' size.")
    camera = Pinhole(width, height, *(float(values[key]) for key in ("fx", "fy", "cx", "cy")))
    return Lens(camera, tuple(map(float, values.get("distortion", ()))))


class RawFrame(NamedTuple):
    stem: str  # folded
    im_id: int
    colour: Image  # as the lens saw it
    depth: Image | None = None  # aligned to `colour`
    extras: Mapping[str, Any] = {}  # for scene_camera.json


@dataclass(frozen=True, slots=True)
class Footage:
    lens: Lens
    frames: Sequence[RawFrame]
    depth_scale: float = 1.0
    warnings: Sequence[str] = ()
    left_out: frozenset[str] = frozenset()  # the stems of frames that exist but are not among `frames`


class DepthEncoding(NamedTuple):
    """How one sequence's depth files become BOP's."""

    mm_per_unit: float
    depth_scale: float
    shape: tuple[int, int] | None = None  # of files that have to be converted; PNGs are kept

    def image(self, file: InputFile, shape: tuple[int, int]) -> Image:
        hint = "Align depth to the colour camera first."
        if self.shape is not None:
            require_shape(file.path, self.shape, shape, hint)
            return RescaledDepth(file, self.mm_per_unit, self.depth_scale)
        picture = images.png_depth(file)
        require_shape(file.path, picture.shape, shape, hint)
        return picture


def require_shape(path: str, found: tuple[int, int], expected: tuple[int, int], hint: str) -> None:
    if found != expected:
        raise DataError(f"it is {found[1]}x{found[0]}, but its sequence is {expected[1]}x{expected[0]}", hint, path)


def survey_depth(config: Config, paths: Sequence[str], survey: Survey) -> DepthEncoding:
    """Choose one depth scale for the whole sequence, because some trainers read only one frame's."""
    if not paths:
        return DepthEncoding(1.0, 1.0)
    mm_per_unit = config.mm_per_unit("depth")
    if all(map(images.is_stored_as_is, paths)):
        encoding, step_mm = DepthEncoding(mm_per_unit, mm_per_unit), mm_per_unit
    else:
        measures = survey("Depth range", partial(images.measure_depth, mm_per_unit), list(map(InputFile.at, paths)))
        shapes = [(measure["height"], measure["width"]) for measure in measures]
        for path, shape in zip(paths, shapes, strict=True):
            require_shape(path, shape, shapes[0], "Give every depth image one size.")
        encoding = DepthEncoding(mm_per_unit, images.depth_scale_for(measures), shapes[0])
        step_mm = max(measure["step_mm"] for measure in measures)
    if step_mm >= 1000:
        hint = 'Give the size of one step: "mm" for most sensors, or a number of millimetres such as 0.1.'
        raise config.error("[units] depth", f"{paths[0]} holds whole numbers, which cannot be metres", hint)
    return encoding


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


def read_image_folders(
    config: Config, sequence: RawSequence, encoding: DepthEncoding, excluded: Collection[str], video: Video | None
) -> Footage:
    """Pair rgb/ or the video with depth/, by stem. The files of excluded frames are not looked at."""
    colours = files_by_stem(child(sequence.folder, "rgb"), COLOUR_SUFFIXES)
    warnings = []
    if video:
        colours = dict.fromkeys(map(str, range(video.frames)), video.file.path)
        if video.frames < video.announced:
            warnings.append(f"{video.file.path}: only {video.frames} of its {video.announced} frames could be decoded")
    depths = depth_paths(child(sequence.folder, "depth"))
    numbers = number_names(colours, excluded, sequence.im_ids)
    if not numbers:
        raise DataError("rgb/ has no images to convert", f"They end in {', '.join(COLOUR_SUFFIXES)}.", sequence.folder)
    if depths and (unpaired := sorted((colours.keys() ^ depths.keys()).difference(excluded))):
        lacking = some(f"{stem} has no {'depth' if stem in colours else 'colour'}" for stem in unpaired)
        hint = "Files in rgb/ and depth/ are paired by their name's stem. exclude.txt leaves frames out."
        raise DataError(f"frame {lacking}", hint, sequence.folder)
    orientation = config.camera_section(sequence.name).get("exif_orientation")
    pictures: dict[str, RawImage | VideoFrame] = {
        stem: VideoFrame(video, number) if video else RawImage.of(InputFile.at(colours[stem]), orientation)
        for stem, number in numbers.items()
    }
    shape = next(iter(pictures.values())).shape
    frames = []
    for stem, picture in pictures.items():
        require_shape(colours[stem], picture.shape, shape, "Put images of another size in their own sequence.")
        depth = encoding.image(InputFile.at(depths[stem]), shape) if depths else None
        frames.append(RawFrame(stem, numbers[stem], picture, depth))
    left_out = frozenset(colours.keys() - numbers.keys())
    return Footage(read_lens(config, sequence.name, shape), frames, encoding.depth_scale, warnings, left_out)
