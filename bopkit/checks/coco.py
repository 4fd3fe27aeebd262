"""Checks of a scene's COCO file against its poses."""

from collections import Counter

from bopkit.bop import layout
from bopkit.checks.documents import repeated
from bopkit.checks.findings import finding
from bopkit.checks.registry import Findings
from bopkit.checks.subjects import Labels, stream_check
from bopkit.errors import counted
from bopkit.storage.documents import Document

Pairs = Counter[tuple[int, int]]  # instances, by image and object id


@stream_check
def coco_matches_poses(labels: Labels) -> Findings:
    for kind in sorted(labels.stream.files & {"gt_coco", "gt_coco_modal"}):
        path = labels.stream.file(kind)
        if coco := labels.reader.coco(path):
            yield from list(_references(labels, path, coco)) or _counts(labels, path, coco)


def _references(labels: Labels, path: str, coco: Document) -> Findings:
    ids = {name: [row["id"] for row in coco[name]] for name in ("images", "categories", "annotations")}
    for name, values in ids.items():
        if twice := repeated(values):
            message = f"the id {values[twice[0]]} is used twice"
            yield finding("coco-reference", path, message, [f"/{name}/{index}/id" for index in twice])
    references = [
        ("annotations", "image_id", set(ids["images"]), "this file's images"),
        ("annotations", "category_id", set(ids["categories"]), "this file's categories"),
    ]
    if labels.tables:
        references.append(("images", "id", labels.named_ids, "the scene's images"))
    for name, key, known, where in references:
        if absent := [index for index, row in enumerate(coco[name]) if row[key] not in known]:
            message = f"{coco[name][absent[0]][key]} is not among {where}"
            yield finding("coco-reference", path, message, [f"/{name}/{index}/{key}" for index in absent])


def _counts(labels: Labels, path: str, coco: Document) -> Findings:
    """COCO leaves out what is not visible, so each count has a range."""
    if not (gt := labels.gt):
        return
    annotated: Pairs = Counter((row["image_id"], row["category_id"]) for row in coco["annotations"])
    poses: Pairs = Counter(zip(gt.im_ids.tolist(), gt["obj_id"].tolist(), strict=True))
    visible = _plainly_visible(labels)
    positions = {row["id"]: index for index, row in enumerate(coco["images"]) if row["id"] in labels.trusted_ids}
    wrong = sorted(pair for pair in (annotated - poses) + (visible - annotated) if pair[0] in positions)
    if wrong:
        im_id, obj_id = first = wrong[0]
        message = (
            f"image {im_id} has {counted(annotated[first], 'annotation')} of object {obj_id} "
            f"for {counted(poses[first], 'pose')}"
        )
        yield finding(
            "coco-count",
            path,
            message,
            list(dict.fromkeys(f"/images/{positions[pair[0]]}" for pair in wrong)),
        )


def _plainly_visible(labels: Labels) -> Pairs:
    gt, info = labels.gt, labels.gt_info
    if not gt or not info:
        return Counter()
    gt_rows, info_rows = (table.rows_of(labels.trusted_ids) for table in (gt, info))
    shown = (info["visib_fract"] >= layout.MIN_VISIB_FRACT) & (info["px_count_visib"] > 0) & (info["px_count_all"] > 0)
    rows = gt_rows[shown[info_rows]]
    return Counter(zip(gt.im_ids[rows].tolist(), gt["obj_id"][rows].tolist(), strict=True))
