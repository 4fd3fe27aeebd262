"""Symmetries are proposed where solids and real meshes are known to have them, and nowhere else."""

import json
import shutil

import numpy as np
import pytest
import trimesh
from scipy.spatial.transform import Rotation
from trimesh import creation

import bopkit
from bopkit.bop.models import cached_mesh
from bopkit.checks.symmetries import undeclared_symmetries
from bopkit.geometry.diameter import diameter
from bopkit.geometry.mesh import Appearance, Mesh
from bopkit.geometry.poses import angle_between_deg
from bopkit.geometry.symmetry import find_symmetries
from tests.support import edit_json, read_json, truth

pytestmark = pytest.mark.slow
ASKEW = truth.pose(Rotation.random(random_state=1).as_matrix(), (10, 200, -30))
HANDLE = creation.box(bounds=[[40, -4, 0], [55, 4, 35]])
# The order of each solid's rotation group, without the identity, and its continuous axes.
SOLIDS = {
    "box": (creation.box([80, 77, 20]), 3, 0),
    "rod": (creation.box([300, 8, 6]), 3, 0),
    "plate": (creation.box([80, 80, 2]), 7, 0),
    "cube": (creation.box([50, 50, 50]), 23, 0),
    "nut": (creation.cylinder(20, 10, sections=6), 11, 0),
    "cylinder": (creation.cylinder(20, 90), 1, 1),
    "cone": (creation.cone(20, 50), 0, 1),
    "mug": (trimesh.util.concatenate([creation.annulus(36, 40, 90, sections=48), HANDLE]), 0, 0),
}


def search(solid, colours=0):
    mesh = Mesh(np.array(solid.vertices, np.float32), np.array(solid.faces, np.int32))
    looks = Appearance(mesh.faces, np.zeros_like(mesh.vertices_mm) + colours)
    return find_symmetries(mesh, diameter(mesh.vertices_mm), lambda: looks)


@pytest.mark.parametrize("name", SOLIDS)
def test_a_solid_off_its_axes_has_its_rotation_group(name):
    solid, turns, axes = SOLIDS[name]
    found = search(solid := solid.copy().apply_transform(ASKEW))
    assert (len(found.discrete), len(found.axes)) == (turns, axes)
    assert all(abs(axis @ ASKEW[:3, 2]) > 0.9999 for axis in found.axes)
    for turn in found.discrete if not axes else ():
        moved = trimesh.transform_points(solid.vertices, turn)
        assert np.linalg.norm(moved[:, None] - solid.vertices, axis=2).min(axis=1).max() < 0.3


def test_a_painted_top_leaves_only_the_turn_that_keeps_it_up():
    box = creation.box([80, 40, 20])
    (turn,) = search(box, 255 * (box.vertices[:, 2:] > 0)).discrete
    assert np.allclose(turn, np.diag([-1, -1, 1, 1]), atol=1e-6)


def proposal(file):
    notes = list(undeclared_symmetries(file, {}, diameter(cached_mesh(file).vertices_mm), None))
    return json.loads("{" + notes[0].hint.partition("models_info.json: ")[2] + "}") if notes else {}


def test_real_meshes_get_what_their_authors_declared(shared):
    proposed = {
        (name, int(key)): (proposal(shared / f"bop/{name}/models/obj_{int(key):06d}.ply"), info)
        for name in ("lmo", "ipd-multicam")
        for key, info in read_json(shared / f"bop/{name}/models/models_info.json").items()
    }
    del proposed["lmo", 11]  # the glue's label is on one side, which LM's authors chose to overlook
    for ours, official in proposed.values():
        assert ours.keys() == {key for key in official if key.startswith("symmetries") and official[key]}
    ours, official = (np.reshape(info["symmetries_discrete"], (4, 4)) for info in proposed["lmo", 10])
    assert angle_between_deg(ours, official) < 3 and np.abs(ours - official)[:, 3].max() < 3
    assert len(proposal(shared / "meshes/tless/obj_000019.ply")["symmetries_discrete"]) == 1
    assert not proposal(shared / "meshes/hope-cnos/hope_000002.ply")  # its shape is symmetric, but not its texture


def test_either_entry_can_be_pasted(tmp_path):
    def findings(root):
        return bopkit.validate(root, workers=1).findings

    truth.write_raw(raw := tmp_path / "raw", stems="0", depth=False)
    creation.cylinder(15, 100).apply_translation((5, 0, 70)).export(raw / "models/post.ply")
    bopkit.convert(raw, out := tmp_path / "out", workers=1)
    notes = {found.path: found.hint for found in findings(out) if found.code == "undeclared-symmetry"}
    edited = shutil.copytree(out, tmp_path / "edited")
    for name, obj_id in truth.IDS.items():
        for_json, _, rest = notes[f"models/obj_{obj_id:06d}.ply"].partition(". Or add")
        for_toml = rest.partition("each key: ")[2].split(" and ")
        entry = json.loads("{" + for_json.partition("models_info.json: ")[2] + "}")
        edit_json(edited / "models/models_info.json", lambda infos, key=str(obj_id), new=entry: infos[key].update(new))
        truth.edit_text(raw / "capture.toml", f"[objects.{name}]", "\n".join([f"[objects.{name}]", *for_toml]))
    bopkit.convert(raw, out, workers=1)
    for root in (edited, out):
        assert not [found for found in findings(root) if "symmetry" in found.code]
    truth.edit_text(out / "models/models_info.json", '"diameter":', '"diameter": 1, "diameter":')
    assert not [found for found in findings(out) if "symmetry" in found.code]  # they are declared, if unreadably
