"""Checks of one camera's scene files, alone and against each other."""

import math
import os
from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np

from bopkit.bop import layout
from bopkit.bop.scenes import image_names
from bopkit.checks.documents import repeated
from bopkit.checks.findings import Finding, by_folder, finding, finding_in_files, merged
from bopkit.checks.registry import Findings, guarded
from bopkit.checks.subjects import COLOUR, DatasetFiles, SceneLabels, dataset_check, stream_check
from bopkit.errors import counted, some
from bopkit.geometry.arrays import Bools, Floats
from bopkit.geometry.poses import is_rotation, orthonormality_error
from bopkit.storage.documents import Document
from bopkit.storage.files import list_names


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
        if absent := sorted(labels.named_ids - table.count_of.keys()):
            other = next(other for other in labels.tables if absent[0] in other.count_of)
            message = f"image {absent[0]} has no entry here, but has one in {other.path.rpartition('/')[2]}"
            yield finding("image-ids-disagree", table.path, message, [f"/{im_id}" for im_id in absent])


@stream_check
def gt_info_matches_poses(labels: SceneLabels) -> Findings:
    gt, gt_info = labels.gt, labels.gt_info
    if gt and gt_info and (wrong := labels.agreed_ids - labels.instance_counts.keys()):
        pointers = gt_info.image_pointers(wrong)
        first = int(pointers[0][1:])
        message = f"{counted(gt_info.count_of[first], 'instance')} for {counted(gt.count_of[first], 'pose')}"
        yield finding("gt-info-count", gt_info.path, message, pointers)


@stream_check
def objects_are_known(labels: SceneLabels) -> Findings:
    if (gt := labels.gt) and (unknown := labels.is_unknown_object).any():
        message = f"there is no model for object {some(np.unique(gt['obj_id'][unknown]))}"
        yield finding("unknown-object", gt.path, message, gt.instance_pointers(unknown, "obj_id"))


@stream_check
def poses_are_rigid(labels: SceneLabels) -> Findings:
    if not (gt := labels.gt):
        return
    rotations = gt["cam_R_m2c"]
    placeholder = (rotations == -1).all(axis=(1, 2))
    if placeholder.any():
        pointers = gt.instance_pointers(placeholder, "cam_R_m2c")
        yield finding("placeholder-pose", gt.path, "the rotation is filled with -1", pointers)
    for code, bad, message in _rotation_faults(rotations, ~is_rotation(rotations) & ~placeholder):
        yield finding(code, gt.path, message, gt.instance_pointers(bad, "cam_R_m2c"))


@stream_check
def camera_poses_are_rigid(labels: SceneLabels) -> Findings:
    if camera := labels.camera:
        for code, bad, message in _rotation_faults(camera["cam_R_w2c"], ~is_rotation(camera["cam_R_w2c"])):
            yield finding(
                code, camera.path, message, camera.image_pointers(set(camera.im_ids[bad].tolist()), "/cam_R_w2c")
            )


def _rotation_faults(matrices: Floats, bad: Bools) -> Iterator[tuple[str, Bools, str]]:
    """Each code, the matrices that it is for, and a message about the first of them."""
    if not bad.any():
        return
    scales = np.linalg.norm(matrices, axis=1)  # of the model's axes, as in a scene graph's matrix
    unscaled = matrices / scales[:, None]
    scaled, mirrored = bad & is_rotation(unscaled), bad & is_rotation(-unscaled)
    if scaled.any():
        factors = dict.fromkeys(f"{scale:.3g}" for scale in scales[scaled][0])
        by = next(iter(factors)) if len(factors) == 1 else "({:.3g}, {:.3g}, {:.3g})".format(*scales[scaled][0])
        yield "scaled-rotation", scaled, f"the matrix is a rotation scaled by {by}"
    if mirrored.any():
        determinant = np.linalg.det(matrices[mirrored][0])
        yield "mirrored-rotation", mirrored, f"the matrix mirrors: its determinant is {determinant:.3g}"
    if (rest := bad & ~scaled & ~mirrored).any():
        error, determinant = orthonormality_error(matrices[rest][0]), np.linalg.det(matrices[rest][0])
        yield "bad-rotation", rest, f"the matrix is {error:.3g} off orthonormal, with determinant {determinant:.3g}"


@stream_check
def intrinsics_are_possible(labels: SceneLabels) -> Findings:
    if not (camera := labels.camera):
        return
    matrices = camera["cam_K"]
    has_form = _is_camera_matrix(matrices)
    is_transposed = ~has_form & _is_camera_matrix(matrices.swapaxes(1, 2))
    faults = (
        ("/cam_K", "the matrix is written column by column", is_transposed),
        (
            "/cam_K",
            "the matrix needs positive focal lengths, zeros below them and a final 1",
            ~has_form & ~is_transposed,
        ),
        ("/cam_model/projection_params", "the focal length is not positive", camera["focal"] <= 0),
    )
    for place, message, bad in faults:
        if bad.any():
            pointers = camera.image_pointers(set(camera.im_ids[bad].tolist()), place)
            yield finding("bad-intrinsics", camera.path, message, pointers)


def _is_camera_matrix(matrices: Floats) -> Bools:
    entries = matrices.reshape(-1, 9)
    fixed = np.isclose(entries[:, [3, 6, 7, 8]], (0, 0, 0, 1), atol=1e-6).all(axis=1)
    valid: Bools = (entries[:, 0] > 0) & (entries[:, 4] > 0) & fixed
    return valid


@stream_check
def depth_has_a_scale(labels: SceneLabels) -> Findings:
    camera = labels.camera
    if camera and "depth" in labels.stream.folders and not camera["has_depth_scale"].all():
        pointers = camera.image_pointers(set(camera.im_ids[~camera["has_depth_scale"]].tolist()))
        yield finding("missing-depth-scale", camera.path, "the depth image has no unit", pointers)


# In millimetres. A screw is larger than the first, and a car smaller than the second.
_SMALLEST, _LARGEST = 2.0, 10_000.0
_NEAREST, _FARTHEST = 100.0, 100_000.0


@dataset_check
def objects_have_a_likely_size(dataset: DatasetFiles) -> Findings:
    tiny = {obj_id: size for obj_id, size in dataset.diameters.items() if size < _SMALLEST}
    huge = {obj_id: size for obj_id, size in dataset.diameters.items() if size > _LARGEST}
    for odd, guess in ((tiny, "which looks like metres"), (huge, "which looks like a mesh that was scaled twice")):
        if odd:
            paths = [f"{dataset.main_models}/{layout.model_file(obj_id)}" for obj_id in odd]
            yield finding_in_files(
                "mesh-units", paths, f"the object is {next(iter(odd.values())):.3g} mm across, {guess}"
            )


@stream_check
def poses_are_in_a_likely_place(labels: SceneLabels) -> Findings:
    if not (gt := labels.gt) or not (is_real := ~(gt["cam_R_m2c"] == -1).all(axis=(1, 2))).any():
        return
    translations = gt["cam_t_m2c"][is_real]
    distance = float(np.median(np.linalg.norm(translations, axis=1)))
    sizes = [labels.stream.diameters.get(obj_id, 0) for obj_id in np.unique(gt["obj_id"]).tolist()]
    # A hockey stick is held closer than its length, but nothing is closer than a hand's width as well.
    if distance < min(_NEAREST, max(5 * _SMALLEST, min(float(np.median(sizes)), _LARGEST / 10) / 2)):
        yield finding(
            "translation-units", gt.path, f"objects are {distance:.3g} mm from the camera, too near for millimetres"
        )
    elif distance > _FARTHEST:
        yield finding("translation-units", gt.path, f"objects are {distance / 1000:,.0f} m from the camera")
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
def files_match_labels(labels: SceneLabels) -> Findings:
    images = [f"{im_id:06d}" for im_id in sorted(labels.agreed_ids)]
    masks = _mask_stems(labels) if labels.stream.folders.keys() & layout.MASK_KINDS else []
    for kind in labels.stream.folders:
        findings: list[Finding] = []
        with guarded("listing", labels.stream.folder(kind), findings):
            findings += _check_folder(labels, kind, masks if kind in layout.MASK_KINDS else images)
        yield from findings


def _mask_stems(labels: SceneLabels) -> list[str]:
    counts = labels.instance_counts
    endings = [f"_{index:06d}" for index in range(max(counts.values(), default=0))]
    images = ((f"{im_id:06d}", count) for im_id, count in sorted(counts.items()))
    return [stem + ending for stem, count in images for ending in endings[:count]]


def _check_folder(labels: SceneLabels, kind: str, stems: list[str]) -> Findings:
    folder = labels.stream.folder(kind)
    names = set(os.listdir(labels.stream.root / folder))
    # Nearly every folder holds exactly what is expected, and then no name has to be parsed.
    for suffix in layout.IMAGE_SUFFIXES if stems and len(names) == len(stems) else ():
        if stems[0] + suffix in names and names.issuperset([stem + suffix for stem in stems]):
            labels.suffixes[kind] = {suffix}
            labels.file_count += len(names)
            return
    labels.has_expected_files = False
    files = image_names(labels.stream.root / folder)
    labels.file_count += len(files)
    labels.suffixes[kind] = {name[name.rindex(".") :] for name in files.values()}
    yield from merged(_unexpected_files(labels, kind), by_folder)
    present = set(map(_stem, files))
    if absent := [stem for stem in stems if stem not in present]:
        suffix = min(labels.suffixes[kind], default=".png")
        code = "missing-mask" if kind in layout.MASK_KINDS else "missing-image"
        message = f"the folder lacks {len(absent):,} of its {counted(len(stems), 'file')}"
        yield finding_in_files(code, [f"{folder}/{stem}{suffix}" for stem in absent], message)


def _stem(numbers: Iterable[int]) -> str:
    return "_".join([f"{number:06d}" for number in numbers])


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
        elif stem != _stem(numbers):
            yield finding("unpadded-name", path, f"BOP tools look for {_stem(numbers)}{suffix}")


Pairs = Counter[tuple[int, int]]  # instances, by image and object id


@stream_check
def coco_matches_poses(labels: SceneLabels) -> Findings:
    for kind in sorted(labels.stream.files & {"gt_coco", "gt_coco_modal"}):
        path = labels.stream.file(kind)
        if coco := labels.reader.coco(path):
            yield from list(_references(labels, path, coco)) or _counts(labels, path, coco)


def _references(labels: SceneLabels, path: str, coco: Document) -> Findings:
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


def _counts(labels: SceneLabels, path: str, coco: Document) -> Findings:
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


def _plainly_visible(labels: SceneLabels) -> Pairs:
    gt, info = labels.gt, labels.gt_info
    if not gt or not info:
        return Counter()
    gt_rows, info_rows = (table.rows_of(labels.trusted_ids) for table in (gt, info))
    shown = (info["visib_fract"] >= layout.MIN_VISIB_FRACT) & (info["px_count_visib"] > 0) & (info["px_count_all"] > 0)
    rows = gt_rows[shown[info_rows]]
    return Counter(zip(gt.im_ids[rows].tolist(), gt["obj_id"][rows].tolist(), strict=True))
