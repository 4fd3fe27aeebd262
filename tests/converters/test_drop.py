"""`convert --drop`: frames and labels leave, and everything else stays as it was."""

import shutil

import pytest

import bopkit
from bopkit.bop.places import read_places
from bopkit.demo.frames import write_capture
from tests.support import edit_json, mistakes, read_json, run_cli, tree_hashes
from tests.support.sweeps import write_sweep


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    folder = tmp_path_factory.mktemp("whole")
    write_capture(folder / "raw", frames=5)
    bopkit.convert(folder / "raw", folder / "out", workers=1)
    return folder / "out"


def first_test_scene(root):
    return next(scene for scene in mistakes.scenes(root) if scene.parent.name == "test").relative_to(root).as_posix()


@pytest.mark.slow
def test_a_frame_and_a_label_leave_and_the_rest_stays(whole, tmp_path):
    scene, out = first_test_scene(whole), tmp_path / "out"
    run_cli("convert", whole, out, "--drop", f"{scene}/1", "--drop", f"{scene}/3/0", "--workers", 1, check=True)
    assert bopkit.validate(out, full=True, workers=1).ok
    for kind in ("gt", "gt_info"):
        expected = read_json(whole / scene / f"scene_{kind}.json")
        del expected["1"], expected["3"][0]
        assert read_json(out / scene / f"scene_{kind}.json") == expected
    before, after = tree_hashes(whole / scene), tree_hashes(out / scene)
    assert after["mask_visib/000003_000000.png"] == before["mask_visib/000003_000001.png"]
    assert after["rgb/000002.png"] == before["rgb/000002.png"] and "rgb/000001.png" not in after
    dropped = read_json(whole / scene / "scene_gt.json")["3"][0]["obj_id"]
    targets = read_json(whole / "test_targets_bop19.json")
    assert read_json(out / "test_targets_bop19.json") == [
        row
        for row in targets
        if row["scene_id"] != int(scene[-6:]) or (row["im_id"] != 1 and (row["im_id"], row["obj_id"]) != (3, dropped))
    ]


@pytest.mark.slow
def test_a_file_of_places_updates_an_earlier_output(whole, tmp_path):
    scene, out, file = first_test_scene(whole), tmp_path / "out", tmp_path / "drop.txt"
    file.write_text(f'\ufeff# blurred\r\n"{scene.upper()}/1-2";\r\n\r\n{scene}/obj_1  # moved\r\n', "utf-8")
    result = bopkit.convert(whole, out, drop=file, workers=1)
    table = read_json(out / scene / "scene_gt.json")
    assert list(table) == ["0", "3", "4"] and all(gt["obj_id"] != 1 for gts in table.values() for gt in gts)
    assert result.report.ok and any("exclude.txt" in warning for warning in result.warnings)
    assert bopkit.convert(whole, out, drop=f"{scene}/0-99", workers=1).report.ok and not (out / scene).exists()


@pytest.mark.parametrize(
    ("place", "message"),
    [
        ("tset/0/1", "no such split"),
        ("drop.txt", "no such split or file"),
        ("test/99/1", "no such scene"),
        ("{}/99", "no such image"),
        ("{}/1/99", "no such label"),
        ("{}/1:left", "no such camera"),
        ("obj_99", "no such object"),
        ("{}/3-1", "runs backwards"),
        ("{}/1,2", "'2' is not a place"),
        ("", "names no place"),
        ("train,test", "no frame is left"),
    ],
)
def test_an_unknown_place_writes_nothing(whole, tmp_path, place, message):
    with pytest.raises(bopkit.BopkitError, match=message):
        bopkit.convert(whole, tmp_path / "out", drop=[place.format(first_test_scene(whole))])
    assert not (tmp_path / "out").exists()


def test_a_capture_is_pointed_to_its_own_list(whole, tmp_path):
    with pytest.raises(bopkit.BopkitError, match=r"this is a capture.*exclude\.txt"):
        bopkit.convert(whole.with_name("raw"), tmp_path / "out", drop="test/0/1")


@pytest.mark.parametrize("text", ["val", "obj_3", "val/000002/obj_3:", "val/000000/0/0:cam1", "val/000002/0-7/obj_1"])
def test_a_place_is_written_as_it_is_read(text):
    assert list(map(str, read_places(text))) == [text]


@pytest.mark.slow
def test_cameras_go_together_unless_one_is_named(whole, tmp_path):
    root, scene, out = shutil.copytree(whole, tmp_path / "data"), first_test_scene(whole), tmp_path / "out"
    shutil.copytree(root / scene / "rgb", root / scene / "rgb_side")
    for kind in ("camera", "gt"):
        shutil.copy(root / scene / f"scene_{kind}.json", root / scene / f"scene_{kind}_side.json")
    edit_json(root / scene / "scene_gt_side.json", lambda table: table["4"].reverse())
    with pytest.raises(bopkit.BopkitError, match="ambiguous"):
        bopkit.convert(root, out, drop=f"{scene}/4/0")
    drop = [f"{scene}/{place}" for place in ("0", "1:side", "2/1", "4/0:side")]
    assert bopkit.convert(root, out, drop=drop, splits="test", workers=1).report.ok
    count = len(read_json(root / scene / "scene_gt.json")["0"])
    front, side = (read_json(out / scene / f"scene_gt{suffix}.json") for suffix in ("", "_side"))
    assert {key: count - len(gts) for key, gts in front.items()} == {"1": 0, "2": 1, "3": 0, "4": 0}
    assert {key: count - len(gts) for key, gts in side.items()} == {"2": 1, "3": 0, "4": 1}


@pytest.mark.slow
def test_a_pose_leaves_every_scene_of_a_sweep(tmp_path):
    grid, sweep, out = ((9,), (16,), (0, 1), (16,)), tmp_path / "sweep", tmp_path / "out"
    write_sweep(tmp_path / "raw", {"train": grid, "test": grid}, config="")
    bopkit.convert(tmp_path / "raw", sweep, settling_check=False, workers=1)
    scene = first_test_scene(sweep)
    first, *others = read_json(sweep / scene / "scene_gt.json")
    result = bopkit.convert(sweep, out, splits="test", drop=f"{scene}/{first}", workers=1)
    assert result.report.ok and any("is a sweep" in warning for warning in result.warnings)
    assert len(mistakes.scenes(out)) == len(list((sweep / "test").iterdir())) > 1
    assert all(list(read_json(folder / "scene_gt.json")) == others for folder in mistakes.scenes(out))
    assert read_json(out / "splits/test.json")["grid"] == read_json(sweep / "splits/test.json")["grid"]
