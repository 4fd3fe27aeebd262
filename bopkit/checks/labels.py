"""Checks of one camera's scene files, alone and against each other."""

from collections.abc import Iterator

import numpy as np

from bopkit.bop import layout
from bopkit.checks.findings import finding
from bopkit.checks.registry import Findings
from bopkit.checks.subjects import Labels, stream_check
from bopkit.errors import counted, some
from bopkit.geometry.arrays import Bools, Floats
from bopkit.geometry.poses import is_rotation, orthonormality_error


@stream_check
def scene_files_exist(labels: Labels) -> Findings:
    stream = labels.stream
    if "camera" not in stream.files:
        yield finding("missing-file", stream.file("camera"), "the scene's cameras are missing")
    derived = sorted({*stream.files, *stream.folders} & {"gt_info", *layout.MASK_KINDS})
    if derived and "gt" not in stream.files:
        yield finding("missing-file", stream.file("gt"), f"the scene has {some(derived)} but no poses")


@stream_check
def image_ids_agree(labels: Labels) -> Findings:
    for table in labels.tables:
        if absent := sorted(labels.named_ids - table.count_of.keys()):
            other = next(other for other in labels.tables if absent[0] in other.count_of)
            message = f"image {absent[0]} has no entry here, but has one in {other.path.rpartition('/')[2]}"
            yield finding("image-ids-disagree", table.path, message, [f"/{im_id}" for im_id in absent])


@stream_check
def gt_info_matches_poses(labels: Labels) -> Findings:
    gt, gt_info = labels.gt, labels.gt_info
    if gt and gt_info and (wrong := labels.agreed_ids - labels.instance_counts.keys()):
        pointers = gt_info.image_pointers(wrong)
        first = int(pointers[0][1:])
        message = f"{counted(gt_info.count_of[first], 'instance')} for {counted(gt.count_of[first], 'pose')}"
        yield finding("gt-info-count", gt_info.path, message, pointers)


@stream_check
def objects_are_known(labels: Labels) -> Findings:
    if (gt := labels.gt) and (unknown := labels.is_unknown_object).any():
        message = f"there is no model for object {some(np.unique(gt['obj_id'][unknown]))}"
        yield finding("unknown-object", gt.path, message, gt.instance_pointers(unknown, "obj_id"))


@stream_check
def poses_are_rigid(labels: Labels) -> Findings:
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
def camera_poses_are_rigid(labels: Labels) -> Findings:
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
def intrinsics_are_possible(labels: Labels) -> Findings:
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
def depth_has_a_scale(labels: Labels) -> Findings:
    camera = labels.camera
    if camera and "depth" in labels.stream.folders and not camera["has_depth_scale"].all():
        pointers = camera.image_pointers(set(camera.im_ids[~camera["has_depth_scale"]].tolist()))
        yield finding("missing-depth-scale", camera.path, "the depth image has no unit", pointers)
