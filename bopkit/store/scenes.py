"""A BOP dataset's scene folders as a store."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, lru_cache
from itertools import chain, pairwise
from pathlib import Path
from typing import NamedTuple
from uuid import UUID, uuid4

import msgspec
import numpy as np
from msgspec import Struct

from bopkit.bop import layout
from bopkit.bop.layout import SceneFolder
from bopkit.bop.origin import require_current_labels
from bopkit.bop.scenes import SceneTable, SensorReader
from bopkit.bop.view import View
from bopkit.errors import BopkitError, DataError, counted, some
from bopkit.geometry.arrays import Array
from bopkit.shards.index import instance_tables, pinhole_rows
from bopkit.storage.files import is_clutter
from bopkit.store.base import Store
from bopkit.store.privacy import PoseSet, other_origins
from bopkit.store.refs import Mixing, ViewRef
from bopkit.store.shared_files import require_no_spread_edit
from bopkit.store.split import StoredSplit
from bopkit.store.undistorted import require_current_undistortion

# A run is of one scene, so many are mixed. Opening a scene costs about as much as decoding two samples.
_MIXING = Mixing(run=16, window=24)
_FIRST_ENTRY_BYTES = 8192


@lru_cache(maxsize=2 * _MIXING.window)
def _reader(scene: SceneFolder, sensor: str, opening: UUID) -> SensorReader:
    return SensorReader(scene, sensor)


@lru_cache(maxsize=4)
def _lenient_reader(scene: SceneFolder, sensor: str, opening: UUID) -> tuple[SensorReader, list[str]]:
    problems: list[str] = []
    return SensorReader(scene, sensor, problems=problems), problems


class _SceneRef(NamedTuple):
    scene: SceneFolder
    sensor: str
    im_id: int
    opening: UUID  # so that a dataset opened after a change does not get an earlier one's readers

    @property
    def scene_id(self) -> int:
        return self.scene.scene_id

    def open(self) -> View:
        (view,) = _reader(self.scene, self.sensor, self.opening).read([self.im_id])
        view.require_whole()
        return replace(view, masks=view.mask_paths)


class PoseObject(Struct):
    obj_id: float


class SceneSplit(StoredSplit):
    """A split's scene folders. Commands that work a scene at a time read `folders` with a `SensorReader`."""

    mixing = _MIXING
    store: "SceneFolders"

    def __init__(self, store: "SceneFolders", name: str, folders: list[SceneFolder]) -> None:
        super().__init__(store, name)
        self.folders, self._opening = folders, uuid4()
        self._by_id = {scene.scene_id: scene for scene in folders}

    @cached_property
    def scene_ids(self) -> set[int]:
        return set(self._by_id)

    @property
    def is_known_public(self) -> bool:
        return not (self.is_private or self.store.suspicion(self))

    def masks_without_poses(self) -> Iterator[str]:
        """Warn of an onboarding split's masks that cannot be passed on, since a mask goes with its instance's pose."""
        count = 0
        for stream in self._streams if layout.is_onboarding(self.name) else ():
            reader = SensorReader(*stream, ("gt",))
            posed = reader.tables["gt"].entries if "gt" in reader.tables else {}
            count += sum(key[0] not in posed for kind in layout.MASK_KINDS for key in reader.names.get(kind, ()))
        if count:
            yield f"left out {counted(count, 'mask')} of {self.name} whose frames have no pose"

    def require_distinct(self) -> None:
        for first, second in pairwise(self.folders):
            if first.scene_id == second.scene_id:
                raise DataError(f"{first.path.name} has the same scene id", "Renumber one of them.", second.path)

    @cached_property
    def _streams(self) -> list[tuple[SceneFolder, str]]:
        return [(scene, sensor) for scene in self.folders for sensor in scene.cameras()]

    @cached_property
    def cameras(self) -> list[str]:
        return sorted({sensor for _, sensor in self._streams})

    @cached_property
    def fields(self) -> list[str]:
        return layout.in_field_order(field for scene in self.folders for field in scene.fields())

    @cached_property
    def index(self) -> Array:
        self.require_distinct()
        return np.concatenate([self._rows(scene, sensor) for scene, sensor in self._streams])

    @property
    def size(self) -> int:
        """The number of samples. A download of the poses alone has no index, so there the poses tell."""
        if all((scene.path / layout.scene_file("camera", sensor)).exists() for scene, sensor in self._streams):
            return len(self.index)
        return sum(_image_count(scene, sensor) for scene, sensor in self._streams)

    def _rows(self, scene: SceneFolder, sensor: str) -> Array:
        im_ids = SensorReader(scene, sensor, ("gt",), with_files=False).im_ids
        rows = np.empty(len(im_ids), [("scene_id", "i8"), ("im_id", "i8"), ("sensor", "u2")])
        rows["scene_id"], rows["im_id"], rows["sensor"] = scene.scene_id, im_ids, self.cameras.index(sensor)
        return rows

    def ref(self, row: int) -> ViewRef:
        scene_id, im_id, sensor = self.index[row].item()
        return _SceneRef(self._by_id[scene_id], self.cameras[sensor], im_id, self._opening)

    def instances(self) -> tuple[Array, Array]:
        return instance_tables(self._labels())

    def pinhole_instances(self) -> tuple[Array, Array]:
        return instance_tables(self._labels(), pinhole_rows)

    def _labels(self) -> Iterator[View]:
        return (view for stream in self._streams for view in SensorReader(*stream, with_files=False))

    def scene_cameras(self) -> dict[int, list[str]]:
        return {scene_id: scene.cameras() or [""] for scene_id, scene in self._by_id.items()}

    def _is_fisheye(self, scene_id: int, sensor: str) -> bool:
        """The start of the file tells, so that no scene is parsed only to list its cameras."""
        with suppress(OSError), open(self._by_id[scene_id].path / layout.scene_file("camera", sensor), "rb") as file:
            return b'"cam_model"' in file.read(_FIRST_ENTRY_BYTES)
        return False

    def _image_ids(self, scene_id: int, sensor: str, obj_id: int | None) -> list[int]:
        reader, _ = self._browse(scene_id, sensor)
        if obj_id is not None:
            return images_showing(reader, obj_id)
        pictured = {key[0] for kind in layout.MODALITIES for key in reader.names.get(kind, ()) if len(key) == 1}
        return sorted(pictured.union(*(table.entries for table in reader.tables.values())))

    def _view(self, scene_id: int, im_id: int, sensor: str, problems: list[str]) -> View:
        reader, of_scene = self._browse(scene_id, sensor)
        problems += of_scene
        return next(reader.read([im_id], problems))

    def _browse(self, scene_id: int, sensor: str) -> tuple[SensorReader, list[str]]:
        scene = self._by_id.get(scene_id)
        if scene is None or sensor not in ("", *scene.sensors(), *scene.image_folders()):
            raise BopkitError(f"{self.name} has no scene {scene_id} with this camera")
        return _lenient_reader(scene, sensor, self._opening)


def _image_count(scene: SceneFolder, sensor: str) -> int:
    camera, gt = (scene.path / layout.scene_file(kind, sensor) for kind in ("camera", "gt"))
    if gt.exists() and not camera.exists():
        return len(SceneTable(gt, "gt").entries)
    return len(SensorReader(scene, sensor, ("gt",), with_files=False).im_ids)


def images_showing(reader: SensorReader, obj_id: int) -> list[int]:
    poses = reader.tables["gt"].entries if "gt" in reader.tables else {}
    return sorted(im_id for im_id, entry in poses.items() if _may_show(entry, obj_id))


def _may_show(entry: msgspec.Raw, obj_id: int) -> bool:
    try:
        return any(pose.obj_id == obj_id for pose in msgspec.json.decode(entry, type=list[PoseObject]))
    except msgspec.DecodeError:
        return True  # a filter does not hide a broken entry


class SceneFolders(Store[SceneSplit]):
    """A dataset in BOP's own layout."""

    kind = "dataset"

    def __init__(self, root: Path, scenes: Mapping[str, list[SceneFolder]] | None = None) -> None:
        super().__init__(root, str(root))
        self._scenes = scenes

    @cached_property
    def splits(self) -> dict[str, SceneSplit]:
        scenes = self._scenes or layout.find_scenes(self.root)
        return {name: SceneSplit(self, name, folders) for name, folders in scenes.items()}

    @property
    def folders(self) -> list[SceneFolder]:
        """The scenes of all splits."""
        return [scene for split in self.splits.values() for scene in split.folders]

    @cached_property
    def _lost_splits(self) -> list[SceneSplit]:
        """The splits that a manifest or `private_splits` names, but that have no scenes here."""
        described = [name.removesuffix(".json") for name in self.names(layout.SPLITS) if name.endswith(".json")]
        return [SceneSplit(self, name, []) for name in sorted({*described, *self.info.private_splits} - {*self.splits})]

    @cached_property
    def private_poses(self) -> PoseSet:
        """The poses of the splits that are marked as private."""
        models_info = {}
        with suppress(DataError):  # `validate` names a broken file
            models_info = self.models_info
        scenes = (scene for split in self.splits.values() if split.is_marked_private for scene in split.folders)
        return PoseSet(scenes, other_origins(self.info.objects, models_info))

    def suspicion(self, split: SceneSplit) -> DataError | None:
        """Say why a split that is not private may hold private poses all the same."""
        is_private_lost = any(lost.is_marked_private for lost in self._lost_splits)
        if split.is_private or not (is_private_lost or any(other.is_private for other in self.splits.values())):
            return None
        manifest = layout.manifest_file(split.name)
        if not split.manifest.document:
            if is_private_lost or self.info.is_ours:  # another tool's dataset has a manifest only to mark a split
                cause = f"{split.name} has no manifest, so its ground truth may be private"
                return DataError(cause, f"Restore {manifest}, or move the folder out of the dataset.", self.root)
        elif unlisted := [scene.path for scene in split.folders if scene.scene_id not in split.scenes]:
            cause = "no manifest lists this scene, so its ground truth may be private"
            return DataError(cause, f"List it in {manifest}, or move it out of the dataset.", unlisted[0])
        if copy := self.private_poses.first_scene_with_copies(split.folders):
            hint = f'Take it out of {split.name}, or set "private_ground_truth" in {manifest}.'
            return DataError("this scene has the very poses of a private split", hint, copy.path)
        return None

    def require_fit_to_pass_on(self, named: Sequence[str] = (), is_repaired: bool = False) -> None:
        """Refuse to make something of the named splits, or of all, if a part is missing or private poses may leak.

        No edit may have spread through a hard link, or have missed an undistorted image. Labels must be current, unless
        the dataset `is_repaired` on the way, which may well bring the poses back to their labels.
        """
        splits, is_whole = self.some_splits(named), not named
        needed = [layout.SPLITS, *self.model_folders, *(split.name for split in splits)]
        for link in _dangling_links(self.root):
            if link.name in needed or link.suffix == ".json" or (is_whole and not link.suffix):
                raise _leads_nowhere(link)
        folders = [*(self.root / name for name in needed), *(scene.path for split in splits for scene in split.folders)]
        for link in chain.from_iterable(map(_dangling_links, folders)):
            raise _leads_nowhere(link)
        for split in splits:
            if suspicion := self.suspicion(split):
                raise suspicion
        # A folder that was renamed without its manifest is not missing.
        renamed = [split.scene_ids for split in self.splits.values() if not split.manifest.document]
        lost = [split for split in self._lost_splits if split.scenes.keys() not in renamed] if is_whole else []
        for split in (*splits, *lost):
            if missing := sorted(split.scenes.keys() - split.scene_ids):
                cause = f"it lists scenes that are not there: {some(layout.scene_path(split.name, n) for n in missing)}"
                hint = "Restore them, or mount their disk. If they are meant to go, remove their entries or this file."
                raise DataError(cause, hint, self.root / layout.manifest_file(split.name))
        if any(scene.is_of_sweep for split in splits for scene in split.scenes.values()):
            require_no_spread_edit(self.root)
        fisheyes: list[tuple[SceneFolder, str]] = []
        for scene in chain.from_iterable(split.folders for split in splits):
            sensors = scene.sensors()
            fisheyes += ((scene, sensor) for sensor in sensors if layout.undistorted_sensor(sensor) in sensors)
            for sensor in () if is_repaired else sensors:
                require_current_labels(scene, sensor)
        require_current_undistortion(self.root, fisheyes)


def _dangling_links(folder: Path) -> list[Path]:
    with suppress(FileNotFoundError, NotADirectoryError), os.scandir(folder) as entries:
        links = (Path(entry) for entry in entries if entry.is_symlink() and not is_clutter(entry.name))
        return sorted(link for link in links if not os.path.exists(link))
    return []


def _leads_nowhere(link: Path) -> DataError:
    return DataError("this link leads nowhere", "Restore its target, or mount its disk.", link)
