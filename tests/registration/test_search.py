from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import trimesh
from scipy.spatial.transform import Rotation

from benchmarks import click_cases
from bopkit.errors import BopkitError
from bopkit.geometry.cameras import Pinhole
from bopkit.geometry.mesh import Mesh
from bopkit.model import ContinuousSymmetry, ObjectModel
from bopkit.registration.flips import flips
from bopkit.registration.model import PreparedModel
from bopkit.registration.rgbd import RgbdImage
from bopkit.registration.search import propose
from tests.support import tabletop
from tests.support.truth import pose

pytestmark = pytest.mark.slow

CAMERA = Pinhole(640, 480, 600.0, 600.0, 320.0, 240.0)
TILT = Rotation.from_euler("x", 135, degrees=True).as_matrix()
HALF_TURNS = tuple(np.diag([*signs, 1.0]) for signs in ((1, -1, -1), (-1, 1, -1), (-1, -1, 1)))


def _mesh(shape, colors=None):
    return Mesh(np.array(shape.vertices, np.float32), np.array(shape.faces, np.int32), colors=colors)


def _prepared(mesh, *symmetries):
    return PreparedModel.of(ObjectModel(1, "thing", mesh, *symmetries))


@cache
def _drill(scale=1.0):
    return _prepared(_mesh(trimesh.util.concatenate(tabletop.OBJECTS["drill"][0]).apply_scale(scale)))


@cache
def _brick(*size_mm):
    return _prepared(_mesh(trimesh.creation.box(size_mm)), HALF_TURNS)


def _printed(shape, seed):
    """Cover a shape with patches of colour, as a package is."""
    shape, rng = shape.subdivide_to_size(8), np.random.default_rng(seed)
    centres_mm = shape.vertices[rng.integers(len(shape.vertices), size=30)]
    nearest = np.abs(shape.vertices[:, None] - centres_mm).max(axis=2).argmin(axis=1)
    return _mesh(shape, rng.integers(20, 240, (30, 3), np.uint8)[nearest])


def _on_table(mesh, spots=((0, 0, 30),), distance_mm=700, camera=CAMERA):
    """Stand copies at each (x, y, degrees), and give the image and their poses."""
    cam_T_table, height_mm = pose(TILT, (0, 0, distance_mm)), -mesh.vertices_mm[:, 2].min()
    poses = [
        cam_T_table @ pose(Rotation.from_euler("z", degrees, degrees=True).as_matrix(), (x, y, height_mm))
        for x, y, degrees in spots
    ]
    return click_cases.photograph([mesh] * len(poses), poses, cam_T_table, camera, np.random.default_rng(0)), poses


def _pixel(camera, cam_T_model, point_mm=(0, 0, 0)):
    return camera.project((cam_T_model @ (*point_mm, 1))[:3])


def _error(model, proposal, truth):
    points = np.column_stack([model.mesh.vertices_mm, np.ones(len(model.mesh.vertices_mm))])[:2000]
    gaps = points @ (proposal.cam_T_model - truth @ model.symmetries).transpose(0, 2, 1)
    return np.linalg.norm(gaps, axis=2).max(axis=1).min() / model.diameter_mm


def _is_refused(proposals):
    return all(proposal.fit.verdict != "good" for proposal in proposals)


def test_real_objects_in_clutter(shared):
    clicks, right = list(click_cases.lmo(shared, 0)), 0
    for click in clicks:
        model = PreparedModel.of(click.model)
        right += _error(model, propose(model, click.image, click.pixel)[0], click.cam_T_model) < 0.1
    assert right >= 0.8 * len(clicks) > 5


def test_a_real_bottle_and_its_half_turn_are_both_offered(shared):
    clicks = list(click_cases.mustard(shared, 0, np.s_[::50]))
    model = PreparedModel.of(clicks[0].model)
    for click in clicks:
        first, second, third = propose(model, click.image, click.pixel)
        assert min(_error(model, proposal, click.cam_T_model) for proposal in (first, second)) < 0.1
        assert min(_error(model, proposal, first.cam_T_model) for proposal in (second, third)) > 0.1


@pytest.mark.parametrize(("scale", "distance_mm", "width"), [(0.1, 250, 1280), (5, 2500, 320), (1, 700, 1920)])
def test_sizes_of_object_and_image(scale, distance_mm, width):
    model, camera = _drill(scale), Pinhole(width, width * 3 // 4, width * 0.9, width * 0.9, width / 2, width * 3 / 8)
    image, (truth,) = _on_table(model.mesh, distance_mm=distance_mm, camera=camera)
    best = propose(model, image, _pixel(camera, truth, (0, 0, 140 * scale)))[0]
    assert _error(model, best, truth) < 0.05
    assert best.fit.verdict == "good"


@pytest.mark.parametrize("size_mm", [(120, 70, 10), (200, 12, 20), (90, 60, 40)])
def test_plain_boxes_with_their_symmetries(size_mm):
    model = _brick(*size_mm)
    image, (truth,) = _on_table(model.mesh, distance_mm=550)
    best, *others = propose(model, image, _pixel(CAMERA, truth))
    assert _error(model, best, truth) < 0.05
    assert all(_error(model, other, best.cam_T_model) > 0.1 for other in others)


def test_a_click_on_a_hole_or_just_beside_the_object():
    model = _drill()
    image, (truth,) = _on_table(model.mesh)
    x, y = _pixel(CAMERA, truth, (30, 0, 160)).astype(int)
    beside = x, np.flatnonzero(model.rendered(truth, CAMERA).within(CAMERA.window)[:, x])[0] - 4
    assert _error(model, propose(model, image, beside)[0], truth) < 0.05
    image.depth_mm[y - 14 : y + 14, x - 14 : x + 14] = 0
    assert _error(model, propose(model, replace(image, rgb=None), (x, y))[0], truth) < 0.05


def test_an_object_that_the_border_cuts():
    model = _drill()
    image, (truth,) = _on_table(model.mesh, camera=replace(CAMERA, cx=5.0))
    assert _error(model, propose(model, image, (0, _pixel(image.camera, truth, (0, 0, 140))[1]))[0], truth) < 0.05


def test_copies_that_touch():
    model = _brick(90, 60, 40)
    image, (left, right) = _on_table(model.mesh, [(-45, 0, 0), (45, 0, 0)], 550)
    best = propose(model, image, _pixel(CAMERA, right, (-30, 0, 20)), placed=[(model, left)])[0]
    assert _error(model, best, right) < 0.05
    assert best.fit.verdict == "good"
    assert _is_refused(propose(model, image, _pixel(CAMERA, left), placed=[(model, left), (model, right)]))


@pytest.mark.parametrize("shape", [trimesh.creation.box((90, 60, 40)), trimesh.creation.cylinder(34, 100)])
def test_colour_settles_what_shape_cannot(shape):
    model = _prepared(_printed(shape, 0))
    for degrees, exposure in ((20, (1, 1, 1)), (200, (0.5, 0.4, 0.3))):
        image, (truth,) = _on_table(model.mesh, [(0, 0, degrees)])
        image = replace(image, rgb=(image.rgb * exposure).astype(np.uint8))
        assert _error(model, propose(model, image, _pixel(CAMERA, truth))[0], truth) < 0.05


def test_colours_unlike_the_objects_do_no_harm():
    shape = trimesh.util.concatenate(tabletop.OBJECTS["jug"][0])
    model = _prepared(_printed(shape, 1))
    for real in (_printed(shape, 2), _mesh(shape)):
        image, (truth,) = _on_table(real)
        assert _error(model, propose(model, image, _pixel(CAMERA, truth, (0, 0, 70)))[0], truth) < 0.05


def test_clicks_on_nothing_like_the_object_are_refused():
    image, (truth,) = _on_table(_drill().mesh)
    for model in (_drill(), _brick(90, 60, 40), _brick(120, 70, 10)):
        assert _is_refused(propose(model, image, (120, 380)))
    ball = _prepared(_mesh(trimesh.creation.icosphere(2, 45)))
    assert _is_refused(propose(ball, image, _pixel(CAMERA, truth, (0, 0, 140))))


@pytest.mark.parametrize("depth_mm", [0, 1, 700, 60000])
def test_blank_depth_is_refused(depth_mm):
    assert _is_refused(propose(_drill(), RgbdImage(CAMERA, np.full(CAMERA.shape, depth_mm, np.float32)), (639, 479)))


@pytest.mark.parametrize("click_px", [(-3, 5), (5, 481), (np.nan, 5), (1, 2, 3)])
def test_a_click_must_be_in_an_image_with_depth(click_px):
    with pytest.raises(BopkitError, match="not in the image of 640x480"):
        propose(_drill(), RgbdImage(CAMERA, np.zeros(CAMERA.shape, np.float32)), click_px)
    with pytest.raises(BopkitError, match="point pairs"):
        propose(_drill(), RgbdImage(CAMERA, None), click_px)


@pytest.mark.parametrize("size_mm", [(90, 60, 40), (50, 50, 50)])
def test_flips_keep_a_box_in_place_however_it_lies_in_its_file(size_mm):
    askew = pose(Rotation.from_rotvec((0.3, 0.5, -0.4)).as_matrix(), (500, -200, 80))
    model = _prepared(_mesh(trimesh.creation.box(size_mm, askew)))
    turns = np.linalg.inv(askew) @ flips(model, np.eye(4)) @ askew
    assert len(turns) == 3
    assert all(np.abs(turns - half).max(axis=(1, 2)).min() < 0.1 for half in HALF_TURNS)


def test_flips_leave_out_declared_symmetries():
    can = _prepared(_mesh(trimesh.creation.cylinder(34, 100)), (), (ContinuousSymmetry(np.eye(3)[2], np.zeros(3)),))
    (flipped,) = flips(can, np.eye(4))
    np.testing.assert_allclose(flipped[:3, 2], (0, 0, -1), atol=0.05)
    assert flips(_brick(90, 60, 40), np.eye(4)) == []
