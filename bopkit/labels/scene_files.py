"""Writing a scene's four JSON files an image at a time, so that a long scene needs no more memory."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from bopkit.bop import layout, records
from bopkit.model import Frame
from bopkit.storage.documents import Document, dumps
from bopkit.storage.files import GrowingFile

TABLES = ("camera", "gt", "gt_info")
KINDS = (*TABLES, "gt_coco")


class ImageEntries(NamedTuple):
    """What one image adds to the scene files, as JSON text."""

    scene_path: str
    sensor: str
    im_id: int
    camera: str
    gt: str
    gt_info: str = ""
    coco_image: str = ""
    coco_annotations: Sequence[str] = ()

    @classmethod
    def of(cls, scene_path: str, frame: Frame) -> "ImageEntries":
        """Without what has to be derived."""
        camera, gt = records.camera_entry(frame), [records.gt_entry(each) for each in frame.instances or ()]
        return cls(scene_path, frame.sensor, frame.im_id, dumps(camera).decode(), dumps(gt).decode())


class SceneFiles:
    """Those of `KINDS` that are wanted for one camera in one scene. They appear on `close`."""

    def __init__(self, folder: Path, sensor: str, kinds: Collection[str], coco_header: Document) -> None:
        self._tables = {
            kind: GrowingFile(folder / layout.scene_file(kind, sensor), "{") for kind in kinds if kind in TABLES
        }
        self._coco = None
        if "gt_coco" in kinds:
            opening = dumps(coco_header).decode().removesuffix("}") + ',"annotations":['
            self._coco = GrowingFile(folder / layout.scene_file("gt_coco", sensor), opening)
        self._coco_images: list[str] = []
        self._images = self._annotations = 0

    def add(self, entries: ImageEntries) -> None:
        comma = "," if self._images else ""
        self._images += 1
        for kind, file in self._tables.items():
            file.write(f'{comma}\n  "{entries.im_id}": {getattr(entries, kind)}')
        if self._coco is None:
            return
        self._coco_images.append(entries.coco_image)
        for annotation in entries.coco_annotations:
            comma = "," if self._annotations else ""
            self._annotations += 1
            self._coco.write(f'{comma}\n{{"id":{self._annotations},"image_id":{entries.im_id},{annotation[1:]}')

    def close(self) -> None:
        for file in self._tables.values():
            file.close("\n}\n")
        if self._coco is not None:
            self._coco.close('\n],"images":[\n' + ",\n".join(self._coco_images) + "\n]}\n")
