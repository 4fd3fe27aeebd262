import json
import shutil

import numpy as np
import PIL.Image
import pytest
from pycocotools.coco import COCO

import bopkit
from tests.support import edit_json, read_json, run_cli, tree_hashes, tree_times, writable_copy
from tests.support.bricks import visible_mask, write_dataset
from tests.support.truth import BOXES, HEIGHT, WIDTH, K, box_depth, pose, read_image

SCENE = "test/000002"


@pytest.fixture(scope="module")
def lmo(shared, tmp_path_factory):
    root = writable_copy(shared / "bop/lmo", tmp_path_factory.mktemp("annotate") / "lmo")
    bopkit.annotate(root, overwrite=True, workers=1)
    return root


def test_lmo_gets_its_official_values(shared, lmo):
    official, ours = (read_json(root / SCENE / "scene_gt_info.json") for root in (shared / "bop/lmo", lmo))
    assert ours.keys() == official.keys()
    for im_id in official:
        for expected, found in zip(official[im_id], ours[im_id], strict=True):
            counts, boxes = ["px_count_all"], ["bbox_obj"] * (expected["px_count_visib"] > 0)
            if im_id == "3":
                counts, boxes = [*counts, "px_count_valid", "px_count_visib"], [*boxes, "bbox_visib"]
            for name in counts:
                assert abs(found[name] - expected[name]) <= 5, (im_id, name)
            for name in boxes:
                assert np.abs(np.subtract(found[name], expected[name])).max() <= 1, (im_id, name)


def test_lmo_keeps_its_symmetries_and_gets_its_official_diameters(shared, lmo):
    official, ours = (read_json(root / "models/models_info.json") for root in (shared / "bop/lmo", lmo))
    for obj_id, expected in official.items():
        assert ours[obj_id].get("symmetries_discrete") == expected.get("symmetries_discrete")
        assert ours[obj_id]["diameter"] == pytest.approx(expected["diameter"], abs=2e-3)


@pytest.mark.filterwarnings("ignore:__array__")
def test_pycocotools_reads_the_masks_back(lmo):
    coco = COCO(lmo / SCENE / "scene_gt_coco.json")
    for im_id, infos in read_json(lmo / SCENE / "scene_gt_info.json").items():
        assert (lmo / SCENE / coco.imgs[int(im_id)]["file_name"]).is_file()
        visible = [index for index, info in enumerate(infos) if info["px_count_visib"]]
        for index, annotation in zip(visible, coco.imgToAnns[int(im_id)], strict=True):
            name = f"{int(im_id):06d}_{index:06d}.png"
            np.testing.assert_array_equal(coco.annToMask(annotation), read_image(lmo / SCENE / "mask_visib" / name) > 0)
            left, top, right, bottom = PIL.Image.open(lmo / SCENE / "mask" / name).getbbox()
            assert annotation["bbox"] == [left, top, right - left, bottom - top]
            assert annotation["ignore"] == (infos[index]["visib_fract"] < 0.1)


@pytest.mark.slow
def test_official_files_stay_and_a_repeat_writes_nothing(shared, tmp_path):
    root = writable_copy(shared / "bop/lmo", tmp_path / "lmo")
    before = tree_hashes(root)
    warnings = run_cli("annotate", root, check=True).stderr
    assert "no depth for 9 images" in warnings and "far from the scene_gt_info that was kept" in warnings
    assert before.items() <= tree_hashes(root).items()
    assert len(list((root / SCENE / "mask_visib").iterdir())) == 75
    times = tree_times(root)
    assert "Nothing is missing" in run_cli("annotate", root, check=True).stdout
    assert tree_times(root) == times
    assert not (root / ".bopkit").exists()


def test_official_targets_survive_overwrite_and_choose_the_images(shared, tmp_path):
    root = writable_copy(shared / "bop/lmo", tmp_path / "lmo")
    edit_json(root / "test_targets_bop19.json", lambda targets: targets.__delitem__(slice(3, None)))
    before = (root / "test_targets_bop19.json").read_bytes()
    bopkit.annotate(root, overwrite=True, workers=1)
    assert (root / "test_targets_bop19.json").read_bytes() == before
    assert read_json(root / "test_targets_bop24.json") == [{"im_id": 3, "scene_id": 2}]


def test_coco_comes_from_the_masks_where_there_is_no_model(shared, tmp_path):
    root = writable_copy(shared / "bop/tudl-render", tmp_path / "tudl")
    bopkit.annotate(root, workers=1)
    scene = root / "train_render/000001"
    areas = [annotation["area"] for annotation in read_json(scene / "scene_gt_coco.json")["annotations"]]
    assert areas == [infos[0]["px_count_visib"] for infos in read_json(scene / "scene_gt_info.json").values()]
    before = tree_hashes(root)
    with pytest.raises(bopkit.DataError, match=r"object 1 has no model.*obj_000001\.ply"):
        bopkit.annotate(root, overwrite=True, workers=1)
    assert tree_hashes(root) == before


def test_without_depth_objects_hide_each_other(tmp_path):
    poses = [pose(np.eye(3), offset) for offset in [(-60, -20, 405), (-30, -10, 400), (-110, -40, 900), (0, 0, -500)]]
    poses.append(pose(-np.ones((3, 3)), (-1, -1, -1)))
    scene = write_dataset(tmp_path, poses)
    bopkit.annotate(tmp_path, workers=1)
    depths = np.array([box_depth(BOXES["brick"], transform) for transform in poses[:4]])
    nearest = np.where(depths > 0, depths, np.inf).min(axis=0)
    for index, depth in enumerate(depths):
        np.testing.assert_array_equal(visible_mask(scene, index), depth == nearest)
    infos = read_json(scene / "scene_gt_info.json")["5"]
    assert 0 < infos[0]["visib_fract"] < 1 == infos[1]["visib_fract"]
    assert infos[3] == infos[4] == dict.fromkeys(infos[3], 0) | {"bbox_obj": [-1] * 4, "bbox_visib": [-1] * 4}


@pytest.mark.slow
@pytest.mark.parametrize("delta", [15, 5])
def test_delta_is_measured_along_the_ray_and_holes_are_visible(tmp_path, delta):
    cam_T_model = pose(np.eye(3), (60, 60, 400))
    rendered = box_depth(BOXES["brick"], cam_T_model)
    gap_mm = np.random.default_rng(6).uniform(0, 25, rendered.shape)
    steps = np.where(gap_mm > 23, 0, np.rint((rendered - gap_mm).clip(0) * 10)).astype(np.uint16)
    scene = write_dataset(tmp_path, [cam_T_model], steps)
    run_cli("annotate", tmp_path, "--delta", delta, check=True)
    x, y = np.meshgrid((np.arange(WIDTH) - K[0, 2]) / K[0, 0], (np.arange(HEIGHT) - K[1, 2]) / K[1, 1])
    near_enough = (rendered - steps / 10) * np.sqrt(x**2 + y**2 + 1) <= delta
    np.testing.assert_array_equal(visible_mask(scene, 0), (rendered > 0) & (near_enough | (steps == 0)))


@pytest.mark.slow
def test_the_datasets_own_tolerance_is_kept_and_never_mixed_with_another(tmp_path):
    cam_T_model = pose(np.eye(3), (-50, -20, 400))
    depth_mm = box_depth(BOXES["brick"], cam_T_model)
    scene = write_dataset(tmp_path, [cam_T_model], np.rint((depth_mm - 10).clip(0) * 10).astype(np.uint16))
    info = {"format_version": 1, "name": "bricks", "objects": [], "labels": {"visibility_delta_mm": 5}}
    (tmp_path / "dataset_info.json").write_text(json.dumps(info))
    for options in ([], ["--overwrite"]):
        run_cli("annotate", tmp_path, *options, check=True)
        assert not visible_mask(scene, 0).any() and read_json(tmp_path / "dataset_info.json") == info
    with pytest.raises(bopkit.BopkitError, match="tolerance of 5 mm, not 15"):
        bopkit.annotate(tmp_path, delta_mm=15, workers=1)
    bopkit.annotate(tmp_path, delta_mm=15, overwrite=True, workers=1)
    np.testing.assert_array_equal(visible_mask(scene, 0), depth_mm > 0)
    assert read_json(tmp_path / "dataset_info.json")["labels"] == {"visibility_delta_mm": 15}


def test_every_camera_is_labelled(tmp_path):
    poses = {"_cam1": pose(np.eye(3), (-50, 2, 400)), "_cam2": pose(np.eye(3), (-20, -30, 300))}
    for suffix, transform in poses.items():
        scene = write_dataset(tmp_path, [transform], suffix=suffix)
    bopkit.annotate(tmp_path, workers=1)
    for suffix, transform in poses.items():
        np.testing.assert_array_equal(visible_mask(scene, 0, suffix), box_depth(BOXES["brick"], transform) > 0)
        assert read_json(scene / f"scene_gt_coco{suffix}.json")["images"][0]["file_name"] == f"rgb{suffix}/000005.png"
    assert read_json(tmp_path / "models/models_info.json")["0"]["diameter"] == pytest.approx(
        np.linalg.norm([80, 50, 30])
    )


def test_masks_that_exist_decide_the_visibility(tmp_path):
    scene = write_dataset(tmp_path, [pose(np.eye(3), (-50, -20, 400))])
    supplied = np.zeros((HEIGHT, WIDTH), np.uint8)
    supplied[33:37, 40:50] = 255
    (scene / "mask_visib").mkdir()
    PIL.Image.fromarray(supplied).save(scene / "mask_visib/000005_000000.png")
    bopkit.annotate(tmp_path, workers=1)
    (info,) = read_json(scene / "scene_gt_info.json")["5"]
    assert (info["px_count_visib"], info["bbox_visib"]) == (40, [40, 33, 9, 3])
    np.testing.assert_array_equal(visible_mask(scene, 0), supplied > 0)


def test_an_interrupted_run_ends_as_an_undisturbed_one(lmo, tmp_path):
    root = writable_copy(lmo, tmp_path / "lmo")
    for path in [*(root / SCENE).glob("mask*/0007*"), *(root / SCENE).glob("scene_gt_*.json")]:
        path.unlink()
    bopkit.annotate(root, workers=1)
    assert tree_hashes(root) == tree_hashes(lmo)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (
            lambda scene: edit_json(scene / "scene_gt.json", lambda gt: gt["5"][0].pop("cam_t_m2c")),
            "at /5/0.*cam_t_m2c",
        ),
        (lambda scene: (scene / "scene_gt.json").write_text("{"), "scene_gt.json, line 1"),
        (lambda scene: (scene / "scene_camera.json").write_text("{}"), "scene_camera.json: image 5 has no entry"),
        (lambda scene: shutil.rmtree(scene / "rgb"), "image 5: there is no image file"),
    ],
)
def test_broken_datasets_get_a_message(tmp_path, damage, message):
    damage(write_dataset(tmp_path, [pose(np.eye(3), (0, 0, 400))]))
    with pytest.raises(bopkit.DataError, match=message):
        bopkit.annotate(tmp_path, workers=1)
