import multiprocessing
import pickle
import shutil
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest
import trimesh
from scipy.spatial.distance import cdist, pdist

import bopkit
from tests.support import read_json
from tests.support.models import dataset_with
from tests.support.truth import BOXES, IDS, K, edit_text, write_raw

BRICK_PLY = trimesh.creation.box(bounds=BOXES["brick"]).export(file_type="ply")


@pytest.fixture(scope="module")
def boxes(tmp_path_factory):
    root = tmp_path_factory.mktemp("boxes")
    write_raw(root / "raw")
    bopkit.convert(root / "raw", root / "dataset", workers=1)
    bopkit.shard(root / "dataset", root / "shards", workers=1)
    return root


@pytest.mark.parametrize("kind", ["dataset", "shards"])
def test_objects_have_the_names_and_sizes_of_the_capture(boxes, kind):
    objects = bopkit.open(boxes / kind).objects
    assert {stored.name: obj_id for obj_id, stored in objects.items()} == IDS
    for name, (low, high) in BOXES.items():
        stored, size = objects[IDS[name]], np.subtract(high, low)
        assert stored is objects[name] is objects[np.int64(IDS[name])]
        assert stored.obj_id == IDS[name]
        assert stored.diameter_mm == pytest.approx(np.linalg.norm(size))
        assert trimesh.Trimesh(stored.vertices_mm, stored.faces).volume == pytest.approx(size.prod())
        np.testing.assert_array_equal(stored.symmetries, [np.eye(4)])


def test_real_meshes_are_those_that_trimesh_reads(shared):
    objects, infos = bopkit.open(shared / "bop/lmo").objects, read_json(shared / "bop/lmo/models/models_info.json")
    assert list(objects) == [1, 5, 6, 8, 9, 10, 11, 12]
    for obj_id in (1, 10):
        stored, mesh = objects[obj_id], trimesh.load(shared / f"bop/lmo/models/obj_{obj_id:06d}.ply", process=False)
        assert (stored.name, stored.diameter_mm) == (f"obj_{obj_id:06d}", infos[str(obj_id)]["diameter"])
        np.testing.assert_array_equal(stored.vertices_mm, mesh.vertices.astype(np.float32))
        np.testing.assert_array_equal(stored.faces, mesh.faces)
    np.testing.assert_array_equal(
        objects[10].symmetries, [np.eye(4), np.reshape(infos["10"]["symmetries_discrete"], (4, 4))]
    )


def test_symmetries_map_an_uncentred_cylinder_onto_itself(tmp_path):
    centre = np.array([30.0, -20, 5])
    cylinder = trimesh.creation.cylinder(10, 40, sections=315).apply_translation(centre)
    flip = trimesh.transformations.rotation_matrix(np.pi, (1, 0, 0), centre)
    info = {
        "diameter": 44.7,
        "symmetries_discrete": [flip.ravel().tolist()],
        "symmetries_continuous": [{"axis": [0, 0, 3], "offset": centre.tolist()}],
    }
    stored = bopkit.open(dataset_with(tmp_path, {3: cylinder.export(file_type="ply")}, {"3": info})).objects[3]
    assert stored.symmetries.shape == (630, 4, 4)
    np.testing.assert_array_equal(stored.symmetries[0], np.eye(4))
    images = stored.symmetries[:, :3] @ (*cylinder.vertices[1], 1)
    assert cdist(images, cylinder.vertices).min(axis=1).max() < 1e-6
    assert pdist(images).min() > 0.1


def test_each_keypoint_is_the_farthest_from_those_before(shared):
    stored = bopkit.open(shared / "bop/lmo").objects[5]
    vertices, keypoints = stored.vertices_mm, stored.keypoints(16)
    earlier = np.vstack([(vertices.min(axis=0) + vertices.max(axis=0)) / 2, keypoints])
    for count, keypoint in enumerate(keypoints, 1):
        np.testing.assert_array_equal(keypoint, vertices[cdist(vertices, earlier[:count]).min(axis=1).argmax()])
    np.testing.assert_array_equal(stored.keypoints(8), keypoints[:8])


def test_keypoints_are_those_exported_for_gdrnpp_even_where_corners_tie(boxes, tmp_path):
    bopkit.export(boxes / "dataset", "gdrnpp", out=tmp_path / "out", workers=1)
    exported = pickle.loads((tmp_path / "out/fps_points.pkl").read_bytes())
    for obj_id, stored in bopkit.open(boxes / "dataset").objects.items():
        np.testing.assert_allclose(stored.keypoints(12), 1000 * exported[str(obj_id)]["fps12_and_center"][:-1])


@pytest.mark.parametrize("count", [0, -1, 2.5, "8", None])
def test_a_bad_number_of_keypoints_is_refused(boxes, count):
    with pytest.raises(bopkit.BopkitError, match="number of keypoints"):
        bopkit.open(boxes / "dataset").objects[2].keypoints(count)


def test_no_caller_can_change_what_the_next_one_gets(boxes):
    stored = bopkit.open(boxes / "dataset").objects[2]
    for copy in (stored, pickle.loads(pickle.dumps(stored))):
        for array in (copy.vertices_mm, copy.faces, copy.symmetries):
            with pytest.raises(ValueError, match="read-only"):
                array[0] = 0
    stored.keypoints(4)[:] = 0
    assert stored.keypoints(4).all()


def test_without_models_info_the_diameter_is_measured_and_no_symmetry_is_guessed(tmp_path):
    stored = bopkit.open(dataset_with(tmp_path, {4: BRICK_PLY})).objects[4]
    assert stored.diameter_mm == pytest.approx(np.linalg.norm([80, 50, 30]))
    with pytest.raises(bopkit.BopkitError, match=r"object 4: its symmetries are unknown.*models_info.json"):
        _ = stored.symmetries


def test_a_mesh_is_read_only_when_it_is_needed(tmp_path):
    line = {"axis": [0, 0, 0], "offset": [0, 0, 0]}
    infos = {"4": {"diameter": 7}, "5": {"diameter": 9, "symmetries_continuous": [line]}}
    objects = bopkit.open(dataset_with(tmp_path, {4: b"not a mesh"}, infos)).objects
    assert [(stored.diameter_mm, stored.has_mesh) for stored in objects.values()] == [(7, True), (9, False)]
    with pytest.raises(bopkit.DataError, match=r"obj_000004.ply: cannot read this mesh"):
        _ = objects[4].faces
    with pytest.raises(bopkit.BopkitError, match="object 5 has no mesh"):
        _ = objects[5].faces
    with pytest.raises(bopkit.DataError, match="object 5: a symmetry's axis has no direction"):
        _ = objects[5].symmetries


@pytest.mark.parametrize("which", [3, "mug", 2.0, None, np.array([2, 7])])
def test_an_unknown_object_is_answered_with_the_known_ones(boxes, which):
    objects = bopkit.open(boxes / "dataset").objects
    assert which not in objects
    with pytest.raises(bopkit.BopkitError, match=r"there is no object .* Choose one of 2 \(brick\), 7 \(post\)"):
        objects[which]


def used(store, stored):
    return stored.keypoints(3), store.render(stored.obj_id, np.eye(3), (0, 0, 400), K, (72, 96))


@pytest.mark.slow
@pytest.mark.parametrize("is_remote", [False, True])
def test_a_store_and_its_objects_work_in_a_spawned_worker(boxes, hub, is_remote):
    store = bopkit.open(hub.serve_folder(boxes / "shards") if is_remote else boxes / "shards")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as worker:
        keypoints, drawn = worker.submit(used, store, store.objects[7]).result()
    expected = used(store, store.objects[7])
    np.testing.assert_array_equal(keypoints, expected[0])
    np.testing.assert_array_equal(drawn.rgb, expected[1].rgb)
    assert drawn.rgb.any()


def test_a_remote_mesh_comes_with_its_texture_and_only_when_it_is_needed(shared, tmp_path, hub):
    dataset_with(tmp_path / "dataset", {1: shared / "meshes/hope-cnos/hope_000002.ply", 2: BRICK_PLY})
    models = tmp_path / "dataset/models"
    (models / "maps").mkdir()
    (models / "hope_000002.png").rename(models / "maps/hope_000002.png")
    edit_text(models / "obj_000001.ply", "TextureFile ", "TextureFile Maps/")
    bopkit.shard(tmp_path / "dataset", tmp_path / "shards", workers=1)
    hub.put_folder("lab/demo", tmp_path / "shards")
    remote, local = bopkit.open("hf://datasets/lab/demo"), bopkit.open(tmp_path / "dataset")

    def downloaded():
        return {request.path.rpartition("/")[2] for request in hub.requests if "/models/" in request.path}

    assert list(remote.objects) == [1, 2] and not downloaded()
    assert len(remote.objects[2].faces) == 12 and downloaded() == {"obj_000002.ply"}
    np.testing.assert_array_equal(used(remote, remote.objects[1])[1].rgb, used(local, local.objects[1])[1].rgb)


def test_a_mesh_that_has_changed_in_a_shard_folder_is_refused(boxes, tmp_path):
    (shutil.copytree(boxes / "shards", tmp_path / "shards") / "models/obj_000007.ply").write_bytes(BRICK_PLY)
    with pytest.raises(bopkit.DataError, match=r"obj_000007.ply: the file does not match its checksum"):
        _ = bopkit.open(tmp_path / "shards").objects[7].faces
