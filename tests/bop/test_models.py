import json

import cv2
import numpy as np
import pytest
import trimesh
from scipy.spatial import KDTree
from scipy.spatial.distance import pdist
from scipy.spatial.transform import Rotation

from bopkit.bop.models import cached_mesh, centred, encode_model, model_info, model_paths
from bopkit.codecs.meshes.ply import encode_ply, read_ply
from bopkit.errors import DataError
from bopkit.geometry.diameter import diameter
from bopkit.geometry.mesh import Mesh
from bopkit.geometry.poses import transform_points
from bopkit.geometry.resample import resample
from bopkit.model import ContinuousSymmetry, ObjectModel
from tests.support import read_json

TILT = Rotation.from_rotvec([0.3, 0.5, 0.7]).as_matrix()
SHAPES = {
    "box": lambda: trimesh.creation.box((100, 60, 30)),
    "plate": lambda: trimesh.creation.box((200, 100, 0.5)),
    "needle": lambda: trimesh.creation.cylinder(0.5, 200),
    "tube": lambda: trimesh.creation.annulus(39.7, 40, 100, sections=256),
    "ball": lambda: trimesh.creation.icosphere(6, 50),
    "sheet": lambda: trimesh.Trimesh([[0, 0, 0], [90, 0, 0], [0, 50, 0]], [[0, 1, 2]]),
    "aerial": lambda: trimesh.creation.box((60, 60, 60)) + trimesh.creation.box((0.8, 0.8, 200)),
}


def as_mesh(shape):
    return Mesh(shape.vertices.astype(np.float32), shape.faces.astype(np.int32))


@pytest.mark.parametrize("dataset", ["lmo", "ipd-multicam"])
def test_model_info_matches_official(shared, dataset):
    folder = shared / "bop" / dataset / "models"
    for obj_id, official in read_json(folder / "models_info.json").items():
        for key, value in model_info(read_ply(folder / f"obj_{int(obj_id):06d}.ply")).items():
            if dataset == "ipd-multicam" and "min" in key:  # IPD's minima are not its meshes'
                vertices = trimesh.load_mesh(folder / f"obj_{int(obj_id):06d}.ply", process=False).vertices
                assert value == vertices[:, "xyz".index(key[-1])].min()
            else:
                assert value == pytest.approx(official[key], abs=2e-3), (obj_id, key)


def test_diameter_matches_brute_force():
    rng = np.random.default_rng(0)
    for trial in range(120):
        points = rng.normal(size=(rng.choice([2, 3, 17, 100, 1500]), 3))
        sphere = points / np.linalg.norm(points, axis=1, keepdims=True)
        points = [points, sphere, abs(sphere), points.round(), sphere * [1, 1, 0], points * 0][trial % 6]
        points = points @ TILT + rng.normal(size=3) * 100
        assert diameter(points) == pytest.approx(pdist(points).max(), rel=1e-12)


def test_diameter_of_a_dense_sphere():
    points = np.random.default_rng(0).normal(size=(100_000, 3))
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    nearest_antipode = KDTree(points).query(-points)[0].min()
    assert diameter(points) == pytest.approx(np.sqrt(4 - nearest_antipode**2), rel=1e-13)


def test_centring_moves_symmetries_with_the_vertices():
    mesh = as_mesh(trimesh.creation.cylinder(10, 40).apply_translation([5, -7, 30]))
    flip = trimesh.transformations.rotation_matrix(np.pi, [1, 0, 0], [5, -7, 30])
    spin = ContinuousSymmetry(np.array([0, 0, 2.0]), np.array([5.0, -7, 0]))
    model = centred(ObjectModel(1, "can", mesh, (flip,), (spin,)))
    vertices = model.mesh.vertices_mm
    assert model.shift_mm == (-5, 7, -30) and np.allclose(vertices, mesh.vertices_mm + model.shift_mm)
    assert KDTree(vertices).query(transform_points(model.symmetries_discrete[0], vertices))[0].max() < 1e-4
    info = json.loads(json.dumps(model_info(model.mesh, model.symmetries_discrete, model.symmetries_continuous)))
    assert info["symmetries_continuous"] == [{"axis": [0, 0, 1], "offset": [0, 0, -30]}]
    assert np.allclose(info["symmetries_discrete"], [np.diag([1, -1, -1, 1]).ravel()])
    nearly = ObjectModel(1, "box", as_mesh(trimesh.creation.box().apply_translation([0.009, 0, 0])))
    assert centred(nearly) is nearly


def silhouette(mesh, view, low, size):
    """Each image axis is stretched over the object, so that thin ones are judged as strictly."""
    image = np.zeros((400, 400), np.uint8)
    for triangle in (((mesh.vertices_mm @ view - low) / size * 399 * 16).astype(np.int32))[mesh.faces]:
        cv2.fillConvexPoly(image, triangle, 1, shift=4)
    return image > 0


@pytest.mark.slow
@pytest.mark.parametrize("name", SHAPES)
def test_resampling_keeps_shape_and_info(name):
    shape = SHAPES[name]()
    mesh = as_mesh(trimesh.Trimesh(shape.vertices @ TILT.T, shape.faces))
    even = resample(mesh)
    assert 2000 < len(even.vertices_mm) < 12_000
    assert model_info(even) == model_info(mesh)
    # Evenly spread vertices have the surface's centroid.
    centroid = TILT @ shape.centroid
    assert np.linalg.norm(even.vertices_mm.mean(axis=0) - centroid) < 0.02 * shape.scale
    for view in (TILT[:, :2], np.eye(3)[:, 1:]) if name == "sheet" else (TILT[:, 1:], np.eye(3)[:, 1:]):
        flat = mesh.vertices_mm @ view
        before, after = (silhouette(m, view, flat.min(axis=0), np.ptp(flat, axis=0)) for m in (mesh, even))
        assert (before & after).sum() / (before | after).sum() > 0.95


def test_encoded_model_is_read_by_trimesh(shared, tmp_path):
    model = ObjectModel(7, "sauce", read_ply(shared / "meshes/hope-cnos/hope_000002.ply", appearance=True))
    files = encode_model(model)
    names = ["models/obj_000007.ply", "models/obj_000007.png", "models_eval/obj_000007.ply"]
    assert list(files) == model_paths(model) == names and files == encode_model(model)
    for name, data in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(data)
    full, even = (trimesh.load_mesh(tmp_path / name, process=False) for name in names[::2])
    assert np.array_equal(full.vertices, model.mesh.vertices_mm) and full.visual.material.image.width > 100
    assert np.array_equal(full.bounds, even.bounds) and even.area == pytest.approx(full.area, rel=0.05)


def test_cached_mesh_follows_the_file(tmp_path):
    path = tmp_path / "a.ply"
    with pytest.raises(DataError, match="missing"):
        cached_mesh(path)
    for shape in (trimesh.creation.box(), trimesh.creation.icosahedron()):
        path.write_bytes(encode_ply(as_mesh(shape), binary=True))
        assert cached_mesh(path) is cached_mesh(str(path))
        assert np.array_equal(cached_mesh(path).faces, shape.faces)
