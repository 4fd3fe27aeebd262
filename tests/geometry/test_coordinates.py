"""Leaving out hidden faces changes no pixel."""

import numpy as np
import pytest
import trimesh
from scipy.spatial.transform import Rotation

from bopkit.geometry.cameras import Pinhole
from bopkit.geometry.coordinates import render_xyz
from bopkit.geometry.mesh import Mesh
from bopkit.geometry.render import Rendering
from tests.support.truth import pose


@pytest.mark.slow
@pytest.mark.parametrize("distance_mm", [0, 60, 200, 900])
@pytest.mark.parametrize(("kept", "flipped"), [(1, 0), (1, 1), (0.9, 0), (0.9, 0.3)])
def test_xyz_is_the_renderings_for_open_flipped_and_near_meshes(distance_mm, kept, flipped):
    rng, ball = np.random.default_rng(distance_mm), trimesh.creation.icosphere(4, 50)
    faces = ball.faces[rng.random(len(ball.faces)) < kept]
    faces = np.where(rng.random((len(faces), 1)) < flipped, faces[:, ::-1], faces)
    vertices_mm = ball.vertices * rng.uniform(0.8, 1.1, (len(ball.vertices), 1)) + (10, 0, 5)
    mesh, camera = Mesh(vertices_mm.astype(np.float32), faces.astype(np.int32)), Pinhole(101, 78, 190, 180, 30, 44, 3)
    for rotation in Rotation.random(5, rng).as_matrix():
        cam_T_model = pose(rotation, (5, -5, distance_mm))
        (xyz, mask), drawn = render_xyz(mesh, cam_T_model, camera), Rendering(mesh, cam_T_model, camera, None)
        assert mask.sum() > 100
        np.testing.assert_array_equal(mask, drawn.mask)
        np.testing.assert_allclose(xyz, drawn.xyz, atol=2e-4)
