"""Reading scene folders into one record for each image, in BOP's own terms."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from bopkit import schemas
from bopkit.bop import layout
from bopkit.bop.layout import SceneFolder
from bopkit.codecs.images import read_header
from bopkit.errors import DataError
from bopkit.storage.documents import Document, parse_json, read_json, read_json_bytes
from bopkit.storage.files import list_names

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
        """The entries of these images, checked against the schema."""
        try:
            text = b",".join(b'"%d":%b' % (im_id, self.entries[im_id]) for im_id in im_ids)
        except KeyError as error:
            raise DataError(f"image {error} has no entry", _VALIDATE, self.path) from None
        document = parse_json(b"{%b}" % text, self.path)
        schemas.require(self.schema, document, self.path)
        return list(document.values())


@dataclass(frozen=True, slots=True)
class ImageRecord:
    """One camera's view of one moment."""

    scene_id: int
    im_id: int
    sensor: str
    camera: Document
    gt: list[Document] | None
    gt_info: list[Document] | None
    images: dict[str, str]  # the paths of the files that exist, by modality
    masks: dict[str, list[str | None]]  # by kind, for the folders that exist; None where a file does not


def require_depth_scale(record: ImageRecord, scene: Path) -> None:
    if "depth" in record.images and "depth_scale" not in record.camera:
        path, hint = scene / layout.scene_file("camera", record.sensor), "Add it: the millimetres for each step."
        raise DataError("there is depth but no depth_scale", hint, path, f"image {record.im_id}")


def image_names(folder: Path) -> dict[tuple[int, ...], str]:
    """A folder's images, by image id and, for masks, instance index."""
    matches = filter(None, map(_IMAGE_NAME.fullmatch, list_names(folder)))
    return {tuple(map(int, match[1].split("_"))): match[0] for match in matches}


class SensorReader:
    """The images of one camera in one scene."""

    def __init__(
        self,
        scene: SceneFolder,
        sensor: str,
        tables: tuple[str, ...] = ("gt", "gt_info"),
        with_files: bool = True,
    ) -> None:
        self.scene, self.sensor = scene, sensor
        self.cameras = SceneTable(scene.path / layout.scene_file("camera", sensor), "camera")
        paths = {kind: scene.path / layout.scene_file(kind, sensor) for kind in tables}
        self.tables = {kind: SceneTable(path, kind) for kind, path in paths.items() if path.exists()}
        self.folders = scene.image_folders().get(sensor, {}) if with_files else {}
        self._names = {kind: image_names(scene.path / name) for kind, name in self.folders.items()}
        annotated = self.tables["gt"].entries if "gt" in self.tables else {}
        self.im_ids = sorted(self.cameras.entries.keys() | annotated.keys())

    def __contains__(self, im_id: int) -> bool:
        return im_id in self.cameras.entries or ("gt" in self.tables and im_id in self.tables["gt"].entries)

    def __iter__(self) -> Iterator[ImageRecord]:
        for start in range(0, len(self.im_ids), _BATCH):
            yield from self.read(self.im_ids[start : start + _BATCH])

    def read(self, im_ids: list[int]) -> Iterator[ImageRecord]:
        """The records of some distinct images."""
        parsed = {kind: table.parse(im_ids) for kind, table in self.tables.items()}
        absent = [None] * len(im_ids)
        rows = zip(
            im_ids,
            self.cameras.parse(im_ids),
            parsed.get("gt", absent),
            parsed.get("gt_info", absent),
            strict=True,
        )
        for im_id, camera, gt, gt_info in rows:
            if gt is not None and gt_info is not None and len(gt) != len(gt_info):
                cause = f"image {im_id} has {len(gt_info)} entries for {len(gt)} poses"
                raise DataError(cause, "Run `bopkit annotate --overwrite`.", self.tables["gt_info"].path)
            images = {
                modality: path
                for modality in self.folders
                if modality not in layout.MASK_KINDS and (path := self._path(modality, im_id))
            }
            masks = {
                kind: [self._path(kind, im_id, index) for index in range(len(gt))]
                for kind in layout.MASK_KINDS
                if kind in self.folders and gt is not None
            }
            yield ImageRecord(self.scene.scene_id, im_id, self.sensor, camera, gt, gt_info, images, masks)

    def _path(self, kind: str, *numbers: int) -> str | None:
        name = self._names[kind].get(numbers)
        return name and f"{self.scene.path}/{self.folders[kind]}/{name}"


def image_shape(root: Path, record: ImageRecord) -> tuple[int, int]:
    if record.images:
        header = read_header(record.images[layout.picture_modality(record.images)])
        return header.height, header.width
    if model := record.camera.get("cam_model"):
        return int(model["image_height"]), int(model["image_width"])
    if (path := root / layout.camera_file(record.sensor)).exists():
        camera = read_json(path, "camera")
        return int(camera["height"]), int(camera["width"])
    hint = f"Restore the image, or give width and height in {path.name}."
    raise DataError("there is no image file to take the size from", hint)
