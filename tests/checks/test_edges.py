"""Outlines against colour images: real photographs, and a ray-cast table with clutter and a patterned cloth."""

import cv2
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import bopkit
from bopkit.bop.models import cached_mesh
from bopkit.geometry.cameras import Pinhole
from bopkit.geometry.render import nearest_surface, render_depth
from bopkit.registration.edges import Picture
from tests.support import mistakes, truth
from tests.support.tabletop import write_tabletop

BOX = (-50, -35, -20), (50, 35, 20)
CAMERA = Pinhole(320, 240, 400.0, 400.0, 160.0, 120.0)
CAM_T_BOX = truth.pose(Rotation.from_rotvec((0.5, -0.6, 0.3)).as_matrix(), (10, 0, 500))


def frames_of(root, step=1):
    store = bopkit.open(root)
    (split,) = store.splits.values()
    for view in (split.ref(row).open() for row in range(0, len(split.index), step)):
        frame = view.frame(view.shape())
        yield (
            view.image("rgb"),
            frame.camera,
            [(cached_mesh(store.models[gt.obj_id]), gt.cam_T_model) for gt in frame.instances],
        )


def misfits(frames, change=lambda cam_T_model, rng: cam_T_model):
    rng, found = np.random.default_rng(0), []
    for pixels, camera, placed in frames:
        patches = [render_depth(mesh, change(cam_T_model, rng), camera) for mesh, cam_T_model in placed]
        picture, nearest = Picture(pixels), nearest_surface(patches)
        found += [picture.misfit(patch, nearest, camera) for patch in patches]
    return np.array(found)


def sideways(cam_T_model, rng):
    across = np.cross(cam_T_model[:3, 3], rng.normal(size=3))
    return truth.pose(np.eye(3), 20 * across / np.linalg.norm(across)) @ cam_T_model


def photograph(*cam_T_boxes, camera=CAMERA):
    """Show orange boxes before a wall of grey tiles."""
    rays = truth.pinhole_rays(camera.matrix, range(camera.width), range(camera.height))
    tiles = np.random.default_rng(0).integers(60, 200, (8, 11, 1), np.uint8).repeat(3, axis=2)
    pixels = cv2.resize(tiles, camera.shape[::-1], interpolation=cv2.INTER_NEAREST)
    for cam_T_box in cam_T_boxes:
        pixels[truth.box_depth(BOX, cam_T_box, rays) > 0] = 230, 130, 30
    return pixels


def box_misfits(pixels, *cam_T_boxes, camera=CAMERA):
    return misfits([(pixels, camera, [(truth.box_mesh(BOX), cam_T_box) for cam_T_box in cam_T_boxes])])


def moved(*shift_mm):
    return truth.pose(np.eye(3), shift_mm) @ CAM_T_BOX


@pytest.mark.slow
@pytest.mark.parametrize(("source", "most"), [("lmo", 0.35), ("mustard", 0.1), ("tabletop", 0.1)])
def test_right_poses_fit_and_wrong_ones_do_not(request, tmp_path, source, most):
    root = tmp_path / "dataset"
    if source == "tabletop":
        write_tabletop(tmp_path / "raw", sequences=1, frames=4)
        bopkit.convert(tmp_path / "raw", root, workers=1)
    elif source == "mustard":
        bopkit.convert(request.getfixturevalue("shared") / "raw/mustard", root, workers=1)
    else:
        root = request.getfixturevalue("shared") / "bop/lmo"
    frames = list(frames_of(root, step=5 if source == "mustard" else 1))
    right = misfits(frames)
    assert np.isnan(right).mean() < 0.15 and np.nanmedian(right) < most and np.nanmax(right) < 0.8
    assert np.nanmedian(misfits(frames, sideways)) > 0.65
    assert np.nanmedian(misfits(frames, mistakes.turned(30))) > 0.55


@pytest.mark.parametrize(
    "stored",
    [lambda rgb: rgb, lambda rgb: rgb[..., 2], lambda rgb: rgb[..., 2] * np.uint16(16), lambda rgb: rgb // 4],
    ids=["colour", "grey", "12 bits", "dim"],
)
def test_any_kind_of_picture_tells(stored):
    pixels = stored(photograph(CAM_T_BOX))
    assert box_misfits(pixels, CAM_T_BOX) < 0.1 and box_misfits(pixels, moved(3, 2, 0)) < 0.1
    assert box_misfits(pixels, moved(14, 14, 0)) > 0.6


def test_the_size_of_the_image_does_not_matter():
    camera = Pinhole(960, 720, 1200.0, 1200.0, 480.0, 360.0)
    pixels = photograph(CAM_T_BOX, camera=camera)
    assert box_misfits(pixels, moved(3, 2, 0), camera=camera) < 0.1
    assert box_misfits(pixels, moved(14, 14, 0), camera=camera) > 0.6


@pytest.mark.parametrize(
    "spoil",
    [
        lambda rgb, noise: rgb * 0.04 + 3 * noise,
        lambda rgb, noise: rgb * 12.0,
        lambda rgb, noise: rgb * 0.04 + 170 + 2 * noise,
        lambda rgb, noise: rgb * 0.1 + 40 + 15 * noise,
        lambda rgb, noise: cv2.blur(rgb, (41, 1)),
    ],
    ids=["dark", "burnt out", "smoke", "noise", "motion blur"],
)
def test_a_spoilt_picture_cannot_tell(spoil):
    pixels = photograph(CAM_T_BOX)
    pixels = spoil(pixels, np.random.default_rng(0).normal(size=pixels.shape)).clip(0, 255).astype(np.uint8)
    assert np.isnan(box_misfits(pixels, CAM_T_BOX)) and np.isnan(box_misfits(pixels, moved(14, 14, 0)))


def test_a_blank_place_in_a_clear_picture_tells():
    pixels = photograph(CAM_T_BOX)
    pixels[40:200, 80:260] = 128
    assert box_misfits(pixels, CAM_T_BOX) == 1


@pytest.mark.parametrize("shift_mm", [(0, 0, 3000), (0, 0, -1000), (2000, 0, 0), (250, 0, 0), (0, 0, -499.2)])
def test_an_outline_that_is_small_or_mostly_outside_cannot_tell(shift_mm):
    assert np.isnan(box_misfits(photograph(moved(*shift_mm)), moved(*shift_mm)))


def test_what_another_object_hides_is_left_out():
    for shift_mm, is_told in (((55, 20, -100), True), ((0, 0, -100), False)):
        poses = CAM_T_BOX, moved(*shift_mm)
        behind, in_front = box_misfits(photograph(*poses), *poses)
        assert in_front < 0.1 and (behind < 0.1 if is_told else np.isnan(behind))
