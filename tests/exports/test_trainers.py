"""The facts of each layout that its trainer's own dataset class relies on."""

import io
import json
import runpy
import shlex
import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as coco_mask

import bopkit
from bopkit.bop.detections import read_detections
from bopkit.demo import sweep
from tests.support import edit_json, read_json, writable_copy
from tests.support.exports import ODD_NAMES, converted, export, only_scene, pixels, samples

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("few_templates")]
DETECTIONS = "default_detections/core19_model_based_unseen/cnos-fastsam"


@pytest.fixture(scope="module")
def lmo(shared, tmp_path_factory):
    root = writable_copy(shared / "bop/lmo", tmp_path_factory.mktemp("real") / "lmo")
    bopkit.annotate(root, workers=1)
    return root


def set_visibility(scene, im_id, fraction):
    edit_json(scene / "scene_gt_info.json", lambda table: [each.update(visib_fract=fraction) for each in table[im_id]])


def pairs(entries, image="im_id", obj="obj_id"):
    return {(entry["scene_id"], entry[image], entry[obj]) for entry in entries}


def test_detections_are_the_visible_masks_and_score_one_on_real_occlusions(lmo, tmp_path):
    path, scene = export(lmo, "detections", out=tmp_path / "out").folder / "test.json", only_scene(lmo)
    poses, infos = read_json(scene / "scene_gt.json"), read_json(scene / "scene_gt_info.json")
    shown = [(im_id, i) for im_id in infos for i, info in enumerate(infos[im_id]) if info["visib_fract"] >= 0.1]
    assert len(read_detections(path)) == len(shown) > 60
    for entry, (im_id, index) in zip(read_json(path), shown, strict=True):
        assert (entry["image_id"], entry["category_id"]) == (int(im_id), poses[im_id][index]["obj_id"])
        decoded = coco_mask.decode(coco_mask.frPyObjects(entry["segmentation"], 480, 640))
        assert (decoded * 255 == pixels(scene / f"mask_visib/{int(im_id):06d}_{index:06d}.png")).all()
    scores = bopkit.evaluate(lmo, path, metrics=["bbox", "segm"], workers=1)["overall"]
    assert (scores["bbox"], scores["segm"]) == pytest.approx((1, 1))


def test_detections_follow_an_edited_mask(dataset):
    before = read_json(export(dataset, "detections").folder / "test.json")
    path = min(only_scene(dataset).glob("mask_visib/*"))
    halved = pixels(path).copy()
    halved[::2] = 0
    path.unlink()
    Image.fromarray(halved).save(path)
    after = read_json(export(dataset, "detections").folder / "test.json")
    assert after[0]["segmentation"] != before[0]["segmentation"] and after[1:] == before[1:]


def test_gigapose_gets_only_images_that_it_does_not_stop_at(dataset):
    set_visibility(only_scene(dataset), "2", 0.05)
    set_visibility(min(dataset.glob("train/*")), "3", 0.1)
    summary = export(dataset, "gigapose")
    out = summary.folder
    assert [line.split(" with")[0] for line in summary.warnings] == [f"left out 1 image of {n}" for n in summary.splits]
    assert read_json(out / "train/gso/models_info.json") == [{"obj_id": 1}, {"obj_id": 2}, {"obj_id": 3}]
    assert read_json(out / "train/gso/key_to_shard.json").keys() == samples(out / "train/gso/train_pbr_web").keys()
    targets = read_json(out / "test/ycbv/test_targets_bop19.json")
    (detections,) = (out / "test" / DETECTIONS).glob("*ycbv*")
    assert pairs(targets) == pairs(read_json(detections), "image_id", "category_id")
    keys = {f"{scene_id:06d}_{im_id:06d}" for scene_id, im_id, _ in pairs(targets)}
    assert len(keys) == 7
    assert keys == samples(out / "test/ycbv/test").keys() == read_json(out / "test/ycbv/test/key_to_shard.json").keys()
    words = shlex.split(summary.usage.splitlines()[0].partition("python test.py ")[2])
    assert f'data.test.dataloader.root_dir="{out / "test"}"' in words  # Hydra needs quotes round a space or a brace


def test_gigapose_keeps_the_ids_and_the_official_targets_of_lmo(lmo, tmp_path):
    out = export(lmo, "gigapose", out=tmp_path / "out").folder
    exported, official = (read_json(root / "test_targets_bop19.json") for root in (out / "test/lmo", lmo))
    assert pairs(exported) == pairs(official) and not (out / "restore_ids.py").exists()
    assert sorted(path.stem for path in out.glob("templates/lmo/object_poses/*"))[1] == "000005"


def test_gigapose_gets_rendered_depth_where_none_was_measured(dataset):
    scene = min(dataset.glob("train/*"))
    measured_mm = pixels(scene / "depth/000000.png") * read_json(scene / "scene_camera.json")["0"]["depth_scale"]
    on_object = pixels(scene / "mask_visib/000000_000000.png") > 0
    shutil.rmtree(scene / "depth")
    bopkit.annotate(dataset, workers=1)
    sample = samples(export(dataset, "gigapose").folder / "train/gso/train_pbr_web")[f"{scene.name}_000000"]
    rendered_mm = pixels(io.BytesIO(sample["depth.png"])) / 10
    assert np.median(np.abs(rendered_mm - measured_mm)[on_object]) < 1 and rendered_mm[0, 0] == 0


def test_ids_with_gaps_count_from_one_and_results_get_theirs_back(dataset, tmp_path):
    bopkit.convert(dataset, gaps := tmp_path / "gaps", drop="obj_2", workers=1)
    for path in gaps.glob("models*/obj_000002.*"):
        path.unlink()
    assert (export(gaps, "cnos").folder / "templates_pyrender/ycbv/obj_000002/000000.png").exists()
    summary = export(gaps, "gigapose")
    out = summary.folder
    assert "restore_ids.py" in summary.usage
    assert list(read_json(out / "test/ycbv/models/models_info.json")) == ["1", "2"]
    rows = ["scene_id,im_id,obj_id,score,R,t,time"]
    for key, sample in samples(out / "test/ycbv/test").items():
        for pose in json.loads(sample["gt.json"]):
            R, t = (" ".join(map(str, pose[name])) for name in ("cam_R_m2c", "cam_t_m2c"))
            rows.append(f"{int(key[:6])},{int(key[7:])},{pose['obj_id']},1,{R},{t},1")
    assert {row.split(",")[2] for row in rows[1:]} == {"1", "2"}
    (poses := tmp_path / "poses.csv").write_text("\n".join(rows))
    for path, metric, key in [
        (poses, "mssd", "ar_mssd"),
        (next((out / "test" / DETECTIONS).iterdir()), "segm", "segm"),
    ]:
        command = [sys.executable, out / "restore_ids.py", path, restored := tmp_path / f"restored{path.suffix}"]
        subprocess.run(command, check=True)
        assert bopkit.evaluate(gaps, restored, metrics=metric, workers=1)["overall"][key] == pytest.approx(1)
        assert b"exists" in subprocess.run(command, capture_output=True).stderr


def test_gdrnpp_trains_on_jpeg_in_folders_0_to_49_and_tests_on_png(dataset):
    scene = min(dataset.glob("train/*"))
    shutil.copytree(scene, scene.with_name(f"{int(scene.name) + 50:06d}"))
    for path in only_scene(dataset).glob("rgb/*"):
        Image.open(path).save(path.with_suffix(".jpg"))
        path.unlink()
    out = export(dataset, "gdrnpp").folder
    tables = [read_json(out / f"train/{number:06d}/scene_gt.json") for number in range(50)]
    poses = read_json(scene / "scene_gt.json")
    assert tables[int(scene.name)] == poses | {str(int(im_id) + 10**6): entry for im_id, entry in poses.items()}
    assert sum(map(len, tables)) == 3 * len(poses)  # with the other scene's
    for im_id in map(int, tables[int(scene.name)]):
        with Image.open(out / f"train/{scene.name}/rgb/{im_id:06d}.jpg") as image:
            original = pixels(scene / f"rgb/{im_id % 10**6:06d}.png").astype(int)
            assert image.format == "JPEG" and np.abs(np.asarray(image) - original).mean() < 2
        assert all(
            (out / f"train/{scene.name}/{kind}/{im_id:06d}_000002.png").exists() for kind in ("mask", "mask_visib")
        )
    train, test = (read_json(out / f"data_cfg/{split}.json") for split in ("train", "test"))
    assert (train["mod_name"], test["mod_name"], test["objs"]) == ("ycbv_pbr", "ycbv_bop_test", ODD_NAMES)
    for scene_id, im_id, _ in pairs(read_json(out / test["ann_file"])):
        with Image.open(f"{test['dataset_root']}/{scene_id:06d}/rgb/{im_id:06d}.png") as image:
            assert image.format == "PNG"
    assert all(b"format ascii" in path.read_bytes()[:30] for path in out.glob("models*/*.ply"))


def test_a_changed_label_drops_gdrnpps_caches(dataset):
    out = export(dataset, "gdrnpp").folder
    (folder := out / read_json(out / "data_cfg/train.json")["cache_dir"]).mkdir()
    caches = [folder / "dataset_dicts_x.pkl", out / "models/models_x.pkl"]
    for cache in caches:
        cache.touch()
    assert export(dataset, "gdrnpp").written == 0 and all(cache.exists() for cache in caches)
    set_visibility(only_scene(dataset), "2", 0.05)
    export(dataset, "gdrnpp")
    assert not any(cache.exists() for cache in caches)


def test_zebrapose_lists_every_image_of_a_sweeps_test_var(tmp_path):
    root = converted(sweep, tmp_path)
    for split, options in [("test_var", {}), ("test_def", {"splits": "test_def"})]:
        summary = export(root, "zebrapose", **options)
        (targets,) = summary.folder.glob("*/test_targets_bop19.json")
        images = {f"{scene_id:06d}/rgb/{im_id:06d}.png" for scene_id, im_id, _ in pairs(read_json(targets))}
        for folder in (root / split, targets.parent / split):
            assert images == {path.relative_to(folder).as_posix() for path in folder.glob("*/rgb/*")}
        assert len(read_json(summary.folder / f"detections/{split}_ground_truth_boxes.json")) == len(images)
        assert any("--split test_def" in line for line in summary.warnings) == (split == "test_var")
    ids, _ = runpy.run_path(str(summary.folder / "common_dataset_info.py"))["get_obj_info"](targets.parent.name)
    assert list(map(str, ids.values())) == list(read_json(targets.parent / "models_eval/models_info.json"))
    assert read_json(targets.parent / "camera.json") == read_json(root / "camera.json")
