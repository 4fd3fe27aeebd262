"""Meshes, symmetries and targets, in official data."""

import shutil

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import bopkit
from tests.support import edit_json, writable_copy

pytestmark = pytest.mark.slow


def found(root, *codes, **options):
    findings = bopkit.validate(root, select=codes, workers=1, **options).findings
    return [(finding.code, finding.pointer) for finding in findings]


def half_turn(axis):
    move = np.eye(4)
    move[:3, :3] = Rotation.from_rotvec(np.pi * np.eye(3)[axis]).as_matrix()
    return move.ravel().tolist()


@pytest.mark.parametrize("key", ["10", "11"])
@pytest.mark.parametrize("mistake", ["axis", "offset"])
def test_a_rough_scans_wrong_symmetry_is_found(shared, tmp_path, key, mistake):
    def change(infos):
        moves = infos[key]["symmetries_discrete"]
        moves[0] = half_turn(1) if mistake == "axis" else np.add(moves[0], 15 * np.eye(16)[3]).tolist()

    root = writable_copy(shared / "bop/lmo", tmp_path / "lmo")
    for folder in ("models", "models_eval"):
        edit_json(root / folder / "models_info.json", change)
    assert found(root, "false-symmetry") == [("false-symmetry", f"/{key}/symmetries_discrete/0")]


@pytest.mark.parametrize("change", [{"axis": [1, 0, 0]}, {"offset": [10, 0, 0]}])
def test_a_wrong_continuous_symmetry_is_found(shared, tmp_path, change):
    root = writable_copy(shared / "bop/ipd-multicam", tmp_path / "ipd")
    edit_json(root / "models/models_info.json", lambda infos: infos["14"]["symmetries_continuous"][0].update(change))
    assert found(root, "false-symmetry") == [("false-symmetry", "/14/symmetries_continuous/0")]


def test_a_mesh_copied_over_another_is_one_finding(shared, tmp_path):
    root = writable_copy(shared / "bop/lmo", tmp_path / "lmo")
    shutil.copy(root / "models/obj_000009.ply", root / "models/obj_000005.ply")
    findings = bopkit.validate(root, ignore="missing-image", workers=1).findings
    assert [(finding.code, finding.path) for finding in findings] == [("duplicate-mesh", "models/obj_000005.ply")]


def test_anothers_targets_are_wrong_only_as_a_pattern(shared, tmp_path):
    root = writable_copy(shared / "bop/lmo-all-annotations", tmp_path / "lmo")
    assert found(root, "target-count", quick=True) == []
    edit_json(root / "test_targets_bop19.json", lambda targets: targets.__delitem__(slice(None, None, 2)))
    assert [code for code, _ in found(root, "target-count", quick=True)] == ["target-count"]
