"""A dataset that has been opened for reading. Every command asks it, so that no two can disagree."""

from abc import ABC, abstractmethod
from codecs import BOM_UTF8
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Generic, SupportsIndex

import numpy as np
from numpy.typing import ArrayLike, NDArray
from typing_extensions import TypeVar

from bopkit import schemas
from bopkit.bop import layout
from bopkit.bop.conditions import as_list
from bopkit.bop.description import DatasetInfo, require_known_format
from bopkit.bop.layout import TARGETS_FILE
from bopkit.bop.official import DESCRIPTION, OfficialDataset, official_named, recognise
from bopkit.errors import BopkitError, located, some
from bopkit.storage.documents import Document, parse_json, require_sane_length
from bopkit.storage.files import list_names, read_bytes
from bopkit.store.split import StoredSplit
from bopkit.store.targets import find_suffixes

if TYPE_CHECKING:  # a training job that only loads samples never imports the renderer
    from bopkit.geometry.render import Rendering
    from bopkit.store.objects import StoredObjects
    from bopkit.store.pinhole import PinholeMaker

_INFO_NAMES = (layout.MODELS_INFO, "modles_info.json")  # the second as EgoXtreme's README has it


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
