"""Noting what `undistort` adds to a scene, and removing it once what it was made from has changed."""

from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import compress
from pathlib import Path

from bopkit.bop import layout
from bopkit.bop.layout import SceneFolder
from bopkit.bop.origin import DERIVED_KINDS, fingerprints, origin_file, read_scene_note, write_scene_note
from bopkit.bop.pinhole_origin import PINHOLE_NOTE, AddedImage, PinholeOrigin, are_unchanged, pinhole_note
from bopkit.bop.scenes import SceneTable, SensorReader, image_names
from bopkit.errors import DataError, counted
from bopkit.storage.executor import Executor
from bopkit.storage.files import remove
from bopkit.storage.output import Output
from bopkit.storage.seals import checksum_if_there, is_unchanged, seal_of
from bopkit.writing.outdated import drawn_masks


def _remove_if_empty(folders: Iterable[Path]) -> None:
    for folder in folders:
        with suppress(OSError):
            folder.rmdir()


@dataclass(frozen=True, slots=True)
class AddedPinhole:
    """The pinhole version of the fisheye camera `sensor`, as far as `undistort` added it."""

    scene: SceneFolder
    sensor: str

    @classmethod
    def find(cls, root: Path) -> list["AddedPinhole"]:
        return [
            cls(SceneFolder(path.parts[-3], scene_id, path.parent), path.name[len(PINHOLE_NOTE) + 1 :])
            for path in sorted(root.glob(f"*/*/{PINHOLE_NOTE}*"))
            if (scene_id := layout.scene_number(path.parts[-3], path.parent.name)) is not None
        ]

    @property
    def pinhole(self) -> str:
        return layout.undistorted_sensor(self.sensor)

    @property
    def _note(self) -> Path:
        return pinhole_note(self.scene, self.sensor)

    def _path(self, kind: str, sensor: str) -> Path:
        return self.scene.path / layout.scene_file(kind, sensor)

    def _files(self, fields: Iterable[str]) -> dict[int, list[Path]]:
        files: dict[int, list[Path]] = {}
        for field in fields:
            folder = self.scene.path / layout.with_sensor(field, self.pinhole)
            for numbers, name in image_names(folder).items():
                files.setdefault(numbers[0], []).append(folder / name)
        return files

    def _source_crcs(self) -> dict[str, str]:
        # gt_info stands for the meshes and the tolerance, which labels depend on too.
        crcs = {kind: checksum_if_there(self._path(kind, self.sensor)) for kind in ("camera", "gt", "gt_info")}
        return {kind: crc for kind, crc in crcs.items() if crc is not None}

    def declare(self, reader: SensorReader, im_ids: Collection[int]) -> None:
        """Note the images and the scene files that are missing, before any is written."""
        kinds = [kind for kind in ("camera", "gt") if self._path(kind, self.sensor).exists()]
        kinds = [kind for kind in kinds if not self._path(kind, self.pinhole).exists()]
        if im_ids or kinds:
            added, wanted = read_scene_note(self._note, PinholeOrigin) or PinholeOrigin(), set(im_ids)
            for view in reader:
                if view.im_id in wanted:
                    added.images[view.im_id] = AddedImage.of(view)
            added.tables |= dict.fromkeys(kinds)
            added.sources = self._source_crcs()
            write_scene_note(self._note, added)

    def note_masks(self, paths: Collection[Path]) -> None:
        """Note undistorted masks, which would otherwise pass for the user's own."""
        if paths and (added := read_scene_note(self._note, PinholeOrigin)):
            added.masks = {path.name: seal_of(path) for path in paths}
            write_scene_note(self._note, added)

    def finish(self) -> None:
        """Note the content of the declared files, by which a later edit shows."""
        if not (added := read_scene_note(self._note, PinholeOrigin)):
            return
        if waiting := {im_id: image for im_id, image in added.images.items() if image.made is None}:
            files = self._files(layout.MODALITIES)
            for im_id, image in waiting.items():
                image.made = list(map(seal_of, files.get(im_id, ())))
        added.tables = {
            kind: crc or checksum_if_there(self._path(kind, self.pinhole)) for kind, crc in added.tables.items()
        }
        write_scene_note(self._note, added)

    def require_ours(self) -> None:
        """Refuse a pinhole version that `undistort` did not add, and so cannot make again for an edited lens."""
        added = read_scene_note(self._note, PinholeOrigin) or PinholeOrigin()
        if self._path("camera", self.pinhole).exists() and "camera" not in added.tables:
            cause = "the camera has changed, and the undistorted version is that of the old one"
            hint = f"Delete this scene's *_{self.pinhole}* files and folders, repeat, and run `bopkit undistort`."
            raise DataError(cause, hint, self._path("camera", self.sensor))

    def remove_outdated(self, everything: bool = False) -> bool:
        """Remove what was made from files that have changed or gone, and return whether there was any."""
        if not (added := read_scene_note(self._note, PinholeOrigin)):
            return False
        sources = {} if everything else self._source_crcs()
        outdated = set(added.images)
        for view in SensorReader(self.scene, self.sensor, ()) if "camera" in sources else ():
            image = added.images.get(view.im_id)
            if image and image.is_from(view):
                outdated.remove(view.im_id)
        if not outdated and added.sources.items() <= sources.items():
            return False
        images = {im_id: paths for im_id, paths in self._files(layout.MODALITIES).items() if im_id in outdated}
        self._require_unedited(added, images)
        paths = [self._path(kind, self.pinhole) for kind in added.tables]
        if "gt" in added.tables:
            paths += [self._path(kind, self.pinhole) for kind in DERIVED_KINDS]
            paths += [path for masks in self._files(layout.MASK_KINDS).values() for path in masks]
            paths.append(self.scene.path / origin_file(self.pinhole))
        for path in [*paths, *(path for files in images.values() for path in files)]:
            remove(path)
        kept = {im_id: image for im_id, image in added.images.items() if im_id not in outdated}
        _remove_if_empty(self.scene.path / layout.with_sensor(field, self.pinhole) for field in layout.FIELDS)
        write_scene_note(self._note, PinholeOrigin(kept)) if kept else remove(self._note)
        _remove_if_empty([self.scene.path, self.scene.path.parent])
        return True

    def _require_unedited(self, added: PinholeOrigin, images: dict[int, list[Path]]) -> None:
        made = ((paths, added.images[im_id].made) for im_id, paths in images.items())
        edited = [paths[0] for paths, seals in made if seals and not are_unchanged(paths, seals)]
        for kind, crc in added.tables.items():
            path, source = self._path(kind, self.pinhole), self._path(kind, self.sensor)
            if crc is not None and checksum_if_there(path) not in (None, crc):
                is_pair = kind == "gt" and source.exists()  # `annotate` passes edited poses on
                if not (is_pair and fingerprints(SceneTable(path, kind)) == fingerprints(SceneTable(source, kind))):
                    edited.append(path)
        if "gt" in added.tables and self._path("camera", self.pinhole).exists():
            for kind, *_, path in drawn_masks(self.scene, self.pinhole):
                seal = added.masks.get(path.name) if kind == "mask_visib" else None
                edited += [] if seal and is_unchanged(path, seal) else [path]
        if edited:
            cause = "this file has been edited, and what it was undistorted from has changed or gone"
            raise DataError(cause, "Move it away and repeat.", edited[0])


def remove_added(output: Output, executor: Executor, taken_over: Collection[str] | None = None) -> list[str]:
    """Remove from `convert`'s output what is outdated, or else all of the cameras `taken_over`. Returns warnings."""
    found = [
        added for added in AddedPinhole.find(output.journal.root) if taken_over is None or added.pinhole in taken_over
    ]
    return remove_outdated(output.folder, found, executor, everything=taken_over is not None)


def remove_outdated(root: Path, found: list[AddedPinhole], executor: Executor, everything: bool = False) -> list[str]:
    """Remove what is outdated of these pinhole versions, or else all of them. Returns warnings."""
    work = partial(AddedPinhole.remove_outdated, everything=everything)
    if not (removed := list(compress(found, list(executor.map("Undistorted files", work, found))))):
        return []
    for sensor in {added.pinhole for added in removed}:
        remove(root / layout.camera_file(sensor))
    return [
        f"removed the outdated undistorted version of {counted(len(removed), 'scene')}; run `bopkit undistort` again"
    ]
