import io
import json
import os
import runpy
import shutil
import subprocess
import sys

import cv2
import numpy as np
import pytest
import trimesh
import yaml
from PIL import Image

import bopkit
from bopkit.demo import ego
from bopkit.exports import TARGETS, gigapose, yolo
from bopkit.geometry.masks import Mask
from tests.support import edit_json, output_files, read_json, run_cli, tree_hashes, tree_times
from tests.support.exports import ODD_NAMES, converted, export, only_scene, pixels, samples
from tests.support.shard_data import write_scene

FOR_ANY_DATASET = [target for target in TARGETS if target != "senseshift6d"]


def set_depth_scale(scene, scale):
    edit_json(scene / "scene_camera.json", lambda table: [each.update(depth_scale=scale) for each in table.values()])


@pytest.mark.parametrize("target", FOR_ANY_DATASET)
@pytest.mark.usefixtures("few_templates")
def test_an_export_lies_beside_an_unchanged_dataset_and_a_repeat_writes_nothing(dataset, target):
    before = tree_hashes(dataset), tree_times(dataset)
    first = export(dataset, target)
    times = tree_times(first.folder)
    assert first.folder == dataset.with_name(f"{dataset.name}-{target}")
    assert first.files == first.written == len(times)
    assert export(dataset, target).written == 0 and tree_times(first.folder) == times
    hashes = tree_hashes(first.folder)
    next(iter(output_files(first.folder).values())).unlink()
    assert export(dataset, target).written == 1 and tree_hashes(first.folder) == hashes
    assert (tree_hashes(dataset), tree_times(dataset)) == before


@pytest.mark.parametrize("target", FOR_ANY_DATASET)
@pytest.mark.usefixtures("few_templates")
def test_private_ground_truth_leaves_only_when_named(dataset, target):
    edit_json(dataset / "splits/test.json", lambda split: split.update(private_ground_truth=True))
    named = export(dataset, target, splits=["train", "test"])
    assert named.splits == ["test", "train"]
    if target == "gigapose":
        assert all("gt.json" in sample for sample in samples(named.folder / "test/ycbv/test").values())
    summary = export(dataset, target)
    assert "private" in summary.warnings[0]
    if target == "gigapose":
        members = {name for sample in samples(summary.folder / "test/ycbv/test").values() for name in sample}
        assert members == {"shard", "camera.json", "depth.png", "rgb.png"}
        assert not list(summary.folder.glob("test/default_detections/**/*.json"))
    elif target == "cnos":
        cameras = read_json(next(summary.folder.glob("test/ycbv/test/*/scene_camera.json")))
        assert {key for camera in cameras.values() for key in camera} == {"cam_K"}
    else:
        assert summary.splits == ["train"] and not [name for name in output_files(summary.folder) if "test" in name]


@pytest.mark.slow
def test_a_failed_export_is_absent_and_a_repeat_finishes_it(dataset):
    mask = min(only_scene(dataset).glob("mask_visib/*"))
    whole = mask.read_bytes()
    mask.write_bytes(whole[:60])
    result = run_cli("export", dataset, "--for", "YOLO", "--out", out := dataset.with_name("out"))
    assert result.returncode == 1 and mask.name in result.stderr and not output_files(out)
    mask.write_bytes(whole)
    assert run_cli("export", dataset, "--for", "yolo", "--out", out).returncode == 0
    assert tree_hashes(out) == tree_hashes(export(dataset, "yolo").folder)


def test_refusals(dataset):
    for options, words in [
        ({"target": "pvnet"}, "Choose from 'bop_toolkit'"),
        ({"target": "yolo", "splits": "tset"}, "no split 'tset'"),
        ({"target": "yolo", "sensor": "left"}, "no camera 'left'"),
        ({"target": "yolo", "out": dataset / "yolo"}, "overlaps"),
        ({"target": "yolo", "out": export(dataset, "gdrnpp").folder}, "did not write"),
    ]:
        with pytest.raises(bopkit.BopkitError, match=words):
            export(dataset, **options)
    shutil.rmtree(only_scene(dataset) / "mask_visib")
    with pytest.raises(bopkit.DataError, match="bopkit annotate"):
        export(dataset, "yolo")


def test_yolo_gets_the_visible_masks(dataset):
    out, scene = export(dataset, "yolo").folder, only_scene(dataset)
    data = yaml.safe_load((out / "segment/data.yaml").read_text())
    assert data["names"] == dict(enumerate(ODD_NAMES)) and data["train"] == ["images/train"]
    for im_id, poses in read_json(scene / "scene_gt.json").items():
        name = f"{scene.name}_{int(im_id):06d}"
        image = out / f"detect/images/test/{name}.png"
        assert image.read_bytes() == (scene / f"rgb/{int(im_id):06d}.png").read_bytes()
        assert image.samefile(out / f"segment/images/test/{name}.png") and image.stat().st_nlink == 2
        boxes, segments = (
            (out / f"{task}/labels/test/{name}.txt").read_text().splitlines() for task in ("detect", "segment")
        )
        for index, (pose, box, segment) in enumerate(zip(poses, boxes, segments, strict=True)):
            mask = pixels(scene / f"mask_visib/{int(im_id):06d}_{index:06d}.png")
            (x, y, width, height), size = cv2.boundingRect(mask), mask.shape[::-1]
            assert int(box.split()[0]) == int(segment.split()[0]) == pose["obj_id"] - 1
            found = np.array(box.split()[1:], float) * (size * 2)
            assert found == pytest.approx([x + width / 2, y + height / 2, width, height], abs=0.01)
            polygon = (np.array(segment.split()[1:], float).reshape(-1, 2) * size).astype(np.int32)
            assert (cv2.fillPoly(np.zeros_like(mask), [polygon], 255) != mask).sum() < 0.03 * (mask > 0).sum()


@pytest.mark.slow
def test_yolo_trains_only_on_splits_that_are_named_for_it(dataset):
    for split in ("holdout", "real_test", "real_train", "contest"):
        shutil.copytree(dataset / "test", dataset / split)
    result = export(dataset, "yolo")
    data = yaml.safe_load((result.folder / "detect/data.yaml").read_text())
    assert data["train"] == ["images/real_train", "images/train"]
    assert data["test"] == ["images/real_test", "images/test"]
    assert "holdout" not in str(data) and any("leaves out holdout" in warning for warning in result.warnings)


def test_a_changed_label_drops_yolos_cache(dataset):
    cache = export(dataset, "yolo").folder / "detect/labels/test.cache"
    cache.touch()
    edit_json(only_scene(dataset) / "scene_gt.json", lambda table: table["0"][0].update(obj_id=2))
    bopkit.annotate(dataset, workers=1)
    assert export(dataset, "yolo").written == 2 and not cache.exists()


@pytest.mark.parametrize("seed", range(10))
def test_one_polygon_keeps_pieces_and_holes(seed):
    mask, (x, y, gap) = np.zeros((90, 120), np.uint8), np.random.default_rng(seed).integers(2, 20, 3)
    mask[y : y + 40, x : x + 40] = mask[y + 9 : y + 30, x + 40 + gap : x + 60 + gap] = 1
    mask[y + 10 : y + 30, x + 10 : x + 30] = 0
    polygon = yolo.outline(Mask.from_pixels(mask > 0)).astype(np.int32)
    filled = cv2.fillPoly(np.zeros_like(mask), [polygon], 1)
    assert (filled >= mask).all() and (filled != mask).sum() <= gap


def test_foundationposes_mesh_and_pose_meet_its_depth_in_metres(dataset):
    scene = only_scene(dataset)
    scale = read_json(scene / "scene_camera.json")["0"]["depth_scale"]
    for path in scene.glob("depth/*"):
        Image.fromarray(pixels(path) * np.uint16(2)).save(path)
    set_depth_scale(scene, scale / 2)
    bopkit.annotate(dataset, workers=1)
    out = export(dataset, "foundationpose").folder
    folders = sorted((out / "test" / scene.name).iterdir())
    assert len(folders) == 3
    for folder in folders:
        mesh, cam_K = trimesh.load(out / f"models/{folder.name}.ply"), np.loadtxt(folder / "cam_K.txt")
        for colour, pose in zip(*(sorted(folder.glob(f"{n}/*")) for n in ("rgb", "annotated_poses")), strict=True):
            depth_m = pixels(folder / "depth" / colour.name) / 1000
            y, x = np.nonzero(pixels(folder / "masks" / colour.name) * depth_m)
            seen = np.linalg.solve(cam_K, [x + 0.5, y + 0.5, np.ones(len(x))]) * depth_m[y, x]
            in_model = trimesh.transform_points(seen.T[::50], np.linalg.inv(np.loadtxt(pose)))
            assert np.median(trimesh.proximity.closest_point_naive(mesh, in_model)[1]) < 0.002


def test_foundationpose_starts_where_the_object_shows_and_has_one_camera(dataset):
    scene = only_scene(dataset)
    edit_json(scene / "scene_gt_info.json", lambda table: table["0"][0].update(visib_fract=0))
    folders = sorted((export(dataset, "foundationpose").folder / "test" / scene.name).iterdir())
    assert [min(folder.glob("rgb/*")).stem for folder in folders] == ["000001", "000000", "000000"]
    edit_json(scene / "scene_camera.json", lambda table: table["3"]["cam_K"].__setitem__(2, 7.0))
    bopkit.annotate(dataset, workers=1)
    with pytest.raises(bopkit.BopkitError, match="cam_K changes at image 3"):
        export(dataset, "foundationpose")


@pytest.mark.usefixtures("few_templates")
def test_gigapose_gets_tenths_of_a_millimetre_and_none_of_its_skipped_numbers(dataset, monkeypatch):
    truth = write_scene(dataset, "train_x", 7, [4, 4, 0] * 60, sensor="left", images=["gray.png", "depth.png"])
    truth = {key: true for key, true in truth.items() if (true["visib_fract"] > 0.1).any()}
    monkeypatch.setattr(gigapose, "SHARD_BYTES", 1)
    out = export(dataset, "gigapose", splits="train_x").folder
    found = samples(out / "train_x/gso/train_pbr_web")
    assert read_json(out / "train_x/gso/key_to_shard.json") == {key: each["shard"] for key, each in found.items()}
    assert {each["shard"] for each in found.values()} == set(range(124)) - {101, 102, 108, 114}
    for key, true in truth.items():
        sample = found[key.removesuffix("_left")]
        depth_mm = np.where(true["depth"] > 6553.5, 0, true["depth"])
        assert np.abs(pixels(io.BytesIO(sample["depth.png"])) / 10 - depth_mm).max() <= 0.051
        assert (pixels(io.BytesIO(sample["rgb.png"])) == true["gray"][..., None]).all()
        assert len(json.loads(sample["mask_visib.json"])) == len(json.loads(sample["gt.json"])) == len(true["obj_id"])


def test_gdrnpp_gets_its_table_keypoints_and_boxes(dataset):
    out, scene = export(dataset, "gdrnpp").folder, only_scene(dataset)
    ref = runpy.run_path(str(out / "ref/bopkitdemo.py"))
    assert ref["objects"] == ODD_NAMES and ref["scene_ids"]["test"] == [int(scene.name)]
    assert b"_core" not in (out / "fps_points.pkl").read_bytes()
    for number, obj_id in enumerate(ref["id2obj"]):
        vertices = trimesh.load(ref["model_paths"][number], process=False).vertices / 1000
        assert ref["diameters"][number] == pytest.approx(ref["get_models_info"]()[str(obj_id)]["diameter"] / 1000)
        *points, mean = ref["get_fps_points"]()[str(obj_id)]["fps8_and_center"]
        assert len(points) == 8 and mean == pytest.approx(vertices.mean(axis=0), abs=1e-6)
        chosen = [(vertices.min(axis=0) + vertices.max(axis=0)) / 2]
        for point in points:
            farthest = np.linalg.norm(vertices[:, None] - chosen, axis=2).min(axis=1).max()
            assert np.linalg.norm(point - chosen, axis=1).min() == pytest.approx(farthest, abs=1e-6)
            chosen.append(point)
    detections = read_json(out / "detections/test_ground_truth_boxes.json")
    for im_id, infos in read_json(scene / "scene_gt_info.json").items():
        found = detections[f"{int(scene.name)}/{im_id}"]
        assert [each["bbox_est"] for each in found] == [info["bbox_obj"] for info in infos]


@pytest.mark.slow
@pytest.mark.usefixtures("few_templates")
def test_a_fisheye_is_exported_as_its_pinhole_version(tmp_path):
    root = converted(ego, tmp_path)
    scene = only_scene(root, "val")
    found = samples(export(root, "gigapose", splits="val").folder / "val/ycbv/test")
    with pytest.raises(bopkit.BopkitError, match="bopkit undistort"):
        export(root, "bop_toolkit", splits="val")
    bopkit.undistort(root, workers=1)
    for im_id, camera in read_json(scene / "scene_camera_undist.json").items():
        assert json.loads(found[f"{scene.name}_{int(im_id):06d}"]["camera.json"])["cam_K"] == camera["cam_K"]
    assert export(root, "bop_toolkit", splits="val").files == 2


@pytest.mark.skipif("BOP_TOOLKIT" not in os.environ, reason="BOP_TOOLKIT does not name a bop_toolkit checkout")
def test_bop_toolkits_scripts_run_on_a_dataset_that_it_does_not_know(dataset, tmp_path):
    (dataset / "test").rename(dataset / "val_new")
    (dataset / "splits/test.json").rename(dataset / "splits/val_new.json")
    (dataset / "test_targets_bop19.json").rename(dataset / "test_targets_bop19_val_new.json")
    edit_json(dataset / "splits/val_new.json", lambda split: split["targets"].update(suffix="_val_new"))
    runner, scene = export(dataset, "bop_toolkit").folder / "run.py", only_scene(dataset, "val_new")

    def run(*settings, script, options=()):
        python, path = os.environ.get("BOP_TOOLKIT_PYTHON", sys.executable), os.environ["BOP_TOOLKIT"]
        command = [python, runner, *settings, f"{path}/scripts/{script}", *options]
        subprocess.run(command, check=True, cwd=tmp_path, env=os.environ | {"EGL_PLATFORM": "surfaceless"})

    rows = ["scene_id,im_id,obj_id,score,R,t,time"]
    for im_id, poses in read_json(scene / "scene_gt.json").items():
        for pose in poses:
            t = np.add(pose["cam_t_m2c"], [500 * (int(im_id) % 2), 0, 0])  # every other image is missed
            R, t = (" ".join(map(str, values)) for values in (pose["cam_R_m2c"], t))
            rows.append(f"{int(scene.name)},{im_id},{pose['obj_id']},1,{R},{t},1")
    (tmp_path / "half_bopkitdemo-val-new.csv").write_text("\n".join(rows))
    folders = ["--results_path", tmp_path, "--eval_path", tmp_path, "--num_workers=1"]
    # One threshold each: the script starts a process for every one.
    limits = {"vsd": 0.2, "mssd": 0.2, "mspd": 5}
    errors = [{"n_top": -1, "type": name, "correct_th": [[limit]]} for name, limit in limits.items()]
    errors[0] |= {"vsd_deltas": {}, "vsd_taus": [0.2], "vsd_normalized_by_diameter": True}
    run(
        f"errors={errors}",
        script="eval_bop19_pose.py",
        options=["--result_filenames=half_bopkitdemo-val-new.csv", *folders],
    )
    scores = read_json(tmp_path / "half_bopkitdemo-val-new/scores_bop19.json")
    assert [scores[f"bop19_average_recall_{name}"] for name in ("vsd", "mssd", "mspd")] == [0.5] * 3

    ours = read_json(scene / "scene_gt_info.json")
    (scene / "scene_gt_info.json").unlink()
    run("dataset_split=val_new", script="calc_gt_info.py")
    for im_id, infos in read_json(scene / "scene_gt_info.json").items():
        counts = [info["px_count_all"] for info in ours[im_id]]
        assert [info["px_count_all"] for info in infos] == pytest.approx(counts, rel=0.02)
