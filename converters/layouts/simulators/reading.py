"""The converter that the simulators share: a folder is a sequence, and each frame has a JSON file beside its image."""

import re
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple

from bopkit.converters.capture.exclusions import EXCLUDE_FILE, idle_exclusions, read_excluded
from bopkit.converters.capture.footage import Lens, require_shape
from bopkit.converters.capture.footage.depth import DepthEncoding, registered, survey_depth
from bopkit.converters.capture.identities import identities_document
from bopkit.converters.capture.objects import declared_objects
from bopkit.converters.capture.sequences import RawSequence, find_folders, read_sequences
from bopkit.converters.capture.unused import overlooked_folders, unused_in_sequence
from bopkit.converters.importing import SEQUENCE_KEYS, Settings, read_images
from bopkit.converters.layouts.simulators.cuboids import Bodies
from bopkit.converters.layouts.simulators.shots import Shot, ShotReader
from bopkit.converters.listing import fold
from bopkit.errors import DataError, some
from bopkit.model import Capture, Frame, Options, Scene, Survey
from bopkit.storage.documents import read_json_bytes
from bopkit.storage.files import InputFile, list_names

_FRAME_FILE = re.compile(r"([0-9]{1,15})(?:\.([a-z0-9]+))?\.json")  # the second part names one of several cameras
_COLOUR_ENDINGS = (".png", ".jpg", ".jpeg")


class _FrameFiles(NamedTuple):
    stem: str  # folded
    sensor: str
    labels: str
    others: Mapping[str, str]  # by ending, such as ".seg.exr"


@dataclass(frozen=True, slots=True)
class SimulatorLayout:
    """The converter of one simulator's output."""

    name: str
    LOOKS_FOR: str
    mark: bytes  # a key that only its frames' files have
    units: Mapping[str, str]
    open_sequence: Callable[[Settings, Path], ShotReader]  # runs in a worker
    settings_files: tuple[str, ...] = ()  # that each sequence has
    # The endings of depth files, the best first, each with its step as a share of the poses' unit.
    depth_steps: Mapping[str, float] = field(default_factory=dict)
    is_depth_along_ray: bool = False
    segments_ending: str = ""
    keys: tuple[str, ...] = ()  # its further sections of capture.toml

    def is_sequence(self, folder: Path) -> bool:
        first = next((name for name in list_names(folder) if _FRAME_FILE.fullmatch(name.lower())), None)
        return first is not None and (folder / first).is_file() and self.mark in read_json_bytes(folder / first)

    def recognises(self, raw: Path) -> bool:
        return bool(find_folders(raw, self.is_sequence))

    def read(self, raw: Path, survey: Survey, options: Options) -> Capture:
        settings = Settings.of(raw, self.name, self.units, (*SEQUENCE_KEYS, *self.keys))
        config = settings.config
        roster = read_sequences(config, self.is_sequence, self.LOOKS_FOR, options.dataset, lambda _: ())
        if "objects" not in config.values:
            raise self._no_objects(settings)
        models, warnings = declared_objects(config)
        bodies = Bodies.of(config, models)
        takes = [
            partial(self._read_scene, settings, bodies, sequence, *self._depth(settings, sequence.folder, survey))
            for sequence in roster.sequences
        ]
        warnings += roster.all_warnings(config) + overlooked_folders(config, self.is_sequence)
        about, record = settings.about("exact, from the simulator"), identities_document(roster.identities)
        return Capture(config.values["name"], about, models, takes, warnings=warnings, identities=record)

    def _files(self, folder: Path) -> list[_FrameFiles]:
        paths = {name.lower(): f"{folder}/{name}" for name in list_names(folder)}
        endings, frames = (*_COLOUR_ENDINGS, *self.depth_steps, self.segments_ending), {}
        for match in filter(None, map(_FRAME_FILE.fullmatch, paths)):
            base, key = match[0].removesuffix(".json"), (int(match[1]), match[2] or "")
            if key in frames:
                raise DataError(f"two files are for frame {key[0]}", "Remove or rename one.", paths[match[0]])
            others = {ending: paths[base + ending] for ending in endings if ending and base + ending in paths}
            frames[key] = _FrameFiles(fold(match[1]), key[1], paths[match[0]], others)
        return [frames[key] for key in sorted(frames)]

    def first_classes(self, raw: Path) -> list[str]:
        """List the classes that the first frame of any sequence shows."""
        settings, names = Settings.of(raw, self.name, self.units, (*SEQUENCE_KEYS, *self.keys)), list[str]()
        for folder in find_folders(raw, self.is_sequence):
            first = self._files(folder)[0]
            names += self.open_sequence(settings, folder)(first.labels, first.sensor).classes
        return list(dict.fromkeys(names))

    def _no_objects(self, settings: Settings) -> Exception:
        names = self.first_classes(settings.config.folder)
        cause = (
            f"the meshes are not part of the {self.name} layout, and its first frame shows {some(map(repr, names), 30)}"
        )
        hint = "For each class that you want, add [objects.CLASS] with an id, its model and that model's unit."
        hint += " `bopkit init` drafts them." * (not settings.config.path.exists())
        return settings.config.error("[objects]", cause, hint)

    def _depth(self, settings: Settings, folder: Path, survey: Survey) -> tuple[str, DepthEncoding | None]:
        """Choose the kind of depth file to read, by its ending."""
        frames = self._files(folder)
        excluded = read_excluded(folder, [files.stem for files in frames])
        for ending, step in self.depth_steps.items():
            paths = [files.others[ending] for files in frames if ending in files.others and files.stem not in excluded]
            # Falling Things has a depth.png for each of two cameras. That of NDDS itself is only a preview.
            if paths and (ending != ".depth.png" or frames[0].sensor):
                step_mm = None if "depth" in settings.stated_units else step * settings.config.mm_per_unit("pose")
                return ending, survey_depth(settings.config, paths, survey, step_mm)
        return "", None

    def _read_scene(
        self, settings: Settings, bodies: Bodies, sequence: RawSequence, ending: str, depth: DepthEncoding | None
    ) -> list[Scene]:
        folder, every = sequence.folder, self._files(sequence.folder)
        stems, read_shot = {files.stem for files in every}, self.open_sequence(settings, folder)
        excluded, frames, classes = read_excluded(folder, stems), [], Counter[str]()
        for files in (files for files in every if files.stem not in excluded):
            shot = read_shot(files.labels, files.sensor)
            classes.update(shot.classes)
            frames.append(self._frame(files, shot, bodies, ending, depth))
        undeclared = sorted(name for name in classes if bodies.find(name) is None)
        if not frames:
            raise DataError("every frame is excluded", "Skip the sequence in sequences.csv instead.", folder)
        if classes and len(undeclared) == len(classes):
            cause = f"none of them is among the classes of {sequence.name}, which are {some(map(repr, undeclared), 30)}"
            raise settings.config.error("[objects]", cause, 'Name each after its class, or give it bodies = ["CLASS"].')
        read = (*_COLOUR_ENDINGS, ending, self.segments_ending)
        used = [path for files in every for path in (files.labels, *map(files.others.get, read))]
        warnings = idle_exclusions(folder, excluded, stems)
        warnings += unused_in_sequence(
            settings.config, folder, [*used, *(folder / name for name in self.settings_files)], self.is_sequence
        )
        if undeclared:
            warnings.append(
                f"{folder}: {some(map(repr, undeclared), 12)} got no labels, as [objects] has no such class"
            )
        return [Scene(sequence.split, sequence.number, sequence.public_name, frames, sequence.conditions, warnings)]

    def _frame(self, files: _FrameFiles, shot: Shot, bodies: Bodies, ending: str, depth: DepthEncoding | None) -> Frame:
        colours = [files.others[kind] for kind in _COLOUR_ENDINGS if kind in files.others]
        if len(colours) != 1 or (depth and ending not in files.others):
            lack = "two images" if colours[1:] else f"no {ending} file" if colours else "no PNG or JPEG image"
            raise DataError(
                f"this frame has {lack}", f"Correct that, or list the frame in {EXCLUDE_FILE}.", files.labels
            )
        images, shape = read_images(colours[0], None)
        require_shape(colours[0], shape, shot.camera.shape, "Give the image the size that it was rendered in.")
        if depth:
            steps = depth.image(InputFile.at(path := files.others[ending]), shape)
            lens, is_along_ray = Lens(shot.camera), self.is_depth_along_ray
            images["depth"] = registered(path, steps, shape, depth.depth_scale, lens, is_along_ray=is_along_ray)
        instances = bodies.instances(shot, files.labels, files.others.get(self.segments_ending))
        depth_scale = depth.depth_scale if depth else 1.0
        return Frame(int(files.stem), shot.camera, images, instances, depth_scale, files.sensor, shot.cam_T_world)
