"""From a sweep's folders, B<percent>/rgb/<setting>/ and B<percent>/depth/<mode>/, to a scene for each combination."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from bopkit.bop.layout import is_number
from bopkit.codecs.images import ComputedImage
from bopkit.converters.capture.exclusions import idle_exclusions, require_strided
from bopkit.converters.capture.footage import Lens, require_shape
from bopkit.converters.capture.footage.depth import DepthEncoding
from bopkit.converters.capture.sequences import RawSequence
from bopkit.converters.formats.images import COLOUR_SUFFIXES, DEPTH_SUFFIXES, RawImage
from bopkit.converters.listing import child, files_by_stem, number_names
from bopkit.converters.rigs.sweep import consistency
from bopkit.converters.rigs.sweep.grids import AUTO, ColourSetting, Combination, Grid, in_order, parse_setting
from bopkit.errors import DataError, counted, some
from bopkit.geometry.arrays import Array
from bopkit.model import Frame, Image, Scene, Survey
from bopkit.storage.documents import Document
from bopkit.storage.files import InputFile, list_folders, list_names

Key = TypeVar("Key")
ColourKey = tuple[int, ColourSetting]  # brightness and setting
DepthKey = tuple[int, int]  # brightness and mode
_BRIGHTNESS = re.compile(r"B([0-9]{1,9})%?", re.IGNORECASE)
_NEAR_MISS = re.compile(r"b.{0,12}[0-9]|exclude(?!\.txt$)", re.IGNORECASE)


def _subfolders(folder: Path | None, parse: Callable[[str], Key | None]) -> dict[Key, Path]:
    found: dict[Key, Path] = {}
    for name in list_folders(folder) if folder else ():
        assert folder is not None
        if (key := parse(name)) is not None and found.setdefault(key, folder / name).name != name:
            raise DataError(f"{found[key].name} and {name} are the same setting", "Remove or rename one.", folder)
    return found


def brightness_folders(folder: Path) -> dict[int, Path]:
    return _subfolders(folder, lambda name: int(match[1]) if (match := _BRIGHTNESS.fullmatch(name)) else None)


@dataclass(frozen=True)
class AutoExposure(ComputedImage):
    """The rounded mean of auto-exposure shots, each of which began at another gain."""

    shots: tuple[RawImage, ...]

    def decode(self) -> Array:
        first = self.shots[0].pixels()
        total = first.astype(np.float32)
        for shot in self.shots[1:]:
            pixels = shot.pixels()
            if (pixels.shape, pixels.dtype) != (first.shape, first.dtype):
                raise DataError("its channels differ from the other shots'", "Save them alike.", shot.file.path)
            total += pixels
        total /= len(self.shots)
        mean: Array = np.rint(total, out=total).astype(first.dtype)
        return mean


@dataclass(frozen=True, slots=True)
class PoseFiles:
    """Every image of one pose."""

    stem: str
    im_id: int
    colours: tuple[tuple[ColourKey, tuple[InputFile, ...]], ...]  # several files are shots to average
    depths: tuple[tuple[DepthKey, InputFile], ...]

    @property
    def folders(self) -> list[Path]:
        files = [*(file for _, shots in self.colours for file in shots), *(file for _, file in self.depths)]
        return [Path(file.path).parent for file in files]

    def colour_images(self, shape: tuple[int, int], exif_orientation: str | None) -> dict[ColourKey, Image]:
        images: dict[ColourKey, Image] = {}
        for key, files in self.colours:
            shots = tuple(RawImage.of(file, exif_orientation) for file in files)
            for shot in shots:
                require_shape(shot.file.path, shot.shape, shape, "Give every image of a sweep one size.")
            images[key] = shots[0] if len(shots) == 1 else AutoExposure(shots)
        return images

    def depth_images(self, shape: tuple[int, int], encoding: DepthEncoding) -> dict[DepthKey, Image]:
        return {key: encoding.image(file, shape) for key, file in self.depths}


@dataclass(frozen=True, slots=True)
class SweepFolders:
    path: Path  # for messages
    colours: Mapping[ColourKey, Path]
    depths: Mapping[DepthKey, Path]

    @classmethod
    def find(cls, path: Path, by_brightness: Mapping[int, Path]) -> "SweepFolders":
        colours: dict[ColourKey, Path] = {}
        depths: dict[DepthKey, Path] = {}
        for brightness, folder in by_brightness.items():
            for setting, found in _subfolders(child(folder, "rgb"), parse_setting).items():
                colours[brightness, setting] = found
            modes = _subfolders(child(folder, "depth"), lambda name: int(name) if is_number(name) else None)
            depths |= {(brightness, mode): found for mode, found in modes.items()}
        return cls(path, colours, depths)

    @property
    def settings(self) -> tuple[ColourSetting, ...]:
        """The colour settings, with auto-exposure shots counted as the AE that they make."""
        return in_order(AUTO if setting.is_auto_shot else setting for _, setting in self.colours)

    def stems(self) -> Counter[str]:
        """Count the settings that have an image of each pose."""
        return Counter(self.each_stem())

    def each_stem(self) -> Iterator[str]:
        """Yield the stem of every colour image. Nothing is listed until it is asked for."""
        return (stem for folder in self.colours.values() for stem in files_by_stem(folder, COLOUR_SUFFIXES))

    def overlooked(self) -> list[str]:
        """Return warnings about what lies among or in the folders of a raw sequence, and is not read."""
        used = {*self.colours.values(), *self.depths.values()}
        parents = {folder.parents[level] for folder in used for level in (0, 1)}
        others = [parent / name for parent in parents for name in list_names(parent)]
        others += [self.path / name for name in list_names(self.path) if _NEAR_MISS.match(name)]
        names = sorted(path.relative_to(self.path).as_posix() for path in set(others) - used - parents)
        hint = "names go like B50/rgb/E156G48/ and B50/depth/0/"
        warnings = [f"{self.path}: left out {some(names)}; {hint}"] if names else []
        strays = [
            (folder / name).relative_to(self.path).as_posix()
            for folders, suffixes in ((self.colours, COLOUR_SUFFIXES), (self.depths, DEPTH_SUFFIXES))
            for folder in folders.values()
            for name in list_names(folder)
            if not name.lower().endswith(suffixes)
        ]
        return warnings + [f"{self.path}: left out {some(strays)}, which bopkit does not read"] * bool(strays)

    def colour_folders(self, key: ColourKey) -> list[Path]:
        """Return the setting's folder or, for an AE that the capture lacks, those of the shots that make it."""
        brightness, setting = key
        shots = in_order(found for _, found in self.colours if found.is_auto_shot)
        has_shots = any((brightness, shot) in self.colours for shot in shots)
        wanted = shots if setting == AUTO and key not in self.colours and has_shots else [setting]
        return [self._require(self.colours, (brightness, found), f"rgb/{found.name}") for found in wanted]

    def _require(self, folders: Mapping[tuple[int, Key], Path], key: tuple[int, Key], name: str) -> Path:
        if key not in folders:
            hint = "Its grid needs it, or it is the AE image in which the board is sought."
            raise DataError(f"every pose is missing from B{key[0]}/{name}: there is no such folder", hint, self.path)
        return folders[key]

    def poses(
        self,
        combinations: Iterable[Combination],
        excluded: Collection[str],
        im_ids: Mapping[str, int],
        expected: Iterable[str] = (),
    ) -> list[PoseFiles]:
        """List the files that the combinations need. Every pose that is seen or `expected` must have them all."""
        combinations = list(combinations)
        colours = {key: self.colour_folders(key) for key in dict.fromkeys(cell[:2] for cell in combinations)}
        modes = dict.fromkeys(
            (cell.brightness, cell.depth_mode) for cell in combinations if cell.depth_mode is not None
        )
        depths = {key: self._require(self.depths, key, f"depth/{key[1]}") for key in modes}
        listings = {folder: files_by_stem(folder, COLOUR_SUFFIXES) for shots in colours.values() for folder in shots}
        listings |= {folder: files_by_stem(folder, DEPTH_SUFFIXES) for folder in depths.values()}
        numbers = number_names(set(expected).union(*listings.values()), excluded, im_ids)
        if not numbers:
            raise DataError("there is no pose left to convert", "Add images, or shorten exclude.txt.", self.path)
        if missing := [(stem, folder) for stem in numbers for folder, files in listings.items() if stem not in files]:
            places = some((f"pose {stem} in {_from_brightness(folder)}" for stem, folder in missing), 4)
            hint = f"Supply them ({', '.join(COLOUR_SUFFIXES[:4])} or the like), or put the pose in exclude.txt."
            raise DataError(f"{counted(len(missing), 'file')} missing: {places}", hint, self.path)
        return [
            PoseFiles(
                stem,
                im_id,
                tuple(
                    (key, tuple(InputFile.at(listings[shot][stem]) for shot in shots)) for key, shots in colours.items()
                ),
                tuple((key, InputFile.at(listings[folder][stem])) for key, folder in depths.items()),
            )
            for stem, im_id in numbers.items()
        ]


def _from_brightness(folder: Path) -> str:
    start = max(index for index, part in enumerate(folder.parts) if _BRIGHTNESS.fullmatch(part))
    return "/".join(folder.parts[start:])


@dataclass(frozen=True, slots=True)
class SweepCamera:
    """How a sweep's files become images."""

    lens: Lens
    depth: DepthEncoding
    exif_orientation: str | None


@dataclass(frozen=True, slots=True)
class SweepSequence:
    """One sequence, and the grids that it goes into."""

    sequence: RawSequence
    folders: SweepFolders
    grids: Sequence[Grid]
    scene_ids: Mapping[Combination, int]
    excluded: frozenset[str]
    expected: frozenset[str] = frozenset()  # stems that its labels name
    skipped: frozenset[str] = frozenset()  # by a stride

    def strided(self, poses: Sequence[PoseFiles]) -> list[PoseFiles]:
        kept = [pose for pose in poses if pose.stem not in self.skipped]
        require_strided(kept, self.sequence.folder)
        return kept

    def idle_exclusions(self) -> list[str]:
        return idle_exclusions(self.sequence.folder, self.excluded, self.folders.stems()) if self.excluded else []

    def poses(self, *also: Combination) -> list[PoseFiles]:
        combinations = [combination for grid in self.grids for combination in grid.combinations()]
        return self.folders.poses([*combinations, *also], self.excluded, self.sequence.im_ids, self.expected)


@dataclass(frozen=True, slots=True)
class Inspection:
    """All that has to be seen in a pose's pixels before it is written, so that each image is decoded once."""

    sensor: SweepCamera
    keep: Callable[[Image], None]
    checks_consistency: bool
    board: tuple[ColourKey, Callable[[Array], Document]] | None = None  # where to look for it, and how

    def run(self, survey: Survey, poses: Sequence[PoseFiles]) -> dict[str, Document]:
        """Return by stem each pose's `problems`, and what was found of the `board`."""
        if not (self.checks_consistency or self.board):
            return {}
        results = survey("Inspecting poses", partial(_inspect, self), poses, frames_each=len(poses[0].colours))
        return {pose.stem: result for pose, result in zip(poses, results, strict=True)}


def _inspect(inspection: Inspection, pose: PoseFiles) -> Document:
    sensor, board = inspection.sensor, inspection.board
    result: dict[str, Any] = {"problems": []}
    colours = {}
    for (brightness, setting), image in pose.colour_images(sensor.lens.camera.shape, sensor.exif_orientation).items():
        if board and board[0] == (brightness, setting):
            result["board"] = board[1](image.pixels())
        elif not inspection.checks_consistency:
            continue
        colours[consistency.ColourCondition(brightness, *setting)] = consistency.summarise_colour(image.pixels())
        if inspection.checks_consistency and isinstance(image, AutoExposure):
            shots = {f"B{brightness} {Path(shot.file.path).parent.name}": shot.pixels() for shot in image.shots}
            result["problems"] += consistency.stray_shots(shots)
        inspection.keep(sensor.lens.undistorted(image))
    if inspection.checks_consistency:
        depths = {
            key: consistency.summarise_depth(image.pixels(), sensor.depth.depth_scale)
            for key, image in pose.depth_images(sensor.lens.camera.shape, sensor.depth).items()
        }
        result["problems"] += consistency.find_problems(colours, depths)
    return result


def suspects_warning(inspected: Mapping[str, Document], exclude_file: Path) -> list[str]:
    lines = [f"{stem}  # {'; '.join(found['problems'])}" for stem, found in inspected.items() if found["problems"]]
    heading = (
        f"{counted(len(lines), 'pose')} may be inconsistent. To leave them out, add these lines to {exclude_file}:"
    )
    return ["\n".join([heading, *lines])] if lines else []


def build_scenes(
    sweep: SweepSequence, sensor: SweepCamera, poses: Sequence[PoseFiles], labelled: Callable[[PoseFiles, int], Frame]
) -> list[Scene]:
    """Make a scene for each combination. `labelled` gives a pose's frame at one brightness, without its images."""
    lens, shape, sequence = sensor.lens, sensor.lens.camera.shape, sweep.sequence
    frames: dict[Combination, list[Frame]] = {cell: [] for grid in sweep.grids for cell in grid.combinations()}
    levels = {cell.brightness for cell in frames}
    for pose in sweep.strided(poses):
        bare = {brightness: labelled(pose, brightness) for brightness in levels}
        colours, depths = pose.colour_images(shape, sensor.exif_orientation), pose.depth_images(shape, sensor.depth)
        colours = {key: lens.undistorted(image) for key, image in colours.items()}
        depths = {key: lens.undistorted(image, blend=False) for key, image in depths.items()}
        for (brightness, setting, mode), scene_frames in frames.items():
            images = {"rgb": colours[brightness, setting]}
            if mode is not None:
                images["depth"] = depths[brightness, mode]
            scene_frames.append(replace(bare[brightness], images=images, depth_mode=mode, brightness=brightness))
    return [
        Scene(
            grid.split,
            sweep.scene_ids[cell],
            sequence.public_name,
            frames[cell],
            {**sequence.conditions, **cell.conditions},
        )
        for grid in sweep.grids
        for cell in grid.combinations()
    ]
