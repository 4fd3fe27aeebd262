"""A crop's pixels, camera, xyz and keypoints, against closed forms."""

import json
import shutil

import cv2
import numpy as np
import pytest
from scipy.ndimage import map_coordinates

import bopkit
from bopkit.loader.training.placement import Crop
from tests.support import fisheye_truth
from tests.support.truth import BOXES, IDS, K, box_depth, pinhole_rays, pose

pytestmark = pytest.mark.slow
NAMES = {obj_id: name for name, obj_id in IDS.items()}


def true_xyz(crop, size, rays):
    half_mm, cam_T_model = np.ptp(size, axis=0) / 2, pose(crop["cam_R_m2c"], crop["cam_t_m2c"])
    depth_mm = box_depth((-half_mm, half_mm), cam_T_model, rays)
    return (rays * depth_mm[..., None] - crop["cam_t_m2c"]) @ crop["cam_R_m2c"] * (depth_mm > 0)[..., None]


@pytest.mark.parametrize("source", ["out", "shards"])
def test_xyz_is_where_the_crops_rays_meet_the_box_and_gives_back_the_pose(boxes, source):
    crops = list(bopkit.load(boxes / source, fields=["xyz", "mask", "mask_visib"], crop=80, jitter=0.3))
    assert len(crops) >= 6
    for crop in crops:
        rays = pinhole_rays(crop["cam_K"], range(80), range(80))
        np.testing.assert_allclose(crop["xyz"], true_xyz(crop, BOXES[NAMES[crop["obj_id"]]], rays), atol=1e-3)
        assert crop["xyz"][crop["mask"] | crop["mask_visib"]].any(axis=1).all()
        pixels = np.argwhere(crop["mask"])[:, ::-1] + 0.5
        points = crop["xyz"][crop["mask"]].astype(float)
        _, turn, cam_t_m2c = cv2.solvePnP(points, pixels, crop["cam_K"], None, flags=cv2.SOLVEPNP_SQPNP)
        np.testing.assert_allclose(cv2.Rodrigues(turn)[0], crop["cam_R_m2c"], atol=1e-4)
        np.testing.assert_allclose(cam_t_m2c.ravel(), crop["cam_t_m2c"], atol=0.02)


@pytest.mark.parametrize("size", [12, 200])
def test_each_pixel_of_a_crop_is_from_where_its_ray_meets_the_image(boxes, size):
    whole = bopkit.load(boxes / "out")
    for crop in bopkit.load(boxes / "out", crop=size, crop_margin=2.5, jitter=0.4):
        image = whole[crop["key"].partition("/")[0]]
        x, y, _ = np.moveaxis(pinhole_rays(crop["cam_K"], range(size), range(size)) @ K.T - 0.5, 2, 0)
        image["mask_visib"] = image["mask_visib"][crop["gt_index"]]
        for field in ("depth", "mask_visib"):
            expected = map_coordinates(image[field], (y, x), order=0, mode="grid-constant")
            np.testing.assert_array_equal(crop[field], expected)
        green = map_coordinates(image["rgb"][..., 1].astype(float), (y, x), order=1, mode="grid-constant")
        np.testing.assert_allclose(crop["rgb"][..., 1], green, atol=9)  # OpenCV 4 steps by a 32nd of a pixel
        np.testing.assert_allclose(crop["cam_K"], crop["crop_T_image"] @ K)


def test_an_enlarged_mask_is_centred_on_the_rendering(boxes):
    store, shifts = bopkit.open(boxes / "out"), []
    for crop in bopkit.load(boxes / "out", fields="mask", crop=400):
        drawn = store.render(crop["obj_id"], crop["cam_R_m2c"], crop["cam_t_m2c"], crop["cam_K"], (400, 400))
        shifts.append(
            (np.argwhere(crop["mask"]).mean(0) - np.argwhere(drawn.mask).mean(0)) / crop["crop_T_image"][0, 0]
        )
    np.testing.assert_allclose(np.mean(shifts, axis=0), 0, atol=0.2)  # of the image's pixels, whose half is the fault


def test_keypoints_are_the_boxs_corners_as_the_camera_sees_them(boxes):
    whole = bopkit.load(boxes / "shards", fields=[], keypoints=8)
    for crop in bopkit.load(boxes / "shards", fields=[], crop=64, jitter=0.25, keypoints=8):
        half_mm = np.ptp(BOXES[NAMES[crop["obj_id"]]], axis=0) / 2
        np.testing.assert_allclose(np.abs(crop["keypoints_mm"]), np.tile(half_mm, (8, 1)))
        frame, turn = whole[crop["key"].partition("/")[0]], cv2.Rodrigues(crop["cam_R_m2c"])[0]
        for pixels, cam_K in ((crop["keypoints"], crop["cam_K"]), (frame["keypoints"][crop["gt_index"]], K)):
            expected = cv2.projectPoints(crop["keypoints_mm"], turn, crop["cam_t_m2c"], cam_K, None)[0][:, 0]
            np.testing.assert_allclose(pixels, expected, atol=1e-4)


def test_a_fisheye_crops_xyz_and_keypoints_go_through_its_lens(tmp_path):
    fisheye_truth.write_published(tmp_path / "raw", [("val", 41)])
    bopkit.convert(tmp_path / "raw", tmp_path / "out", workers=1)
    for crop in bopkit.load(tmp_path / "out", fields=["xyz", "mask"], crop=64, jitter=0.25, keypoints=4):
        for points_mm, expected in (
            (crop["xyz"][crop["mask"]], np.argwhere(crop["mask"])[:, ::-1]),
            (crop["keypoints_mm"], crop["keypoints"]),
        ):
            points = points_mm @ crop["cam_R_m2c"].T + crop["cam_t_m2c"]
            off_axis = np.linalg.norm(points[:, :2], axis=1, keepdims=True)
            pixels = fisheye_truth.from_angles(points[:, :2] / off_axis * np.arctan2(off_axis, points[:, 2:]))
            np.testing.assert_allclose(
                pixels @ crop["crop_T_image"][:2, :2] + crop["crop_T_image"][:2, 2], expected, atol=1e-3
            )
        assert crop["mask"].sum() > 300


def test_xyz_lies_on_the_measured_surface_of_real_images(shared, tmp_path):
    shutil.copytree(shared / "bop/lmo", tmp_path / "lmo", copy_function=shutil.copyfile)
    for folder in (path for path in (tmp_path / "lmo", *tmp_path.rglob("*")) if path.is_dir()):
        folder.chmod(0o755)
    bopkit.annotate(tmp_path / "lmo", workers=1)
    fields, gaps_mm = ["depth", "mask_visib", "xyz"], []
    for crop in bopkit.load(tmp_path / "lmo", fields=fields, crop=128, jitter=0.25, min_visibility=0.9):
        if "depth" not in crop:
            continue
        shown = crop["mask_visib"] & (crop["depth"] > 0)
        z_mm = crop["xyz"][shown] @ crop["cam_R_m2c"][2] + crop["cam_t_m2c"][2]
        gaps_mm.append(np.median(np.abs(z_mm - crop["depth"][shown])))
    assert len(gaps_mm) > 3 and np.median(gaps_mm) < 8


def test_jitter_fills_its_range_and_stays_within_the_reach():
    crop, box, rng = Crop(64, 1.5, 0.25), (100, 50, 39, 19), np.random.default_rng(0)
    places = [crop.place(box, draws) for draws in rng.uniform(-1, 1, (500, 3))]
    shown = np.array([((31.5 - p.shift_x) / p.scale, (31.5 - p.shift_y) / p.scale, 64 / p.scale) for p in places])
    np.testing.assert_allclose([shown.min(0), shown.max(0)], [(109.5, 54.5, 45), (129.5, 64.5, 75)], atol=0.3)
    assert all(crop.reach(box).hull(place.window) == crop.reach(box) for place in places)


def test_the_cameras_world_pose_comes_where_the_scene_has_it(boxes, tmp_path):
    assert "cam_R_w2c" not in bopkit.load(boxes / "out")[0]
    (path,) = shutil.copytree(boxes / "out", tmp_path / "out").glob("*/*/scene_camera.json")
    world = {"cam_R_w2c": [0, -1, 0, 1, 0, 0, 0, 0, 1], "cam_t_w2c": [1, 2, 3]}
    path.write_text(json.dumps({key: entry | world for key, entry in json.loads(path.read_text()).items()}))
    for sample in (bopkit.load(tmp_path / "out", crop=crop)[0] for crop in (None, 16)):
        assert (sample["cam_R_w2c"] @ (1, 0, 0) + sample["cam_t_w2c"]).tolist() == [1, 3, 3]


def test_a_missing_mesh_is_named_by_load_unless_its_object_is_left_out(boxes, tmp_path):
    shutil.copytree(boxes / "out", tmp_path / "out")
    (tmp_path / "out/models/obj_000007.ply").unlink()
    with pytest.raises(bopkit.BopkitError, match="object 7 has no mesh"):
        bopkit.load(tmp_path / "out", fields="xyz", crop=16)
    assert bopkit.load(tmp_path / "out", fields="xyz", crop=16, objects="brick")[0]["xyz"].any()


def test_asking_for_masks_that_were_never_written_says_how_to_get_them(boxes, tmp_path):
    shutil.copytree(boxes / "out", tmp_path / "out", ignore=shutil.ignore_patterns("mask", "mask_visib"))
    with pytest.raises(bopkit.BopkitError, match=r"no field 'mask_visib'.*bopkit annotate"):
        bopkit.load(tmp_path / "out", fields=["rgb", "mask_visib", "xyz"], crop=16)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fields": "xyz"}, "xyz needs crops"),
        ({"jitter": 0.2}, "jitter needs crops"),
        ({"crop": 8, "jitter": 25}, "jitter is 25"),
        ({"keypoints": True}, "keypoints is True"),
        ({"keypoints": 0}, "keypoints is 0"),
        ({"augment": "gdrnpp"}, "senseshift6d"),
        ({"augment": "senseshift6d", "fields": "depth"}, "none is loaded"),
        ({"backgrounds": "nowhere"}, "no such folder"),
        ({"backgrounds": ""}, "backgrounds is ''"),
        ({"backgrounds": True}, "backgrounds is True"),
        ({"cache": ""}, "cache is ''"),
        ({"crop": 8, "detections": [{"scene_id": 1}]}, "detections is .* path of a JSON file"),
        ({"crop": True}, "crop is True"),
        ({"crop": 8, "crop_margin": 0}, "crop_margin is 0"),
        ({"keypoints": 10**6}, "from 1 to 10,000"),
        ({"seed": None}, "seed is None"),
        ({"backgrounds": []}, "backgrounds is empty"),
        ({"background_share": 0.5}, "without backgrounds"),
        ({"backgrounds": ".", "background_share": 50}, "background_share is 50"),
        ({"detections": "found.json"}, "detections need crops"),
        ({"min_score": 0.5}, "min_score is 0.5"),
    ],
)
def test_options_that_cannot_work_are_refused_by_load(boxes, options, message):
    with pytest.raises(bopkit.BopkitError, match=message):
        bopkit.load(boxes / "out", **options)
