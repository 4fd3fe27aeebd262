"""A sequence's colour and depth images, paired and with their camera."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from bopkit.converters.config import Config
from bopkit.converters.formats import depth as depth_files
from bopkit.converters.formats.pictures import PICTURE_SUFFIXES, Picture
from bopkit.converters.lens import Lens
from bopkit.converters.listing import child, files_by_stem, number_names
from bopkit.converters.sequences import RawSequence
from bopkit.errors import DataError, some
from bopkit.model import Image, Survey
from bopkit.storage.files import InputFile, list_names


@dataclass(frozen=True, slots=True)
class Shot:
    stem: str  # folded
    im_id: int
    colour: Image  # as the lens saw it
    depth: Image | None = None  # aligned to `colour`
    extras: Mapping[str, Any] = field(default_factory=dict)  # for scene_camera.json


@dataclass(frozen=True, slots=True)
class Footage:
    lens: Lens
    shots: Sequence[Shot]
    depth_scale: float = 1.0


class DepthEncoding(NamedTuple):
    """How one sequence's depth files become BOP's."""

    mm_per_unit: float
    depth_scale: float
    shape: tuple[int, int] | None = None  # of files that have to be converted; PNGs are kept

    def image(self, path: str, shape: tuple[int, int]) -> Image:
        image: Image
        if self.shape is None:
            image = depth_files.png_depth(path)
            found = image.shape
        else:
            image, found = (
                depth_files.RescaledDepth(InputFile.at(path), self.mm_per_unit, self.depth_scale),
                self.shape,
            )
        require_shape(path, found, shape, "Align depth to the colour camera first.")
        return image


def require_shape(path: str, found: tuple[int, int], expected: tuple[int, int], hint: str) -> None:
    if found != expected:
        raise DataError(f"it is {found[1]}x{found[0]}, but its sequence is {expected[1]}x{expected[0]}", hint, path)


def survey_depth(config: Config, paths: Sequence[str], survey: Survey) -> DepthEncoding:
    """One scale for the whole sequence, because some trainers read only one frame's."""
    if not paths:
        return DepthEncoding(1.0, 1.0)
    mm_per_unit = config.mm_per_unit("depth")
    if all(map(depth_files.is_stored_as_is, paths)):
        encoding, step_mm = DepthEncoding(mm_per_unit, mm_per_unit), mm_per_unit
    else:
        measures = survey(
            "Depth range", partial(depth_files.measure_depth, mm_per_unit), list(map(InputFile.at, paths))
        )
        shapes = [(measure["height"], measure["width"]) for measure in measures]
        for path, shape in zip(paths, shapes, strict=True):
            require_shape(path, shape, shapes[0], "Give every depth image one size.")
        encoding = DepthEncoding(mm_per_unit, depth_files.depth_scale_for(measures), shapes[0])
        step_mm = max(measure["step_mm"] for measure in measures)
    if step_mm >= 1000:
        hint = 'Give the size of one step: "mm" for most sensors, or a number of millimetres such as 0.1.'
        raise config.error("[units] depth", f"{paths[0]} holds whole numbers, which cannot be metres", hint)
    return encoding


def depth_paths(folder: Path | None) -> dict[str, str]:
    paths = files_by_stem(folder, depth_files.DEPTH_SUFFIXES)
    if folder and not paths and list_names(folder):
        raise DataError("none of these files is a depth image", f"Use {', '.join(depth_files.DEPTH_SUFFIXES)}.", folder)
    return paths


def read_image_folders(config: Config, sequence: RawSequence, encoding: DepthEncoding) -> Footage:
    """rgb/ and depth/, paired by stem."""
    colours = files_by_stem(child(sequence.folder, "rgb"), PICTURE_SUFFIXES)
    depths = depth_paths(child(sequence.folder, "depth"))
    if not colours:
        raise DataError("rgb/ has no images", f"They end in {', '.join(PICTURE_SUFFIXES)}.", sequence.folder)
    if depths and (unpaired := sorted(colours.keys() ^ depths.keys())):
        lacking = (f"{stem} has no {'depth' if stem in colours else 'colour'}" for stem in unpaired)
        raise DataError(
            f"frame {some(lacking)}",
            "Files in rgb/ and depth/ are paired by their name's stem.",
            sequence.folder,
        )
    orientation = config.camera_section(sequence.name).get("exif_orientation")
    shape = Picture.at(next(iter(colours.values())), orientation).shape
    shots = []
    for stem, im_id in number_names(colours).items():
        picture = Picture.at(colours[stem], orientation)
        require_shape(colours[stem], picture.shape, shape, "Put images of another size in their own sequence.")
        depth = encoding.image(depths[stem], shape) if depths else None
        extras = {} if stem == str(im_id) else {"frame": Path(colours[stem]).stem}
        shots.append(Shot(stem, im_id, picture, depth, extras))
    return Footage(config.lens(sequence.name, shape), shots, encoding.depth_scale)
