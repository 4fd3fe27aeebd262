"""Removing the labels whose poses, camera or mesh have been edited, so that `annotate` derives them again."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from bopkit.bop import layout
from bopkit.bop.layout import SceneFolder
from bopkit.bop.origin import (
    DERIVED_KINDS,
    LabelOrigin,
    MaskFingerprints,
    MaskIndices,
    OriginWriter,
    StaleImages,
    find_changes,
    fingerprints,
    object_of,
    read_origin,
)
from bopkit.bop.scenes import SceneTable, SensorReader
from bopkit.errors import DataError
from bopkit.storage.documents import dumps
from bopkit.storage.files import remove, write_bytes

_RENDER_ALL = "run `bopkit annotate --overwrite`, which replaces supplied labels too."


def _masks(scene: SceneFolder, sensor: str) -> Iterator[tuple[str, int, int, Path]]:
    reader = SensorReader(scene, sensor, ())
    for kind in layout.MASK_KINDS:
        for numbers, name in reader.names.get(kind, {}).items():
            if len(numbers) == 2:
                yield kind, numbers[0], numbers[1], scene.path / reader.folders[kind] / name


def drawn_masks(scene: SceneFolder, sensor: str) -> Iterator[tuple[str, int, int, Path]]:
    """Yield the kind, image, instance and file of each mask that came with the dataset or was redrawn since."""
    origin = read_origin(scene, sensor)
    return (mask for mask in _masks(scene, sensor) if not (origin and origin.has_rendered(*mask)))


@dataclass(frozen=True, slots=True)
class StoredLabels:
    """The labels of one camera in one scene."""

    scene: SceneFolder
    sensor: str
    models: Mapping[int, Path]
    delta_mm: float

    def _path(self, kind: str) -> Path:
        return self.scene.path / layout.scene_file(kind, self.sensor)

    def _origin(self) -> LabelOrigin | None:
        return read_origin(self.scene, self.sensor)

    def changes(self) -> StaleImages:
        return find_changes(self.scene, self.sensor)

    def _supplied(self) -> MaskIndices:
        supplied = MaskIndices()
        for kind, im_id, index, _ in drawn_masks(self.scene, self.sensor):
            supplied.setdefault(kind, {}).setdefault(im_id, []).append(index)
        return supplied

    def _has_supplied_info(self, origin: LabelOrigin | None) -> bool:
        return self._path("gt_info").exists() and (origin is None or origin.has_supplied_info)

    def _require_tolerance(self, origin: LabelOrigin | None) -> None:
        if origin and origin.delta_mm != self.delta_mm:
            cause = f"these labels have a visibility tolerance of {origin.delta_mm:g} mm, not {self.delta_mm:g}"
            raise DataError(cause, f"To give all scenes the same, {_RENDER_ALL}", self.scene.path)

    def _write(self, supplied: MaskIndices, has_supplied_info: bool, masks: MaskFingerprints) -> None:
        OriginWriter(self.models, self.delta_mm).write(self.scene.path, self.sensor, supplied, has_supplied_info, masks)

    def _note_what_is_there(self, origin: LabelOrigin | None, supplied: MaskIndices) -> None:
        there = {mask[:3] for mask in _masks(self.scene, self.sensor)}
        whole = {
            im_id: pairs
            for im_id, pairs in (origin.masks if origin else {}).items()
            if all((kind, im_id, index) in there for kind in layout.MASK_KINDS for index in range(len(pairs)))
        }
        self._write(supplied, self._has_supplied_info(origin), whole)

    def note_origin(self) -> None:
        """Note what labels will be derived from, before any is added. Those without a note count as supplied."""
        self._require_tolerance(origin := self._origin())
        self._note_what_is_there(origin, self._supplied())

    def note_complete(self, masks: MaskFingerprints) -> None:
        """Note the masks, once those that were missing at `note_origin` are written."""
        if origin := self._origin():
            self._write(origin.supplied_masks, origin.has_supplied_info, masks)

    def note_all_rendered(self, masks: MaskFingerprints) -> None:
        """Note the origin after every label was made again, and remove the masks of instances that are gone."""
        if changed := set(self.changes().poses):
            for _, im_id, index, path in _masks(self.scene, self.sensor):
                if im_id in changed and index >= len(masks.get(im_id, ())):
                    remove(path)
        self._write({}, False, masks)

    def require_able_to_follow(self) -> None:
        """Refuse changes that the labels cannot follow."""
        if not (origin := self._origin()):
            return
        self._require_tolerance(origin)
        path, changes = self._path("gt"), self.changes()
        if self._has_supplied_info(origin):
            edited = "the poses have" if changes.poses else "the camera has" if changes.cameras else "a mesh has"
            cause = f"{edited} changed, and bopkit did not derive {self._path('gt_info').name}"
            hint = f"Delete that file to derive it from the masks, or {_RENDER_ALL}"
            raise DataError(cause, hint, path, f"image {changes.images[0]}")
        poses, supplied = fingerprints(SceneTable(path, "gt")), self._supplied() if changes.poses else {}
        for im_id, now in poses.items():
            if unknown := set(map(object_of, now)).difference(self.models):
                hint = f"Add models/{layout.model_file(min(unknown))}."
                raise DataError(f"object {min(unknown)} has no model to render", hint, path, f"image {im_id}")
        for im_id in changes.poses:
            indices = (index for masks in supplied.values() for index in masks.get(im_id, ()))
            if not all(_keeps_its_place(index, origin.poses[im_id], poses[im_id]) for index in indices):
                cause = "the instances have changed places, so the supplied masks would show others"
                hint = f"Restore their order, delete this image's masks, or {_RENDER_ALL}"
                raise DataError(cause, hint, path, f"image {im_id}")

    def remove_outdated(self) -> None:
        """Remove what was derived from something that has changed. The note comes last, so a repeat finishes this."""
        changed, origin, supplied = set(self.changes().images), self._origin(), self._supplied()
        for kind, im_id, index, path in _masks(self.scene, self.sensor):
            if im_id in changed and index not in supplied.get(kind, {}).get(im_id, ()):
                remove(path)
        for kind in DERIVED_KINDS:
            remove(self._path(kind))
        self._note_what_is_there(origin, supplied)

    def pass_poses_on(self) -> None:
        """Give the undistorted version the poses that were edited here, where it has a copy of the old ones."""
        twin = replace(self, sensor=layout.undistorted_sensor(self.sensor))
        if not (changed := self.changes().poses) or not (origin := self._origin()):
            return
        source, copy = SceneTable(self._path("gt"), "gt"), SceneTable(twin._path("gt"), "gt")
        poses, copied = fingerprints(source), fingerprints(copy)
        following = {im_id for im_id in changed if copied.get(im_id) == origin.poses[im_id]}
        for im_id in sorted(set(changed) - following):
            if set(origin.poses[im_id]).difference(poses[im_id]).intersection(copied.get(im_id, ())):
                cause = f"this file has its own list of instances, with a pose that {source.path.name} no longer has"
                raise DataError(cause, "Make the same edit here.", copy.path, f"image {im_id}")
        if following:
            if not twin._origin():
                twin.note_origin()
            rows = ((im_id, (source if im_id in following else copy).parse([im_id])[0]) for im_id in copy.entries)
            lines = b",".join(b'\n  "%d": %b' % (im_id, dumps(entry)) for im_id, entry in rows)
            write_bytes(copy.path, b"{%b\n}\n" % lines)


def _keeps_its_place(index: int, before: list[int], now: list[int]) -> bool:
    if index >= len(before):
        return True  # a new instance, with a mask of its own
    if index >= len(now) or object_of(before[index]) != object_of(now[index]):
        return False
    return before[index] == now[index] or not (before[index] in now or now[index] in before)
