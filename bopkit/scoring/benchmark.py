"""A split as a benchmark: its cameras, targets, meshes and settings, as its publisher or the user chose them."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import chain
from os import PathLike
from pathlib import Path

import numpy as np
from typing_extensions import TypedDict

from bopkit.bop import layout
from bopkit.bop.official import MOST_ESTIMATES, PROTOCOLS, default_metrics, official_named
from bopkit.bop.records import declared_shape
from bopkit.bop.scenes import SensorReader, image_names
from bopkit.bop.view import View
from bopkit.errors import BopkitError, DataError, counted, some
from bopkit.geometry.arrays import Ints
from bopkit.scoring.metrics import Metric
from bopkit.scoring.objects import ModelFolder
from bopkit.scoring.plan import Rules, ScoringRun, plan_jobs, prefetched
from bopkit.scoring.results import Estimates
from bopkit.scoring.sources import FolderScene, ImageShape, TarScene, no_ground_truth, read_labels, stored_shape
from bopkit.shards.index import NO_GROUND_TRUTH
from bopkit.storage.files import StrPath
from bopkit.store.base import Store
from bopkit.store.cameras import camera_of_each_scene
from bopkit.store.opening import open_store
from bopkit.store.scenes import SceneFolders, SceneSplit
from bopkit.store.targets import Targets, read_targets

_EGOXTREME_SYMMETRIC = {2: "tennis", 3: "bat", 6: "brick"}  # by its paper, whatever models_info.json says
_POSECNN_SYMMETRIC = (13, 16, 19, 20, 21)  # of YCB-V, where bop_toolkit has three more
_RESULTS_NAME = re.compile(r"_(?P<dataset>[a-z0-9]+)-(?P<kind>train|val|test)(?P<rest>[-_.].*)")
_SPLIT_TYPE = re.compile(r"_(primesense|kinect|canon|pbr|real|synt|render)_")  # any other word may label a run
_VGA = (480, 640)
_CENTRED_WITHIN = 0.1  # of the image


class ScoringSettings(TypedDict, total=False):
    """The settings that the scores depend on. Those that no chosen metric uses are left out."""

    dataset: str  # the official dataset that was recognised
    targets: list[str]  # the files that list them
    models: str
    add_models: str  # if ADD and ADD-S were measured on other meshes
    delta_mm: float
    most_estimates: int  # in an image
    symmetric_objects: list[int]  # for ADD(-S), where the benchmark lists them
    symmetric_objects_10cm: list[int]  # the same for auc_ad_10cm


class Benchmark:
    """One split, opened for scoring. What the user should know about it is added to `warnings`."""

    def __init__(
        self, source: StrPath | Store, split: str | None, camera: str | None, warnings: list[str], results: object = ()
    ) -> None:
        """Without a `split`, the names of the files among `results` may tell an official dataset's split."""
        self.store = source if isinstance(source, Store) else open_store(source)
        self.split, self.warnings = self.store.scored_split(split or _named_split(self.store, results)), warnings
        self.official, self.protocol = self.store.official, self.store.info.protocol
        self.sensors = self._choose_cameras(camera)  # by scene
        self._stored = {scene_id: self.split.stored_camera(scene_id, name) for scene_id, name in self.sensors.items()}
        self._files: dict[str, str] = {}  # the targets that were read, by challenge
        self.targets = self._listed("bop19")
        self.searched = self._listed("bop24") or self.targets  # the images that detection is scored on

    @property
    def camera(self) -> str:
        """The camera's suffix, or those of all that are used, between commas."""
        return ",".join(sorted(set(self.sensors.values())))

    def _choose_cameras(self, wanted: str | None) -> dict[int, str]:
        if isinstance(self.split, SceneSplit):
            self.split.require_distinct()
        return camera_of_each_scene(self.split, wanted)

    def _listed(self, challenge: str) -> dict[int, Targets] | None:
        name = self.split.targets_files.get(challenge)
        if not (name and self.store.has(name)) or any(map(layout.is_undistorted, self.sensors.values())):
            return None  # that camera sees fewer instances
        targets, self._files[challenge] = read_targets(self.store, name, challenge), name
        if unknown := sorted(targets.keys() - self.sensors.keys()):
            cause, hint = f"{self.split.name} has no scene {some(unknown)}", "Add them, or remove these targets."
            raise DataError(cause, hint, f"{self.store.location}/{name}")
        return targets

    def usual_groups(self) -> list[str]:
        names = ("scenario", "light_class", "smoke") if self.protocol == "egoxtreme" else ()
        scenes = self.split.scenes.values() if names else ()
        if lacking := sum(not scene.conditions.keys() >= set(names) for scene in scenes):
            self.warnings.append(
                f"light or smoke is unknown in {counted(lacking, 'scene')}, so the rows are not those of EgoXtreme's "
                "tables; list both in a sequences.csv (sequence,light,smoke) beside the download, and convert it again"
            )
        return [name for name in names if name in self.split.conditions]

    def usual_metrics(self) -> list[str]:
        """Choose the protocol's metrics, or those of BOP19 that the data allows."""
        metrics = default_metrics(self.protocol, self.official, "depth" in self.split.fields)
        if metrics == ["bop19"] and not all(self._has_depth()):
            self.warnings.append("VSD was left out, because some images have no depth")
            return default_metrics(self.protocol, self.official, has_depth=False)
        return metrics

    def _has_depth(self) -> Iterator[bool]:
        """Tell for each image that is scored whether it has depth."""
        if not isinstance(self.split, SceneSplit):
            yield from (labels.has_depth for labels in read_labels(self.split, self._scored_rows).values())
            return
        for scene in self.split.folders:
            sensor = self._stored[scene.scene_id]
            folder = scene.image_folders().get(sensor, {}).get("depth")
            stored = image_names(scene.path / folder) if folder else {}
            if self.searched is None:
                yield from ((im_id,) in stored for im_id in SensorReader(scene, sensor, (), False).im_ids)
            else:
                listed = (self.targets or self.searched).get(scene.scene_id, ())
                yield from ((im_id,) in stored for im_id in listed)

    @cached_property
    def _is_published_egoxtreme(self) -> bool:
        if self.store.info.is_ours:
            return self.protocol == "egoxtreme" and _EGOXTREME_SYMMETRIC.items() <= self.store.object_names.items()
        return self.store.info.name.lower() == "egoxtreme"

    def rules(
        self,
        metrics: Sequence[Metric],
        models: StrPath | None = None,
        delta_mm: float | None = None,
        with_proxy: bool = False,
        with_errors: bool = False,
    ) -> Rules:
        """Apply the dataset's own settings wherever the user gives none."""
        if delta_mm is not None and not delta_mm >= 0:
            raise BopkitError(f"delta is {delta_mm}", "Give 0 or more millimetres.")
        official, is_egoxtreme = self.official, self._is_published_egoxtreme
        store = SceneFolders(Path(models)) if models else self.store
        # EgoXtreme is published without models_eval, so the one in a converted dataset is bopkit's own.
        for_bop = for_add = ModelFolder.find(store, prefers_full=is_egoxtreme and not models)
        if self.protocol in PROTOCOLS and not models and any(metric.error.startswith("add") for metric in metrics):
            for_add = ModelFolder.find(store, prefers_full=True)
        is_ycbv = official is not None and official.name == "ycbv"
        usual_delta_mm = official.delta_mm if official else layout.DEFAULT_DELTA_MM
        return Rules(
            recalls=tuple(metric for metric in metrics if not metric.is_precision),
            precisions=tuple(metric for metric in metrics if metric.is_precision),
            models=for_bop,
            add_models=for_add,
            delta_mm=usual_delta_mm if delta_mm is None else delta_mm,
            with_proxy=with_proxy,
            with_errors=with_errors,
            most_estimates=official.most_estimates if official else MOST_ESTIMATES,
            symmetric_ids=tuple(_EGOXTREME_SYMMETRIC) if is_egoxtreme else official.symmetric_ids if official else None,
            symmetric_ids_10cm=_POSECNN_SYMMETRIC if is_ycbv and "add(-s)_mm" in (m.error for m in metrics) else None,
        )

    def settings(self, rules: Rules) -> ScoringSettings:
        settings: ScoringSettings = {"dataset": self.official.name} if self.official else {}
        for_recall = self._files.get("bop19", self._files.get("bop24")) if rules.recalls else None
        for_precision = self._files.get("bop24", self._files.get("bop19")) if rules.precisions else None
        if rules.is_2d:
            return settings | {"targets": list(self._files.values())[:1]}
        settings["targets"] = list(dict.fromkeys(filter(None, (for_recall, for_precision))))
        settings["models"] = rules.models.name
        if rules.add_models.name != rules.models.name:
            settings["add_models"] = rules.add_models.name
        if rules.needs_depth:
            settings["delta_mm"] = rules.delta_mm
        if rules.precisions:
            settings["most_estimates"] = rules.most_estimates
        if rules.symmetric_ids is not None and "add(-s)" in rules.errors:
            settings["symmetric_objects"] = list(rules.symmetric_ids)
        if (listed := rules.symmetric_ids_10cm or rules.symmetric_ids) is not None and "add(-s)_mm" in rules.errors:
            settings["symmetric_objects_10cm"] = list(listed)
        return settings

    def doubts(self, estimated_ids: Ints) -> Iterator[str]:
        """Say why the targets may not be those that the user expects."""
        is_derived = not self._files or self.split.has_own_targets
        if self.official and self.split.name.startswith("test") and is_derived:
            title = self.official.titles[0]
            yield f"{title}'s list of targets is missing, so the scores are not those of BOP's leaderboard"
        estimated = np.unique(estimated_ids[:, 0]).tolist()
        if is_derived and self.searched and (unlisted := [scene for scene in estimated if scene not in self.searched]):
            yield f"the targets leave out scene {some(unlisted)}; `bopkit annotate --overwrite` adds new scenes"

    def jobs(self, rules: Rules, estimates: Estimates) -> Iterator[ScoringRun]:
        split = self.split
        scenes = self._folder_scenes(split, rules) if isinstance(split, SceneSplit) else self._tar_scenes(rules)
        jobs = plan_jobs(scenes, estimates, self.targets, self.searched)
        return prefetched(split, jobs) if self._needs_files(rules) and not isinstance(split, SceneSplit) else jobs

    def _folder_scenes(self, split: SceneSplit, rules: Rules) -> Iterator[FolderScene]:
        shapes: dict[str, ImageShape | None] = {}
        for folder in split.folders:
            if (sensor := self._stored[folder.scene_id]) not in shapes:
                shapes[sensor] = self._usual_shape(rules, folder, sensor) if rules.needs_camera else None
            maker = self._maker(folder.scene_id)
            yield FolderScene(
                folder, sensor, rules.needs_files or bool(maker), rules.needs_camera, shapes[sensor], maker
            )

    @property
    def renders_labels(self) -> bool:
        """Whether a camera is scored that is not stored, but made on request."""
        return self._stored != self.sensors

    def _maker(self, scene_id: int) -> Callable[[View], View] | None:
        return None if self._stored[scene_id] == self.sensors[scene_id] else self.store.pinhole_maker

    def _needs_files(self, rules: Rules) -> bool:
        return rules.needs_files or (self.renders_labels and "depth" in self.split.fields)  # it tells what is visible

    def _usual_shape(self, rules: Rules, scene: layout.SceneFolder, sensor: str) -> ImageShape | None:
        """Find the size of the images in scenes that have none."""
        if shape := stored_shape(scene, sensor):
            return shape
        if (view := next(iter(SensorReader(scene, sensor, (), False)), None)) is None:
            return None
        folders = [self.store.root, Path(rules.models.info.path).parents[1]]
        if shape := declared_shape(view.camera, (folder / layout.camera_file(sensor) for folder in folders)):
            return shape
        if (official := self.official) and (scene.split, sensor) == (official.test_split, official.camera):
            return official.shape
        centre = view.camera["cam_K"][5], view.camera["cam_K"][2]
        if all(abs(position / size - 0.5) < _CENTRED_WITHIN for position, size in zip(centre, _VGA, strict=True)):
            self.warnings.append("nothing tells the size of the images, so 640x480 was taken from the principal point")
            return _VGA
        return None

    @cached_property
    def _rows(self) -> dict[int, dict[int, int]]:
        """The index's rows for the chosen cameras, by scene and image."""
        index, rows = self.split.index, {scene_id: dict[int, int]() for scene_id in self.sensors}
        order, cameras = np.argsort(index["im_id"], kind="stable"), self.split.cameras
        columns = (index[name][order].tolist() for name in ("scene_id", "im_id", "sensor"))
        for row, scene_id, im_id, number in zip(order.tolist(), *columns, strict=True):
            if cameras[number] == self._stored[scene_id]:
                rows[scene_id][im_id] = row
        return rows

    def _is_scored(self, scene_id: int, im_id: int) -> bool:
        lists = (self.targets, self.searched)
        return self.searched is None or any(im_id in listed.get(scene_id, ()) for listed in lists if listed)

    @cached_property
    def _scored_rows(self) -> Ints:
        every = ((scene_id, *pair) for scene_id, rows in self._rows.items() for pair in rows.items())
        rows = np.array([row for scene_id, im_id, row in every if self._is_scored(scene_id, im_id)], np.int64)
        index = self.split.index
        if "instances" in (index.dtype.names or ()):  # which tells this before any download
            lacking = index["instances"][rows] == NO_GROUND_TRUTH
            if lacking.all() if layout.is_onboarding(self.split.name) else lacking.any():
                raise no_ground_truth(self.camera, f"{self.store.location}/{self.split.name}")
        return rows

    def _tar_scenes(self, rules: Rules) -> Iterator[TarScene]:
        scored, is_onboarding = self._scored_rows, layout.is_onboarding(self.split.name)
        ref = self.split.ref if self._needs_files(rules) else read_labels(self.split, scored).__getitem__
        for scene_id, rows in self._rows.items():
            refs = {im_id: ref(row) for im_id, row in rows.items() if self._is_scored(scene_id, im_id)}
            place = f"{self.store.location}/{layout.scene_path(self.split.name, scene_id)}"
            yield TarScene(
                scene_id, self._stored[scene_id], place, list(rows), refs, is_onboarding, self._maker(scene_id)
            )


def _named_split(store: Store, results: object) -> str | None:
    """BOP's files are called METHOD_DATASET-SPLIT.csv, and bop_toolkit scores them on the split that they name."""
    named = {split for name in _file_names(results) if (split := _split_in_name(store, name))}
    if len(named) > 1:
        raise BopkitError(f"the results' names are of different splits: {some(sorted(named))}", "Choose with --split.")
    return next(iter(named), None)


def _split_in_name(store: Store, name: str) -> str | None:
    """Refuse a name of what the store lacks, since BOP's datasets and splits use the same ids for different images."""
    match, official = _RESULTS_NAME.search(name.lower()), store.official
    if not (official and match and (dataset := official_named(match["dataset"]))):
        return None
    otherwise = f"To score it here anyway, choose with --split: {some(store.splits, 20)}."
    if dataset != official:
        cause = f"its name says that it is for {dataset.titles[0]}, and this dataset is {official.titles[0]}"
        raise BopkitError(cause, otherwise, name)
    kind, rest = match["kind"], re.sub(r"[-.]", "_", match["rest"])
    of_kind = [split for split in store.splits if split.partition("_")[0] == kind]
    if spelt := [split for split in of_kind if split != kind and f"{kind}{rest}".startswith(f"{split}_")]:
        return max(spelt, key=len)
    wanted = official.test_split.replace("test", kind)  # with the sensor that bop_toolkit takes by default
    if split_type := _SPLIT_TYPE.match(rest):
        wanted = f"{kind}_{split_type[1]}"
    elif of_kind == [kind] or (wanted == kind and len(of_kind) == 1):
        wanted = of_kind[0]
    if wanted not in store.splits:
        raise BopkitError(f"the dataset has no split {wanted!r}, which this file's name asks for", otherwise, name)
    return wanted


def _file_names(results: object) -> Iterator[str]:
    if isinstance(results, str | PathLike):
        yield Path(results).name
    elif isinstance(results, list | tuple):
        yield from chain.from_iterable(map(_file_names, results))
