"""What an export is given, and what it gives back."""

import re
import shlex
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from bopkit.bop import layout
from bopkit.bop.description import read_models_info
from bopkit.bop.layout import SceneFolder
from bopkit.bop.scenes import SensorReader
from bopkit.bop.view import View
from bopkit.codecs import png
from bopkit.errors import BopkitError, DataError
from bopkit.exports.contents import Files, MaskFile, Original
from bopkit.store.pinhole import PinholeMaker
from bopkit.store.scenes import SceneFolders

Part = Callable[[], Files]  # called in a worker process
ANNOTATE = "Run `bopkit annotate` first."


@dataclass(frozen=True, slots=True)
class ExportedScene:
    """One camera of one scene. It compares unequal once a scene file has changed."""

    scene: SceneFolder
    sensor: str  # whose files are read
    tables: dict[str, Original]  # the scene files that exist, by kind
    is_withheld: bool = False  # whether its ground truth must not be read
    maker: PinholeMaker | None = None  # if what is exported is that camera's pinhole version, which is not stored

    def exported(self, view: View) -> View:
        return self.maker(view) if self.maker else view

    def views(self) -> Iterator[View]:
        reader = (
            SensorReader(self.scene, self.sensor, ()) if self.is_withheld else SensorReader(self.scene, self.sensor)
        )
        for view in reader:
            view.require_whole()
            yield self.exported(view)

    def first_view(self) -> View:
        reader = SensorReader(self.scene, self.sensor, ())
        for view in reader.read(reader.im_ids[:1]):
            view.require_whole()
            return self.exported(view)
        raise DataError("this scene has no images", "Fill or remove it.", self.scene.path)


@dataclass(frozen=True, slots=True)
class Selection:
    """The part of a dataset that an export takes: some splits, and one camera of each scene."""

    store: SceneFolders
    streams: dict[str, list[ExportedScene]]  # by split

    def is_labelled(self, split: str) -> bool:
        """Tell whether the export may hold ground truth of a split."""
        return any("gt" in stream.tables and not stream.is_withheld for stream in self.streams[split])

    def scene_parts(self, files: Callable[[ExportedScene], Files]) -> dict[str, Part]:
        """Make a part of each scene."""
        chosen = (stream for streams in self.streams.values() for stream in streams)
        return {f"{stream.scene.split}/{stream.scene.scene_id}": partial(files, stream) for stream in chosen}

    def identifier(self) -> str:
        """Make a name that suits a Python module and BOP's result files, where - and _ separate fields."""
        name = "".join(letter for letter in self.store.info.name if letter.isascii() and letter.isalnum())
        return name.lower() if name[:1].isalpha() else f"dataset{name.lower()}"

    def models(self) -> dict[int, Path]:
        if models := self.store.models:
            return dict(sorted(models.items()))
        raise BopkitError(
            "the dataset has no models", "Put them in models/, as obj_000001.ply and so on.", self.store.root
        )

    def models_info(self) -> Path:
        path = next(iter(self.models().values())).with_name(layout.MODELS_INFO)
        if not path.exists():
            raise DataError("the file is missing", ANNOTATE, path)
        return path

    def symmetric_ids(self) -> list[int]:
        """List the objects that are scored with ADD-S."""
        if official := self.store.official:
            return list(official.symmetric_ids)
        infos = read_models_info(self.models_info())
        kinds = ("symmetries_discrete", "symmetries_continuous")
        return sorted(obj_id for obj_id, info in infos.items() if any(map(info.get, kinds)))

    def object_names(self) -> dict[int, str]:
        """Give each model a distinct name, in order of id."""
        given = self.store.object_names
        names = {obj_id: given.get(obj_id, layout.model_file(obj_id, "")) for obj_id in self.models()}
        counts = Counter(names.values())
        return {obj_id: name if counts[name] == 1 else f"{name}_{obj_id}" for obj_id, name in names.items()}


@dataclass(frozen=True, slots=True)
class Workspace:
    """Where an export is planned."""

    out: Path  # where the export will be
    scratch: Path
    map: Callable[[str, Callable[[Any], Any], Sequence[Any]], Iterator[Any]]  # in parallel, under a stage's name


@dataclass(frozen=True, slots=True)
class ExportPlan:
    """The files of an export, in parts that are listed and written side by side."""

    parts: dict[str, Part]  # by a name that stays the same from run to run
    usage: str  # what the user still has to do, a step in each line
    warnings: list[str] = field(default_factory=list)
    caches: tuple[str, ...] = ()  # patterns for the consumer's own files, which a change makes stale


class Export(NamedTuple):
    """What a target declares. It only plans: `export` does all the writing."""

    plan: Callable[[Selection, Workspace], ExportPlan]
    takes_fisheyes: bool = False  # otherwise it gets their pinhole version
    takes_unlabelled: bool = False  # otherwise scenes without ground truth are left out
    only_tests: bool = False  # whether it needs no training split, unless that is named or there is no other


def choose_stream(
    needs_pinhole: bool, maker: PinholeMaker, task: tuple[SceneFolder, str, Mapping[str, str]]
) -> ExportedScene:
    """A task has the scene, the camera that was chosen, and the scene's cameras that are made on request."""
    scene, sensor, made = task
    if needs_pinhole and sensor not in made and "cam_K" not in ExportedScene(scene, sensor, {}).first_view().camera:
        sensor = layout.undistorted_sensor(sensor)
    stored = made.get(sensor, sensor)
    paths = {kind: scene.path / layout.scene_file(kind, stored) for kind in ("camera", "gt", "gt_info")}
    tables = {kind: Original.at(path) for kind, path in paths.items() if path.exists()}
    return ExportedScene(scene, stored, tables, maker=maker if sensor in made else None)


def mask_files(view: View, kind: str = "mask_visib") -> Sequence[MaskFile]:
    """Return the file of each pose's mask, for a view that has to have those and gt_info."""
    files: Sequence[MaskFile] = list(map(Original.at, view.mask_paths.get(kind, ())))
    if view.stored is not view and kind in view.masks:
        files = list(map(png.encode_mask, view.read_masks(kind)))
    if view.gt and not (files and view.gt_info):
        raise DataError(f"image {view.im_id} lacks its files in {kind}/ or its gt_info", ANNOTATE, view.origin)
    return files


def is_visible(view: View, index: int) -> bool:
    return bool(view.gt_info and view.gt_info[index]["visib_fract"] >= layout.MIN_VISIB_FRACT)


def is_test(split: str) -> bool:
    """Tell by its name whether a split is one to test or validate on."""
    return any(map(layout.is_scored, re.split("[^a-z]+", split.lower()))) and not split.startswith("train")


def overrides(settings: Mapping[str, str]) -> str:
    """Write settings as the arguments of a Hydra program, quoted for Hydra and for the shell."""
    quoted = {key: text if re.fullmatch(r"[\w/.-]+", text, re.ASCII) else f'"{text}"' for key, text in settings.items()}
    return shlex.join(f"{key}={text}" for key, text in quoted.items())
