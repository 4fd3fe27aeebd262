"""The part of a dataset that an export takes: some splits, and one camera of each scene."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from bopkit.bop import layout
from bopkit.bop.description import object_names, read_dataset_info
from bopkit.bop.layout import SceneFolder
from bopkit.bop.scenes import ImageRecord, SensorReader
from bopkit.errors import BopkitError, DataError, some
from bopkit.exports.contents import Original
from bopkit.shards.views import mask_paths, require_whole, scene_sensors

ANNOTATE = "Run `bopkit annotate` first."


@dataclass(frozen=True, slots=True)
class View:
    """One camera of one scene. It compares unequal once a scene file has changed."""

    scene: SceneFolder
    sensor: str
    tables: dict[str, Original]  # the scene files that exist, by kind

    def records(self) -> Iterator[ImageRecord]:
        for record in SensorReader(self.scene, self.sensor):
            require_whole(record, self.scene)
            yield record

    def first_record(self) -> ImageRecord:
        reader = SensorReader(self.scene, self.sensor, ())
        for record in reader.read(reader.im_ids[:1]):
            require_whole(record, self.scene)
            return record
        raise DataError("this scene has no images", "Fill or remove it.", self.scene.path)


@dataclass(frozen=True, slots=True)
class Source:
    root: Path
    views: dict[str, list[View]]  # by split
    withheld: frozenset[str]  # the splits whose ground truth must not be read

    def identifier(self) -> str:
        """A name that suits a Python module and BOP's result files, where - and _ separate fields."""
        name = "".join(each for each in read_dataset_info(self.root)["name"] if each.isascii() and each.isalnum())
        return name.lower() if name[:1].isalpha() else f"dataset{name.lower()}"

    def models(self) -> dict[int, Path]:
        if models := layout.main_models(self.root):
            return dict(sorted(models.items()))
        raise BopkitError("the dataset has no models", "Put them in models/, as obj_000001.ply and so on.", self.root)

    def models_info(self) -> Path:
        path = next(iter(self.models().values())).with_name(layout.MODELS_INFO)
        if not path.exists():
            raise DataError("the file is missing", ANNOTATE, path)
        return path

    def object_names(self) -> dict[int, str]:
        """A distinct name for each model, in order of id."""
        given = object_names(self.root)
        names = {obj_id: given.get(obj_id, layout.model_file(obj_id, "")) for obj_id in self.models()}
        counts = Counter(names.values())
        return {obj_id: name if counts[name] == 1 else f"{name}_{obj_id}" for obj_id, name in names.items()}


def choose_view(sensor: str | None, needs_pinhole: bool, scene: SceneFolder) -> View:
    sensors = scene_sensors(scene)
    if sensor is None:
        recorded = [each for each in sensors if each not in map(layout.undistorted_sensor, sensors)]
        sensor = recorded[0] if len(recorded) == 1 else ""
    if sensor not in sensors:
        hint = f"Choose one with --sensor: {some(map(repr, sensors))}." if sensors else "Fill or remove it."
        raise BopkitError(f"this scene has no camera {repr(sensor) if sensor else 'without a name'}", hint, scene.path)
    if needs_pinhole and "cam_K" not in View(scene, sensor, {}).first_record().camera:
        sensor = layout.undistorted_sensor(sensor)
        if sensor not in sensors:
            cause = "this scene has a fisheye camera, and the export needs its pinhole version"
            raise BopkitError(cause, "Run `bopkit undistort` on the dataset first.", scene.path)
    paths = {kind: scene.path / layout.scene_file(kind, sensor) for kind in ("camera", "gt", "gt_info")}
    return View(scene, sensor, {kind: Original.at(path) for kind, path in paths.items() if path.exists()})


def picture(record: ImageRecord) -> str:
    return record.images[layout.picture_modality(record.images)]


def visible_masks(record: ImageRecord, scene_path: Path) -> list[str]:
    """The file of each pose's visible mask, for a record that has to have those and gt_info."""
    paths = mask_paths(record).get("mask_visib", [])
    if record.gt and not (paths and record.gt_info):
        raise DataError(f"image {record.im_id} lacks its visible masks or gt_info", ANNOTATE, scene_path)
    return paths


def is_visible(record: ImageRecord, index: int) -> bool:
    return bool(record.gt_info and record.gt_info[index]["visib_fract"] >= layout.MIN_VISIB_FRACT)
