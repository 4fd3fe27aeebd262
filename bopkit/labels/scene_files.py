"""Writing a scene's four JSON files an image at a time, so that a long scene needs no more memory."""

from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from bopkit.bop import layout, records
from bopkit.bop.layout import MIN_VISIB_FRACT
from bopkit.bop.origin import MaskFingerprints
from bopkit.labels.derive import Label
from bopkit.model import Frame
from bopkit.storage.documents import Document, dumps
from bopkit.storage.files import GrowingFile

TABLES = ("camera", "gt", "gt_info")
KINDS = (*TABLES, "gt_coco")


class ImageEntries(NamedTuple):
    """What one image adds to the scene files, mostly as JSON text."""

    scene_path: str
    sensor: str
    im_id: int
    camera: str
    gt: str  # empty for a frame without poses in an onboarding scene, which then has no other labels either
    gt_info: str = ""
    coco_image: str = ""
    coco_annotations: Sequence[str] = ()
    masks: Sequence[tuple[int, int]] = ()  # their fingerprints, for the note of the labels' origin

    @classmethod
    def of(cls, scene_path: str, frame: Frame) -> "ImageEntries":
        """Make the entries that need no rendering: the camera and the poses."""
        camera, gt = records.camera_entry(frame), list(map(records.gt_entry, frame.instances or ()))
        poses = "" if frame.instances is None and layout.is_onboarding(scene_path) else dumps(gt).decode()
        return cls(scene_path, frame.sensor, frame.im_id, dumps(camera).decode(), poses)


class SceneFiles:
    """Writes those of `KINDS` that are wanted for one camera in one scene. The files appear on `close`."""

    def __init__(self, folder: Path, sensor: str, kinds: Collection[str], coco_header: Document) -> None:
        self._tables = {
            kind: GrowingFile(f"{folder}/{layout.scene_file(kind, sensor)}", "{") for kind in kinds if kind in TABLES
        }
        self._coco = None
        if "gt_coco" in kinds:
            opening = dumps(coco_header).decode().removesuffix("}") + ',"annotations":['
            self._coco = GrowingFile(f"{folder}/{layout.scene_file('gt_coco', sensor)}", opening)
        self._coco_images: list[str] = []
        self._begun: set[str] = set()
        self._annotations = 0
        self.masks = MaskFingerprints()

    def add(self, entries: ImageEntries) -> None:
        if entries.masks:
            self.masks[entries.im_id] = list(entries.masks)
        for kind, file in self._tables.items():
            if entries.gt or kind == "camera":
                file.write(f'{"," if kind in self._begun else ""}\n  "{entries.im_id}": {getattr(entries, kind)}')
                self._begun.add(kind)
        if self._coco is None or not entries.gt:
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


def coco_header(dataset: str, split: str, obj_ids: Iterable[int]) -> Document:
    # As in bop_toolkit's files, a category is named by its id. There is no date, so runs are repeatable.
    return {
        "info": {"description": f"{dataset}_{split}"},
        "licenses": [],
        "categories": [{"id": obj_id, "name": str(obj_id), "supercategory": dataset} for obj_id in sorted(obj_ids)],
    }


def coco_image(im_id: int, file_name: str, shape: tuple[int, int]) -> Document:
    return {"id": im_id, "file_name": file_name, "width": shape[1], "height": shape[0]}


def coco_annotations(obj_ids: Iterable[int], labels: Iterable[Label]) -> list[Document]:
    """Return each visible instance's annotation, still without `id` and `image_id`."""
    return [
        {
            "category_id": obj_id,
            "iscrowd": 0,
            "area": label.mask_visib.area,
            "bbox": _coco_box(label),
            "segmentation": {"counts": label.mask_visib.run_lengths(), "size": label.mask.shape},
            "width": label.mask.shape[1],
            "height": label.mask.shape[0],
            "ignore": label.info["visib_fract"] < MIN_VISIB_FRACT,
        }
        for obj_id, label in zip(obj_ids, labels, strict=True)
        if not label.mask_visib.window.is_empty
    ]


def _coco_box(label: Label) -> list[int]:
    """A wrong pose can render nothing where a supplied mask shows the object."""
    window = label.mask_visib.window if label.mask.window.is_empty else label.mask.window
    return [window.left, window.top, *window.shape[::-1]]
