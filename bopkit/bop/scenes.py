"""Reading scene folders into one view for each image."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from bopkit import schemas
from bopkit.bop import layout
from bopkit.bop.layout import SceneFolder
from bopkit.bop.view import View
from bopkit.errors import DataError, noting
from bopkit.storage.documents import parse_json, read_json_bytes
from bopkit.storage.files import inside, list_names

_BATCH = 512
_SUFFIX = "|".join(map(re.escape, layout.IMAGE_SUFFIXES))
_IMAGE_NAME = re.compile(rf"(\d{{1,18}}(?:_\d{{1,18}})*)(?:{_SUFFIX})", re.IGNORECASE | re.ASCII)
_VALIDATE = "Run `bopkit validate` to list every problem."


class SceneTable:
    """A scene file, keyed by image id. Entries are parsed on request: whole, they take ten times the room."""

    def __init__(self, path: Path, kind: str) -> None:
        self.path, self.schema = path, f"scene_{kind}"
        data = read_json_bytes(path)
        try:
            entries = msgspec.json.decode(data, type=dict[str, msgspec.Raw])
        except (ValueError, RecursionError):
            schemas.require(self.schema, parse_json(data, path), path)  # words the cause
            raise DataError("not a table of images", _VALIDATE, path) from None
        if odd := next((key for key in entries if not layout.is_number(key)), None):
            raise DataError(f"the key {odd!r} is not an image id", _VALIDATE, path)
        self.entries = {int(key): entry for key, entry in entries.items()}

    def parse(self, im_ids: list[int]) -> list[Any]:
        """Return the entries of these images, checked against the schema."""
        try:
            text = b",".join(b'"%d":%b' % (im_id, self.entries[im_id]) for im_id in im_ids)
        except KeyError as error:
            raise DataError(f"image {error} has no entry", _VALIDATE, self.path) from None
        document = parse_json(b"{%b}" % text, self.path)
        schemas.require(self.schema, document, self.path)
        return list(document.values())


def image_names(folder: Path) -> dict[tuple[int, ...], str]:
    """List a folder's images, by image id and, for masks, instance index."""
    matches = filter(None, map(_IMAGE_NAME.fullmatch, list_names(folder)))
    return {tuple(map(int, match[1].split("_"))): match[0] for match in matches}


class SensorReader:
    """The views of one camera in one scene, with the labels in `tables` and, `with_files`, the paths of their images.

    Given a list of `problems`, it notes there what is broken or leads out of the dataset, and reads the rest.
    """

    def __init__(
        self,
        scene: SceneFolder,
        sensor: str,
        tables: tuple[str, ...] = ("gt", "gt_info"),
        with_files: bool = True,
        problems: list[str] | None = None,
    ) -> None:
        self.scene, self.sensor = scene, sensor
        self.tables: dict[str, SceneTable] = {}
        self.names: dict[str, dict[tuple[int, ...], str]] = {}  # of the files, by modality and mask kind
        self.folders = scene.image_folders().get(sensor, {}) if with_files else {}
        for kind in ("camera", *tables):
            path = scene.path / layout.scene_file(kind, sensor)
            if kind == "camera" or path.exists():
                with noting(problems):
                    path = path if problems is None else inside(scene.root, path, scene.path)
                    self.tables[kind] = SceneTable(path, kind)
        for kind, name in self.folders.items():
            with noting(problems):
                self.names[kind] = image_names(scene.path / name)
        self._listings = [table.entries for kind, table in self.tables.items() if kind != "gt_info"]
        self.im_ids = sorted(set[int]().union(*self._listings))

    def __contains__(self, im_id: int) -> bool:
        return any(im_id in entries for entries in self._listings)

    def __iter__(self) -> Iterator[View]:
        for im_ids in self.batches():
            yield from self.read(im_ids)

    def batches(self) -> Iterator[list[int]]:
        """Cut the image ids into runs that are worth parsing together."""
        return (self.im_ids[start : start + _BATCH] for start in range(0, len(self.im_ids), _BATCH))

    def read(self, im_ids: list[int], problems: list[str] | None = None) -> Iterator[View]:
        """Yield the views of some distinct images. Entries that are broken are noted in `problems`, if given."""
        parsed = {}
        for kind, table in self.tables.items():
            with noting(problems):
                if kind != "camera" and layout.is_onboarding(self.scene.split):  # often only one frame has poses
                    labelled = [im_id for im_id in im_ids if im_id in table.entries]
                    parsed[kind] = list(map(dict(zip(labelled, table.parse(labelled), strict=True)).get, im_ids))
                else:
                    parsed[kind] = table.parse(im_ids)
        columns = (parsed.get(kind, [None] * len(im_ids)) for kind in ("camera", "gt", "gt_info"))
        origin = str(self.scene.path)
        for im_id, camera, gt, gt_info in zip(im_ids, *columns, strict=True):
            if gt is not None and gt_info is not None and len(gt) != len(gt_info):
                cause, gt_info = f"image {im_id} has {len(gt_info)} entries for {len(gt)} poses", None
                with noting(problems):
                    raise DataError(cause, "Run `bopkit annotate --overwrite`.", self.tables["gt_info"].path)
            images = {
                modality: path
                for modality in self.names
                if modality not in layout.MASK_KINDS and (path := self._path(modality, im_id))
            }
            masks = {
                kind: [self._path(kind, im_id, index) for index in range(len(gt))]
                for kind in layout.MASK_KINDS
                if kind in self.names and gt is not None
            }
            yield View(self.scene.scene_id, im_id, self.sensor, camera or {}, gt, gt_info, images, masks, origin)

    def _path(self, kind: str, *numbers: int) -> str | None:
        name = self.names[kind].get(numbers)
        return name and f"{self.scene.path}/{self.folders[kind]}/{name}"
