"""The parts of scene_gt_coco.json."""

from collections.abc import Iterable

from bopkit.bop.layout import MIN_VISIB_FRACT
from bopkit.labels.derive import Label
from bopkit.storage.documents import Document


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
    """Each visible instance's annotation, still without `id` and `image_id`."""
    return [
        {
            "category_id": obj_id,
            "iscrowd": 0,
            "area": label.mask_visib.area,
            "bbox": [label.mask.window.left, label.mask.window.top, *label.mask.window.shape[::-1]],
            "segmentation": {"counts": label.mask_visib.run_lengths(), "size": label.mask.shape},
            "width": label.mask.shape[1],
            "height": label.mask.shape[0],
            "ignore": label.info["visib_fract"] < MIN_VISIB_FRACT,
        }
        for obj_id, label in zip(obj_ids, labels, strict=True)
        if not (label.mask_visib.window.is_empty or label.mask.window.is_empty)
    ]
