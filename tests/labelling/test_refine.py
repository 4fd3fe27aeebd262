import json
from dataclasses import replace

import numpy as np
import pytest
import tomli
from scipy.spatial.transform import Rotation

import bopkit
from bopkit.codecs.meshes.ply import read_ply
from bopkit.demo import unlabelled
from bopkit.demo.scenery import BRACKET, CAN, WEDGE, Prop, turned
from bopkit.geometry.poses import rigid
from bopkit.labelling.refining import placements, run
from tests.support import run_cli, tree_hashes, writable_copy
from tests.support.turntable import converted_errors, pose_error, upright, write_capture, write_config

TRUTH = upright(60, 180)


def centre(prop):
    return (prop.mesh.vertices_mm.min(axis=0) + prop.mesh.vertices_mm.max(axis=0)) / 2


def rough(truth, prop, seed):
    """10 mm and 5 degrees off, and rounded as a person would type it."""
    axis, direction = (vector / np.linalg.norm(vector) for vector in np.random.default_rng(seed).normal(size=(2, 3)))
    off = rigid(Rotation.from_rotvec(5 * axis, degrees=True).as_matrix(), centre(prop) + 10 * direction)
    return (truth @ off @ rigid(translation=-centre(prop))).round(3)


def refined(raw, prop, start):
    write_config(raw, prop, start)
    return bopkit.refine(raw, workers=1)[prop.name]


def assert_close(found, truth, prop):
    mm, degrees = pose_error(found, truth, centre(prop))
    assert mm < 1
    assert degrees < 0.3


@pytest.fixture(scope="module")
def bracket(tmp_path_factory):
    return write_capture(tmp_path_factory.mktemp("raw"), BRACKET, TRUTH)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_a_rough_pose_is_refined(bracket, seed):
    result = refined(bracket, BRACKET, rough(TRUTH, BRACKET, seed))
    assert_close(result.board_T_model, TRUTH, BRACKET)
    assert (result.moved_mm, result.turned_deg) == pytest.approx((10, 5), abs=0.3)
    assert result.residual_mm < 1.3 < result.residual_before_mm
    assert (result.views, result.warnings) == (6, [])


@pytest.mark.slow
def test_the_printed_pose_converts_a_sweep(tmp_path):
    raw = write_capture(tmp_path / "raw", BRACKET, TRUTH, "sweep")
    write_config(raw, BRACKET, rough(TRUTH, BRACKET, 7), "sweep")
    before = tree_hashes(raw)
    printed = tomli.loads(run_cli("refine", raw, "--workers", 1, check=True).stdout)
    assert tree_hashes(raw) == before
    write_config(raw, BRACKET, np.array(printed["objects"]["bracket"]["board_T_model"]), "sweep")
    bopkit.convert(raw, tmp_path / "out", workers=1)
    errors = converted_errors(tmp_path / "out", BRACKET, TRUTH)
    assert len(errors) == 6
    assert (np.array(list(errors.values())) < (1, 0.3)).all()


def test_a_scanned_object(shared, tmp_path):
    ape = Prop("ape", read_ply(shared / "bop/lmo/models/obj_000001.ply"), (170, 60, 50))
    truth = upright(100, 140, -ape.mesh.vertices_mm[:, 2].min())
    write_capture(tmp_path, ape, truth)
    for seed in range(2):
        assert_close(refined(tmp_path, ape, rough(truth, ape, seed)).board_T_model, truth, ape)


@pytest.mark.slow
def test_a_neighbour_does_not_pull(tmp_path):
    write_capture(tmp_path, BRACKET, TRUTH, clutter=(CAN, TRUTH @ turned(0, (75, 70, 0))))
    assert_close(refined(tmp_path, BRACKET, rough(TRUTH, BRACKET, 0)).board_T_model, TRUTH, BRACKET)


@pytest.mark.slow
def test_the_spin_of_a_can_stays_as_given(tmp_path):
    truth = upright(100, 140)
    spun = truth @ turned(3)
    result = refined(write_capture(tmp_path, CAN, truth), CAN, rigid(translation=(6, -7, 4)) @ spun)
    assert_close(result.board_T_model, spun, CAN)
    ((is_turn, axis),) = result.unconstrained
    assert is_turn
    assert axis == pytest.approx((0, 0, 1), abs=0.02)
    assert "turn about" in result.warnings[0]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("prop", "start", "message"),
    [
        (WEDGE, TRUTH, "poor"),
        (BRACKET, TRUTH @ turned(180, (110, 75, 0)), "poor|too far"),
        (BRACKET, TRUTH @ turned(22), "too far"),
        (BRACKET, rigid(translation=(60, 100, 40)), "nothing above the board"),
        (BRACKET, upright(100, 140, 5000), "out of view|nothing above"),
    ],
)
def test_a_bad_fit_is_an_error(bracket, prop, start, message):
    with pytest.raises(bopkit.DataError, match=message):
        refined(bracket, prop, start)


def test_a_misprinted_board_is_pointed_out(bracket):
    write_config(bracket, BRACKET, TRUTH)
    config = bracket / "capture.toml"
    config.write_text(config.read_text().replace("square_mm = 40.0", "square_mm = 40.25"))
    assert "Check square_mm" in bopkit.refine(bracket, workers=1)["bracket"].warnings[0]


@pytest.mark.slow
def test_a_model_that_is_too_small_is_pointed_out(bracket):
    small = replace(BRACKET, mesh=replace(BRACKET.mesh, vertices_mm=BRACKET.mesh.vertices_mm * np.float32(0.8)))
    assert "check its size" in refined(bracket, small, TRUTH).warnings[0]


@pytest.mark.slow
def test_only_some_views_of_a_long_capture_are_used(bracket, monkeypatch):
    monkeypatch.setattr(run, "MOST_VIEWS", 4)
    assert refined(bracket, BRACKET, TRUTH).views == 4


@pytest.mark.slow
def test_only_some_frames_of_all_sequences_are_tried(bracket, tmp_path, monkeypatch):
    monkeypatch.setattr(placements, "_MOST_TRIED", 8)
    raw = writable_copy(bracket, tmp_path / "raw")
    writable_copy(raw / "take", raw / "retake")
    result = refined(raw, BRACKET, rough(TRUTH, BRACKET, 0))
    assert result.views == 8
    assert_close(result.board_T_model, TRUTH, BRACKET)


def test_the_ego_rig_has_no_board(tmp_path):
    write_config(tmp_path, BRACKET, np.eye(4), rig="ego")
    with pytest.raises(bopkit.BopkitError, match="the ego rig takes no poses from a board"):
        bopkit.refine(tmp_path)


def test_depth_is_needed(bracket, tmp_path):
    raw = writable_copy(bracket, tmp_path / "raw")
    (raw / "take/depth").rename(tmp_path / "depth")
    with pytest.raises(bopkit.BopkitError, match="has depth"):
        refined(raw, BRACKET, TRUTH)


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    raw = tmp_path_factory.mktemp("table")
    return raw, unlabelled.write_capture(raw, unlabelled.TableTake.of(frames=12), with_camera_poses=True)


@pytest.mark.slow
def test_a_placement_in_the_world_of_a_path(table, tmp_path):
    raw, (prop, truth) = writable_copy(table[0], tmp_path / "raw"), table[1].instances[0]
    config, heading = raw / "capture.toml", f"[objects.{prop.name}]\n"
    placement = f"world_T_model = {rough(truth, prop, 0).ravel().tolist()}\n"
    config.write_text(config.read_text().replace(heading, heading + placement))
    printed = tomli.loads(run_cli("refine", raw, "--workers", 1, check=True).stdout)
    assert_close(np.reshape(printed["objects"][prop.name]["world_T_model"], (4, 4)), truth, prop)


@pytest.mark.slow
def test_the_resting_instances_of_a_sequence(table, tmp_path):
    raw, instances = writable_copy(table[0], tmp_path / "raw"), table[1].instances
    with pytest.raises(bopkit.BopkitError, match="no resting object is placed"):
        bopkit.refine(raw, workers=1)
    listed = [
        {"object": prop.name, "world_T_model": rough(truth, prop, 1).ravel().tolist()} for prop, truth in instances
    ]
    (raw / "table/instances.json").write_text(json.dumps({"format_version": 1, "instances": listed}))
    before, results = tree_hashes(raw), bopkit.refine(raw, workers=2)
    assert tree_hashes(raw) == before
    for number, (prop, truth) in enumerate(instances, 1):
        result = results[f"table/{prop.name}/{number}"]
        mm, degrees = pose_error(result.world_T_model, truth, centre(prop))
        assert mm < 1
        assert degrees < 0.5 or result.unconstrained
    first = run_cli("refine", raw, "--workers", 1, check=True).stdout.splitlines()[3]
    pasted = json.loads("{" + first.rstrip(",") + "}")["world_T_model"]
    assert pasted == pytest.approx(next(iter(results.values())).world_T_model.ravel(), abs=1e-5)
