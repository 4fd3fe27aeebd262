"""`convert --fix`: each mistake is made in closed form, on meshes that are off centre, and has to vanish."""

import shutil

import numpy as np
import PIL.Image
import pytest
import trimesh
from scipy.spatial.transform import Rotation

import bopkit
from tests.support import edit_json, read_json, truth
from tests.support.truth import BOXES, IDS, pose

pytestmark = pytest.mark.slow
SCENE, STEMS = "train/000000", tuple("01234")
FLIP, TURN = np.diag([1.0, -1, -1, 1]), pose([[1, 0, 0], [0, 0, -1], [0, 1, 0]], 0)
OFFSET = pose(Rotation.from_rotvec([2, 0, -1], degrees=True).as_matrix(), [0, 20, -5])
HALF_TURN = pose(np.diag([-1, -1, 1]), [100, 40, 0])  # about the brick's own z axis


def convert(source, out, *fixes):
    bopkit.convert(source, out, fixes=fixes, workers=1)
    return out


@pytest.fixture(scope="module")
def right(tmp_path_factory):
    folder = tmp_path_factory.mktemp("right")
    poses = truth.write_raw(folder / "raw", stems=STEMS, seed=3)["a"]
    symmetries = f"symmetries_discrete = [{HALF_TURN.ravel().tolist()}]\n"
    truth.edit_text(folder / "raw/capture.toml", "[objects.post]", f"{symmetries}[objects.post]")
    return convert(folder / "raw", folder / "out"), poses


@pytest.fixture
def raw(right, tmp_path):
    return shutil.copytree(right[0].with_name("raw"), tmp_path / "raw")


def poses_of(root):
    table = read_json(root / SCENE / "scene_gt.json")
    return {(im_id, entry["obj_id"]): truth.gt_pose(entry) for im_id, entries in table.items() for entry in entries}


def assert_repaired(out, right, im_ids=STEMS):
    expected = {key: value for key, value in poses_of(right).items() if key[0] in im_ids}
    assert poses_of(out).keys() == expected.keys()
    for key, cam_T_model in poses_of(out).items():
        assert np.allclose(cam_T_model, expected[key], atol=1e-3)
    for im_id in im_ids:
        ours, theirs = (
            sorted(info["px_count_visib"] for info in read_json(root / SCENE / "scene_gt_info.json")[im_id])
            for root in (out, right)
        )
        drawn = sorted((truth.read_image(path) > 0).sum() for path in (out / SCENE).glob(f"mask_visib/*{im_id}_*"))
        assert ours == drawn and np.allclose(ours, theirs, atol=2)


def reordered(transform, order):
    rotation = Rotation.from_quat(Rotation.from_matrix(transform[:3, :3]).as_quat()[order])
    return pose(rotation.as_matrix(), transform[:3, 3])


def transposed(transform):
    return pose(transform[:3, :3].T, transform[:3, 3])


POSE_MISTAKES = {
    "transposed": transposed,
    "opengl inverted": lambda true: np.linalg.inv(FLIP @ true),
    "translation=1000": lambda true: pose(true[:3, :3], true[:3, 3] / 1000),
    "wxyz": lambda true: reordered(true, [3, 0, 1, 2]),
    "xyzw": lambda true: reordered(true, [1, 2, 3, 0]),
    "offset=0,20,-5,2,0,-1": lambda true: np.linalg.inv(OFFSET) @ true,
}


@pytest.mark.parametrize("words", POSE_MISTAKES)
def test_a_mistake_in_a_captures_poses_is_undone(right, raw, tmp_path, words):
    rows = [(stem, name, POSE_MISTAKES[words](true)) for stem, name, true in truth.pose_rows(right[1])]
    truth.write_poses(raw / "a/poses.csv", rows)
    assert_repaired(convert(convert(raw, tmp_path / "wrong"), tmp_path / "out", *words.split()), right[0])


def test_each_fix_covers_just_its_places(right, raw, tmp_path):
    rows = [
        (stem, name, transposed(true) if (stem, name) == ("1", "post") else FLIP @ true if stem in "234" else true)
        for stem, name, true in truth.pose_rows(right[1])
    ]
    truth.write_poses(raw / "a/poses.csv", rows)
    (tmp_path / "places.txt").write_text("train/0/2-3\ntrain/0/3:\ntrain/0/4/obj_2, train/0/4/1\n")
    fixes = "transposed@train/0/1/1", f"opengl@{tmp_path / 'places.txt'}"
    assert_repaired(convert(convert(raw, tmp_path / "wrong"), tmp_path / "out", *fixes), right[0])


@pytest.mark.parametrize(("fix", "late", "kept"), [("delay=1", IDS, "0123"), ("delay=1@obj_7", ["post"], "0123")])
def test_a_delay_is_undone(right, raw, tmp_path, fix, late, kept):
    poses = right[1]
    rows = [(stem, name, poses[STEMS[int(stem) - (name in late)]][name]) for stem in STEMS for name in IDS]
    truth.write_poses(raw / "a/poses.csv", rows)
    result = bopkit.convert(convert(raw, tmp_path / "wrong"), tmp_path / "out", fixes=fix, workers=1)
    assert_repaired(tmp_path / "out", right[0], kept)
    assert any("left out 1 frame" in warning for warning in result.warnings)


def test_swapped_ids_are_undone(right, raw, tmp_path):
    other = {"brick": "post", "post": "brick"}
    truth.write_poses(
        raw / "a/poses.csv", [(stem, other[name], true) for stem, name, true in truth.pose_rows(right[1])]
    )
    assert_repaired(convert(convert(raw, tmp_path / "wrong"), tmp_path / "out", "swap=2,7"), right[0])


MESH_MISTAKES = {
    "mesh=1000": np.diag([0.001, 0.001, 0.001, 1]),
    "mesh-axes=x,-z,y": np.linalg.inv(TURN),
    "mesh-axes=x,y,-z": np.diag([1.0, 1, -1, 1]),
    "mesh-origin=5,0,-45": pose(np.eye(3), [-5, 0, 45]),
}


@pytest.mark.parametrize("symmetry_is_wrong_too", [False, True])
@pytest.mark.parametrize("word", MESH_MISTAKES)
def test_a_mesh_is_corrected_with_all_that_describes_it(right, raw, tmp_path, word, symmetry_is_wrong_too):
    mistake = MESH_MISTAKES[word]
    trimesh.creation.box(bounds=BOXES["brick"]).apply_transform(mistake).export(raw / "models/brick.ply")
    if symmetry_is_wrong_too:
        moved = mistake @ HALF_TURN @ np.linalg.inv(mistake)
        truth.edit_text(raw / "capture.toml", str(HALF_TURN.ravel().tolist()), str(moved.ravel().tolist()))
    out = convert(convert(raw, tmp_path / "wrong"), tmp_path / "out", f"{word}@2")
    assert_repaired(out, right[0])
    for folder in ("models", "models_eval"):
        mesh = trimesh.load(out / folder / "obj_000002.ply", process=False)
        assert np.allclose(mesh.bounds, [(-40, -25, -15), (40, 25, 15)], atol=1e-3) and mesh.volume > 0
    ours, expected = (read_json(root / "models/models_info.json")["2"] for root in (out, right[0]))
    assert all(np.allclose(ours[key], value, atol=1e-3) for key, value in expected.items())
    assert np.allclose(read_json(out / "dataset_info.json")["objects"][0]["shift_mm"], (-50, -20, -15), atol=1e-3)


RAY_LENGTHS = np.linalg.norm(truth.pinhole_rays(truth.K, range(truth.WIDTH), range(truth.HEIGHT)), axis=-1)
DEPTH_MISTAKES = {
    "depth=0.1": (1, lambda z: z * 10),
    "distance": (1, lambda z: z * RAY_LENGTHS),
    "z-buffer=100,3000": (1, lambda z: 65535 * (1 / 100 - 1 / z) / (1 / 100 - 1 / 3000)),
    "wrapped=250": (0.01, lambda z: z * 100 % 65536),
}


@pytest.mark.parametrize("word", DEPTH_MISTAKES)
def test_depth_is_corrected(right, raw, tmp_path, word):
    scale, stored = DEPTH_MISTAKES[word]
    truth.edit_text(raw / "capture.toml", 'depth = "mm"', f"depth = {scale}")
    for path in (raw / "a/depth").iterdir():
        PIL.Image.fromarray(np.rint(stored(truth.read_image(path).astype(float))).astype(np.uint16)).save(path)
    out = convert(convert(raw, tmp_path / "wrong"), tmp_path / "out", word)
    assert_repaired(out, right[0])
    (scale,) = {camera["depth_scale"] for camera in read_json(out / SCENE / "scene_camera.json").values()}
    for path in (out / SCENE / "depth").iterdir():
        expected = truth.read_image(right[0] / path.relative_to(out))
        assert np.abs(truth.read_image(path) * scale - expected).max() <= (4 if word == "distance" else 0.2)


def test_intrinsics_and_scaled_rotations_of_a_dataset_are_corrected(right, tmp_path):
    def scale(table, key, factors):
        for entry in (entry for value in table.values() for entry in (value if key == "cam_R_m2c" else [value])):
            entry[key] = np.multiply(entry[key], factors).tolist()

    root = shutil.copytree(right[0], tmp_path / "wrong")
    edit_json(root / SCENE / "scene_camera.json", lambda table: scale(table, "cam_K", [2] * 3 + [4] * 3 + [1] * 3))
    edit_json(root / SCENE / "scene_gt.json", lambda table: scale(table, "cam_R_m2c", [0.37, 0.5, 2] * 3))
    out = convert(root, tmp_path / "out", "intrinsics=0.5,0.25", "normalised", "centred")
    assert_repaired(out, right[0])
    assert read_json(out / "camera.json") == read_json(right[0] / "camera.json")


@pytest.mark.parametrize("is_shared", [False, True])
@pytest.mark.parametrize("words", ["opengl inverted", "translation=1000", "offset=0,20,-5,2,0,-1", "delay=-1"])
def test_extrinsics_are_corrected_if_they_share_the_mistake(right, tmp_path, words, is_shared):
    root, world_T_model = shutil.copytree(right[0], tmp_path / "wrong"), pose(TURN[:3, :3], [30, 60, 0])
    gt, cameras = (read_json(root / SCENE / f"scene_{kind}.json") for kind in ("gt", "camera"))
    true = {im_id: truth.gt_pose(entries[0]) for im_id, entries in gt.items()}
    true_extrinsics = {im_id: transform @ np.linalg.inv(world_T_model) for im_id, transform in true.items()}

    def mistaken(transforms, im_id):
        return POSE_MISTAKES[words](transforms[im_id]) if words in POSE_MISTAKES else transforms[STEMS[int(im_id) - 4]]

    for im_id in gt:
        wrong, extrinsics = mistaken(true, im_id), mistaken(true_extrinsics, im_id)
        extrinsics = extrinsics if is_shared else true_extrinsics[im_id]
        gt[im_id][0] |= {"cam_R_m2c": wrong[:3, :3].ravel().tolist(), "cam_t_m2c": wrong[:3, 3].tolist()}
        cameras[im_id] |= {"cam_R_w2c": extrinsics[:3, :3].ravel().tolist(), "cam_t_w2c": extrinsics[:3, 3].tolist()}
    edit_json(root / SCENE / "scene_gt.json", lambda table: table.update(gt))
    edit_json(root / SCENE / "scene_camera.json", lambda table: table.update(cameras))
    bopkit.convert(root, tmp_path / "out", fixes=[*words.split(), "centred"], drop="obj_7", workers=1)
    for im_id, camera in read_json(tmp_path / "out" / SCENE / "scene_camera.json").items():
        assert np.allclose(pose(np.reshape(camera["cam_R_w2c"], (3, 3)), camera["cam_t_w2c"]), true_extrinsics[im_id])


@pytest.mark.parametrize("has_depth", [False, True])
def test_another_tools_masks_are_kept_unless_they_show_the_mistake(right, raw, tmp_path, has_depth):
    if not has_depth:
        shutil.rmtree(raw / "a/depth")
    good = convert(raw, tmp_path / "good")
    truth.write_poses(raw / "a/poses.csv", [(*row[:2], transposed(row[2])) for row in truth.pose_rows(right[1])])
    wrong = convert(raw, tmp_path / "wrong")
    (wrong / SCENE / ".bopkit-labels").unlink()
    assert_repaired(convert(wrong, tmp_path / "rendered", "transposed"), good)
    for kind in ("mask", "mask_visib"):
        for path in (good / SCENE / kind).iterdir():
            drawn = truth.read_image(path)
            drawn[np.flatnonzero(drawn.any(axis=1))[:1]] = 0  # so that no renderer would give it
            PIL.Image.fromarray(drawn).save(wrong / SCENE / kind / path.name)
    out = convert(wrong, tmp_path / "supplied", "transposed")
    for path in wrong.glob(f"{SCENE}/mask*/*"):
        assert np.array_equal(truth.read_image(out / path.relative_to(wrong)), truth.read_image(path))


@pytest.mark.parametrize(
    ("fixes", "message"),
    [
        (["mesh=10@train/0"], "changes a mesh for all of its frames"),
        (["depth=10@train/0/1/0"], "changes whole frames"),
        (["swap=2,3"], "obj_3: there is no such object"),
        (["opengl@"], "names no place"),
        (["delay=9"], "leaves no frame"),
        (["translation=10", "translation=1000@train/0/1"], "meets another value"),
    ],
)
def test_a_fix_that_makes_no_sense_writes_nothing(right, tmp_path, fixes, message):
    with pytest.raises(bopkit.BopkitError, match=message):
        convert(right[0], tmp_path / "out", *fixes)
    assert not (tmp_path / "out").exists()
