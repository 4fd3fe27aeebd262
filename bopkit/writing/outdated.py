"""Removing the labels whose poses have been edited, so that `annotate` finds them missing and derives them again."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from bopkit.bop import layout
from bopkit.bop.layout import SceneFolder
from bopkit.bop.scenes import SceneTable, SensorReader
from bopkit.codecs.images import decode_mask
from bopkit.errors import DataError
from bopkit.labels.origin import (
    LabelOrigin,
    MaskIndices,
    changed_images,
    fingerprints,
    object_of,
    origin_file,
    read_scene_note,
    write_origin,
)
from bopkit.storage.documents import dumps
from bopkit.storage.files import read_bytes, remove, write_bytes

DERIVED_KINDS = ("gt_info", "gt_coco")
_RENDER_ALL = "run `bopkit annotate --overwrite`, which replaces supplied labels too."


@dataclass(frozen=True, slots=True)
class StoredLabels:
    """The labels of one camera in one scene."""

    scene: SceneFolder
    sensor: str
    delta_mm: float

    def _path(self, kind: str) -> Path:
        return self.scene.path / layout.scene_file(kind, self.sensor)

    def _origin(self) -> LabelOrigin | None:
        return read_scene_note(self.scene.path / origin_file(self.sensor), LabelOrigin)

    def _masks(self, reader: SensorReader) -> Iterator[tuple[str, int, int, Path]]:
        for kind in layout.MASK_KINDS:
            for numbers, name in reader.names.get(kind, {}).items():
                if len(numbers) == 2:
                    yield kind, numbers[0], numbers[1], self.scene.path / reader.folders[kind] / name

    def _supplied(self, origin: LabelOrigin | None, changed: Collection[int] = ()) -> MaskIndices:
        """Find the masks that bopkit did not render: those that came with the dataset, and those redrawn since."""
        reader = SensorReader(self.scene, self.sensor, ("gt_info",) if changed else ())
        table, supplied = reader.tables.get("gt_info"), MaskIndices()
        for kind, im_id, index, path in self._masks(reader):
            is_ours = (
                origin and im_id in origin.poses and index not in origin.supplied_masks.get(kind, {}).get(im_id, ())
            )
            if is_ours and kind == "mask_visib" and im_id in changed and table and im_id in table.entries:
                areas = [info["px_count_visib"] for info in table.parse([im_id])[0]]
                is_ours = index >= len(areas) or decode_mask(read_bytes(path), path).area in areas
            if not is_ours:
                supplied.setdefault(kind, {}).setdefault(im_id, []).append(index)
        return supplied

    def drawn_masks(self) -> list[Path]:
        """List the masks that bopkit did not render, or whose visible area has changed since."""
        reader = SensorReader(self.scene, self.sensor, ())
        supplied = self._supplied(self._origin(), set(reader.im_ids))
        return [
            path for kind, im_id, index, path in self._masks(reader) if index in supplied.get(kind, {}).get(im_id, ())
        ]

    def _has_supplied_info(self, origin: LabelOrigin | None) -> bool:
        return self._path("gt_info").exists() and (origin is None or origin.has_supplied_info)

    def _require_tolerance(self, origin: LabelOrigin | None) -> None:
        if origin and origin.delta_mm != self.delta_mm:
            cause = f"these labels have a visibility tolerance of {origin.delta_mm:g} mm, not {self.delta_mm:g}"
            raise DataError(cause, f"To give all scenes the same, {_RENDER_ALL}", self.scene.path)

    def note_origin(self) -> None:
        """Note the poses, before labels are added. Those that are there without a note count as supplied."""
        self._require_tolerance(origin := self._origin())
        write_origin(
            self.scene.path, self.sensor, self.delta_mm, self._supplied(origin), self._has_supplied_info(origin)
        )

    def note_all_rendered(self) -> None:
        """Note the poses after every label was made again, and remove the masks of instances that are gone."""
        if changed := set(changed_images(self.scene.path, self.sensor)):
            reader = SensorReader(self.scene, self.sensor, ("gt",))
            poses = fingerprints(reader.tables["gt"])
            for _, im_id, index, path in self._masks(reader):
                if im_id in changed and index >= len(poses[im_id]):
                    remove(path)
        write_origin(self.scene.path, self.sensor, self.delta_mm, {}, has_supplied_info=False)

    def is_outdated(self, obj_ids: Collection[int]) -> bool:
        """Whether poses have changed. Raises if the labels cannot follow them, given the objects that have models."""
        if not (changed := changed_images(self.scene.path, self.sensor)) or not (origin := self._origin()):
            return False
        self._require_tolerance(origin)
        path, table = self._path("gt"), SceneTable(self._path("gt"), "gt")
        if self._has_supplied_info(origin):
            cause = f"the poses have changed, and bopkit did not derive {self._path('gt_info').name}"
            hint = f"Delete that file to derive it from the masks, or {_RENDER_ALL}"
            raise DataError(cause, hint, path, f"image {changed[0]}")
        poses, supplied = fingerprints(table), self._supplied(origin, set(changed))
        for im_id, now in poses.items():
            if unknown := set(map(object_of, now)).difference(obj_ids):
                hint = f"Add models/{layout.model_file(min(unknown))}."
                raise DataError(f"object {min(unknown)} has no model to render", hint, path, f"image {im_id}")
        for im_id in changed:
            indices = (index for masks in supplied.values() for index in masks.get(im_id, ()))
            if not all(_keeps_its_place(index, origin.poses[im_id], poses[im_id]) for index in indices):
                cause = "the instances have changed places, so the supplied masks would show others"
                hint = f"Restore their order, delete this image's masks, or {_RENDER_ALL}"
                raise DataError(cause, hint, path, f"image {im_id}")
        return True

    def remove_outdated(self) -> None:
        """Remove what was derived from poses that have changed. The note comes last, so a repeat finishes this."""
        changed = set(changed_images(self.scene.path, self.sensor))
        supplied = self._supplied(self._origin(), changed)
        for kind, im_id, index, path in self._masks(SensorReader(self.scene, self.sensor, ())):
            if im_id in changed and index not in supplied.get(kind, {}).get(im_id, ()):
                remove(path)
        for kind in DERIVED_KINDS:
            remove(self._path(kind))
        write_origin(self.scene.path, self.sensor, self.delta_mm, supplied, has_supplied_info=False)

    def pass_poses_on(self) -> None:
        """Give the undistorted version the poses that were edited here, where it has a copy of the old ones."""
        twin = StoredLabels(self.scene, layout.undistorted_sensor(self.sensor), self.delta_mm)
        if not (changed := changed_images(self.scene.path, self.sensor)) or not (origin := self._origin()):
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
