"""`convert` and `annotate` stop at, or report, the faults that they would otherwise hide or build on."""

import shutil

import numpy as np
import PIL.Image
import pytest
import trimesh

import bopkit
from tests.support import edit_json, read_json, run_cli, tree_hashes, truth

pytestmark = pytest.mark.slow
SCENE = "train/000000"


@pytest.fixture(scope="module")
def converted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("converted")
    truth.write_raw(folder / "raw", sequences="ab")
    bopkit.convert(folder / "raw", folder / "out", workers=1)
    return folder / "out"


@pytest.fixture
def root(converted, tmp_path):
    """A dataset as another tool leaves it, with poses but no labels."""
    derived = shutil.ignore_patterns(".*", "mask*", "*gt_info*", "*coco*", "dataset_info.json", "splits", "*_eval")
    return shutil.copytree(converted, tmp_path / "data", ignore=derived)


def change_poses(root, key, change):
    def edit(table):
        for entry in (entry for entries in table.values() for entry in entries):
            entry[key] = change(np.array(entry[key])).ravel().tolist()

    edit_json(root / SCENE / "scene_gt.json", edit)


def repeat_a_key(root, name="models/models_info.json", key="diameter"):
    truth.edit_text(root / name, f'"{key}":', f'"{key}": 1, "{key}":')


def shrink_a_mesh(root):
    path = root / "models/obj_000002.ply"
    trimesh.load(path).apply_scale(0.001).export(path)


@pytest.mark.parametrize(
    ("plant", "message"),
    [
        (shrink_a_mesh, r"obj_000002\.ply: .* looks like metres.*--ignore mesh-units"),
        (repeat_a_key, "appears more than once"),
        (lambda root: change_poses(root, "cam_R_m2c", lambda values: 0.37 * values), "scaled by 0.37"),
        (lambda root: change_poses(root, "cam_t_m2c", lambda values: values / 1000), "too near for millimetres"),
    ],
)
def test_annotate_writes_nothing_from_a_fault(root, plant, message):
    plant(root)
    before = tree_hashes(root)
    with pytest.raises(bopkit.DataError, match=message):
        bopkit.annotate(root, workers=1)
    assert tree_hashes(root) == before


def test_a_tiny_mesh_is_named_without_models_info_and_may_be_meant(root):
    shrink_a_mesh(root)
    (root / "models/models_info.json").unlink()
    assert "mesh-units" in {found.code for found in bopkit.validate(root, workers=1).findings}
    assert bopkit.annotate(root, ignore="mesh-units", workers=1).images == 6


def test_the_command_annotate_ends_with_the_findings(root):
    change_poses(root, "cam_R_m2c", lambda values: values.reshape(3, 3).T)
    assert "transposed-rotation" in run_cli("annotate", root, "--workers", 1, check=True).stdout


def test_convert_refuses_a_repeated_key_unless_its_scene_is_left_out(root, tmp_path):
    repeat_a_key(root, f"{SCENE}/scene_gt.json", "obj_id")
    with pytest.raises(bopkit.DataError, match=r"scene_gt\.json, at /0/0/obj_id: this key appears more than once"):
        bopkit.convert(root, tmp_path / "out", workers=1)
    assert not (tmp_path / "out").exists()
    assert bopkit.convert(root, tmp_path / "out", drop=SCENE, workers=1).report.ok


def test_convert_reports_what_its_output_no_longer_shows(root, tmp_path):
    edit_json(root / "models/models_info.json", lambda infos: infos["2"].update(diameter=120))
    shutil.copy(root / SCENE / "rgb/000000.png", root / SCENE / "rgb/000009.png")
    orphan, diameter = bopkit.convert(root, tmp_path / "out", workers=1).warnings
    assert "000009.png: image 9 is in no scene file; it is left out" in orphan
    assert f"diameter is 120, but {np.linalg.norm([80, 50, 30]):.5g} in obj_000002.ply" in diameter


def test_a_supplied_mask_has_its_coco_annotation_though_its_pose_is_out_of_view(root, tmp_path):
    edit_json(root / SCENE / "scene_gt.json", lambda table: table["0"][0].update(cam_t_m2c=[330, 0, 400]))
    (root / SCENE / "mask_visib").mkdir()
    drawn = np.zeros((truth.HEIGHT, truth.WIDTH), np.uint8)
    drawn[10:30, 20:45] = 255
    PIL.Image.fromarray(drawn).save(root / SCENE / "mask_visib/000000_000000.png")
    report = bopkit.convert(root, tmp_path / "out", workers=1).report
    assert "coco-count" not in {found.code for found in report.findings}
    assert read_json(tmp_path / "out" / SCENE / "scene_gt_coco.json")["annotations"][0]["bbox"] == [20, 10, 25, 20]
