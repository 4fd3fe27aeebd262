"""What checks look at: one camera of one scene, and the dataset as a whole."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np

from bopkit.bop import layout
from bopkit.bop.layout import SceneFolder
from bopkit.checks.documents import LabelTable, TolerantReader, read_table
from bopkit.checks.registry import Checks
from bopkit.geometry.arrays import Array
from bopkit.storage.documents import Document
from bopkit.storage.files import list_names

COLOUR = ("rgb", "gray")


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
    diameters: Mapping[int, float]  # by object, from models_info.json
    protocol: str | None

    def __hash__(self) -> int:
        return hash((self.scene, self.sensor))

    @property
    def path(self) -> str:
        return f"{self.scene.split}/{self.scene.path.name}"

    def file(self, kind: str) -> str:
        return f"{self.path}/{layout.scene_file(kind, self.sensor)}"

    def folder(self, kind: str) -> str:
        return f"{self.path}/{self.folders.get(kind) or layout.with_sensor(kind, self.sensor)}"


class SceneLabels:
    """A stream's scene files, read once for all checks. A table is None if it is absent or broken.

    Where the files disagree, one check says so and the others leave those images alone.
    """

    def __init__(self, stream: CameraStream, reader: TolerantReader) -> None:
        self.stream, self.reader = stream, reader
        self.camera, self.gt, self.gt_info = map(self._read, ("camera", "gt", "gt_info"))
        self.tables = [table for table in (self.camera, self.gt, self.gt_info) if table]
        id_sets = [set(table.count_of) for table in self.tables] or [set()]
        self.named_ids: set[int] = set.union(*id_sets)
        self.agreed_ids: set[int] = set.intersection(*id_sets)
        self.suffixes: dict[str, set[str]] = {}  # by modality, as the listings show them
        self.file_count = 0
        self.has_expected_files = True  # in every folder, and no others

    def _read(self, kind: str) -> LabelTable | None:
        return read_table(self.reader, self.stream.file(kind), kind) if kind in self.stream.files else None

    @cached_property
    def instance_counts(self) -> dict[int, int]:
        """For the images whose scene files agree."""
        if self.gt is None:
            return {}
        others = (self.gt_info or self.gt).count_of
        counts = self.gt.count_of.items()
        return {im_id: count for im_id, count in counts if im_id in self.agreed_ids and others[im_id] == count}

    @cached_property
    def is_unknown_object(self) -> Array:
        """For each pose."""
        assert self.gt is not None
        if self.stream.obj_ids is None:
            return np.zeros(len(self.gt.im_ids), bool)
        return ~np.isin(self.gt["obj_id"], list(self.stream.obj_ids))

    @cached_property
    def trusted_ids(self) -> set[int]:
        """The images whose lists of objects can be held against other files."""
        doubtful = self.gt.im_ids[self.is_unknown_object].tolist() if self.gt else []
        return self.instance_counts.keys() - doubtful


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


@dataclass(frozen=True)
class DatasetFiles:
    """The files at the top of a dataset and, once the scenes are checked, their summaries."""

    reader: TolerantReader
    splits: Mapping[str, list[SceneFolder]]
    is_ours: bool  # bopkit wrote it, so its conventions hold
    protocol: str | None
    cameras: Mapping[str, Document | None]  # by file name
    meshes: Mapping[str, Mapping[int, Path]]  # by models folder
    models_info: Mapping[str, Document | None]  # for the folders that have the file; None if it is broken
    summaries: dict[str, dict[int, list[StreamSummary]]] = field(default_factory=dict)  # by split and scene id

    @cached_property
    def obj_ids(self) -> frozenset[int] | None:
        """Every object with a mesh or an entry in models_info.json."""
        listed = (int(key) for info in self.models_info.values() for key in info or ())
        return frozenset(listed).union(*self.meshes.values()) or None

    @cached_property
    def manifests(self) -> dict[str, Document | None]:
        """By split; None where the file is broken."""
        names = list_names(self.reader.root / layout.SPLITS)
        splits = [name.removesuffix(".json") for name in names if name.endswith(".json")]
        return {split: self.reader.document(layout.manifest_file(split), "split") for split in splits}

    @cached_property
    def main_models(self) -> str:
        """The folder of the meshes that labels are rendered from."""
        return next((folder for folder, meshes in self.meshes.items() if meshes), "models")

    @cached_property
    def diameters(self) -> dict[int, float]:
        return {int(key): info["diameter"] for key, info in (self.models_info.get(self.main_models) or {}).items()}

    def streams(self, split: str) -> list[StreamSummary]:
        return [summary for scene in self.summaries[split].values() for summary in scene]


stream_check = Checks[SceneLabels]()
dataset_check = Checks[DatasetFiles]()
