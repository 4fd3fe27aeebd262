"""One split of a dataset that has been opened for reading: its scenes, cameras, index and views."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from bopkit.bop import layout
from bopkit.bop.conditions import as_list, matching, numbers_first
from bopkit.bop.description import SceneEntry, SplitManifest
from bopkit.bop.layout import targets_names
from bopkit.bop.view import View
from bopkit.errors import BopkitError, located, noting, require_known
from bopkit.geometry.arrays import Array, Bools
from bopkit.model import Conditions
from bopkit.shards.index import without_visibility
from bopkit.store.refs import Mixing, ViewRef
from bopkit.store.targets import are_as_derived

if TYPE_CHECKING:
    from bopkit.store.base import Store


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
