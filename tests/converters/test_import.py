"""The contract that every converter keeps, and what is particular to each imported layout."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import trimesh

import bopkit
from bopkit import schemas
from bopkit.converters import importing
from bopkit.converters.layouts.bop.capture import Subset
from bopkit.converters.registry import BUILT_IN, RIGS, read_capture
from bopkit.demo import ego
from bopkit.errors import BopkitError
from bopkit.model import Instance, Options
from tests.support import layouts, read_json, run_cli, tree_hashes
from tests.support.boxes import MESH, SHOTS
from tests.support.layouts import save
from tests.support.recordings import PlainSurvey
from tests.support.truth import HEIGHT, WIDTH, K, edit_text, gt_pose, random_poses, read_image


@pytest.fixture
def raw(tmp_path):
    return tmp_path / "raw"


def write(layout, raw, **options):
    layout(raw, {1: MESH}, K, SHOTS, **options)


def convert(raw):
    result = bopkit.convert(raw, raw.parent / "out", workers=1)
    return result, raw.parent / "out"


def assert_contract(out, has_depth=True, keeps_frame=True, sensor=""):
    """`sensor` is the suffix of the pinhole camera."""
    (scene,) = (path.parent for path in out.glob("*/*/scene_gt.json") if path.parts[-3] != "test_def")
    gt, cameras = (read_json(scene / f"scene_{kind}{sensor}.json") for kind in ("gt", "camera"))
    model = trimesh.load(out / "models/obj_000001.ply", process=False)
    shift = model.bounds[0] - MESH.bounds[0]
    assert np.abs(shift).max() < 1e-3 or not keeps_frame
    np.testing.assert_allclose(model.triangles - shift, MESH.triangles, atol=1e-3)
    assert list(gt) == ["0", "1", "2"]
    for im_id, (colour, depth, poses) in enumerate(SHOTS):
        (entry,), camera = gt[str(im_id)], cameras[str(im_id)]
        assert entry["obj_id"] == 1
        np.testing.assert_allclose(
            gt_pose(entry) @ trimesh.transformations.translation_matrix(shift), poses[1], atol=1e-3
        )
        np.testing.assert_allclose(camera["cam_K"], K.ravel())
        assert np.array_equal(read_image(scene / f"rgb/{im_id:06d}.png"), colour)
        for kind in ("mask", "mask_visib"):
            assert np.array_equal(read_image(scene / f"{kind}{sensor}/{im_id:06d}_000000.png") > 0, depth < 900)
        if has_depth:
            np.testing.assert_allclose(read_image(scene / f"depth/{im_id:06d}.png") * camera["depth_scale"], depth)


LAYOUTS = [layouts.frames, layouts.sweep, *layouts.PUBLISHED, *layouts.IMPORTED]


def convert_by_contract(raw):
    """Whatever the layout, the input stays as it is, the output is valid, and a repeat writes nothing."""
    before = tree_hashes(raw)
    result, out = convert(raw)
    assert result.report.ok and tree_hashes(raw) == before and convert(raw)[0].frames_written == 0
    return result, out


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_of_one_scene_gives_the_same_dataset(layout, raw):
    write(layout, raw)
    result, out = convert_by_contract(raw)
    has_depth, sensor = layout not in layouts.WITHOUT_DEPTH, "_undist" * (layout is layouts.egoxtreme)
    if sensor:
        bopkit.undistort(out, workers=1)
    assert_contract(out, has_depth, layout.__name__ not in RIGS, sensor)
    expected = {layouts.senseshift6d: "not the benchmark's", layouts.objectdatasettools: "registeredScene.ply"}
    expected[layouts.egoxtreme] = "light or smoke is unknown"
    assert [expected.get(layout, "none") in each for each in result.warnings] == [True] * (layout in expected)
    is_estimate = layout in (layouts.foundationpose, layouts.bundlesdf, layouts.objectdatasettools)
    assert ("estimates" in read_json(out / "dataset_info.json")["labels"]["poses"]) == is_estimate


@pytest.mark.parametrize("layout", [layouts.frames, *layouts.IMPORTED])
def test_stray_files_are_named_at_the_top_and_beside_the_frames(layout, raw):
    write(layout, raw)
    folder = min(raw.rglob("*.[pj][np]g"), key=lambda path: ("mesh" in str(path), path)).parent
    for path in (raw / "diary.md", folder / "remarks.md"):
        save(path, "")
    capture = read_capture(raw, PlainSurvey(), Options(settling_check=False), Subset(), ())
    warnings = str([capture.warnings, *(scene.warnings for take in capture.takes for scene in take())])
    assert "diary.md" in warnings and "remarks.md" in warnings


def test_stray_files_are_named_beside_a_sweep_at_the_top(raw):
    write(layouts.sweep, raw)
    (sequence,) = {path.parent for path in raw.glob("*/B[0-9]*")}
    for path in list(sequence.iterdir()):
        path.rename(raw / path.name)
    sequence.rmdir()
    save(raw / "diary.md", "")
    (warning,) = read_capture(raw, PlainSurvey(), Options(settling_check=False), Subset(), ()).warnings
    assert "left out diary.md, which" in warning


@pytest.mark.slow
def test_ego_keeps_the_contract_to_within_its_alignment(raw):
    """Its poses come from two tracks of one motion, so it has a scene of its own."""
    take = ego.SimulatedTake(0, duration_s=15)
    times_s = ego.frame_times_s(take, 3)
    ego.write_description(raw, {"swing": "train,Sports,LOW,"})
    ego.write_sequence(raw / "swing", take, times_s, {}, 1.0)
    _, out = convert_by_contract(raw)
    shift = trimesh.transformations.translation_matrix(read_json(out / "dataset_info.json")["objects"][0]["shift_mm"])
    (gt,) = map(read_json, out.glob("train/*/scene_gt.json"))
    bats = np.array([gt_pose(entry) @ shift for entries in gt.values() for entry in entries if entry["obj_id"] == 1])
    gaps = np.abs(bats - ego.cam_T_mesh(take, "Bat", times_s))
    assert gaps[:, :3, :3].max() < 0.01 and gaps[:, :3, 3].max() < 3


def test_writer_gives_the_same_dataset_too(raw):
    save(raw / "mesh.ply", MESH)
    with bopkit.Writer(raw.parent / "out", models={1: raw / "mesh.ply"}, model_unit="mm", workers=1) as writer:
        for im_id, (rgb, depth, poses) in enumerate(SHOTS):
            labels = {"obj_id": 1, "cam_R_m2c": poses[1][:3, :3], "cam_t_m2c": poses[1][:3, 3]}
            writer.add("train", 0, im_id, rgb=rgb, depth=depth, cam_K=K, **labels)
    assert_contract(raw.parent / "out")


def test_the_contract_covers_every_converter():
    assert BUILT_IN.keys() <= {"ego", *(layout.__name__ for layout in LAYOUTS)}
    assert schemas.schema("capture")["properties"]["rig"]["enum"] == RIGS


def test_the_cad_models_are_taken_with_their_symmetries(raw):
    write(layouts.tless, raw)
    save(raw / "models_reconst/obj_000001.ply", MESH.copy().apply_scale(1.1))
    turn = np.diag([1, -1, -1, 1]).ravel().tolist()
    save(raw / "models_cad/models_info.json", json.dumps({1: {"diameter": 150, "symmetries_discrete": [turn]}}))
    result, out = convert(raw)
    assert_contract(out)
    assert read_json(out / "models/models_info.json")["1"]["symmetries_discrete"] == [turn]
    assert "those of models_cad, without models_reconst" in result.warnings[0]


@pytest.mark.parametrize("layout", [layouts.bop, layouts.foundationpose])
def test_init_knows_what_needs_no_description(layout, raw):
    write(layout, raw)
    with pytest.raises(BopkitError, match="needs no such files"):
        bopkit.init(raw)


def test_an_empty_video_is_named(raw):
    write(layouts.ycb_video, raw)
    (raw / "data/0049").mkdir()
    with pytest.raises(BopkitError, match="0049: the video has no frames"):
        convert(raw)


@pytest.mark.slow
def test_the_documented_converter_installs_and_keeps_the_contract(raw, tmp_path):
    text = (Path(__file__).parents[2] / "docs/importing.md").read_text()
    module, project = re.findall(r"```\w+\n(.*?)```", text, re.DOTALL)[-2:]
    assert len(module.splitlines()) < 50
    save(tmp_path / "lab/mylab.py", module)
    save(tmp_path / "lab/pyproject.toml", project)
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", tmp_path / "site"]
    subprocess.run([*pip, tmp_path / "lab"], check=True)
    save(raw / "part.ply", MESH)
    environment = {**os.environ, "PYTHONPATH": str(tmp_path / "site")}
    assert "My lab's runs" in run_cli("convert", raw, tmp_path / "out", env=environment).stderr

    entries = [{"image": f"{n}.png", "K": K.tolist(), "pose": shot[2][1].tolist()} for n, shot in enumerate(SHOTS)]
    for entry, shot in zip(entries, SHOTS, strict=True):
        save(raw / "runs/4" / entry["image"], shot[0])
    save(raw / "runs/4/shots.json", json.dumps(entries))
    assert run_cli("convert", raw, tmp_path / "out", env=environment).returncode == 0
    assert_contract(tmp_path / "out", has_depth=False)

    save(tmp_path / "site/mylab.py", "import absent_module")
    assert "uninstall bopkit-mylab" in run_cli("convert", raw, tmp_path / "out", env=environment).stderr


def test_the_imports_of_released_plugins_keep_working():
    from bopkit.converters.formats.matrices import checked_camera, checked_pose
    from bopkit.converters.formats.meshes import read_mesh
    from bopkit.converters.importing import Settings, read_images

    for name in (checked_camera, checked_pose, read_mesh, Settings, read_images):
        assert name.__name__ in importing.__all__ and getattr(importing, name.__name__) is name


@pytest.mark.parametrize(
    ("pose", "cause"), [(np.eye(4)[:3], r"has the shape \(3, 4\)"), (np.eye(4).tolist(), "is a list")]
)
def test_an_instance_refuses_a_pose_of_another_shape(pose, cause):
    with pytest.raises(bopkit.DataError, match=f"cam_T_model of object 7 {cause}"):
        Instance(7, pose)


@pytest.mark.slow
def test_a_rig_is_converted_without_importing_the_others(raw):
    write(layouts.frames, raw)
    save(raw / "capture.toml", 'rig = "frames"\n' + (raw / "capture.toml").read_text().replace('rig = "frames"', ""))
    code = f"import sys, bopkit; bopkit.convert({str(raw)!r}, {str(raw.parent / 'out')!r}); print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert {
        name for name, (module, _) in BUILT_IN.items() if f"bopkit.converters.{module.partition(':')[0]}" in loaded
    } <= {
        "frames",
        "bop",
    }


def test_an_unknown_layout_is_told_what_was_looked_for(raw):
    save(raw / "notes.md", "")
    with pytest.raises(BopkitError, match=r"(?s)bopkit init.*SenseShift6D.*FoundationPose.*SIXD.*YCB.*PVNet.*BOP"):
        convert(raw)


def test_capture_toml_settles_units_and_objects_but_cannot_hide_estimates(raw):
    write(layouts.foundationpose, raw)
    save(raw / "cad.ply", MESH)
    config = 'labels = "Checked by eye."\nprivate_splits = ["train"]\n[objects.part]\nid = 1\nmodel = "cad.ply"\n'
    save(raw / "capture.toml", config)
    with pytest.raises(BopkitError, match=r"\[units\].*120,000 mm.*Set model"):
        convert(raw)
    save(raw / "capture.toml", config + '[units]\nmodel = "mm"')
    _, out = convert(raw)
    assert_contract(out)
    assert re.match("estimates.*Checked by eye", read_json(out / "dataset_info.json")["labels"]["poses"])
    assert read_json(out / "splits/train.json")["private_ground_truth"]


def test_annotations_are_preferred_and_paired_in_order(raw):
    write(layouts.foundationpose, raw)
    for index, (_, _, poses) in enumerate(SHOTS):
        save(raw / f"annotated_poses/pose_{index}.txt", layouts.in_metres(poses[1]))
        save(raw / f"ob_in_cam/{index:07d}.txt", np.eye(4))
    _, out = convert(raw)
    assert_contract(out)
    assert "estimates" not in read_json(out / "dataset_info.json")["labels"]["poses"]


def test_sequences_share_an_object_by_its_mesh_and_keep_their_masks(raw):
    for name in "abc":
        write(layouts.foundationpose, raw / name)
    save(raw / "b/mesh/textured_simple.obj", layouts.in_metres(MESH).apply_scale(0.99))
    half = (SHOTS[0][1] < 900) & (np.arange(WIDTH) % 2 == 0)
    save(raw / "a/masks/0000000.png", (half[..., None] * (0, 255, 0)).astype(np.uint8))
    (raw / "c/ob_in_cam/0000001.txt").unlink()
    result, out = convert(raw)
    tables = [read_json(path) for path in sorted(out.glob("train/*/scene_gt.json"))]
    assert [(table["0"][0]["obj_id"], len(table)) for table in tables] == [(1, 3), (2, 3), (1, 2)]
    assert np.array_equal(read_image(out / "train/000000/mask_visib/000000_000000.png") > 0, half)
    assert "1 frame without a pose" in result.warnings[0]


@pytest.mark.parametrize("layout", [layouts.linemod_preprocessed, layouts.ycb_video])
def test_several_objects_keep_their_poses_and_lists_give_the_splits(layout, raw):
    rng = np.random.default_rng(1)
    shots = [(*shot[:2], dict(zip((2, 1), random_poses(rng).values(), strict=True))) for shot in SHOTS]
    layout(raw, {1: MESH, 2: MESH}, K, shots)
    if layout is layouts.ycb_video:
        layout(raw, {1: MESH, 2: MESH}, K, shots, folder="data_syn")
        save(raw / "image_sets/train.txt", "0048/000001\r\n")
        save(raw / "image_sets/val.txt", "0048/000002\n")
        save(raw / "data/0048/000001-label.png", np.eye(HEIGHT, WIDTH, dtype=np.uint8) * 2)
        scene, others = "train/000048", {"val": 1, "train_synt": 3}
    else:
        save(raw / "data/01/train.txt", "0001\r\n")
        save(raw / "data/01/test.txt", "0002\n")
        scene, others = "train/000001", {"test": 1}
    result, out = convert(raw)
    assert result.samples == {"train": 1, "other": 1, **others}
    entries = read_json(out / scene / "scene_gt.json")["1"]
    assert [entry["obj_id"] for entry in entries] == [2, 1]
    np.testing.assert_allclose(list(map(gt_pose, entries)), list(shots[1][2].values()), atol=1e-6)
    if layout is layouts.ycb_video:
        assert np.array_equal(read_image(out / scene / "mask_visib/000001_000000.png") > 0, np.eye(HEIGHT, WIDTH))


POSE = "ob_in_cam/0000001.txt"
MISTAKES = [
    (layouts.foundationpose, POSE, SHOTS[1][2][1].T, "last row is not 0 0 0 1"),
    (layouts.foundationpose, POSE, np.diag([2.0, 2, 2, 1]), "not a rotation"),
    (layouts.foundationpose, POSE, np.full((4, 4), np.nan), "not finite"),
    (layouts.foundationpose, POSE, "lost", "other than numbers"),
    (layouts.foundationpose, POSE, "", "0 numbers, not 16 or 12"),
    (layouts.foundationpose, "ob_in_cam/7.txt", np.eye(4), "no image for frame 7"),
    (layouts.foundationpose, "annotated_poses/first.txt", np.eye(4), "1 poses cannot be paired"),
    (layouts.foundationpose, "cam_K.txt", K.T, "not a camera matrix"),
    (layouts.foundationpose, "textured_mesh.obj", MESH, r"\[objects\].*several meshes"),
    (layouts.foundationpose, "capture.toml", '[poses]\naxes = "opengl"', "poses: this has no effect"),
    (layouts.foundationpose, "depth/0000001.png", None, "frame 1 has no depth"),
    (layouts.pvnet, "diameter.txt", None, "Set both model and pose"),
    (layouts.pvnet, "diameter.txt", "120", "Set both model and pose"),
    (layouts.pvnet, "pose/pose1.npy", "text", "other than numbers"),
    (layouts.sixd, "test/01/info.yml", ("depth_scale", "scale"), r"\[units\]: depth is not set"),
    (layouts.sixd, "test/01/gt.yml", ("cam_t_m2c", "t"), "gt.yml, image 0: the entry is missing or malformed"),
    (layouts.sixd, "test/01/gt.yml", ("obj_id: 1", "obj_id: 3"), "object 3 has no model"),
    (layouts.sixd, "test/01/gt.yml", "0: [", "not valid YAML"),
    (layouts.ycb_video, "data/0048/000001-meta.mat", "cut", "damaged"),
    (layouts.ycb_video, "data/0048/000001-meta.mat", None, "frame 000001 lacks"),
    (layouts.ycb_video, "image_sets/classes.txt", None, r"\[objects\].*classes.txt"),
    (layouts.objectdatasettools, "thing/thing.ply", None, "has no mesh"),
    (layouts.objectdatasettools, "thing/intrinsics.json", ("depth_scale", "scale"), "depth is not set"),
    (layouts.objectdatasettools, "thing/intrinsics.json", ("96", "640"), "size that the camera is for"),
]


@pytest.mark.parametrize(("layout", "name", "content", "message"), MISTAKES, ids=[row[3] for row in MISTAKES])
def test_what_is_open_or_wrong_is_named(layout, name, content, message, raw):
    write(layout, raw)
    if content is None:
        (raw / name).unlink()
    elif isinstance(content, tuple):
        edit_text(raw / name, *content)
    else:
        save(raw / name, content)
    with pytest.raises(BopkitError, match=message):
        convert(raw)
