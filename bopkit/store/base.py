"""A dataset that has been opened for reading. Every command asks it, so that no two can disagree."""

from abc import ABC, abstractmethod
from codecs import BOM_UTF8
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Generic, SupportsIndex

import numpy as np
from numpy.typing import ArrayLike, NDArray
from typing_extensions import TypeVar

from bopkit import schemas
from bopkit.bop import layout
from bopkit.bop.conditions import as_list, matching, numbers_first
from bopkit.bop.description import DatasetInfo, SceneEntry, SplitManifest, require_known_format
from bopkit.bop.layout import TARGETS_FILE, targets_names
from bopkit.bop.official import DESCRIPTION, OfficialDataset, official_named, recognise
from bopkit.bop.view import View
from bopkit.errors import BopkitError, located, noting, require_known, some
from bopkit.geometry.arrays import Array, Bools
from bopkit.model import Conditions
from bopkit.shards.index import without_visibility
from bopkit.storage.documents import Document, parse_json, require_sane_length
from bopkit.storage.files import list_names, read_bytes
from bopkit.store.refs import Mixing, ViewRef
from bopkit.store.targets import are_as_derived, find_suffixes

if TYPE_CHECKING:  # a training job that only loads samples never imports the renderer
    from bopkit.geometry.render import Rendering
    from bopkit.store.objects import StoredObjects
    from bopkit.store.pinhole import PinholeMaker

_INFO_NAMES = (layout.MODELS_INFO, "modles_info.json")  # the second as EgoXtreme's README has it


class StoredSplit(ABC):
    """One split of a `Store`. Nothing is read before it is asked for."""

    def __init__(self, store: "Store", name: str) -> None:
        self.store, self.name = store, name

    def __repr__(self) -> str:
        return f"<bopkit split {self.name!r} of {self.store.location}>"

    @property
    @abstractmethod
    def cameras(self) -> list[str]:
        """The suffixes of its cameras. The camera without one is ""."""

    @property
    @abstractmethod
    def fields(self) -> list[str]:
        """The kinds of image and mask that it has, such as "rgb" and "mask_visib"."""

    @property
    @abstractmethod
    def index(self) -> Array:
        """A row for each view in stored order, with `scene_id`, `im_id` and `sensor` (a place in `cameras`)."""

    @property
    @abstractmethod
    def mixing(self) -> Mixing: ...

    @abstractmethod
    def ref(self, row: int) -> ViewRef: ...

    @abstractmethod
    def instances(self) -> tuple[Array, Array]:
        """Return how many instances each row has (-1 without ground truth), and the obj_id and visib_fract of all."""

    def pinhole_instances(self) -> tuple[Array, Array]:
        """Return the same tables, with the visib_fract that is noted for a fisheye's pinhole version, or else NaN."""
        counts, instances = self.instances()
        return counts, without_visibility(instances)

    def instances_of(self, chosen: Bools) -> tuple[Array, Array]:
        """Return the same tables, in which the rows that are not chosen may seem to have no instances."""
        return self.instances()

    @property
    def size(self) -> int:
        """The number of samples, one for each camera's view of each frame."""
        return len(self.index)

    @cached_property
    def scene_ids(self) -> set[int]:
        return set(np.unique(self.index["scene_id"]).tolist())

    @property
    def tar_sizes(self) -> list[int]:
        """The size of each of its tars in bytes, if it has any."""
        return []

    @property
    def tar_versions(self) -> list[str]:
        """For each of its tars, a name that changes with the content."""
        return []

    @cached_property
    def manifest(self) -> SplitManifest:
        document = self.store.document(name := layout.manifest_file(self.name), "split")
        with located(f"{self.store.location}/{name}"):
            return SplitManifest(self.name) if document is None else SplitManifest.of(document)

    @cached_property
    def scenes(self) -> dict[int, SceneEntry]:
        """What the manifest, if there is one, says of each scene."""
        return {scene.scene_id: scene for scene in self.manifest.scenes}

    @property
    def conditions(self) -> dict[str, list[Any]]:
        """The values that each condition takes in its scenes."""
        pairs = dict.fromkeys(pair for scene in self.scenes.values() for pair in scene.conditions.items())
        names = dict.fromkeys(name for name, _ in pairs)
        return {name: sorted((value for key, value in pairs if key == name), key=numbers_first) for name in names}

    @property
    def is_marked_private(self) -> bool:
        """Whether its manifest or dataset_info.json calls it private, also by the name that it once had."""
        listed = self.store.info.private_splits
        return self.manifest.private_ground_truth or self.name in listed or self.manifest.name in listed

    @cached_property
    def is_private(self) -> bool:
        """Whether its ground truth has to stay on this machine: it is marked, or shares a sweep with one that is."""
        if self.is_marked_private or not self._swept_sequences:
            return self.is_marked_private
        marked = (split for split in self.store.splits.values() if split.is_marked_private)
        return any(self._swept_sequences & split._swept_sequences for split in marked)

    @cached_property
    def _swept_sequences(self) -> set[str]:
        return {scene.sequence for scene in self.scenes.values() if scene.sequence and scene.is_of_sweep}

    @property
    def is_known_public(self) -> bool:
        """Whether it is neither private nor under suspicion of holding private poses."""
        return not self.is_private

    @property
    def is_sweep(self) -> bool:
        """Whether it shows the same poses under several lights and sensor settings."""
        return bool(self.scenes) and all(scene.is_of_sweep for scene in self.scenes.values())

    @property
    def targets_files(self) -> dict[str, str]:
        """The names that its targets have if they exist, by challenge. A training split has none."""
        suffix = self.store.targets_suffixes.get(self.name)
        return {} if suffix is None else targets_names(suffix)

    @property
    def has_own_targets(self) -> bool:
        """Whether bopkit derived its targets. Another author's define a benchmark, and need not follow from gt_info."""
        return (self.store.info.is_ours and not self.manifest.has_copied_targets) or bool(are_as_derived(self))

    def conditions_of(self, scene_id: int) -> Conditions:
        return self.scenes[scene_id].conditions if scene_id in self.scenes else {}

    def chosen(self, where: Mapping[str, Any] | None = None, camera: str | Iterable[str] | None = None) -> Bools:
        """Mark the rows of the index that meet the conditions and are of these cameras, as `bopkit.load` does."""
        scene_ids, sensors, chosen = self.index["scene_id"], self.index["sensor"], np.ones(len(self.index), bool)
        if camera is not None:
            require_known("camera", wanted := as_list(camera), self.cameras, self.store.location)
            chosen = np.isin(sensors, [self.cameras.index(sensor) for sensor in wanted])
        for number, copy in enumerate(map(layout.undistorted_sensor, self.cameras) if camera is None else ()):
            if copy in self.cameras:  # the same moments again, in the scenes that have both
                chosen &= ~(np.isin(scene_ids, scene_ids[sensors == number]) & (sensors == self.cameras.index(copy)))
        if where:
            conditions = {scene_id: scene.conditions for scene_id, scene in self.scenes.items()}
            chosen &= np.isin(scene_ids, list(matching(conditions, where, self.store.location)))
        return chosen

    def views(
        self, where: Mapping[str, Any] | None = None, camera: str | Iterable[str] | None = None
    ) -> Iterator[View]:
        """Yield the views as they are stored, with no image decoded. `where` and `camera` are `bopkit.load`'s."""
        split = self.with_cameras(cameras := None if camera is None else as_list(camera))
        refs = ((split.ref(row),) for row in map(int, np.flatnonzero(split.chosen(where, cameras))))
        return (ref.open() for (ref,) in split.prefetched(refs))

    @cached_property
    def made_cameras(self) -> dict[int, dict[str, str]]:
        """By scene, the pinhole versions that are not stored but made on request, each with its fisheye's suffix."""
        return {
            scene_id: {
                pinhole: sensor
                for sensor in layout.recorded_sensors(cameras)
                if (pinhole := layout.undistorted_sensor(sensor)) not in cameras and self._is_fisheye(scene_id, sensor)
            }
            for scene_id, cameras in self.scene_cameras().items()
        }

    def _is_fisheye(self, scene_id: int, sensor: str) -> bool:
        first = ((self.ref_for(row, (), False),) for row in self._rows_of(scene_id, None, sensor)[:1].tolist())
        with noting([]):  # whoever reads the view names what is broken
            return any("cam_model" in (ref.open().camera or ()) for (ref,) in self.prefetched(first))
        return False

    def stored_camera(self, scene_id: int, sensor: str) -> str:
        """Return the camera whose files are read for one: itself, or the fisheye that it is made from."""
        return self.made_cameras.get(scene_id, {}).get(sensor, sensor) if layout.is_undistorted(sensor) else sensor

    def with_cameras(self, wanted: Iterable[str | None] | None) -> "StoredSplit":
        """Return this split, or if some of these cameras have to be made, one whose index has those too."""
        pinholes = [sensor for sensor in wanted or () if isinstance(sensor, str) and layout.is_undistorted(sensor)]
        if not any(sensor in made for sensor in pinholes for made in self.made_cameras.values()):
            return self
        from bopkit.store.pinhole_split import PinholeSplit

        return PinholeSplit(self)

    def stored_rows(self, rows: Array) -> Array:
        """Return the rows that are read for these, in the split that `with_cameras` was asked of."""
        return rows

    def offered_cameras(self) -> dict[int, list[str]]:
        """List each scene's cameras, with those that are made on request."""
        return {key: [*cameras, *self.made_cameras.get(key, ())] for key, cameras in self.scene_cameras().items()}

    def ref_for(self, row: int, fields: Collection[str], needs_size: bool) -> ViewRef:
        """Refer to a view of which only these fields will be read, and perhaps its size. It may lack other images."""
        return self.ref(row)

    def prefetched(self, groups: Iterable[tuple[ViewRef, ...]]) -> Iterator[tuple[ViewRef, ...]]:
        """Yield the same references, ready to be opened in any process. A remote split downloads ahead here."""
        return iter(groups)

    def rows_with_key(self, key: str) -> Array:
        ids = layout.parse_key(key)
        return self._rows_of(*ids) if ids else np.empty(0, int)

    def _rows_of(self, scene_id: int, im_id: int | None, sensor: str) -> Array:
        rows = np.flatnonzero(self.index["scene_id"] == scene_id)
        found, number = self.index[rows], self.cameras.index(sensor) if sensor in self.cameras else -1
        return np.extract((found["sensor"] == number) & (im_id is None or found["im_id"] == im_id), rows)

    # The viewer browses with these three. Scene folders answer them without an index, and in spite of broken files.

    def scene_cameras(self) -> dict[int, list[str]]:
        """List each scene's cameras."""
        scenes: dict[int, list[str]] = {}
        for number, sensor in enumerate(self.cameras):
            for scene_id in np.unique(self.index["scene_id"][self.index["sensor"] == number]).tolist():
                scenes.setdefault(scene_id, []).append(sensor)
        return dict(sorted(scenes.items()))

    def image_ids(self, scene_id: int, sensor: str, obj_id: int | None = None) -> list[int]:
        """List one camera's images in a scene, or those of them that show an object."""
        return self._image_ids(scene_id, self.stored_camera(scene_id, sensor), obj_id)

    def _image_ids(self, scene_id: int, sensor: str, obj_id: int | None) -> list[int]:
        rows = self._rows_of(scene_id, None, sensor)
        if obj_id is not None:
            rows = rows[np.isin(rows, self.rows_showing(obj_id))]
        return sorted(self.index["im_id"][rows].tolist())

    def rows_showing(self, obj_id: int) -> Array:
        owners, obj_ids = self._owners_and_objects
        return np.extract(obj_ids == obj_id, owners)

    def view(self, scene_id: int, im_id: int, sensor: str, problems: list[str]) -> View | None:
        """Read as much of one view as can be read, and add what is broken to `problems`."""
        view = self._view(scene_id, im_id, stored := self.stored_camera(scene_id, sensor), problems)
        with noting(problems):
            return view if view is None or stored == sensor else self.store.pinhole_maker(view)
        return None

    def _view(self, scene_id: int, im_id: int, sensor: str, problems: list[str]) -> View | None:
        with noting(problems):
            for (ref,) in self.prefetched((self.ref(row),) for row in self._rows_of(scene_id, im_id, sensor)):
                return ref.open()
            raise BopkitError(f"scene {scene_id} has no image {im_id}")
        return None

    @cached_property
    def _owners_and_objects(self) -> tuple[Array, Array]:
        counts, instances = self.instances()
        return np.repeat(np.arange(len(counts), dtype=np.uint32), counts.clip(0)), instances["obj_id"]


SplitKind = TypeVar("SplitKind", bound=StoredSplit, covariant=True, default=StoredSplit)


class Store(ABC, Generic[SplitKind]):
    """A dataset, in scene folders or in tars, here or on a server. `bopkit.open` makes one.

    It holds no open file and can be pickled. It remembers what it has read, so open a dataset again after changing it.
    """

    kind: ClassVar[str]  # "dataset", "shards" or "tars"
    revision = ""  # the commit, on the Hub

    def __init__(self, root: Path, location: str) -> None:
        self.root = root  # of a remote store, this holds only what has been fetched
        self.location = location  # the path or the address, without any password

    def __repr__(self) -> str:
        return f"<bopkit {self.kind} at {self.location} with {some(self.splits, 20)}>"

    @property
    @abstractmethod
    def splits(self) -> Mapping[str, SplitKind]:
        """The splits, by name."""

    def split(self, name: str | None = None) -> SplitKind:
        """Find a split by its name, in any letter case and with - for _. The only one needs no name."""
        names = [split for split in self.splits if not name or _plain(split) == _plain(str(name))]
        if name in names or len(names) == 1:
            return self.splits[name if name and name in names else names[0]]
        cause = f"there is no split {name!r}" if name else f"there are {'several' if names else 'no'} splits"
        raise BopkitError(cause, f"Choose from {some(map(repr, self.splits), 60) or 'none'}.", self.location)

    def some_splits(self, names: str | Iterable[str]) -> list[SplitKind]:
        """Find the named splits, or all of them if none is named, in stored order."""
        named = {self.split(name).name for name in as_list(names)}
        return [split for name, split in self.splits.items() if name in named or not named]

    def scored_split(self, name: str | None) -> SplitKind:
        """Find the split that results are for: by default BOP's, a sweep's test_var, or the only test split."""
        usual = self.official.test_split if self.official else "test_var"
        tests = [usual] if usual in self.splits else [key for key in self.splits if key.startswith("test")]
        if not name and len(tests or self.splits) > 1:
            raise BopkitError(
                "there are several splits", f"Choose one with --split: {some(self.splits, 20)}.", self.location
            )
        return self.split(name or next(iter(tests), None))

    @cached_property
    def info(self) -> DatasetInfo:
        """Its name, licence and the like, from dataset_info.json. Without that, it is named after its folder."""
        with located(f"{self.location}/{layout.DATASET_INFO}"):
            return DatasetInfo.of(self.document(layout.DATASET_INFO, "dataset_info") or {}, self.default_name)

    @cached_property
    def official(self) -> OfficialDataset | None:
        """The BOP dataset that this is, as dataset_info.json records it or as its name and files tell."""
        if "official" in self.info.document or self.info.is_ours:
            return official_named(str(self.info.document.get("official") or ""))
        description = self.read(DESCRIPTION).decode(errors="replace") if self.has(DESCRIPTION) else ""
        return recognise((self.info.name, self.default_name), description, self.model_files)

    @cached_property
    def objects(self) -> "StoredObjects":
        """Its objects by id, with their meshes, diameters, symmetries and keypoints."""
        from bopkit.store.objects import StoredObjects

        return StoredObjects(self)

    @cached_property
    def pinhole_maker(self) -> "PinholeMaker":
        """What makes a fisheye view's pinhole version. It needs the meshes, which a remote store now downloads."""
        from bopkit.store.pinhole import PinholeMaker

        models = {obj_id: self.checked_path(name) for obj_id, name in self.model_files.items()}
        return PinholeMaker(models, self.info.labels.delta_mm)

    def render(
        self,
        obj_id: SupportsIndex | str,
        cam_R_m2c: ArrayLike,
        cam_t_m2c: ArrayLike,
        camera: ArrayLike | Mapping[str, Any],
        shape: Sequence[int],
    ) -> "Rendering":
        """Render one object's mask, depth, model coordinates and colours on the CPU.

        Args:
            obj_id: The object's id or name.
            cam_R_m2c: The 3x3 rotation from the model to the camera. Tensors and lists serve as well as arrays.
            cam_t_m2c: The translation, in millimetres.
            camera: A 3x3 `cam_K`, or a fisheye's `cam_model`.
            shape: The image's (height, width).
        """
        from bopkit.store import drawing

        return drawing.render(self.objects[obj_id], cam_R_m2c, cam_t_m2c, camera, shape)

    def draw(
        self, sample: Mapping[str, Any], layers: str | Iterable[str] = ("masks", "outlines", "boxes", "axes")
    ) -> NDArray[np.uint8]:
        """Return an (H, W, 3) copy of a sample's or a crop's image, with its labels drawn over it.

        Further `layers` are "cuboids", "depth" and "residual", which is measured minus rendered depth.
        """
        from bopkit.store import drawing

        return drawing.draw(self.objects, sample, layers)

    @property
    def default_name(self) -> str:
        return self.root.resolve().name

    @property
    def object_names(self) -> dict[int, str]:
        return {entry.id: entry.name for entry in self.info.objects}

    @cached_property
    def model_folders(self) -> list[str]:
        return layout.model_folders(self.names())

    @cached_property
    def model_files(self) -> dict[int, str]:
        """The meshes that labels are rendered from, by object id, as paths from the top."""
        for folder in self.model_folders:
            if names := layout.model_names(self.names(folder)):
                return {obj_id: f"{folder}/{name}" for obj_id, name in names.items()}
        return {}

    @property
    def models(self) -> dict[int, Path]:
        """The same meshes as local files."""
        return {obj_id: self.path(name) for obj_id, name in self.model_files.items()}

    @cached_property
    def models_info_file(self) -> str | None:
        names = (f"{folder}/{name}" for folder in self.model_folders for name in _INFO_NAMES)
        return next(filter(self.has, names), None)

    @cached_property
    def models_info(self) -> dict[int, Document]:
        """The entries of models_info.json, from the first folder of models that has one."""
        entries = self.document(self.models_info_file, "models_info") if self.models_info_file else None
        return {int(obj_id): entry for obj_id, entry in (entries or {}).items()}

    @cached_property
    def targets_suffixes(self) -> dict[str, str]:
        """What the targets files of each test and validation split add to BOP's names."""
        return find_suffixes(self)

    def splits_of_targets(self, name: str) -> list[str]:
        """Return the splits that a targets file is for. Any other file is for none."""
        match = TARGETS_FILE.fullmatch(name)
        return [split for split, suffix in self.targets_suffixes.items() if match and suffix == (match["suffix"] or "")]

    # The files beside the scenes or tars, by their paths from the top.

    def names(self, folder: str = "") -> list[str]:
        return list_names(self.root / folder)

    def has(self, name: str) -> bool:
        return (self.root / name).exists()

    def path(self, name: str) -> Path:
        """Return where a file is on this machine, which a remote one is first brought to."""
        return self.root / name

    def checked_path(self, name: str) -> Path:
        """Return the same path, once the file is known to match any checksum that it has."""
        return self.path(name)

    def read(self, name: str) -> bytes:
        return read_bytes(self.path(name))

    def document(self, name: str, schema: str) -> Document | None:
        """Read a JSON file that has to keep to the named schema, or return None if there is no such file."""
        if not self.has(name):
            return None
        require_sane_length(self.root / name)
        shown = f"{self.location}/{name}"
        document: Document = parse_json(self.read(name).removeprefix(BOM_UTF8), shown)
        require_known_format(document, shown)
        schemas.require(schema, document, shown)
        return document


def _plain(name: str) -> str:
    return name.lower().replace("-", "_")
