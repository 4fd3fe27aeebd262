import numpy as np
import pytest
import trimesh
from scipy.spatial.transform import Rotation

from bopkit.geometry.cameras import Fisheye
from bopkit.geometry.mesh import Mesh
from bopkit.geometry.render import render_depth, render_silhouette
from tests.support import read_json
from tests.support.fisheye_truth import PARAMS, SIZE, VALID_RADIUS, fisheye_depth, fisheye_rays
from tests.support.truth import BOXES, box_mesh, pose

BRICK = BOXES["brick"]
PLACES = {
    "far": ((-200, -200, 500), (200, 200, 900)),
    "close": ((-40, -40, 60), (40, 40, 130)),
    "at the circle's edge": ((130, 130, 90), (220, 220, 170)),
    "across the camera plane": ((-60, -60, -40), (60, 60, 60)),
}


def fisheye(size, params, valid_radius=None):
    f, cx, cy, *distortion = params
    return Fisheye(size, size, f, f, cx, cy, tuple(distortion), valid_radius)


CAMERA = fisheye(SIZE, PARAMS, VALID_RADIUS)


def test_projection_equals_projectaria_tools(shared):
    for expected in read_json(shared / "aria/expected_projectaria_tools_2.3.0.json").values():
        camera, points = fisheye(1408, expected["params_1408"]), np.array(expected["points_camera"])
        np.testing.assert_allclose(camera.project(points), expected["pixels"], rtol=0, atol=1e-6)
        assert camera.turned_clockwise() == fisheye(1408, expected["params_1408_cw90"])


@pytest.mark.slow
@pytest.mark.parametrize("subdivisions", [0, 4])
@pytest.mark.parametrize("place", PLACES)
def test_a_box_matches_ray_casting(place, subdivisions):
    rng, mesh, seen = np.random.default_rng(13), box_mesh(BRICK), 0
    for _ in range(subdivisions):
        vertices, faces = trimesh.remesh.subdivide(mesh.vertices_mm, mesh.faces)
        mesh = Mesh(vertices.astype(np.float32), faces.astype(np.int32))
    for _ in range(40):
        cam_T_model = pose(Rotation.random(None, rng).as_matrix(), rng.uniform(*PLACES[place]))
        expected = fisheye_depth(BRICK, cam_T_model)
        found = render_depth(mesh, cam_T_model, CAMERA).within(CAMERA.window)
        np.testing.assert_array_equal(found > 0, expected > 0)
        np.testing.assert_allclose(found, expected, rtol=1e-4)
        seen += expected.any()
    assert seen >= 15


def test_a_wall_that_is_two_triangles_bends_with_the_lens():
    wall = ((-4000, -4000, 0), (4000, 120, 10))
    cam_T_model = pose(np.eye(3), (0, 0, 200))
    found = render_depth(box_mesh(wall), cam_T_model, CAMERA).within(CAMERA.window) > 0
    np.testing.assert_array_equal(found, fisheye_depth(wall, cam_T_model) > 0)
    lowest_rows = SIZE - found[::-1].argmax(axis=0)
    assert lowest_rows[SIZE // 2] > lowest_rows[20] + 4


def test_what_lies_beyond_the_circle_counts_as_hidden():
    mesh, areas = box_mesh(BRICK), []
    for degrees in (45, 61, 78):
        turn = Rotation.from_rotvec(np.radians(degrees) * np.array([-1, 1, 0]) / 2**0.5).as_matrix()
        silhouette = render_silhouette(mesh, pose(turn, (0, 0, 0)) @ pose(np.eye(3), (-50, -20, 300)), CAMERA)
        areas.append((np.count_nonzero(silhouette.patch.depth_mm), silhouette.area))
    (inside, whole), (partly, across), (unseen, beyond) = areas
    assert inside == whole and 0 < partly < 0.8 * across and unseen == 0
    assert 0.5 * whole < beyond < 3 * whole  # the polynomial alone would make it hundreds of times as large


def test_a_polynomial_that_turns_back_draws_no_ghost():
    camera = fisheye(SIZE, (76.0, 88.0, 88.0, -0.3, *[0.0] * 11))
    far_aside = pose(np.eye(3), (1000, -20, 100))
    assert np.linalg.norm(camera.project(np.array([1050.0, 0, 115])) - 88) < 45
    assert not render_depth(box_mesh(BRICK), far_aside, camera).depth_mm.any()


def test_distance_along_a_ray():
    rays, inside = fisheye_rays()
    lengths = CAMERA.distance_per_depth(CAMERA.window)
    np.testing.assert_allclose(lengths[inside], np.linalg.norm(rays, axis=-1)[inside], rtol=1e-5)
