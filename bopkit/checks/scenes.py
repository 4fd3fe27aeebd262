"""Checks of one camera's scene files and folder listings, alone and against each other. No image is opened."""

import math
import os
from collections import Counter
from itertools import compress

import numpy as np

from bopkit.bop import layout
from bopkit.bop.origin import staleness
from bopkit.checks.documents import LabelTable, TolerantReader, repeated
from bopkit.checks.findings import by_folder, finding, finding_in_files, merged
from bopkit.checks.registry import Findings
from bopkit.checks.subjects import COLOUR, SceneLabels, file_stem, stream_check
from bopkit.errors import counted, some
from bopkit.geometry.arrays import Bools, Floats
from bopkit.geometry.poses import is_rotation, orthonormality_error
from bopkit.storage.documents import Document
from bopkit.storage.files import list_names

_NEAREST_MM, _FARTHEST_MM = 100.0, 100_000.0


@stream_check
def scene_files_exist(labels: SceneLabels) -> Findings:
    stream = labels.stream
    if "camera" not in stream.files:
        yield finding("missing-file", stream.file("camera"), "the scene's cameras are missing")
    derived = sorted({*stream.files, *stream.folders} & {"gt_info", *layout.MASK_KINDS})
    if derived and "gt" not in stream.files:
        yield finding("missing-file", stream.file("gt"), f"the scene has {some(derived)} but no poses")


@stream_check
def image_ids_agree(labels: SceneLabels) -> Findings:
    for table in labels.tables:
        named_ids = labels.named_ids
        if layout.is_onboarding(labels.stream.scene.split) and labels.gt and table is not labels.camera:
            named_ids = {*labels.gt.count_of, *table.count_of}  # often only one frame has poses
        if absent := sorted(named_ids - table.count_of.keys()):
            other = next(other for other in labels.tables if absent[0] in other.count_of)
            message = f"image {absent[0]} has no entry here, but has one in {other.path.rpartition('/')[2]}"
            yield finding("image-ids-disagree", table.path, message, [f"/{im_id}" for im_id in absent])


@stream_check
def gt_info_matches_poses(labels: SceneLabels) -> Findings:
    gt, gt_info = labels.gt, labels.gt_info
    if gt and gt_info and (wrong := labels.agreed_ids - labels.instance_counts.keys()):
        pointers = [f"/{key}" for key in gt_info.keys if int(key) in wrong]
        first = int(pointers[0][1:])
        message = f"{counted(gt_info.count_of[first], 'instance')} for {counted(gt.count_of[first], 'pose')}"
        yield finding("gt-info-count", gt_info.path, message, pointers)


@stream_check
def pixel_counts_are_possible(labels: SceneLabels) -> Findings:
    if not (info := labels.gt_info):
        return
    # BOP's boxes measure from the first pixel to the last, and other tools round them.
    sides, visible = info["bbox_visib"][:, 2:], info["px_count_visib"]
    if (bad := (sides >= 0).all(axis=1) & (visible > (sides + 3).prod(axis=1))).any():
        width, height = sides[bad][0]
        message = f"{visible[bad][0]:,.0f} visible pixels do not fit into a bbox_visib of {width:g}x{height:g}"
        yield finding("impossible-gt-info", info.path, message, info.pointers(bad, "/px_count_visib"))


@stream_check
def labels_follow_their_poses(labels: SceneLabels) -> Findings:
    stream = labels.stream
    has_labels = {*stream.files, *stream.folders} & {"gt_info", "gt_coco", *layout.MASK_KINDS}
    if labels.gt and has_labels and (stale := staleness(stream.scene, stream.sensor)):
        yield finding("stale-labels", labels.gt.path, stale.cause, [f"/{im_id}" for im_id in stale.images] or [""])


@stream_check
def objects_are_known(labels: SceneLabels) -> Findings:
    if (gt := labels.gt) and (unknown := labels.is_unknown_object).any():
        message = f"there is no model for object {some(np.unique(gt['obj_id'][unknown]))}"
        yield finding("unknown-object", gt.path, message, gt.pointers(unknown, "/obj_id"))


@stream_check
def poses_are_rigid(labels: SceneLabels) -> Findings:
    if gt := labels.gt:
        if (is_placeholder := (gt["cam_R_m2c"] == -1).all(axis=(1, 2))).any():
            pointers = gt.pointers(is_placeholder, "/cam_R_m2c")
            yield finding("placeholder-pose", gt.path, "the rotation is filled with -1", pointers)
        yield from _rotation_faults(gt, "cam_R_m2c", ~is_rotation(gt["cam_R_m2c"]) & ~is_placeholder)
    if camera := labels.camera:
        yield from _rotation_faults(camera, "cam_R_w2c", ~is_rotation(camera["cam_R_w2c"]))


def _rotation_faults(table: LabelTable, key: str, bad: Bools) -> Findings:
    if not bad.any():
        return
    matrices = table[key]
    scales = np.linalg.norm(matrices, axis=1)  # of the model's axes, as in a scene graph's matrix
    unscaled = matrices / scales[:, None]
    scaled, mirrored = bad & is_rotation(unscaled), bad & is_rotation(-unscaled)
    if scaled.any():
        factors = [f"{scale:.3g}" for scale in scales[scaled][0]]
        by = factors[0] if len(set(factors)) == 1 else f"({', '.join(factors)})"
        message = f"the matrix is a rotation scaled by {by}"
        yield finding("scaled-rotation", table.path, message, table.pointers(scaled, f"/{key}"))
    if mirrored.any():
        message = f"the matrix mirrors: its determinant is {np.linalg.det(matrices[mirrored][0]):.3g}"
        yield finding("mirrored-rotation", table.path, message, table.pointers(mirrored, f"/{key}"))
    if (rest := bad & ~scaled & ~mirrored).any():
        error, determinant = orthonormality_error(matrices[rest][0]), np.linalg.det(matrices[rest][0])
        message = f"the matrix is {error:.3g} off orthonormal, with determinant {determinant:.3g}"
        yield finding("bad-rotation", table.path, message, table.pointers(rest, f"/{key}"))


@stream_check
def intrinsics_are_possible(labels: SceneLabels) -> Findings:
    if not (camera := labels.camera):
        return
    is_wrong, fits_turned = ~_is_camera_matrix(camera["cam_K"]), _is_camera_matrix(camera["cam_K"].swapaxes(1, 2))
    for place, bad, message in (
        ("/cam_K", is_wrong & fits_turned, "the matrix is written column by column"),
        ("/cam_K", is_wrong & ~fits_turned, "the matrix needs positive focal lengths, zeros below them and a final 1"),
        ("/cam_model/projection_params", camera["focal"] <= 0, "the focal length is not positive"),
    ):
        if bad.any():
            yield finding("bad-intrinsics", camera.path, message, camera.pointers(bad, place))


def _is_camera_matrix(matrices: Floats) -> Bools:
    entries = matrices.reshape(-1, 9)
    fixed = np.isclose(entries[:, [3, 6, 7, 8]], (0, 0, 0, 1), atol=1e-6).all(axis=1)
    valid: Bools = (entries[:, 0] > 0) & (entries[:, 4] > 0) & fixed
    return valid


@stream_check
def depth_has_a_scale(labels: SceneLabels) -> Findings:
    if (camera := labels.camera) and "depth" in labels.stream.folders and (bad := ~camera["has_depth_scale"]).any():
        yield finding("missing-depth-scale", camera.path, "the depth image has no unit", camera.pointers(bad))


@stream_check
def poses_are_in_a_likely_place(labels: SceneLabels) -> Findings:
    if not (gt := labels.gt) or not (is_real := ~(gt["cam_R_m2c"] == -1).all(axis=(1, 2))).any():
        return
    translations = gt["cam_t_m2c"][is_real]
    distance_mm = float(np.median(np.linalg.norm(translations, axis=1)))
    sizes_mm = [labels.stream.diameters_mm.get(obj_id, 0) for obj_id in np.unique(gt["obj_id"]).tolist()]
    # A hockey stick is held closer than its length, but nothing is closer than a hand's width as well.
    if distance_mm < np.clip(np.median(sizes_mm) / 2, _NEAREST_MM / 10, _NEAREST_MM):
        message = f"objects are {distance_mm:.3g} mm from the camera, too near for millimetres"
        yield finding("translation-units", gt.path, message)
    elif distance_mm > _FARTHEST_MM:
        yield finding("translation-units", gt.path, f"objects are {distance_mm / 1000:,.0f} m from the camera")
    elif np.mean(translations[:, 2] < 0) > 0.98:
        yield finding("behind-camera", gt.path, "every object is behind the camera")


@stream_check
def colour_folder_exists(labels: SceneLabels) -> Findings:
    stream = labels.stream
    if labels.named_ids and not any(kind in stream.folders for kind in COLOUR):
        code = "camera-without-images" if stream.sensor and stream.scene_has_images else "missing-file"
        message = f"there is no rgb or gray folder for {counted(len(labels.named_ids), 'image')}"
        yield finding(code, stream.folder("rgb"), message)


@stream_check
def labels_have_their_files(labels: SceneLabels) -> Findings:
    for kind, listing in labels.listings.items():
        if listing.absent:
            folder, suffix = labels.stream.folder(kind), min(listing.suffixes, default=".png")
            code = "missing-mask" if kind in layout.MASK_KINDS else "missing-image"
            message = f"the folder lacks {len(listing.absent):,} of its {counted(listing.expected_count, 'file')}"
            yield finding_in_files(code, [f"{folder}/{stem}{suffix}" for stem in listing.absent], message)


@stream_check
def files_have_their_labels(labels: SceneLabels) -> Findings:
    for kind, listing in labels.listings.items():
        if not listing.is_exact:
            yield from merged(_unexpected_files(labels, kind), by_folder)


def _unexpected_files(labels: SceneLabels, kind: str) -> Findings:
    folder = labels.stream.folder(kind)
    is_mask = kind in layout.MASK_KINDS
    seen: dict[tuple[int, ...], str] = {}
    for name in list_names(labels.stream.root / folder):  # sorted, so a padded name comes before its twin
        path, (stem, suffix) = f"{folder}/{name}", os.path.splitext(name)
        parts = stem.split("_")
        numbers = tuple(map(int, parts)) if all(map(layout.is_number, parts)) else ()
        if len(numbers) != 1 + is_mask or suffix.lower() not in layout.IMAGE_SUFFIXES:
            yield finding("orphan-file", path, f"this is not the name of {'a mask' if is_mask else 'an image'}")
        elif seen.setdefault(numbers, name) != name:
            yield finding("duplicate-id", path, f"{seen[numbers]} has the same id")
        elif labels.tables and numbers[0] not in labels.named_ids:
            yield finding("orphan-file", path, f"image {numbers[0]} is in no scene file")
        elif is_mask and numbers[1] >= (count := labels.instance_counts.get(numbers[0], math.inf)):
            yield finding("extra-mask", path, f"image {numbers[0]} has {counted(int(count), 'pose')}")
        elif stem != file_stem(numbers):
            yield finding("unpadded-name", path, f"BOP tools look for {file_stem(numbers)}{suffix}")


@stream_check
def coco_matches_poses(labels: SceneLabels) -> Findings:
    reader = TolerantReader(labels.stream.root)
    for path in map(labels.stream.file, sorted(labels.stream.files & {"gt_coco", "gt_coco_modal"})):
        if coco := reader.coco(path):
            yield from list(_coco_references(labels, path, coco)) or _coco_counts(labels, path, coco)
    yield from reader.findings


def _coco_references(labels: SceneLabels, path: str, coco: Document) -> Findings:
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


def _coco_counts(labels: SceneLabels, path: str, coco: Document) -> Findings:
    """COCO leaves out what is not visible, so the count of each image and object has a range."""
    if not (gt := labels.gt):
        return
    is_shown = np.zeros(len(gt.im_ids), bool)
    if info := labels.gt_info:
        has_pixels = (info["px_count_visib"] > 0) & (info["px_count_all"] > 0)
        is_shown = labels.by_pose(has_pixels & (info["visib_fract"] >= layout.MIN_VISIB_FRACT))
    pairs = list(zip(gt.im_ids.tolist(), gt["obj_id"].tolist(), strict=True))
    poses, visible = Counter(pairs), Counter(compress(pairs, is_shown.tolist()))
    annotated = Counter((row["image_id"], row["category_id"]) for row in coco["annotations"])
    positions = {row["id"]: index for index, row in enumerate(coco["images"]) if row["id"] in labels.trusted_ids}
    if wrong := sorted(pair for pair in (annotated - poses) + (visible - annotated) if pair[0] in positions):
        im_id, obj_id = first = wrong[0]
        message = f"image {im_id} has {counted(annotated[first], 'annotation')} of object {obj_id}"
        pointers = list(dict.fromkeys(f"/images/{positions[pair[0]]}" for pair in wrong))
        yield finding("coco-count", path, f"{message} for {counted(poses[first], 'pose')}", pointers)
