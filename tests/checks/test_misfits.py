"""Misfits are measured, named and repaired on real depth and on a ray-cast table top, with meshes off centre."""

import json

import numpy as np
import PIL.Image
import pytest
import trimesh
from scipy import ndimage
from scipy.spatial.transform import Rotation

import bopkit
from tests.support import edit_json, matrix, mistakes, read_json, run_cli, writable_copy
from tests.support.tabletop import write_tabletop
from tests.support.truth import gt_pose, pose, read_image

pytestmark = pytest.mark.slow
PLANTS = mistakes.ALL | mistakes.FURTHER | mistakes.OF_ONE_POSE | mistakes.OF_DEPTH_ENCODING
MASKS = "*/*/mask*", "*/*/scene_gt_info*"


@pytest.fixture(scope="module")
def mustard(shared, tmp_path_factory):
    matrix.write_source("mustard", shared, folder := tmp_path_factory.mktemp("mustard"))
    return folder


@pytest.fixture(scope="module")
def tabletop(tmp_path_factory):
    write_tabletop((folder := tmp_path_factory.mktemp("tabletop")) / "raw", frames=6)
    bopkit.convert(folder / "raw", folder / "centred", workers=1)
    matrix.remove(folder / "centred", ".bopkit", "*.json", "splits", "models_eval", "*/*/.bopkit*", "*/*/*coco*")
    return folder


def planted(right, folder, name=None, *removed):
    root = matrix.linked_copy(right, folder / "dataset")
    if name:
        PLANTS[name][1](root, np.random.default_rng(3))
    matrix.remove(root, *(removed or MASKS))
    return root


def faults(root, **options):
    report = bopkit.validate(root, workers=1, **{"full": True} | options)
    return [found for found in report.findings if found.severity != "note"]


@pytest.mark.parametrize(
    "name",
    [
        "transposed",
        "inverted",
        "wxyz read as xyzw",
        "mesh x1.15",
        "y up",
        "offset of 20 mm",
        "3 frames late",
        "z-buffer",
        "wrapped depth",
    ],
)
def test_a_mistake_in_a_real_capture_is_named_by_convert_and_repaired(mustard, tmp_path, name):
    matrix.write_as_capture(planted(mustard / "uncentred", tmp_path, name), tmp_path / "raw")
    report = bopkit.convert(tmp_path / "raw", tmp_path / "out", workers=1).report
    assert {found.code for found in report.findings if found.severity == "error"} == PLANTS[name][0]
    assert "a sample of 16 of 25 images" in report.verdict
    (found,) = faults(tmp_path / "out")
    assert ("To mend the capture" in found.hint) == (name not in ("mesh x1.15", "z-buffer"))
    run_cli(*found.repair[1:], "--workers", "1", check=True)
    matrix.write_as_capture(planted(mustard / "uncentred", tmp_path / "right"), tmp_path / "right/raw")
    bopkit.convert(tmp_path / "right/raw", tmp_path / "right/out", workers=1)
    errors_mm = [error.surface_mm for error in matrix.errors(tmp_path / "right/out", tmp_path / "out-fixed").values()]
    assert np.count_nonzero(np.less(errors_mm, 5)) >= 22


@pytest.mark.parametrize(
    "name",
    ["two of three meshes y up", "one mesh moved", "swapped objects", "scale in the rotation", "stretch transposed"],
)
def test_depth_names_and_repairs_what_only_some_labels_have(tabletop, tmp_path, name):
    (found,) = faults(planted(tabletop / "centred", tmp_path, name))
    assert {found.code} == PLANTS[name][0] and "capture" not in found.hint
    run_cli(*found.repair[1:], "--workers", "1", check=True)
    errors = matrix.errors(tabletop / "centred", tmp_path / "dataset-fixed")
    assert max(error.surface_mm for error in errors.values()) < 5


def test_one_object_in_metres_throughout_is_repaired_alone(tabletop, tmp_path):
    def shrink(table):
        for entry in (entry for entries in table.values() for entry in entries if entry["obj_id"] == 2):
            entry["cam_t_m2c"] = [value / 1000 for value in entry["cam_t_m2c"]]

    root = planted(tabletop / "centred", tmp_path)
    mesh = trimesh.load(path := root / "models/obj_000002.ply", process=False)
    path.unlink()
    mesh.apply_scale(0.001).export(path)
    edit_json(root / "models/models_info.json", lambda infos: infos.update({"2": {"diameter": mesh.scale}}))
    for scene in mistakes.scenes(root):
        edit_json(scene / "scene_gt.json", shrink)
    (repair,) = {found.repair for found in faults(root)}
    assert repair[4:] == ("--fix", "mesh=1000@2", "--fix", "translation=1000@obj_2")
    run_cli(*repair[1:], "--workers", "1", check=True)
    assert (
        max(error.surface_mm for error in matrix.errors(tabletop / "centred", tmp_path / "dataset-fixed").values()) < 1
    )


def test_a_sample_gives_no_command_for_a_part_of_a_scene(mustard, tmp_path):
    (found,) = faults(planted(mustard / "centred", tmp_path, "stretch transposed"), full=False)
    assert (found.code, found.repair) == ("transposed-rotation", ()) and "--full" in found.hint


@pytest.mark.parametrize("name", mistakes.OF_ONE_POSE)
def test_one_wrong_pose_is_named_by_its_image_and_blames_no_mesh(mustard, tmp_path, name):
    root = planted(mustard / "centred", tmp_path, name)
    (wrong,) = (place for place, error in matrix.errors(mustard / "centred", root).items() if error.surface_mm > 1)
    (found,) = faults(root)
    assert (found.code, found.pointer, found.repair) == ("stray-pose", f"/{wrong[1]}/0", ())
    assert found.message.startswith(f"object 1 in image {wrong[1]} ") and len(found.pictures) == 1


@pytest.mark.parametrize(
    ("removed", "code"), [(MASKS, "depth"), (["*/*/depth"], "masks"), (["*/*/depth", *MASKS], "edges")]
)
def test_poses_that_are_wrong_throughout_fail_without_a_cause(tabletop, tmp_path, removed, code):
    assert faults(planted(tabletop / "centred", tmp_path / "right", None, *removed)) == []
    found = faults(planted(tabletop / "centred", tmp_path, "every pose off by 40 mm", *removed))
    assert [(error.code, error.repair) for error in found if error.severity == "error"] == [(f"poses-miss-{code}", ())]


@pytest.mark.parametrize(
    ("kind", "flaw"),
    [
        ("depth", lambda depth: (depth + 10) * (depth > 0)),
        ("depth", lambda depth: depth * 0.99),
        ("depth", lambda depth: ndimage.maximum_filter(depth, 3) * (depth > 0)),
        ("mask_visib", lambda mask: ndimage.maximum_filter(mask, 5)),
        ("mask_visib", lambda mask: ndimage.minimum_filter(mask, 5)),
    ],
    ids=["10 mm too far", "1% too near", "thinned", "loose", "tight"],
)
def test_the_flaws_of_a_sensor_or_segmenter_are_no_error(mustard, tmp_path, kind, flaw):
    removed = MASKS if kind == "depth" else ("*/*/depth", "*/*/mask", "*/*/scene_gt_info*")
    for path in (root := planted(mustard / "centred", tmp_path, None, *removed)).glob(f"*/*/{kind}/*"):
        pixels = read_image(path)
        path.unlink()
        PIL.Image.fromarray(flaw(pixels).astype(pixels.dtype)).save(path, compress_level=1)
    report = bopkit.validate(root, workers=1)
    assert report.ok and report.poses.instances == 16 and report.poses.misfits <= 1


def test_no_mesh_is_enlarged_until_it_covers_the_visible_masks_of_wrong_poses(tabletop, tmp_path):
    root = planted(tabletop / "centred", tmp_path, "every pose off by 40 mm", "*/*/depth", "*/*/mask", MASKS[1])
    assert [(found.code, found.repair) for found in faults(root) if found.severity == "error"] == [
        ("poses-miss-masks", ())
    ]


def test_real_occluders_without_labels_convict_nothing(shared, tmp_path):
    root = writable_copy(shared / "bop/lmo", tmp_path / "lmo")
    matrix.remove(root, "*targets*", "*/*/scene_gt_info.json")
    table = read_json(path := root / "test/000002/scene_gt.json")
    for entry in table["3"]:
        path.write_text(json.dumps({key: [entry] * (key == "3") for key in table}))
        report = bopkit.validate(root, workers=1)
        assert report.poses.instances == 1 and not report.misfits[0].at_fault.any(), entry["obj_id"]


def test_the_verdict_says_what_the_poses_were_held_against(mustard, tmp_path):
    def verdict(root, **options):
        return bopkit.validate(root, workers=1, ignore="undeclared-symmetry", **options).verdict

    valid, root = "Valid: no findings.", matrix.linked_copy(mustard / "converted", tmp_path / "dataset")
    assert verdict(root, full=True) == f"{valid} In all 25 images, 25 poses fit the depth."
    assert verdict(root) == f"{valid} In a sample of 16 of 25 images, 16 poses fit the depth."
    assert verdict(root, quick=True) == f"{valid} The poses were not held against the images."
    matrix.remove(root, "*/*/depth")
    assert "fit the images' edges" in verdict(root)
    for path in root.glob("*/*/rgb/*"):
        path.unlink()
        PIL.Image.new("RGB", (640, 480)).save(path)
    # The masks fit perfectly, but bopkit rendered them, or for all that it can tell another tool did.
    assert verdict(root, full=True) == f"{valid} There is no independent evidence for the poses in all 25 images."
    matrix.remove(root, "*/*/.bopkit*")
    assert verdict(root).endswith("the masks equal the renders, and may have been made from them.")


def test_masks_from_earlier_poses_do_not_undo_a_correction_by_hand(mustard, tmp_path):
    root = planted(mustard / "centred", tmp_path, "transposed", "*/*/depth", *MASKS)
    bopkit.annotate(root, workers=1)
    PLANTS["transposed"][1](root, None)
    assert [found.code for found in faults(root)] == ["stale-labels"]


def test_depth_says_nothing_of_an_object_that_is_declared_transparent(tabletop, tmp_path):
    raw = matrix.linked_copy(tabletop / "raw", tmp_path / "raw")
    for path in raw.glob("*/depth/*.png"):
        depth, mask = read_image(path), read_image(path.parents[1] / f"masks/{path.stem}_0.png") > 0
        path.unlink()
        PIL.Image.fromarray(depth + np.uint16(70) * (mask & (depth > 0))).save(path)
    found = bopkit.convert(raw, tmp_path / "out", workers=1).report.findings
    assert [error.code for error in found] == ["poses-miss-depth"] and "`transparent`" in found[0].hint
    bopkit.shard(tmp_path / "out", tmp_path / "shards", workers=1)
    assert read_json(tmp_path / "shards/manifest.json")["validation"]["errors"] == ["poses-miss-depth"]
    config = (raw / "capture.toml").read_text().replace("id = 1\n", "id = 1\ntransparent = true\n")
    (raw / "capture.toml").unlink()
    (raw / "capture.toml").write_text(config)
    assert bopkit.convert(raw, tmp_path / "out", workers=1).report.findings == []
    assert bopkit.convert(tmp_path / "out", tmp_path / "copy", workers=1).report.findings == []


def test_the_card_has_the_check_and_the_pixels_that_accuracy_leaves_out(mustard, tmp_path):
    report = bopkit.convert(mustard / "raw", root := tmp_path / "out", workers=1).report
    scene, store, far, both = root / "train/000000", bopkit.open(root), 0, 0
    for key, (entry,) in read_json(scene / "scene_gt.json").items():
        cam_K = np.reshape(read_json(scene / "scene_camera.json")[key]["cam_K"], (3, 3))
        drawn_mm = store.render(1, gt_pose(entry)[:3, :3], entry["cam_t_m2c"], cam_K, (480, 640)).depth
        depth_mm = read_image(scene / f"depth/{int(key):06d}.png")
        differences_mm = (depth_mm - drawn_mm)[(depth_mm > 0) & (drawn_mm > 0)]
        far, both = far + np.count_nonzero(np.abs(differences_mm) > 50), both + len(differences_mm)
    bopkit.shard(root, tmp_path / "shards", workers=1)
    card = (tmp_path / "shards/README.md").read_text()
    assert far > 0 and f"| {far / both:.1%} |" in card and str(report.poses) in card

    def turn(table):
        for (entry,), rotation in zip(table.values(), Rotation.random(25, random_state=0).as_matrix(), strict=True):
            mistakes.set_pose(entry, gt_pose(entry) @ pose(rotation, (0, 0, 0)))

    edit_json(scene / "scene_gt.json", turn)
    bopkit.annotate(root, workers=1)
    assert "poses-miss-depth" in bopkit.shard(root, tmp_path / "shards", workers=1).dataset_errors
