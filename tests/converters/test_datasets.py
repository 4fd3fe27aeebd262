"""BOP datasets as input: nearly-BOP folders, repairs, subsets and merges."""

import shlex
import shutil

import numpy as np
import pytest
import trimesh

import bopkit
from bopkit.demo.frames import write_capture
from tests.support import edit_json, mistakes, read_json, run_cli, tree_hashes, truth, writable_copy
from tests.support.sweeps import write_sweep

PLANTS = mistakes.OF_POSES | mistakes.OF_MESHES | mistakes.OF_DEPTH


@pytest.fixture(scope="module")
def right(tmp_path_factory):
    folder = tmp_path_factory.mktemp("right")
    write_capture(folder / "raw", frames=12)
    bopkit.convert(folder / "raw", folder / "out", workers=1)
    return folder / "out"


def all_poses(root):
    tables = (read_json(scene / "scene_gt.json") for scene in mistakes.scenes(root))
    return np.array([truth.gt_pose(entry) for table in tables for entries in table.values() for entry in entries])


def scene_hashes(root):
    return {name: value for name, value in tree_hashes(root).items() if name.count("/") > 1}


def test_a_nearly_bop_folder_is_completed(right, tmp_path):
    source = tmp_path / "blenderproc"
    shutil.copytree(right / "models", source / "models", ignore=shutil.ignore_patterns("*.json"))
    for scene in mistakes.scenes(right):
        folder = source / scene.parent.name / str(int(scene.name))
        for path in (path for kind in ("rgb", "depth") for path in (scene / kind).iterdir()):
            (folder / path.parent.name).mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, folder / path.parent.name / f"{int(path.stem)}{path.suffix}")
        for kind in ("camera", "gt"):
            shutil.copy(scene / f"scene_{kind}.json", folder)
    before = tree_hashes(source)
    assert bopkit.convert(source, tmp_path / "out", workers=1).report.ok
    ours, expected = (
        {k: v for k, v in scene_hashes(root).items() if "coco" not in k} for root in (tmp_path / "out", right)
    )
    assert ours == expected and tree_hashes(source) == before


@pytest.mark.slow
def test_official_labels_and_model_frames_are_kept(shared, tmp_path):
    source = writable_copy(shared / "bop/lmo", tmp_path / "lmo")
    shutil.rmtree(source / "test/000002/depth")
    result = bopkit.convert(source, tmp_path / "out", workers=1)
    assert result.report.ok
    for name in ("test/000002/scene_gt.json", "test/000002/scene_gt_info.json", "test_targets_bop19.json"):
        assert read_json(tmp_path / "out" / name) == read_json(source / name)
    infos = (read_json(root / "models/models_info.json")["10"] for root in (source, tmp_path / "out"))
    official, ours = infos
    assert ours["min_x"] == pytest.approx(official["min_x"], abs=1e-3)
    assert ours["symmetries_discrete"] == official["symmetries_discrete"]


def follow_the_hint(root):
    hints = {
        found.hint.partition("run: ")[2]
        for found in bopkit.validate(root, workers=1).findings
        if found.severity == "error"
    }
    (command,) = hints
    _, *words = shlex.split(command)
    run_cli(*words, "--workers", 1, check=True)
    return words, root.with_name(f"{root.name}-fixed")


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["all in metres", "one mesh in metres", "transposed", "blender camera", "depth_scale ten times"]
)
def test_the_hint_is_the_command_that_repairs(right, tmp_path, name):
    root = shutil.copytree(right, tmp_path / "my data")
    PLANTS[name][1](root, np.random.default_rng(15))
    if name == "transposed":  # as a script would have made the masks
        bopkit.annotate(root, overwrite=True, workers=1)
    _, fixed = follow_the_hint(root)
    assert bopkit.validate(fixed, workers=1).ok
    assert np.allclose(all_poses(fixed), all_poses(right), atol=1e-6)
    for folder in ("models", "models_eval"):
        for path in (right / folder).glob("*.ply"):
            ours, expected = (trimesh.load(each, process=False).bounds for each in (fixed / folder / path.name, path))
            assert np.allclose(ours, expected, atol=1e-3)
    for path in right.glob("*/*/mask_visib/*"):
        differing_columns = np.nonzero(truth.read_image(fixed / path.relative_to(right)) != truth.read_image(path))[1]
        assert len(set(differing_columns)) <= 1  # one edge lies exactly on pixel centres, where rounding decides


@pytest.mark.slow
@pytest.mark.parametrize("name", ["opengl", "transposed", "blender camera"])
def test_another_convention_in_metres_is_repaired_at_once(right, tmp_path, name):
    def to_metres(table):
        for entry in (entry for entries in table.values() for entry in entries):
            entry["cam_t_m2c"] = [value / 1000 for value in entry["cam_t_m2c"]]

    root = shutil.copytree(right, tmp_path / "data")
    PLANTS[name][1](root, np.random.default_rng(15))
    for scene in mistakes.scenes(root):
        edit_json(scene / "scene_gt.json", to_metres)
    _, fixed = follow_the_hint(root)
    assert np.allclose(all_poses(fixed), all_poses(right), atol=1e-6)


@pytest.mark.slow
def test_a_mistake_in_one_scene_is_repaired_only_there(right, tmp_path):
    root = shutil.copytree(right, tmp_path / "data")
    PLANTS["opengl"][1](root, None)
    wrong, *others = (scene.relative_to(root) for scene in mistakes.scenes(root))
    for scene in others:
        shutil.copy(right / scene / "scene_gt.json", root / scene)
    words, fixed = follow_the_hint(root)
    assert others and words[-1] == f"opengl@{wrong.as_posix()}"
    assert np.allclose(all_poses(fixed), all_poses(right))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fixes": ["mesh"]}, "cannot read --fix 'mesh'"),
        ({"fixes": ["depth=0"]}, "cannot read --fix"),
        ({"fixes": ["opengl=2"]}, "cannot read --fix"),
        ({"fixes": ["inverted@test/9"]}, "test/000009: there is no such scene"),
        ({"splits": "tset"}, "there is no split 'tset'"),
        ({"where": {"colour": "red"}}, "there is no condition 'colour'"),
        ({"stride": 0}, "the stride is 0"),
    ],
)
def test_wrong_options_write_nothing(right, tmp_path, options, message):
    with pytest.raises(bopkit.BopkitError, match=message):
        bopkit.convert(right, tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    folder, grid = tmp_path_factory.mktemp("sweep"), ((9, 39), (16, 48), (0, 1), (16, 48))
    write_sweep(folder / "raw", {"train": grid, "test": grid}, config="")
    bopkit.convert(folder / "raw", folder / "out", settling_check=False, workers=1)
    return folder / "out"


@pytest.mark.slow
def test_a_subset_of_a_sweep_is_a_sweep_with_the_same_files(sweep, tmp_path):
    out = tmp_path / "out"
    run_cli("convert", sweep, out, "--split", "test", "--where", "rgb=ae,E9G16", "--stride", 2, check=True)
    assert bopkit.validate(out, workers=1).ok and not (out / "train").exists()
    manifest, whole = (read_json(root / "splits/test.json") for root in (out, sweep))
    kept = [scene["scene_id"] for scene in whole["scenes"] if scene["conditions"]["rgb"] in ("AE", "E9G16")]
    assert [scene["scene_id"] for scene in manifest["scenes"]] == kept
    assert manifest["grid"] == whole["grid"] | {"rgb": ["AE", "E9G16"]}
    im_ids = list(read_json(sweep / f"test/{kept[0]:06d}/scene_gt.json"))[::2]
    assert list(read_json(out / f"test/{kept[0]:06d}/scene_gt.json")) == im_ids
    images = {name: value for name, value in scene_hashes(out).items() if name.endswith(".png")}
    assert images.items() <= scene_hashes(sweep).items()
    inodes = [{(root / name).stat().st_ino for name in images} for root in (out, sweep)]
    assert len(inodes[0]) == len(inodes[1]) < len(images) and not inodes[0] & inodes[1]


def boxes(folder, seed, *changes):
    raw = folder / "raw"
    poses = truth.write_raw(raw, seed=seed)
    for old, new in changes:
        truth.edit_text(raw / "capture.toml", old, new)
    bopkit.convert(raw, folder / "out", workers=1)
    return folder / "out", poses


@pytest.mark.slow
def test_merging_matches_objects_by_mesh(tmp_path):
    first, _ = boxes(tmp_path / "a", 1, ("[units]", 'private_splits = ["train"]\n[units]'))
    second, _ = boxes(tmp_path / "b", 2, ("id = 7", "id = 1"), ("id = 2", "id = 7"))
    out = tmp_path / "out"
    run_cli("merge", first, second, out, check=True)
    assert bopkit.validate(out, workers=1).ok
    assert [each["id"] for each in read_json(out / "dataset_info.json")["objects"]] == [2, 7]
    manifest = read_json(out / "splits/train.json")
    assert manifest["private_ground_truth"] and len({each["conditions"]["dataset"] for each in manifest["scenes"]}) == 2
    ours, theirs = (read_json(mistakes.scenes(root)[-1] / "scene_gt.json") for root in (out, second))
    assert ours == {key: [{**gt, "obj_id": {7: 2, 1: 7}[gt["obj_id"]]} for gt in gts] for key, gts in theirs.items()}
    assert bopkit.merge([first, second], out, workers=1).frames_written == 0


def test_a_clash_is_an_error_until_objects_may_be_renumbered(right, tmp_path):
    other, _ = boxes(tmp_path / "a", 1)
    with pytest.raises(bopkit.DataError, match=r"object 2 \(brick\) has the id of an earlier one with another mesh"):
        bopkit.merge([right, other], tmp_path / "out")
    assert bopkit.merge([right, other], tmp_path / "out", renumber_objects=True, workers=1).report.ok
    ids = {each["name"]: each["id"] for each in read_json(tmp_path / "out/dataset_info.json")["objects"]}
    assert (ids["brick"], ids["post"]) == (8, 7) and bopkit.validate(tmp_path / "out", workers=1).ok


def test_merged_licences_and_symmetries_have_to_agree(right, tmp_path):
    other = shutil.copytree(right, tmp_path / "other")
    edit_json(other / "dataset_info.json", lambda info: info.update(license="cc-by-nc-4.0", credits="Lab B"))
    assert "the licences differ" in bopkit.merge([right, other], tmp_path / "out", workers=1).warnings[0]
    info = read_json(tmp_path / "out/dataset_info.json")
    assert info["license"] is None and info["credits"].endswith("Lab B")
    turn = {"symmetries_discrete": [np.diag([1, -1, -1, 1]).ravel().tolist()]}
    edit_json(other / "models/models_info.json", lambda infos: next(iter(infos.values())).update(turn))
    with pytest.raises(bopkit.DataError, match="but other symmetries"):
        bopkit.merge([right, other], tmp_path / "out")
