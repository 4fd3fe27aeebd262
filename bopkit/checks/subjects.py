"""The subjects of the checks that open no image or mesh: one camera of one scene, and the dataset as a whole."""

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from bopkit.bop import layout
from bopkit.bop.description import DatasetInfo, require_known_format
from bopkit.bop.layout import SceneFolder, is_scored
from bopkit.bop.scenes import image_names
from bopkit.checks.documents import TolerantReader
from bopkit.checks.findings import FrameId, finding_in_files
from bopkit.checks.registry import Checks, guarded
from bopkit.geometry.arrays import Array, Bools
from bopkit.storage.documents import Document
from bopkit.storage.files import list_names
from bopkit.store.scenes import SceneFolders

COLOUR = ("rgb", "gray")
_SCENE_FILES = ("camera", "gt", "gt_info", "gt_coco", "gt_coco_modal")

# How much is checked. "poses" adds to the quick checks those of the poses in a sample of a bounded size, and no other.
Extent = Literal["quick", "poses", "default", "full"]


@dataclass(frozen=True, slots=True)
class CameraStream:
    """One camera's images and labels in one scene: the unit of parallel work."""

    root: Path
    scene: SceneFolder
    sensor: str
    files: frozenset[str]  # the kinds of scene file that exist: camera, gt, gt_info, gt_coco
    folders: Mapping[str, str]  # by modality or mask kind
    scene_has_images: bool
    obj_ids: frozenset[int] | None  # None if the dataset's objects are unknown
    nominal_camera: Document | None  # camera.json
    diameters_mm: Mapping[int, float]  # by object, from models_info.json
    protocol: str | None
    infos: Mapping[int, Document]  # the entries of models_info.json
    object_names: Mapping[int, str]
    recorded_sensors: Sequence[str]  # the scene's cameras, without their undistorted copies

    def __hash__(self) -> int:
        return hash((self.scene, self.sensor))

    @property
    def path(self) -> str:
        return f"{self.scene.split}/{self.scene.path.name}"

    def file(self, kind: str) -> str:
        return f"{self.path}/{layout.scene_file(kind, self.sensor)}"

    def folder(self, kind: str) -> str:
        return f"{self.path}/{self.folders.get(kind) or layout.with_sensor(kind, self.sensor)}"

    def object_name(self, obj_id: int) -> str:
        return f"object {obj_id}" + (f" ({name})" if (name := self.object_names.get(obj_id)) else "")

    def frame(self, im_id: int, instances: Iterable[int] = ()) -> FrameId:
        return FrameId(self.scene.split, self.scene.scene_id, self.sensor, im_id, tuple(instances))


class FolderListing(NamedTuple):
    """What a folder of images or masks holds, beside what the labels call for."""

    suffixes: set[str]
    file_count: int
    expected_count: int
    absent: list[str]  # the stems of the expected files that are not there
    is_exact: bool  # it has the expected files, in one format, and nothing else


def file_stem(numbers: tuple[int, ...]) -> str:
    return "_".join([f"{number:06d}" for number in numbers])


def _list_folder(folder: Path, stems: list[str]) -> FolderListing:
    names = set(os.listdir(folder))
    # Nearly every folder holds exactly what is expected, and then no name has to be parsed.
    for suffix in layout.IMAGE_SUFFIXES if stems and len(names) == len(stems) else ():
        if stems[0] + suffix in names and names.issuperset([stem + suffix for stem in stems]):
            return FolderListing({suffix}, len(names), len(stems), [], True)
    files = image_names(folder)
    suffixes, present = {name[name.rindex(".") :] for name in files.values()}, set(map(file_stem, files))
    return FolderListing(suffixes, len(files), len(stems), [stem for stem in stems if stem not in present], False)


class WorldPoses(NamedTuple):
    """Where one camera's labels and extrinsics put the N instances of a few images."""

    im_ids: Array
    obj_ids: Array
    indices: Array  # among the labels of the image
    world_T_models: Array  # (N, 3, 4)
    has_copies: frozenset[int]  # the objects that some image of the stream has more than once
    is_origin: bool  # the extrinsics are the identity throughout


@dataclass(frozen=True, slots=True)
class StreamSummary:
    """The little that later stages need to know of a stream."""

    stream: CameraStream
    im_ids: Array | None = None  # None if no scene file could be read
    is_agreed: bool = False  # whether the scene files name the same images
    trusted_ids: Array | None = None
    instances: tuple[Array, Array] | None = None  # image and object ids, in splits that may have targets
    is_target: Array | None = None  # whether each of them is visible enough, if gt_info says
    sizes: Array | None = None  # rows of image id, width and height, where a camera declares them
    has_fixed_camera: bool = False
    suffixes: Mapping[str, set[str]] = field(default_factory=dict)
    file_count: int = 0
    expected_files: Array | None = None  # rows of image id and instances, if those give the name of every file
    by_time: int = 0  # how many poses have neighbours in time that would show a jump
    by_extrinsics: int = 0  # how many are of objects that rest in the world while the camera moves
    in_world: WorldPoses | None = None  # if the scene has other cameras to compare them with


class SceneLabels:
    """A stream's scene files and folder listings, read once for all checks.

    A table is None if its file is absent or broken, and `reader` has the findings that say why. Where the files
    disagree, one check says so and the others leave those images alone.
    """

    def __init__(self, stream: CameraStream, reader: TolerantReader) -> None:
        self.stream = stream
        self.camera, self.gt, self.gt_info = (
            reader.table(stream.file(kind), kind) if kind in stream.files else None for kind in _SCENE_FILES[:3]
        )
        self.tables = [table for table in (self.camera, self.gt, self.gt_info) if table]
        id_sets = [set(table.count_of) for table in self.tables] or [set()]
        self.named_ids: set[int] = set.union(*id_sets)
        self.agreed_ids: set[int] = set.intersection(*id_sets)
        self.listings: dict[str, FolderListing] = {}  # by modality or mask kind
        images = [f"{im_id:06d}" for im_id in sorted(self.agreed_ids)]
        masks = self._mask_stems() if stream.folders.keys() & layout.MASK_KINDS else []
        for kind in stream.folders:
            with guarded("listing", stream.folder(kind), reader.findings):
                stems = masks if kind in layout.MASK_KINDS else images
                self.listings[kind] = _list_folder(stream.root / stream.folder(kind), stems)

    def _mask_stems(self) -> list[str]:
        endings = [f"_{index:06d}" for index in range(max(self.instance_counts.values(), default=0))]
        images = ((f"{im_id:06d}", count) for im_id, count in sorted(self.instance_counts.items()))
        return [stem + ending for stem, count in images for ending in endings[:count]]

    @cached_property
    def instance_counts(self) -> dict[int, int]:
        """The number of poses, by image id, for the images whose scene files agree."""
        if self.gt is None:
            return {}
        others = (self.gt_info or self.gt).count_of
        counts = self.gt.count_of.items()
        return {im_id: count for im_id, count in counts if im_id in self.agreed_ids and others[im_id] == count}

    @cached_property
    def is_unknown_object(self) -> Array:
        """Whether each pose is of an object that has no model."""
        assert self.gt is not None
        if self.stream.obj_ids is None:
            return np.zeros(len(self.gt.im_ids), bool)
        return ~np.isin(self.gt["obj_id"], list(self.stream.obj_ids))

    @cached_property
    def trusted_ids(self) -> set[int]:
        """The images whose lists of objects can be held against other files."""
        doubtful = self.gt.im_ids[self.is_unknown_object].tolist() if self.gt else []
        return self.instance_counts.keys() - doubtful

    def by_pose(self, chosen: Bools) -> Bools:
        """Carry a choice of gt_info's rows over to the rows of gt. Only the poses of trusted images can be chosen."""
        assert self.gt and self.gt_info
        poses = np.zeros(len(self.gt.im_ids), bool)
        poses[self.gt.rows_of(self.trusted_ids)] = chosen[self.gt_info.rows_of(self.trusted_ids)]
        return poses

    def summarise(self) -> StreamSummary:
        camera, info, listings = self.camera, self.gt_info, self.listings.values()
        gt = self.gt if is_scored(self.stream.scene.split) else None  # only the targets' checks need it
        return StreamSummary(
            self.stream,
            im_ids=_compact(np.fromiter(self.named_ids, np.int64)) if self.tables else None,
            is_agreed=self.named_ids == self.agreed_ids,
            trusted_ids=_compact(np.fromiter(self.trusted_ids, np.int64)) if gt else None,
            instances=(_compact(gt.im_ids), _compact(gt["obj_id"])) if gt else None,
            is_target=self.by_pose(info["visib_fract"] >= layout.MIN_VISIB_FRACT) if gt and info else None,
            sizes=self._declared_sizes(),
            has_fixed_camera=bool(camera and (camera["cam_K"] == camera["cam_K"][:1]).all()),
            suffixes={kind: listing.suffixes for kind, listing in self.listings.items()},
            file_count=sum(listing.file_count for listing in listings),
            expected_files=self._expected_files() if all(listing.is_exact for listing in listings) else None,
        )

    def _expected_files(self) -> Array:
        im_ids, counts = sorted(self.agreed_ids), self.instance_counts
        return _compact(np.array([im_ids, [counts.get(im_id, 0) for im_id in im_ids]], np.int64).T)

    def _declared_sizes(self) -> Array | None:
        """Take the sizes from cam_model, or from camera.json for the images that have its very intrinsics."""
        if not (camera := self.camera):
            return None
        sizes = camera["size"].astype(np.int64)
        if nominal := self.stream.nominal_camera:
            intrinsics = camera["cam_K"].reshape(-1, 9)[:, [0, 4, 2, 5]]
            same = np.isclose(intrinsics, [nominal[key] for key in ("fx", "fy", "cx", "cy")]).all(axis=1)
            sizes[same] = nominal["width"], nominal["height"]
        return _compact(np.column_stack([camera.im_ids, sizes])[sizes[:, 0] > 0])


def _compact(numbers: Array) -> Array:
    largest = int(numbers.max(initial=0))
    return numbers.astype(np.min_scalar_type(largest)) if largest < 1 << 32 else numbers


class DatasetFiles:
    """The files at the top of a dataset, its streams and, once those are checked, their summaries.

    A document is None if it is broken, and `findings` says why.
    """

    def __init__(self, store: SceneFolders) -> None:
        root = self.root = store.root
        self.store, self.splits = store, {name: split.folders for name, split in store.splits.items()}
        reader, names = TolerantReader(root), store.names()
        self.findings = reader.findings
        info = (layout.DATASET_INFO in names and reader.document(layout.DATASET_INFO, "dataset_info")) or {}
        require_known_format(info, root / layout.DATASET_INFO)
        about = DatasetInfo.of({key: info[key] for key in ("format_version", "protocol", "rig") if key in info}, "")
        self.is_ours, self.protocol = about.is_ours, about.protocol if about.is_ours else None
        self.is_converted = about.is_ours and bool(about.rig)
        objects = {int(entry["id"]): entry for entry in info.get("objects", ())} if about.is_ours else {}
        self.object_names: dict[int, str] = {obj_id: entry["name"] for obj_id, entry in objects.items()}
        self.shifts_mm = {obj_id: tuple(entry.get("shift_mm") or (0, 0, 0)) for obj_id, entry in objects.items()}
        if layout.LABEL_ACCURACY in names:
            reader.document(layout.LABEL_ACCURACY, "label_accuracy")
        self.cameras = {name: reader.document(name, "camera") for name in filter(layout.CAMERA_FILE.fullmatch, names)}
        described = [name.removesuffix(".json") for name in store.names(layout.SPLITS) if name.endswith(".json")]
        self.manifests = {split: reader.document(layout.manifest_file(split), "split") for split in described}

        self.meshes: dict[str, dict[int, Path]] = {}  # by models folder
        self.models_info: dict[str, Document | None] = {}  # for the folders that have the file
        for folder in store.model_folders:
            with guarded("listing", folder, self.findings):
                self.meshes[folder] = layout.find_models(root / folder)
                if layout.MODELS_INFO in store.names(folder):
                    self.models_info[folder] = reader.document(f"{folder}/{layout.MODELS_INFO}", "models_info")
        listed = (int(key) for entries in self.models_info.values() for key in entries or ())
        self.obj_ids = frozenset(listed).union(*self.meshes.values()) or None
        self.models: dict[int, Path] = {}  # the meshes that labels are rendered from
        with suppress(OSError):  # it has been reported above
            self.models = store.models
        self.main_models = next((path.parent.name for path in self.models.values()), "models")
        entries = self.models_info.get(self.main_models) or {}
        self.infos: dict[int, Document] = {int(key): entry for key, entry in entries.items()}
        self.diameters_mm: dict[int, float] = {obj_id: entry["diameter"] for obj_id, entry in self.infos.items()}

        self.streams: list[CameraStream] = []
        self.summaries: dict[str, dict[int, list[StreamSummary]]] = {}  # by split and scene id
        for split, scenes in self.splits.items():
            self.summaries[split] = {scene.scene_id: [] for scene in scenes}
            for scene in scenes:
                with guarded("listing", f"{split}/{scene.path.name}", self.findings):
                    self.streams += self._find_streams(scene)

    def _find_streams(self, scene: SceneFolder) -> list[CameraStream]:
        names, folders = list_names(scene.path), scene.image_folders()
        sensors = scene.cameras() or [""]
        if strays := [name for sensor, kinds in folders.items() if sensor not in sensors for name in kinds.values()]:
            paths = [f"{scene.split}/{scene.path.name}/{name}" for name in strays]
            self.findings.append(finding_in_files("orphan-file", paths, "no scene_camera file goes with this folder"))
        return [
            CameraStream(
                root=self.root,
                scene=scene,
                sensor=sensor,
                files=frozenset(kind for kind in _SCENE_FILES if layout.scene_file(kind, sensor) in names),
                folders=folders.get(sensor, {}),
                scene_has_images=any(kind in kinds for kinds in folders.values() for kind in COLOUR),
                obj_ids=self.obj_ids,
                nominal_camera=self.cameras.get(layout.camera_file(sensor)),
                diameters_mm=self.diameters_mm,
                protocol=self.protocol,
                infos=self.infos,
                object_names=self.object_names,
                recorded_sensors=layout.recorded_sensors(sensors),
            )
            for sensor in sensors
        ]

    def summaries_of(self, split: str) -> list[StreamSummary]:
        return [summary for scene in self.summaries[split].values() for summary in scene]


stream_check = Checks[SceneLabels]()
dataset_check = Checks[DatasetFiles]()
