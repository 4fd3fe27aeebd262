import io
import shutil

import numpy as np
import PIL.Image
import pytest
import trimesh

import bopkit
from bopkit.codecs.meshes.obj import encode_obj
from bopkit.geometry.mesh import Mesh
from tests.support import read_json, tree_hashes
from tests.support.senseshift6d import write_download, write_rendered
from tests.support.sweeps import scenes, write_sweep
from tests.support.truth import BOXES, box_depth, edit_text, random_poses, read_image, write_poses

pytestmark = pytest.mark.slow


def convert(raw, out):
    return bopkit.convert(raw, out, workers=1, settling_check=False)


def export(raw):
    convert(raw, raw.with_name("set"))
    return bopkit.export(raw.with_name("set"), "senseshift6d", workers=1)


def test_the_download_comes_back_and_converts_to_the_same_dataset(tmp_path):
    raw = tmp_path / "raw"
    write_download(raw)
    write_rendered(raw)
    summary = export(raw)
    tree = summary.folder
    assert summary.warnings == [] and bopkit.export(tmp_path / "set", "senseshift6d", workers=1).written == 0
    names = {name for name in tree_hashes(raw) if name.startswith(("train", "test"))}
    boxes = "test/test_bboxes/scene_gt_info_bboxes.json"
    assert {name for name in tree_hashes(tree) if name.startswith(("train", "test"))} == {*names, boxes}
    for name in names:
        read = read_json if name.endswith(".json") else read_image
        np.testing.assert_equal(read(tree / name), read(raw / name))
    box = read_json(raw / "test/B50/000001/scene_gt_info.json")["1"][0]["bbox_obj"]
    assert read_json(tree / boxes)["1/1"] == [{"bbox_est": box, "obj_id": 2, "score": 1, "time": 1}]
    assert (tree / "test/B25/000001/mask/000000_000000.png").samefile(tree / "test/B50/000001/mask/000000_000000.png")
    convert(tree, tmp_path / "again")
    before, after = tree_hashes(tmp_path / "set"), tree_hashes(tmp_path / "again")
    assert after == before | {"label_accuracy.json": after["label_accuracy.json"]}  # which counts linked masks once


def test_ones_own_sweep_gets_whole_millimetres_and_keeps_its_splits(tmp_path):
    truth = write_sweep(tmp_path / "raw")
    edit_text(tmp_path / "raw/capture.toml", "[objects.brick]", '[objects."a \\"brick\\""]')
    for sequence in "ab":
        edit_text(tmp_path / f"raw/{sequence}/poses.csv", "brick", "2")
    tree = export(tmp_path / "raw").folder
    folder = tree / "test/B25/000001"
    assert sorted(path.name for path in (folder / "rgb").iterdir()) == ["AE", "E39G16", "E39G48"]
    assert {camera["depth_scale"] for camera in read_json(folder / "scene_camera.json").values()} == {1}
    depth_mm = box_depth(BOXES["brick"], truth["test"]["5"])
    assert np.abs(read_image(folder / "depth/1/000005.png") - (depth_mm - 2))[depth_mm > 0].max() < 0.56
    assert b"format ascii" in (tree / "models/obj_000002.ply").read_bytes()
    assert trimesh.load(tree / "models/obj_000002.obj").extents == pytest.approx([80, 50, 30])

    assert convert(tree, tmp_path / "again").samples == {"train": 18, "test_def": 3, "test_var": 36}
    before, after = (read_json(tmp_path / name / "dataset_info.json") for name in ("set", "again"))
    assert [each["name"] for each in after["objects"]] == ['a "brick"', "post"] and "credits" not in after
    assert (after["name"], after["license"]) == (before["name"], before["license"])
    for (old, _), (new, _) in zip(*(scenes(tmp_path / name, "test_var") for name in ("set", "again")), strict=True):
        assert read_json(old / "scene_gt.json") == read_json(new / "scene_gt.json")
        assert (old / "rgb/000005.png").read_bytes() == (new / "rgb/000005.png").read_bytes()


def test_each_object_gets_one_folder_in_which_sam6d_finds_every_camera(tmp_path):
    raw, rng = tmp_path / "raw", np.random.default_rng(0)
    write_sweep(raw, stems=("12", "27"))
    shutil.copytree(raw / "b", raw / "c")
    write_poses(raw / "c/poses.csv", [(stem, *item) for stem in ("12", "27") for item in random_poses(rng).items()])
    (raw / "sequences.csv").write_text("sequence,split\na,train\nb,test\nc,test\n")
    summary = export(raw)
    assert len(summary.warnings) == 3 and all("numbered anew" in warning for warning in summary.warnings)
    for folder, obj_id, sequences in (("000001", 2, "bbcc"), ("000006", 7, "cc")):
        scene = summary.folder / "test/B50" / folder
        cameras = read_json(scene / "scene_camera.json")
        sources = [(key, each["source_sequence"], each["source_im_id"]) for key, each in cameras.items()]
        assert sources == [(str(new), name, (12, 27)[new % 2]) for new, name in enumerate(sequences)]
        assert all([pose["obj_id"] for pose in gt] == [obj_id] for gt in read_json(scene / "scene_gt.json").values())
        area = read_json(scene / "scene_gt_info.json")["1"][0]["px_count_visib"]
        assert np.count_nonzero(read_image(scene / "mask_visib/000001_000000.png")) == area


def test_the_tree_says_that_the_images_were_changed(tmp_path):
    write_sweep(tmp_path / "raw")
    convert(tmp_path / "raw", tmp_path / "set")
    edit_text(tmp_path / "set/dataset_info.json", '"labels": {', '"labels": {"images": "The board was painted out.",')
    tree = bopkit.export(tmp_path / "set", "senseshift6d", splits="test_def", workers=1).folder
    assert "the capture. The board was painted out." in (tree / "capture.toml").read_text()


def test_a_dataset_without_a_sweep_is_refused(dataset):
    with pytest.raises(bopkit.BopkitError, match="there is no sweep to export"):
        bopkit.export(dataset, "senseshift6d", workers=1)


def test_trimesh_reads_the_obj_with_its_texture(tmp_path):
    picture, corners = io.BytesIO(), np.float32([[0, 0], [1, 0], [0, 1]])
    PIL.Image.new("RGB", (4, 4), (200, 10, 30)).save(picture, "PNG")
    mesh = Mesh(np.eye(3, dtype=np.float32), np.int32([[0, 1, 2]]), None, None, corners, picture.getvalue())
    for name, data in {**encode_obj(mesh, "m"), "m.png": picture.getvalue()}.items():
        (tmp_path / name).write_bytes(data)
    visual = trimesh.load(tmp_path / "m.obj").visual
    np.testing.assert_array_equal(visual.uv, corners)
    assert visual.material.image.getpixel((0, 0)) == (200, 10, 30)
