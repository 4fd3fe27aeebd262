"""Derived files follow what they were derived from, or the command stops."""

import shutil
from functools import partial

import numpy as np
import PIL.Image
import pytest
import trimesh

import bopkit
from bopkit.bop.layout import SceneFolder
from bopkit.bop.origin import read_origin
from tests.support import edit_json, read_json, tree_hashes
from tests.support.bricks import visible_mask, write_dataset
from tests.support.fisheye_truth import pinhole_mask, write_published
from tests.support.released import unpack
from tests.support.truth import BOXES, HEIGHT, WIDTH, box_depth, pose, read_image, write_raw

pytestmark = pytest.mark.slow

LEFT, RIGHT = pose(np.eye(3), (-120, -20, 400)), pose(np.eye(3), (10, -20, 400))


def move(scene, im_id, by_mm, index=0):
    """Move a pose along x, and return it."""

    def change(poses):
        poses[str(im_id)][index]["cam_t_m2c"][0] += by_mm

    edit_json(scene / "scene_gt.json", change)
    entry = read_json(scene / "scene_gt.json")[str(im_id)][index]
    return pose(np.reshape(entry["cam_R_m2c"], (3, 3)), entry["cam_t_m2c"])


def stale(root):
    findings = bopkit.validate(root, quick=True, workers=1).findings
    return [(found.path, found.pointer) for found in findings if found.code == "stale-labels"]


def supply_mask(scene):
    pixels = np.zeros((HEIGHT, WIDTH), np.uint8)
    pixels[33:37, 40:50] = 255
    (scene / "mask_visib").mkdir(exist_ok=True)
    PIL.Image.fromarray(pixels).save(scene / "mask_visib/000005_000000.png")
    return pixels > 0


def test_labels_and_targets_follow_a_pose_that_is_edited_after_convert(tmp_path):
    raw, out = tmp_path / "raw", tmp_path / "out"
    write_raw(raw, ["a", "b"])
    (raw / "sequences.csv").write_text("sequence,split\na,train\nb,test\n")
    bopkit.convert(raw, out, workers=1)
    scene, before = out / "test/000001", tree_hashes(out)
    edit_json(scene / "scene_gt.json", lambda poses: None)  # another spelling is no change
    assert not stale(out)
    count = sum(target["inst_count"] for target in read_json(out / "test_targets_bop19.json"))
    annotations = len(read_json(scene / "scene_gt_coco.json")["annotations"])
    move(scene, 0, 5000)
    assert stale(out) == [("test/000001/scene_gt.json", "/0")]
    with pytest.raises(bopkit.DataError, match="image 0: the poses are newer than their labels"):
        bopkit.shard(out, tmp_path / "shards", workers=1)
    bopkit.annotate(out, workers=1)
    assert bopkit.validate(out, quick=True, workers=1).ok
    assert not read_image(scene / "mask/000000_000000.png").any()
    assert read_json(scene / "scene_gt_info.json")["0"][0]["px_count_visib"] == 0
    assert len(read_json(scene / "scene_gt_coco.json")["annotations"]) == annotations - 1
    assert sum(target["inst_count"] for target in read_json(out / "test_targets_bop19.json")) == count - 1
    assert all(tree_hashes(out)[name] == before[name] for name in before if name.startswith("train/"))


@pytest.mark.parametrize("overwrite", [False, True])
def test_masks_follow_reordered_and_removed_instances(tmp_path, overwrite):
    scene = write_dataset(tmp_path, [LEFT, RIGHT])
    bopkit.annotate(tmp_path, workers=1)
    edit_json(scene / "scene_gt.json", lambda poses: poses["5"].pop(0))
    bopkit.annotate(tmp_path, overwrite=overwrite, workers=1)
    np.testing.assert_array_equal(visible_mask(scene, 0), box_depth(BOXES["brick"], RIGHT) > 0)
    assert not list(scene.glob("mask*/*_000001.png")) and not stale(tmp_path)
    assert [target["inst_count"] for target in read_json(tmp_path / "test_targets_bop19_val_odd.json")] == [1]


@pytest.mark.parametrize("is_redrawn", [False, True])
def test_supplied_masks_stay_and_never_pass_to_another_instance(tmp_path, is_redrawn):
    scene = write_dataset(tmp_path, [LEFT, RIGHT])
    if is_redrawn:
        bopkit.annotate(tmp_path, workers=1)
    supplied = supply_mask(scene)
    bopkit.annotate(tmp_path, workers=1)
    moved = move(scene, 5, 15)
    bopkit.annotate(tmp_path, workers=1)
    np.testing.assert_array_equal(visible_mask(scene, 0), supplied)
    np.testing.assert_array_equal(
        read_image(scene / "mask/000005_000000.png") > 0, box_depth(BOXES["brick"], moved) > 0
    )
    edit_json(scene / "scene_gt.json", lambda poses: poses["5"].reverse())
    before = tree_hashes(tmp_path)
    with pytest.raises(bopkit.DataError, match="image 5: the instances have changed places"):
        bopkit.annotate(tmp_path, workers=1)
    assert tree_hashes(tmp_path) == before


def test_another_authors_labels_are_not_replaced(tmp_path):
    scene = write_dataset(tmp_path, [LEFT])
    bopkit.annotate(tmp_path, workers=1)
    for name in (".bopkit-labels", "scene_gt_coco.json"):  # as if another tool had made the rest
        (scene / name).unlink()
    move(scene, 5, 1)
    assert not stale(tmp_path)
    bopkit.annotate(tmp_path, workers=1)
    move(scene, 5, 15)
    before = tree_hashes(tmp_path)
    with pytest.raises(bopkit.DataError, match=r"did not derive scene_gt_info\.json"):
        bopkit.annotate(tmp_path, workers=1)
    assert tree_hashes(tmp_path) == before and stale(tmp_path)


def test_a_dataset_without_dataset_info_keeps_the_tolerance_of_its_labels(tmp_path):
    steps = np.rint((box_depth(BOXES["brick"], RIGHT) - 10).clip(0) * 10).astype(np.uint16)
    scene = write_dataset(tmp_path, [RIGHT], steps)
    bopkit.annotate(tmp_path, delta_mm=5, workers=1)
    shutil.rmtree(scene / "mask_visib")
    bopkit.annotate(tmp_path, workers=1)
    assert steps.any() and not visible_mask(scene, 0).any()


@pytest.fixture
def fisheye(tmp_path):
    """A capture, and its conversion with the pinhole version added afterwards."""
    raw, out = tmp_path / "raw", tmp_path / "out"
    write_published(raw)
    for path in [*raw.glob("*/*/*_undist.json"), *raw.glob("*/*/scene_gt_info.json"), *raw.glob("*/*/mask/*")]:
        path.unlink()
    bopkit.convert(raw, out, undistort=False, workers=1)
    bopkit.undistort(out, workers=1)
    return raw, out


def assert_pinhole_follows(scene, cam_T_model):
    assert read_json(scene / "scene_gt_undist.json") == read_json(scene / "scene_gt.json")
    np.testing.assert_array_equal(read_image(scene / "mask_undist/000007_000000.png") > 0, pinhole_mask(cam_T_model))


def test_a_corrected_pose_reaches_the_pinhole_version_without_new_images(fisheye):
    raw, out = fisheye
    moved = move(raw / "val/000041", 7, 40)
    assert "run `bopkit undistort` again" in bopkit.convert(raw, out, undistort=False, workers=1).warnings[-1]
    assert {path.name for path in out.glob("val/000041/*_undist*")} == {"rgb_undist"}
    assert bopkit.undistort(out, workers=1).images == 0
    assert_pinhole_follows(out / "val/000041", moved)


def test_a_pose_edited_by_hand_reaches_the_pinhole_version(fisheye):
    _, out = fisheye
    moved = move(out / "val/000041", 7, 40)
    with pytest.raises(bopkit.DataError, match="bopkit annotate"):
        bopkit.undistort(out, workers=1)
    for command in (bopkit.annotate, bopkit.undistort):
        command(out, workers=1)
        assert_pinhole_follows(out / "val/000041", moved)
        assert not stale(out)


@pytest.mark.parametrize("undistort", [False, True])
def test_nothing_stays_of_a_moved_scene_or_a_removed_frame(fisheye, tmp_path, undistort):
    raw, out = fisheye
    (raw / "val/000041").rename(raw / "train/000041")
    (raw / "val").rmdir()
    for path in raw.glob("train/000003/scene_*.json"):
        edit_json(path, lambda table: table.pop("7"))
    (raw / "train/000003/rgb/000007.png").unlink()
    bopkit.convert(raw, out, undistort=undistort, workers=1)
    assert not (out / "val").exists() and not list(out.glob("train/000003/*/000007*"))
    bopkit.undistort(out, workers=1)
    bopkit.convert(raw, tmp_path / "fresh", undistort=True, workers=1)
    assert tree_hashes(out) == tree_hashes(tmp_path / "fresh")


def test_a_blurred_image_is_undistorted_again_but_an_edited_result_is_not_lost(fisheye, tmp_path):
    scene = shutil.copytree(fisheye[1], tmp_path / "copy", copy_function=shutil.copyfile) / "val/000041"
    assert bopkit.undistort(tmp_path / "copy", workers=1).images == 0
    source, result = scene / "rgb/000007.png", scene / "rgb_undist/000007.png"
    black = PIL.Image.fromarray(np.zeros_like(read_image(source)))
    black.save(source)
    assert bopkit.undistort(tmp_path / "copy", workers=1).images == 1 and not read_image(result).any()
    for path in (source, result):
        black.point(lambda value: 9).save(path)
    with pytest.raises(bopkit.DataError, match=r"rgb_undist.000007\.png: this file has been edited"):
        bopkit.undistort(tmp_path / "copy", workers=1)
    assert (read_image(result) == 9).all()


def test_a_redrawn_mask_of_the_undistorted_camera_is_not_lost(fisheye, tmp_path):
    scene = shutil.copytree(fisheye[1], tmp_path / "copy", copy_function=shutil.copyfile) / "val/000041"
    source, mask = scene / "rgb/000007.png", min(scene.glob("mask_visib_undist/*.png"))
    PIL.Image.fromarray(np.zeros_like(read_image(source))).save(source)
    PIL.Image.fromarray(np.full_like(read_image(mask), 255)).save(mask)
    with pytest.raises(bopkit.DataError, match=f"{mask.name}: this file has been edited"):
        bopkit.undistort(tmp_path / "copy", workers=1)
    assert read_image(mask).all()


def test_stale_labels_are_neither_copied_nor_exported(tmp_path):
    bopkit.convert(unpack("format_1/frames", tmp_path) / "raw", root := tmp_path / "new", workers=1)
    edit_json(min(root.glob("train/*/scene_gt.json")), lambda gt: gt["0"][0].update(cam_t_m2c=[15, 0, 600]))
    commands = (
        partial(bopkit.convert, root, tmp_path / "copy"),
        partial(bopkit.export, root, "yolo", out=tmp_path / "y"),
    )
    for command in commands:
        with pytest.raises(bopkit.DataError, match="image 0: the poses are newer than their labels"):
            command(workers=1)
    bopkit.annotate(root, workers=1)
    assert [bool(command(workers=1)) for command in commands] == [True, True]


def test_a_redrawn_whole_mask_of_the_undistorted_camera_is_not_lost(fisheye):
    scene = fisheye[1] / "val/000041"
    PIL.Image.fromarray(np.roll(read_image(mask := scene / "mask_undist/000007_000000.png"), 3, axis=1)).save(mask)
    redrawn = mask.read_bytes()
    move(scene, 7, 40)
    bopkit.annotate(fisheye[1], workers=1)
    with pytest.raises(bopkit.DataError, match=r"mask_undist.000007_000000\.png: this file has been edited"):
        bopkit.undistort(fisheye[1], workers=1)
    assert mask.read_bytes() == redrawn


def shift_principal_point(cameras):
    for camera in cameras.values():
        values, index = (camera["cam_K"], 2) if "cam_K" in camera else (camera["cam_model"]["projection_params"], 1)
        values[index] += 4


def test_labels_follow_an_edited_camera(tmp_path):
    scene = write_dataset(tmp_path, [RIGHT])
    bopkit.annotate(tmp_path, workers=1)
    edit_json(scene / "scene_camera.json", lambda cameras: cameras["5"].update(elev=3))
    assert not stale(tmp_path)
    edit_json(scene / "scene_camera.json", shift_principal_point)
    assert stale(tmp_path)
    with pytest.raises(bopkit.DataError, match="image 5: the camera is newer than its labels"):
        bopkit.convert(tmp_path, tmp_path.with_name(f"{tmp_path.name}-copy"), workers=1)
    bopkit.annotate(tmp_path, workers=1)
    np.testing.assert_array_equal(visible_mask(scene, 0), np.roll(box_depth(BOXES["brick"], RIGHT) > 0, 4, axis=1))
    assert not stale(tmp_path)


def test_labels_and_sizes_follow_a_reshaped_mesh_but_not_a_repainted_one(tmp_path):
    scene = write_dataset(tmp_path, [RIGHT])
    bopkit.annotate(tmp_path, workers=1)
    mesh = trimesh.load(path := min(tmp_path.glob("models/*.ply")), process=False)
    mesh.visual.vertex_colors = (255, 0, 0)
    mesh.export(path)
    assert not stale(tmp_path)
    mesh.apply_scale(0.5).export(path)
    assert stale(tmp_path)
    bopkit.annotate(tmp_path, workers=1)
    np.testing.assert_array_equal(visible_mask(scene, 0), box_depth(np.divide(BOXES["brick"], 2), RIGHT) > 0)
    (info,) = read_json(tmp_path / "models/models_info.json").values()
    assert info["size_x"] == pytest.approx(mesh.extents[0]) and not stale(tmp_path)


def test_an_edited_lens_leaves_no_undistorted_version_of_the_old_one(fisheye, tmp_path):
    raw, out = fisheye
    edit_json(out / "val/000041/scene_camera.json", shift_principal_point)
    assert "run `bopkit undistort` again" in bopkit.annotate(out, workers=1).warnings[0]
    assert not list(out.glob("val/000041/*_undist*"))
    bopkit.convert(raw, whole := tmp_path / "whole", undistort=True, workers=1)
    edit_json(whole / "val/000041/scene_camera.json", shift_principal_point)
    with pytest.raises(bopkit.DataError, match="the undistorted version is that of the old one"):
        bopkit.annotate(whole, workers=1)
    for path in list(whole.glob("val/000041/[!.]*_undist*")):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    edit_json(raw / "val/000041/scene_camera.json", shift_principal_point)
    bopkit.convert(raw, tmp_path / "fresh", undistort=True, workers=1)
    edit_json(tmp_path / "fresh/val/000041/scene_camera.json", lambda cameras: None)  # for the same spelling
    for root in (out, whole):
        bopkit.annotate(root, workers=1)
        bopkit.undistort(root, workers=1)
        assert tree_hashes(root / "val") == tree_hashes(tmp_path / "fresh/val")


def test_an_interrupted_change_of_tolerance_is_not_passed_on(tmp_path):
    write_raw(tmp_path / "raw", ["a", "b"])
    bopkit.convert(tmp_path / "raw", out := tmp_path / "out", workers=1)
    depth = max(out.glob("*/*/depth/*.png"))
    whole = depth.read_bytes()
    depth.write_bytes(whole[:60])
    with pytest.raises(bopkit.DataError):
        bopkit.annotate(out, overwrite=True, delta_mm=1, workers=1)
    depth.write_bytes(whole)
    assert stale(out)
    for command in (bopkit.annotate, partial(bopkit.export, target="yolo")):
        with pytest.raises(bopkit.BopkitError, match="`annotate --overwrite` has not finished"):
            command(out, workers=1)
    bopkit.annotate(out, overwrite=True, delta_mm=1, workers=1)
    assert not stale(out)


def rendered_images(scene, kind="mask_visib"):
    origin, paths = read_origin(scene, ""), (scene.path / kind).glob("*.png")
    masks = [(*map(int, path.stem.split("_")), path) for path in paths]
    return set(range(3)) - {im_id for im_id, index, path in masks if not origin.has_rendered(kind, im_id, index, path)}


def test_rendered_masks_are_told_from_supplied_redrawn_and_stale_ones(tmp_path):
    write_raw(tmp_path / "raw", ["a"])
    bopkit.convert(tmp_path / "raw", out := tmp_path / "out", workers=1)
    bopkit.convert(out, tmp_path / "copy", workers=1)
    scene, copy = (SceneFolder("train", 0, root / "train/000000") for root in (out, tmp_path / "copy"))
    for im_id, shift_px in ((0, 0), (1, 1)):  # the first is only encoded anew
        mask = scene.path / f"mask_visib/00000{im_id}_000000.png"
        PIL.Image.fromarray(np.roll(read_image(mask), shift_px, axis=1) > 0).save(mask)
    move(scene.path, 2, 5)
    assert rendered_images(scene) == {0, 2}
    assert rendered_images(scene, "mask") == {0, 1, 2}
    assert rendered_images(copy) == {0, 1, 2}


@pytest.mark.parametrize("by_convert", [False, True])
def test_a_blurred_fisheye_image_is_not_shipped_beside_its_sharp_undistorted_version(fisheye, tmp_path, by_convert):
    raw, out = fisheye
    if by_convert:
        bopkit.convert(raw, out, workers=1)
    source, result = (out / f"val/000041/{name}/000007.png" for name in ("rgb", "rgb_undist"))
    PIL.Image.fromarray(np.zeros_like(read_image(source))).save(source)
    with pytest.raises(bopkit.DataError, match=r"rgb.000007\.png: this image .*`bopkit undistort`"):
        bopkit.shard(out, tmp_path / "shards", workers=1)
    if by_convert:
        result.unlink()
    bopkit.undistort(out, workers=1)
    assert bopkit.shard(out, tmp_path / "shards", workers=1).samples and not read_image(result).any()


@pytest.mark.slow
@pytest.mark.parametrize("is_replaced_too", [False, True])
def test_the_mesh_for_scoring_follows_a_reshaped_one_unless_it_was_replaced_too(tmp_path, is_replaced_too):
    write_raw(tmp_path / "raw")
    bopkit.convert(tmp_path / "raw", out := tmp_path / "out", workers=1)
    mesh = trimesh.load(path := min(out.glob("models/*.ply")), process=False)
    mesh.apply_scale(0.5).export(path)
    if is_replaced_too:
        mesh.apply_scale(1.01).export(out / "models_eval" / path.name)
    bopkit.annotate(out, workers=1)
    assert trimesh.load(out / "models_eval" / path.name).extents == pytest.approx(mesh.extents, rel=1e-3)
