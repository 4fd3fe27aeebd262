import numpy as np
import pytest
import trimesh
from scipy.spatial.transform import Rotation

from bopkit.geometry import render
from bopkit.geometry.cameras import Pinhole
from bopkit.geometry.masks import Mask, large_overlaps
from bopkit.geometry.mesh import Mesh
from bopkit.geometry.render import render_depth, render_silhouette
from tests.support.truth import BOXES, HEIGHT, WIDTH, K, box_depth, box_mesh, pinhole_rays, pose

CAMERA = Pinhole(WIDTH, HEIGHT, K[0, 0], K[1, 1], K[0, 2], K[1, 2])
BRICK = BOXES["brick"]
PLACES = {
    "in view": ((-50, -50, 300), (50, 50, 600)),
    "across the border": ((100, -150, 250), (220, 150, 400)),
    "across the camera plane": ((-60, -60, -40), (60, 60, 60)),
}


@pytest.mark.parametrize("place", PLACES)
def test_box_matches_ray_casting_on_the_whole_canvas(place, monkeypatch):
    monkeypatch.setattr(render, "_STRIP_PIXELS", 5000)
    rng = np.random.default_rng(1)
    rays = pinhole_rays(K, range(-WIDTH, 2 * WIDTH), range(-HEIGHT, 2 * HEIGHT))
    seen = 0
    for _ in range(40):
        cam_T_model = pose(Rotation.random(None, rng).as_matrix(), rng.uniform(*PLACES[place]))
        canvas = box_depth(BRICK, cam_T_model, rays)
        silhouette = render_silhouette(box_mesh(BRICK), cam_T_model, CAMERA)
        np.testing.assert_allclose(
            silhouette.patch.within(CAMERA.window), canvas[HEIGHT:-HEIGHT, WIDTH:-WIDTH], rtol=1e-6
        )
        ys, xs = np.nonzero(canvas)
        assert silhouette.area == len(xs)
        if len(xs):
            seen += 1
            assert silhouette.bounds == (
                xs.min() - WIDTH,
                ys.min() - HEIGHT,
                xs.max() + 1 - WIDTH,
                ys.max() + 1 - HEIGHT,
            )
    assert seen > 15


def test_camera_inside_a_box_sees_it_everywhere():
    cam_T_model = pose(Rotation.from_rotvec([0.3, 0.2, 0.1]).as_matrix(), (0, 0, 0)) @ pose(np.eye(3), (-50, -20, -15))
    depth = render_depth(box_mesh(BRICK), cam_T_model, CAMERA).within(CAMERA.window)
    assert depth.all()
    np.testing.assert_allclose(depth, box_depth(BRICK, cam_T_model), rtol=1e-6)


def test_object_behind_the_camera_is_not_drawn():
    assert render_silhouette(box_mesh(BRICK), pose(np.eye(3), (0, 0, -400)), CAMERA).area == 0


def test_edges_through_pixel_centres_leave_no_cracks_and_add_no_pixels():
    camera = Pinhole(32, 32, 100.0, 100.0, 0.0, 0.0)
    vertices, faces = np.array([[4.5, 4.5, 0], [20.5, 4.5, 0], [20.5, 20.5, 0], [4.5, 20.5, 0]]), [[0, 1, 2], [0, 2, 3]]
    for _ in range(3):
        vertices, faces = trimesh.remesh.subdivide(vertices, np.array(faces))
    square = Mesh(vertices.astype(np.float32), faces.astype(np.int32))
    silhouette = render_silhouette(square, pose(np.eye(3), (0, 0, 100)), camera)
    assert (silhouette.area, silhouette.bounds) == (256, (4, 4, 20, 20))


def test_skew_is_honoured():
    skewed = K + np.array([[0, 9.0, 0], [0, 0, 0], [0, 0, 0]])
    camera = Pinhole(WIDTH, HEIGHT, K[0, 0], K[1, 1], K[0, 2], K[1, 2], 9.0)
    cam_T_model = pose(Rotation.from_rotvec([0.5, 0.1, 1]).as_matrix(), (0, 40, 400))
    expected = box_depth(BRICK, cam_T_model, pinhole_rays(skewed, range(WIDTH), range(HEIGHT)))
    np.testing.assert_allclose(render_depth(box_mesh(BRICK), cam_T_model, camera).within(camera.window), expected, 1e-6)


def test_large_overlaps_are_those_of_the_whole_images():
    rng, images = np.random.default_rng(0), np.zeros((150, 60, 60), bool)
    for image, (y, x) in zip(images, rng.integers(0, 55, (len(images), 2)), strict=True):
        image[y : y + 8, x : x + 8] = True
    areas, flat = images.sum(axis=(1, 2)), images.reshape(len(images), -1).astype(int)
    expected = np.argwhere(np.triu(flat @ flat.T > 0.3 * np.minimum.outer(areas, areas), 1))
    found = large_overlaps(list(map(Mask.from_pixels, images)), areas.tolist(), 0.3, None)
    assert [[first, second] for first, second, *_ in found] == expected.tolist()
