"""Which layout a folder is taken for, and what a refusal says."""

import json
import shutil

import numpy as np
import pytest

import bopkit
from bopkit import BopkitError
from tests.support import edit_json, layouts, read_json
from tests.support.boxes import MESH, SHOTS
from tests.support.layouts import save
from tests.support.truth import K


@pytest.fixture
def raw(tmp_path):
    return tmp_path / "raw"


@pytest.fixture
def dataset(raw):
    layouts.bop(raw, {1: MESH}, K, SHOTS)
    return raw


def convert(raw):
    return bopkit.convert(raw, raw.parent / "out", workers=1)


@pytest.mark.parametrize("folder", ["test/000001", "data/01"])
def test_stray_yml_files_leave_a_bop_dataset_as_it_is(dataset, folder):
    turn = np.diag([1, -1, -1, 1]).ravel().tolist()
    edit_json(dataset / "models/models_info.json", lambda infos: infos["1"].update(symmetries_discrete=[turn]))
    shutil.copytree(dataset / "test/000001", dataset / "test/000002")
    for name in ("gt.yml", "info.yml"):
        save(dataset / folder / name, "0: []\n")
    result = convert(dataset)
    assert result.samples == {"test": 6} and f"left out {folder}/gt.yml" in result.warnings[0]
    assert read_json(dataset.parent / "out/models/models_info.json")["1"]["symmetries_discrete"] == [turn]


@pytest.mark.parametrize(
    ("name", "path"),
    [
        ("SOLO", "solo/sequence.0/step0.frame_data.json"),
        ("GraspNet", "scenes/scene_0000/kinect/camK.npy"),
        ("NOCS", "real_test/scene_1/0000_coord.png"),
        ("BasicWriter", "camera_params_0000.json"),
        ("DexYCB", "20200709-subject-01/20200709_141754/836212060125/labels_000000.npz"),
        ("Objectron", "videos/cup/batch-1/0/geometry.pbdata"),
        ("OnePose", "train_data/0410-huiyuan-box/huiyuan-1/intrin_ba/60.txt"),
    ],
)
def test_a_layout_that_is_not_read_is_named(raw, name, path):
    save(raw / path, "")
    for command in (convert, bopkit.init):
        with pytest.raises(BopkitError, match=rf"looks like .*{name}.*bopkit\.Writer"):
            command(raw)


def test_a_layout_without_poses_points_to_label(raw):
    layouts.foundationpose(raw, {1: MESH}, K, SHOTS)
    shutil.rmtree(raw / "ob_in_cam")
    with pytest.raises(BopkitError, match=r"bopkit init .*bopkit label"):
        convert(raw)


def test_json_lines_are_named(dataset):
    path = dataset / "test/000001/scene_gt.json"
    path.write_text("\n".join(json.dumps({key: value}) for key, value in read_json(path).items()))
    with pytest.raises(BopkitError, match="JSON Lines: its 3 lines"):
        convert(dataset)


def test_names_as_object_keys_are_named(dataset):
    save(dataset / "models/models_info.json", json.dumps({"bracket": {"diameter": 150}}))
    assert "keys must be object ids" in bopkit.validate(dataset, quick=True).findings[0].message
    with pytest.raises(BopkitError, match="keys must be object ids"):
        convert(dataset)


@pytest.mark.parametrize("has_others", [False, True])
def test_an_obj_where_a_ply_is_wanted_is_named(dataset, has_others):
    path = dataset / "models/obj_000001.ply"
    path.rename(path.with_name("obj_000002.ply")) if has_others else path.unlink()
    save(path.with_suffix(".obj"), MESH)
    assert any(
        "obj_000001.obj has to be a PLY" in found.message for found in bopkit.validate(dataset, quick=True).findings
    )
    with pytest.raises(BopkitError, match=r"obj_000001\.obj has to be a PLY"):
        convert(dataset)


def test_a_folder_of_zips_points_to_pull(raw):
    for name in ("lmo_base.zip", "lmo_models.zip", "lmo_test_bop19.zip"):
        save(raw / name, "")
    for command in (bopkit.validate, lambda folder: bopkit.evaluate(folder, [])):
        with pytest.raises(BopkitError, match="bopkit pull"):
            command(raw)
