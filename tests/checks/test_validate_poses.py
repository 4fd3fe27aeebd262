"""Each planted mistake gives exactly its code, in real and in generated data."""

import shutil

import numpy as np
import PIL.Image
import pytest

import bopkit
from bopkit.demo.frames import write_capture
from tests.support import edit_json, fisheye_truth, mistakes, run_cli, writable_copy
from tests.support.mistakes import ALL, OF_MESHES, OF_POSES
from tests.support.truth import read_image

LMO_SCENE = "test/000002"


def as_supplied(root):
    """Without their notes, the masks are another tool's, and so they count as evidence."""
    for note in root.glob("*/*/.bopkit-labels*"):
        note.unlink()
    return root


@pytest.fixture(scope="module")
def generated(tmp_path_factory):
    folder = tmp_path_factory.mktemp("generated")
    write_capture(folder / "raw", frames=12)
    bopkit.convert(folder / "raw", folder / "out", workers=1)
    shutil.rmtree(folder / "out/.bopkit")
    return as_supplied(folder / "out")


@pytest.fixture(scope="module")
def real(shared, tmp_path_factory):
    """LM-O's one frame that has depth, with its official poses and gt_info."""
    root = writable_copy(shared / "bop/lmo", tmp_path_factory.mktemp("real") / "lmo")
    for kind in ("camera", "gt", "gt_info"):
        edit_json(
            root / LMO_SCENE / f"scene_{kind}.json", lambda table: [table.pop(key) for key in table.keys() - {"3"}]
        )
    for path in [root / "test_targets_bop19.json", *(root / LMO_SCENE / "rgb").glob("*[0-9][0-9][0-9].png")]:
        if path.stem != "000003":
            path.unlink()
    bopkit.annotate(root, workers=1)
    return as_supplied(root)


def codes_after(original, tmp_path, plant, *remove, **options):
    root = shutil.copytree(original, tmp_path / "dataset")
    for path in (path for pattern in remove for path in list(root.glob(f"*/*/{pattern}"))):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    plant(root, np.random.default_rng(15))
    findings = [found for found in bopkit.validate(root, workers=1, **options).findings if found.severity != "note"]
    return sorted(found.code for found in findings), findings


@pytest.mark.slow
@pytest.mark.parametrize("name", ALL)
@pytest.mark.parametrize("source", ["generated", "real"])
def test_a_mistake_is_one_finding_with_its_code(request, tmp_path, source, name):
    expected, plant = ALL[name]
    codes, findings = codes_after(request.getfixturevalue(source), tmp_path, plant)
    assert codes == sorted(expected), findings


@pytest.mark.slow
@pytest.mark.parametrize("name", [*OF_POSES, "origin at a corner", "ray distance", "depth_scale ten times"])
@pytest.mark.parametrize("source", ["generated", "real"])
def test_depth_alone_is_enough(request, tmp_path, source, name):
    expected, plant = ALL[name]
    codes, findings = codes_after(request.getfixturevalue(source), tmp_path, plant, "mask*", "scene_gt_*")
    assert codes == sorted(expected), findings


@pytest.mark.slow
@pytest.mark.parametrize("name", OF_POSES | OF_MESHES)
def test_lmos_official_boxes_alone_are_enough(shared, tmp_path, name):
    expected, plant = ALL[name]
    codes, findings = codes_after(writable_copy(shared / "bop/lmo", tmp_path / "lmo"), tmp_path, plant, "depth")
    assert codes == sorted(expected), findings


@pytest.mark.slow
@pytest.mark.parametrize("name", ["transposed", "opengl", "mesh in centimetres", "translation in centimetres"])
def test_masks_rendered_from_the_wrong_poses_do_not_hide_them(generated, tmp_path, name):
    expected, plant = ALL[name]
    refusals = "behind-camera,translation-units,mesh-units"
    again = mistakes.both(plant, lambda root, _: bopkit.annotate(root, overwrite=True, ignore=refusals, workers=1))
    assert codes_after(generated, tmp_path, again)[0] == sorted(expected)


@pytest.mark.slow
@pytest.mark.parametrize("remove", [(), ("mask*", "scene_gt_*"), ("depth",)])
def test_labels_one_frame_late(generated, tmp_path, remove):
    codes, findings = codes_after(generated, tmp_path, mistakes.labels_late, *remove)
    assert codes == ["frame-offset"] and "the next one" in findings[0].message


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "code"),
    [("mesh in metres", "mesh-units"), ("translation in metres", "translation-units"), ("opengl", "behind-camera")],
)
@pytest.mark.parametrize("quick", [True, False])
def test_the_numbers_alone_show_some(generated, tmp_path, name, code, quick):
    assert codes_after(generated, tmp_path, ALL[name][1], "mask*", "scene_gt_*", "depth", quick=quick)[0] == [
        "opengl-axes" if name == "opengl" and not quick else code  # which the images' edges confirm
    ]


def test_the_fix_and_the_worst_frames_are_given(generated, tmp_path):
    (moved,) = codes_after(generated, tmp_path, ALL["one mesh moved"][1])[1]
    assert np.abs(np.array(moved.hint.split("(")[1].split(")")[0].split(", "), float) - (0, -25, 30)).max() < 1
    assert moved.path.startswith("models/") and moved.count == 1 and moved.pictures
    (found,) = codes_after(generated, tmp_path / "other", mistakes.depth_scale(4))[1]
    assert found.hint.startswith("Multiply depth_scale by 0.25.") and found.hint.endswith("--fix depth=0.25")
    assert found.count == 3 and found.repair[:2] + found.repair[4:] == ("bopkit", "convert", "--fix", "depth=0.25")
    assert found.as_json()["repair"] == list(found.repair) and moved.repair[-1].startswith("mesh-origin=")


@pytest.mark.slow
def test_full_finds_the_one_bad_pose_and_an_unknown_mistake_gets_no_name(generated, tmp_path):
    def nudge(root, rng):
        edit_json(root / "train/000001/scene_gt.json", lambda gt: gt["7"][1]["cam_t_m2c"].__setitem__(1, -150))

    (found,) = codes_after(generated, tmp_path, nudge, full=True)[1]
    assert "in image 7 " in found.message and [frame.instances for frame in found.pictures] == [(1,)]
    assert (found.code, found.pointer, found.pictures[0].im_id) == ("stray-pose", "/7/1", 7)
    rng = np.random.default_rng(0)
    scattered = mistakes.poses(lambda pose: pose + np.outer([*rng.normal(0, 50, 2), 0, 0], [0, 0, 0, 1]))
    assert "poses-miss-masks" in (codes := codes_after(generated, tmp_path / "other", scattered, "depth")[0])
    assert set(codes) <= {"poses-miss-masks", "pose-jump"}


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_occlusion_and_sensor_noise_are_no_mistakes(generated, tmp_path, seed):
    rng = np.random.default_rng(seed)

    def disturb(root, _):
        for path in root.glob("*/*/depth/*.png"):
            depth = read_image(path) * rng.uniform(0.992, 1.008) + rng.normal(0, 4, (240, 320))
            left, width = rng.integers(40, 200), rng.integers(40, 120)
            depth[:, left : left + width] = depth[:, left : left + width].clip(max=rng.uniform(200, 430))
            PIL.Image.fromarray((depth.clip(0) * (rng.random(depth.shape) > 0.2)).astype(np.uint16)).save(path)
        bopkit.annotate(root, overwrite=True, workers=1)

    assert codes_after(generated, tmp_path, disturb, full=bool(seed % 2))[0] == []


@pytest.mark.slow
@pytest.mark.parametrize("source", ["generated", "real"])
def test_right_data_has_no_finding(request, source):
    run_cli("validate", request.getfixturevalue(source), "--full", "--strict", check=True)


@pytest.mark.slow
def test_egoxtremes_own_gt_info_may_leave_out_occlusion(tmp_path):
    fisheye_truth.write_published(tmp_path / "raw", [("val", 41)])
    bopkit.convert(tmp_path / "raw", root := tmp_path / "out", undistort=False, workers=1)

    def found():
        findings = bopkit.validate(root, workers=1).findings
        return [(finding.code, finding.severity) for finding in findings if "gt-info" in finding.code]

    assert found() == [("gt-info-without-occlusion", "note")]
    edit_json(root / "val/000041/scene_gt_info.json", lambda table: table["0"][0].update(px_count_visib=50))
    assert found() == [("stale-gt-info", "warning"), ("gt-info-without-occlusion", "note")]
    edit_json(root / "dataset_info.json", lambda info: info.pop("protocol"))
    assert found() == [("stale-gt-info", "warning")]


@pytest.mark.slow
def test_fisheye_poses_are_checked_too(tmp_path):
    fisheye_truth.write_published(tmp_path / "raw", [("val", 41)])
    bopkit.convert(tmp_path / "raw", tmp_path / "out", undistort=False, workers=1)
    bopkit.annotate(tmp_path / "out", overwrite=True, workers=1)
    edit_json(tmp_path / "out/models/models_info.json", lambda infos: infos["6"].pop("symmetries_discrete"))
    assert codes_after(as_supplied(tmp_path / "out"), tmp_path, ALL["opengl"][1])[0] == ["opengl-axes"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("code", "remove", "shift_mm"),
    [
        ("poses-miss-depth", ("mask*", "scene_gt_*"), (0, -90, -60)),
        ("nothing-in-view", ("mask*", "scene_gt_*"), (900, 0, 0)),
    ],
)
def test_poses_that_are_simply_wrong_get_a_warning(generated, tmp_path, code, remove, shift_mm):
    moved = mistakes.poses(lambda pose: pose + np.outer([*shift_mm, 0], [0, 0, 0, 1]))
    assert codes_after(generated, tmp_path, moved, *remove)[0] == [code]


def test_gt_info_from_other_masks_is_named(generated, tmp_path):
    def halve(root, _):
        edit_json(root / "test/000002/scene_gt_info.json", lambda table: table["4"][0].update(px_count_visib=200))

    (found,) = codes_after(generated, tmp_path, halve)[1]
    assert (found.code, found.pointer) == ("stale-gt-info", "/4/0/px_count_visib")
