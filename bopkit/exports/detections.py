"""Ground truth in place of a detector's output: in BOP's format, and in the older one of GDRNPP and ZebraPose."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from bopkit.bop.view import View
from bopkit.errors import DataError
from bopkit.exports.contents import Files, as_mask
from bopkit.exports.plan import (
    ANNOTATE,
    Export,
    ExportedScene,
    ExportPlan,
    Part,
    Selection,
    Workspace,
    is_test,
    is_visible,
    mask_files,
)
from bopkit.exports.targets import json_list
from bopkit.geometry.masks import Window
from bopkit.storage.digest import digest
from bopkit.storage.documents import Document, dumps

CAUTION = "The detections are ground truth: say so with any score."


def _plan(selection: Selection, workspace: Workspace) -> ExportPlan:
    # BOP's detection task takes the box of the whole object, hidden parts included.
    parts = {
        split: bop_detections(f"{split}.json", streams, "mask", {}) for split, streams in selection.streams.items()
    }
    return ExportPlan(parts, f"Give SPLIT.json to a method in place of a detector's BOP file. {CAUTION}")


def bop_detections(path: str, streams: Sequence[ExportedScene], boxed: str, new_ids: Mapping[int, int]) -> Part:
    """Plan a file with each visible instance's mask, and the box round its mask of the kind `boxed`."""
    return partial(_files, path, streams, boxed, new_ids)


def _files(path: str, streams: Sequence[ExportedScene], boxed: str, new_ids: Mapping[int, int]) -> Files:
    kinds = sorted({boxed, "mask_visib"})
    masks = [
        digest([file for view in stream.views() for kind in kinds for file in mask_files(view, kind)])
        for stream in streams
    ]
    return {path: partial(_file, streams, boxed, new_ids, masks)}


def _file(streams: Sequence[ExportedScene], boxed: str, new_ids: Mapping[int, int], _: object) -> Iterator[bytes]:
    """The last argument changes with the masks, so that the file is then written again."""
    return json_list(entry for stream in streams for view in stream.views() for entry in _found(view, boxed, new_ids))


def _found(view: View, boxed: str, new_ids: Mapping[int, int]) -> Iterator[Document]:
    instances = zip(view.gt or (), mask_files(view), mask_files(view, boxed), strict=True)
    for index, (pose, visible, whole) in enumerate(instances):
        if not is_visible(view, index) or (mask := as_mask(visible)).window.is_empty:
            continue
        box = mask.window if whole == visible else as_mask(whole).window
        yield {
            "scene_id": view.scene_id,
            "image_id": view.im_id,
            "category_id": new_ids.get(pose["obj_id"], pose["obj_id"]),
            "score": 1.0,
            "bbox": _xywh(mask.window if box.is_empty else box),
            "segmentation": {"counts": mask.run_lengths(), "size": mask.shape},
            "time": 0.0,
        }


def boxes_by_image(selection: Selection) -> dict[str, Part]:
    """Plan a file for each test split, with the whole object's box of each visible instance, by scene and image."""
    return {
        f"{split}/boxes": partial(dict, {f"detections/{split}_ground_truth_boxes.json": partial(_boxes, streams)})
        for split, streams in selection.streams.items()
        if is_test(split)
    }


def _boxes(streams: list[ExportedScene]) -> Iterator[bytes]:
    yield b"{"
    for number, view in enumerate(view for stream in streams for view in stream.views()):
        if view.gt and view.gt_info is None:
            raise DataError("this scene has no gt_info", ANNOTATE, view.origin)
        height, width = view.shape()
        found = [
            _box(pose, info, Window(0, 0, width, height))
            for index, (pose, info) in enumerate(zip(view.gt or (), view.gt_info or (), strict=True))
            if is_visible(view, index)
        ]
        yield b'%b"%d/%d":%b' % (b",\n" if number else b"", view.scene_id, view.im_id, dumps(found))
    yield b"}\n"


def _box(pose: Document, info: Document, image: Window) -> Document:
    x, y, width, height = info["bbox_obj"]
    bbox = _xywh(Window(x, y, x + max(width, 1), y + max(height, 1)).intersection(image))
    return {"obj_id": pose["obj_id"], "bbox_est": bbox, "score": 1.0, "time": 0.0, "source": "ground truth"}


def _xywh(box: Window) -> list[int]:
    return [box.left, box.top, *box.shape[::-1]]


EXPORT = Export(_plan, takes_fisheyes=True)
