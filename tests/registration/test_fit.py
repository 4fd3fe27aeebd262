from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import bopkit
from benchmarks import click_cases
from bopkit.geometry.cameras import Pinhole
from bopkit.geometry.poses import angle_between_deg
from bopkit.model import ContinuousSymmetry, ObjectModel
from bopkit.registration.fit import fit_of
from bopkit.registration.icp import snap_to_depth
from bopkit.registration.model import PreparedModel
from bopkit.registration.resting import refine_resting, spread_views
from bopkit.registration.rgbd import RgbdImage
from tests.registration.staged import CAMERA, at, mesh_of, photograph, prepared
from tests.support import tabletop
from tests.support.truth import pose

pytestmark = pytest.mark.slow


def roughly(truth, seed, spin=1):
    rng = np.random.default_rng(seed)
    return truth @ pose(Rotation.from_rotvec(rng.normal(0, 0.04, 3) * (1, 1, spin)).as_matrix(), rng.normal(0, 4, 3))


@pytest.mark.parametrize("name", ["box", "drill", "ramp", "jug"])
def test_a_rough_pose_snaps_into_place(name):
    image = photograph((mesh_of(name), at(spin=20)), (mesh_of("can"), at(-115, 0)))
    for seed in range(5):
        snapped = snap_to_depth(prepared(name), image, roughly(at(spin=20), seed))
        assert prepared(name).distance_mm(snapped, at(spin=20)) < 3


def test_the_winding_of_faces_does_not_matter():
    mesh = mesh_of("drill")
    faces = np.where(np.arange(len(mesh.faces))[:, None] % 3 > 0, mesh.faces[:, ::-1], mesh.faces)
    model = PreparedModel.of(ObjectModel(1, "drill", replace(mesh, faces=faces)))
    assert model.distance_mm(snap_to_depth(model, photograph((mesh, at())), roughly(at(), 0)), at()) < 3


def test_the_spin_of_a_can_stays_as_given():
    snapped = snap_to_depth(prepared("can"), photograph((mesh_of("can"), at())), at(8, -6, 4, spin=33))
    assert prepared("can").distance_mm(snapped, at(spin=33)) < 2


@pytest.mark.parametrize("depth_mm", [None, np.zeros(CAMERA.shape, np.float32)])
def test_without_depth_a_pose_stays_and_is_unseen(depth_mm):
    image = RgbdImage(CAMERA, depth_mm, np.zeros((*CAMERA.shape, 3), np.uint8))
    assert snap_to_depth(prepared("box"), image, at()) == pytest.approx(at())
    assert fit_of(prepared("box"), image, at()).verdict == "unseen"
    assert refine_resting(prepared("box"), [(image, np.eye(4))], at()) is None


@pytest.mark.parametrize(
    ("others", "claimed", "verdict"),
    [
        ([], at(), "good"),
        ([at(-110, -130)], at(), "good"),
        ([at(0, -130)], at(), "unseen"),
        ([], at(25, 0), "doubtful"),
        ([], at(0, 0, -12), "doubtful"),
        ([], at(spin=30), "doubtful"),
        ([], at(200, 0), "doubtful"),
        ([], at(200, 0, -50), "unseen"),  # its top lies in the table
        ([], at(0, -225, -50), "unseen"),  # at the picture's border too
        ([], at(2000, 0), "unseen"),
        ([], pose(np.eye(3), (0, 0, -500)), "unseen"),
    ],
)
def test_a_wrong_pose_is_told_from_a_hidden_one(others, claimed, verdict):
    image = photograph((mesh_of("box"), at()), *((mesh_of("screen"), other) for other in others))
    assert fit_of(prepared("box"), image, claimed).verdict == verdict


def test_distance_allows_for_declared_symmetries():
    spin = ContinuousSymmetry(np.array([0.0, 0, 1]), np.zeros(3))
    can = PreparedModel.of(ObjectModel(1, "can", mesh_of("can"), symmetries_continuous=(spin,)))
    assert can.distance_mm(at(spin=180), at(x=10)) == pytest.approx(10, abs=0.5)
    assert prepared("can").distance_mm(at(spin=180), at()) == pytest.approx(66, abs=0.1)


def test_a_mesh_without_area_is_refused():
    flat = replace(mesh_of("box"), vertices_mm=np.zeros_like(mesh_of("box").vertices_mm))
    with pytest.raises(bopkit.DataError, match="no surface"):
        PreparedModel.of(ObjectModel(1, "dot", flat))


def test_views_are_chosen_from_all_around_and_only_where_the_object_shows():
    spins = [0] * 50 + [90, 180, 270]
    cam_T_world = np.array([at(spin=spin) for spin in spins] + [at(2000, 0, spin=45)])
    chosen = spread_views(prepared("box"), [CAMERA] * len(cam_T_world), cam_T_world, np.eye(4), 4)
    assert sorted(spins[row] for row in chosen) == [0, 90, 180, 270]


def test_resting_objects_on_a_cluttered_table():
    rng, (fx, _, cx), (_, fy, cy) = np.random.default_rng(0), *tabletop.K[:2]
    camera = Pinhole(tabletop.WIDTH, tabletop.HEIGHT, fx, fy, cx - 0.5, cy - 0.5)  # it casts through (x + 0.5, y + 0.5)
    bodies, texture, views = tabletop._lay_table(rng), tabletop._table_texture(rng), []
    for time in np.linspace(0, 1, 24):
        cam_T_world = np.linalg.inv(tabletop._world_T_cam(time, 1.0))
        colour, depth_mm, _ = tabletop.photograph(bodies, cam_T_world, texture)
        depth_mm = tabletop.measured(depth_mm, rng).round().astype(np.float32)
        views.append((RgbdImage(camera, depth_mm, colour.clip(0, 255).astype(np.uint8)), cam_T_world))
    for seed, (name, (*_, truth)) in enumerate(zip(tabletop.PLACED, bodies, strict=False)):
        model = prepared(name)
        found, freedoms = refine_resting(model, views, roughly(truth, seed, spin=name != "can"))
        assert np.linalg.norm(model.centre_in(found) - model.centre_in(truth)) < 1
        assert angle_between_deg(found, truth) < 0.5
        assert [freedom.is_turn for freedom in freedoms] == [True] * (name == "can")


def test_a_half_hidden_object_is_not_snapped_onto_what_hides_it(shared):
    (eggbox,) = (click for click in click_cases.lmo(shared, 0) if click.model.obj_id == 10)
    model = PreparedModel.of(eggbox.model)
    snapped = snap_to_depth(model, eggbox.image, eggbox.cam_T_model)
    assert model.distance_mm(snapped, eggbox.cam_T_model) < 0.15 * model.diameter_mm
