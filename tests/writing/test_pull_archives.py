"""Pulling official datasets: which archives are taken, where their files go, and the second use."""

import json
import os
import shutil
import subprocess
import sys

import pytest

import bopkit
from bopkit.writing.pull.archives import catalogue, plan
from tests.support import output_files, read_json, run_cli, tree_times
from tests.support.archives import contents, write_split_zip, write_zip
from tests.support.estimates import write_results
from tests.support.truth import gt_pose

LMO = "hf://datasets/bop-benchmark/lmo"
SCENE = "test/000002/"
CAMERA = json.dumps({"0": {"cam_K": [500, 0, 320, 0, 500, 240, 0, 0, 1]}}).encode()


def scenes(top, *scene_ids, picture=b"picture"):
    files = {"scene_camera.json": CAMERA, "rgb/000000.png": picture}
    return {f"{top}{scene_id:06d}/{name}": data for scene_id in scene_ids for name, data in files.items()}


def write_repo(folder, name, **parts):
    parts = {"base": {f"{name}/dataset_info.md": b"about"}, "models": {"models/models_info.json": b"{}"}} | parts
    for part, files in parts.items():
        write_zip(folder / f"{name}_{part}.zip", files)
    return folder


def pull(source, out, *splits):
    return bopkit.pull(source, out, splits=splits, workers=1)


def scene_folders(out):
    return sorted(path.parent.relative_to(out).as_posix() for path in out.glob("*/*/scene_camera.json"))


def fetched(hub):
    return {request.path.rpartition("/")[2] for request in hub.requests if "/resolve/" in request.path}


@pytest.fixture
def unchecked(monkeypatch):
    """These datasets have no real images, so the time for validating them is saved."""
    monkeypatch.setattr("bopkit.checks.run.validate", lambda path, **options: None)


@pytest.fixture(scope="module")
def lmo(shared, tmp_path_factory):
    """LM-O's real files, and archives of them. The challenge's has the one image whose depth is at hand."""
    folder, files = tmp_path_factory.mktemp("lmo"), contents(shared / "bop/lmo")
    targets = [target for target in json.loads(files["test_targets_bop19.json"]) if target["im_id"] == 3]
    files["test_targets_bop19.json"] = json.dumps(targets).encode()
    whole = {name: data for name, data in files.items() if name.startswith(SCENE)}
    challenge = {name: data for name, data in whole.items() if name.endswith("000003.png")}
    challenge |= {n: json.dumps({"3": json.loads(data)["3"]}).encode() for n, data in whole.items() if ".json" in n}
    base = {name: data for name, data in files.items() if "/" not in name}
    models = {name: data for name, data in files.items() if name.startswith("models")}
    write_repo(folder, "lmo", base={f"lmo/{n}": data for n, data in base.items()}, models=models, test_bop19=challenge)
    write_split_zip(folder / "lmo_test_all.zip", whole, 1 << 20)
    return folder, base | models, challenge, whole


def theirs(out):
    return {name: data for name, data in contents(out).items() if name != "dataset_info.json"}


@pytest.mark.slow
def test_one_command_gives_lmo_checked_and_ready_to_score(hub, lmo, tmp_path):
    folder, others, challenge, whole = lmo
    commit, out = hub.put_folder("bop-benchmark/lmo", folder), tmp_path / "any name"
    shown = run_cli("pull", LMO, out, check=True).stdout
    assert theirs(out) == others | challenge
    assert fetched(hub) == {"lmo_base.zip", "lmo_models.zip", "lmo_test_bop19.zip"}
    assert all(text in shown for text in (commit, "test: 1 sample", "--split adds more: test_all (5 MB)", "Checked:"))
    assert read_json(out / "dataset_info.json") == {"name": "lmo", "official": "lmo"}
    rows = [(2, 3, entry["obj_id"], 1, gt_pose(entry)) for entry in read_json(out / SCENE / "scene_gt.json")["3"]]
    scores = bopkit.evaluate(out, write_results(tmp_path / "r.csv", rows), workers=1)
    assert (scores["overall"]["ar"], scores["settings"]["dataset"]) == (1, "lmo")

    summary = bopkit.pull(LMO, out, splits="test_all", workers=2)
    assert theirs(out) == others | whole
    assert (summary.samples, summary.parts, summary.other_parts) == ({"test": 10}, ["base", "models", "test_all"], {})
    assert "missing-image" in {finding.code for finding in summary.report.findings}  # nine of the depth images
    times = tree_times(out)
    assert pull(LMO, out).written == 0 and tree_times(out) == times  # the whole split stays


READ_WITH_TOOLKIT = """
import sys
from bop_toolkit_lib import dataset_params, inout
split = dataset_params.get_split_params(sys.argv[1], "lmo", "test")
models = dataset_params.get_model_params(sys.argv[1], "lmo", "eval")
poses = inout.load_scene_gt(split["scene_gt_tpath"].format(scene_id=2))[3]
vertices = inout.load_ply(models["model_tpath"].format(obj_id=poses[0]["obj_id"]))["pts"]
print(len(poses), inout.load_depth(split["depth_tpath"].format(scene_id=2, im_id=3)).shape, vertices.shape[1])
"""


@pytest.mark.slow
@pytest.mark.skipif("BOP_TOOLKIT" not in os.environ, reason="BOP_TOOLKIT does not name a bop_toolkit checkout")
def test_bop_toolkit_finds_everything_in_its_place(lmo, tmp_path, unchecked):
    pull(lmo[0], tmp_path / "lmo")
    command = [os.environ.get("BOP_TOOLKIT_PYTHON", sys.executable), "-c", READ_WITH_TOOLKIT, tmp_path]
    shown = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": os.environ["BOP_TOOLKIT"]}, text=True)
    assert shown.splitlines()[-1] == "8 (480, 640) 3"


@pytest.mark.slow
def test_lmo_takes_its_pbr_images_from_lm(hub, lmo, tmp_path):
    folder, _, challenge, _ = lmo
    pbr = {name.replace(SCENE, "train_pbr/000000/"): data for name, data in challenge.items()}
    gt = "train_pbr/000000/scene_gt.json"
    pbr[gt] = pbr[gt].replace(b'"obj_id": 5', b'"obj_id": 2')  # one of LM's further objects
    hub.put_folder("bop-benchmark/lm", write_repo(tmp_path / "lm", "lm", train_pbr=pbr))
    hub.put_folder("bop-benchmark/lmo", folder)
    summary = pull(LMO, tmp_path / "out", "train_pbr")
    assert contents(tmp_path / "out/train_pbr", "train_pbr/") == pbr and not (tmp_path / "out/test").exists()
    assert "unknown-object" in summary.report.left_out and "LM's" in summary.warnings[0]
    assert "lm_models.zip" not in fetched(hub)


TLESS = ("test_primesense_bop19", "test_primesense_all", "train_pbr", "train_primesense", "train_render_reconst")
HB = ("val_kinect", "val_primesense", "test_kinect_all", "test_primesense_all", "test_primesense_bop19")
HOPE = ("val_realsense", "test_realsense", "test_vicon", "test_bop24", "onboarding_static", "onboarding_dynamic")


@pytest.mark.parametrize(
    ("name", "offered", "asked", "taken"),
    [
        ("tless", TLESS, "", "test_primesense_bop19"),
        ("tless", TLESS, "test_primesense Train-PBR", "test_primesense_bop19 train_pbr"),
        ("tless", TLESS, "test test_primesense_all", "test_primesense_all"),
        ("tless", TLESS, "train_render", "train_render_reconst"),
        ("tless", TLESS, "models", ""),
        ("hb", HB, "val", "val_primesense"),
        ("hb", HB, "test_kinect", "test_kinect_all"),
        ("lm", ("train", "train_pbr"), "train", "train"),
        ("hope", HOPE, "test val", "test_bop24 val_realsense"),
        ("hope", HOPE, "test_vicon onboarding_static", "onboarding_static test_vicon"),
        ("handal", ("test", "test_bop24"), "", "test_bop24"),
        ("handal", ("test", "test_bop24", "static_onboarding"), "test_all onboarding", "static_onboarding test"),
        ("ipd", ("test_all", "train_pbr", "train_pbr_patch"), "train_pbr", "train_pbr train_pbr_patch"),
        ("xyzibd", ("test_all", "val"), "", "test_all"),
    ],
)
def test_only_the_splits_asked_for_are_fetched(hub, tmp_path, unchecked, name, offered, asked, taken):
    hub.put_folder(f"bop-benchmark/{name}", write_repo(tmp_path / "in", name, **dict.fromkeys(offered, scenes("", 1))))
    pull(f"hf://datasets/bop-benchmark/{name}", tmp_path / "out", *asked.split())
    assert fetched(hub) == {f"{name}_{part}.zip" for part in ("base", "models", *taken.split())}


@pytest.mark.parametrize(
    ("splits", "message"),
    [
        ((), r"test split takes 0 MB, so nothing is downloaded unasked.*train_pbr \(0 MB\)"),
        (("train",), "may mean train_pbr, train_primesense"),
        (("tset",), "there is no split 'tset'. Choose with --split: models"),
    ],
)
def test_no_large_or_unclear_download_starts(hub, tmp_path, monkeypatch, splits, message):
    monkeypatch.setattr(catalogue, "MOST_UNASKED_BYTES", 100)
    hub.put_folder("bop-benchmark/tless", write_repo(tmp_path / "in", "tless", **dict.fromkeys(TLESS, scenes("", 1))))
    with pytest.raises(bopkit.BopkitError, match=message):
        pull("hf://datasets/bop-benchmark/tless", tmp_path / "out", *splits)
    assert not fetched(hub) and not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("archive", "member", "place"),
    [
        ("lm_base", "lm/camera.json", "camera.json"),
        ("hope_base", "any/thing/camera.json", "camera.json"),
        ("lm_base", "camera.json", "camera.json"),
        ("tless_models", "models_cad/obj_000001.ply", "models_cad/obj_000001.ply"),
        ("xyzibd_models", "xyzibd_models/models_eval/obj_000001.ply", "models_eval/obj_000001.ply"),
        ("hot3d_models", "hot3d_models/obj_000001.ply", "models/obj_000001.ply"),
        ("tless_test_primesense_bop19", "test_primesense/000001/rgb/1.png", "test_primesense/000001/rgb/1.png"),
        ("xyzibd_val", "xyzibd_val/val/000010/gray_xyz/1.png", "val/000010/gray_xyz/1.png"),
        ("xyzibd_val", "xyzibd_val/000010/gray_xyz/1.png", "val/000010/gray_xyz/1.png"),
        ("hope_val_realsense", "val/000001/rgb/1.png", "val/000001/rgb/1.png"),
        ("hope_test_vicon", "test_vicon/000041/rgb/1.png", "test/000041/rgb/1.png"),
        ("hope_onboarding_static", "obj_000001_up/rgb/1.jpg", "onboarding_static/obj_000001_up/rgb/1.jpg"),
        ("ycbv_test_bop19", "./test_bop19/test/000048/rgb/1.png", "test/000048/rgb/1.png"),
        ("ycbv_test_all", "test\\000048\\rgb\\1.png", "test/000048/rgb/1.png"),
        ("ipd_val", "ipd_val/camera_cam1.json", "camera_cam1.json"),
    ],
)
def test_files_go_where_the_toolkit_reads_them(tmp_path, unchecked, archive, member, place):
    write_zip(tmp_path / f"{archive}.zip", {member: b"data", "__MACOSX/._x": b"", ".bopkit/owner": b"", "top/": b""})
    pull(tmp_path, tmp_path / "out")
    assert theirs(tmp_path / "out") == {place: b"data"}


def test_a_patch_overlays_its_split_and_two_archives_share_a_folder(tmp_path, unchecked):
    patch = {"train_pbr_patch/000001/rgb/000000.png": b"mended"}
    folder = write_repo(tmp_path / "ipd", "ipd", train_pbr=scenes("train_pbr/", 0, 1))
    pull(folder, tmp_path / "out")
    pull(write_repo(folder, "ipd", train_pbr_patch=patch), tmp_path / "out")
    assert [path.read_bytes() for path in sorted((tmp_path / "out").rglob("*.png"))] == [b"picture", b"mended"]
    parts = {"test_realsense": scenes("test/", 1), "test_vicon": scenes("test/", 41), "test_bop24": scenes("test/", 1)}
    pull(write_repo(tmp_path / "hope", "hope", **parts), tmp_path / "hopev2")
    assert scene_folders(tmp_path / "hopev2") == ["test/000001", "test/000041"]


def test_a_folder_of_several_datasets_gives_the_one_that_the_output_is_named_after(tmp_path, unchecked):
    write_repo(tmp_path, "lm", train_pbr=scenes("train_pbr/", 0), test_all=scenes("test/", 1))
    write_repo(tmp_path, "lmo", test_all=scenes("test/", 2))
    with pytest.raises(bopkit.BopkitError, match="several datasets: lm, lmo"):
        pull(tmp_path, tmp_path / "out")
    assert "not used: lm_base.zip, lm_models.zip, lm_test_all.zip" in pull(tmp_path, tmp_path / "lmo").warnings
    assert scene_folders(tmp_path / "lmo") == ["test/000002", "train_pbr/000000"]
    with pytest.raises(bopkit.BopkitError, match="written from another input"):
        pull(write_repo(tmp_path / "other", "tudl"), tmp_path / "lmo")


def test_a_second_pull_adds_a_split_and_undoes_no_edit(tmp_path, unchecked):
    folder, out = write_repo(tmp_path / "in", "tudl", test_all=scenes("test/", 1, 2)), tmp_path / "out"
    pull(folder, out)
    edited, deleted = out / "test/000001/rgb/000000.png", out / "test/000002/rgb/000000.png"
    edited.write_bytes(b"mine")
    (out / "test/000001/notes.txt").write_text("mine")
    deleted.unlink()
    assert "kept 1 edited file" in pull(folder, out).warnings[0] and deleted.read_bytes() == b"picture"

    shutil.rmtree(folder)  # users delete what is unpacked, to make room for the next download
    write_zip(folder / "tudl_train_real.zip", scenes("train_real/", 1))
    assert pull(folder, out).parts == ["base", "models", "test_all", "train_real"]
    assert scene_folders(out) == ["test/000001", "test/000002", "train_real/000001"] and (out / "models").exists()

    write_zip(folder / "tudl_test_all.zip", scenes("test/", 1, 2, picture=b"newer"))
    with pytest.raises(bopkit.BopkitError, match="would undo the edits"):
        pull(folder, out)
    assert edited.read_bytes() == (out / "test/000001/notes.txt").read_bytes() == b"mine"


def test_everything_is_of_one_revision(hub, tmp_path, unchecked):
    repo, out = "bop-benchmark/ycbv", tmp_path / "out"
    folder = write_repo(tmp_path / "in", "ycbv", test_bop19=scenes("test/", 48))
    write_split_zip(folder / "ycbv_train_real.zip", scenes("train_real/", 0, 1), 200)
    first = hub.put_folder(repo, folder)
    write_split_zip(folder / "ycbv_train_real.zip", scenes("train_real/", 0, 1, picture=b"another"), 200)
    hub.fault("resolve/.*z01", before=lambda: hub.put_folder(repo, folder))
    assert pull(f"hf://datasets/{repo}", out, "train_real").commit == first != hub.repos[repo].history[-1]
    with pytest.raises(bopkit.BopkitError, match=f"train_real has changed.*--split train_real.*@{first}"):
        pull(f"hf://datasets/{repo}", out, "test")
    pull(f"hf://datasets/{repo}@{first}", out, "test")
    assert {path.read_bytes() for path in out.rglob("*.png")} == {b"picture"}
    before = tree_times(out)
    pull(f"hf://datasets/{repo}", out, "train_real")
    changed = {name for name, time in tree_times(out).items() if time != before[name]}
    assert changed == {f"train_real/00000{scene_id}/rgb/000000.png" for scene_id in (0, 1)}


def test_a_damaged_download_stops_and_a_repeat_fetches_only_the_rest(hub, tmp_path, monkeypatch, unchecked):
    monkeypatch.setattr(plan, "_BATCH_FILES", 4)
    files = {f"train_pbr/000000/rgb/{number:06d}.jpg": os.urandom(200_000) for number in range(12)}
    folder, out = write_repo(tmp_path / "in", "tudl", train_pbr=files, test_all=scenes("test/", 1)), tmp_path / "out"
    address = "hf://datasets/bop-benchmark/tudl"
    hub.put_folder("bop-benchmark/tudl", folder)
    hub.fault("blobs.*train_pbr", corrupt_at=2_100_000, drop_after=300_000, times=None)
    with pytest.raises(bopkit.DataError, match=r"tudl_train_pbr\.zip: '.*000010\.jpg' does not match its checksum"):
        pull(address, out, "train_pbr")
    assert not output_files(out) and not list(out.rglob("*.zip"))
    with pytest.raises(bopkit.BopkitError, match="a pull of train_pbr was interrupted"):
        pull(address, out)
    hub.faults.clear()
    hub.requests.clear()
    pull(address, out, "train_pbr")
    assert contents(out / "train_pbr", "train_pbr/") == files
    assert sum(request.bytes_sent for request in hub.requests) < 450_000  # two files, and the directories


def test_a_disk_that_is_too_small_is_found_before_anything_is_written(tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)._replace(free=2 * 10**6)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    write_repo(tmp_path / "in", "lm", train=scenes("train/", 1, picture=bytes(3 * 10**6)))
    with pytest.raises(bopkit.BopkitError, match="takes 3 MB more, and its disk has 2 MB free"):
        pull(tmp_path / "in", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_wrong_use_is_told_the_right_one(tmp_path):
    folder = write_repo(tmp_path / "in", "lm", train=scenes("train/", 1))
    with pytest.raises(bopkit.BopkitError, match=r"`bopkit pull .*` unpacks them"):
        bopkit.convert(folder, tmp_path / "out")
    with pytest.raises(bopkit.BopkitError, match="Give its folder"):
        pull(folder / "lm_train.zip", tmp_path / "out")
    with pytest.raises(bopkit.BopkitError, match="no conditions"):
        bopkit.pull(folder, tmp_path / "out", where={"light": 1})
    with pytest.raises(bopkit.BopkitError, match="new or empty folder"):
        pull(folder, folder)
