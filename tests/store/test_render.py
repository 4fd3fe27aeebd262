import numpy as np
import PIL.Image
import pytest
import trimesh
from scipy.ndimage import binary_dilation, binary_erosion, map_coordinates
from scipy.spatial.transform import Rotation

import bopkit
from tests.support import edit_json, fisheye_truth, writable_copy
from tests.support.models import dataset_with
from tests.support.truth import BOXES, HEIGHT, WIDTH, K, box_depth, pinhole_rays, pose

BRICK, SHAPE = np.array(BOXES["brick"]), (HEIGHT, WIDTH)
SKEWED = K + np.array([[0, 9.0, 0], [0, 0, 0], [0, 0, 0]])
CAM_MODEL = fisheye_truth.CAM_MODEL | {"valid_radius": fisheye_truth.VALID_RADIUS}
FISHEYE_SHAPE = (fisheye_truth.SIZE,) * 2
PLACES = {
    "in view": ((-50, -50, 200), (50, 50, 400)),
    "across the border": ((60, -100, 60), (160, 100, 250)),
    "across the camera plane": ((-60, -60, -40), (60, 60, 60)),
}
# A square of 100 mm whose texture coordinates are its x and y over 100.
SQUARE = """ply
format ascii 1.0
{comments}element vertex 4
property float x
property float y
property float z
element face 2
property list uchar int vertex_indices
property list uchar float texcoord
property int texnumber
end_header
0 0 0
100 0 0
100 100 0
0 100 0
3 0 1 2 6 0 0 {side} 0 {side} {side} {first}
3 0 2 3 6 0 0 {side} {side} 0 {side} 0
"""


def square(*textures, side=1):
    comments = "".join(f"comment TextureFile {name}\n" for name in textures)
    return SQUARE.format(comments=comments, side=side, first=len(textures) - 1).encode()


def camera_truth(kind):
    """Return what `render` takes for a camera, each pixel's ray, and which pixels have one."""
    if kind == "fisheye":
        return CAM_MODEL, FISHEYE_SHAPE, *fisheye_truth.fisheye_rays()
    cam_K = {"pinhole": K, "skewed": SKEWED}[kind]
    return cam_K, SHAPE, pinhole_rays(cam_K, range(WIDTH), range(HEIGHT)), np.ones(SHAPE, bool)


def model_points(rays, depth_mm, cam_T_model):
    return (rays * depth_mm[..., None] - cam_T_model[:3, 3]) @ cam_T_model[:3, :3] * (depth_mm > 0)[..., None]


def ramp(points_mm):
    """Colours that are linear in the place on the brick."""
    return (points_mm - BRICK[0]) / (BRICK[1] - BRICK[0]) * (240, 200, -180) + (10, 20, 250)


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    coloured, plain = trimesh.creation.box(bounds=BRICK), trimesh.creation.box(bounds=BRICK)
    coloured.visual.vertex_colors = ramp(coloured.vertices).round().astype(np.uint8)
    meshes = {1: coloured.export(file_type="ply"), 2: plain.export(file_type="ply")}
    return bopkit.open(dataset_with(tmp_path_factory.mktemp("bricks"), meshes))


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("kind", ["pinhole", "skewed", "fisheye"])
def test_every_image_of_an_uncentred_box_matches_its_closed_form(store, kind, place):
    camera, shape, rays, has_ray = camera_truth(kind)
    rng, seen = np.random.default_rng(3), 0
    for _ in range(50):
        cam_T_model = pose(Rotation.from_quat(rng.normal(size=4)).as_matrix(), rng.uniform(*PLACES[place]))
        depth_mm = box_depth(BRICK, cam_T_model, rays) * has_ray
        xyz, mask = model_points(rays, depth_mm, cam_T_model), depth_mm > 0
        drawn = store.render(1, cam_T_model[:3, :3], cam_T_model[:3, 3], camera, shape)
        np.testing.assert_array_equal(drawn.mask, mask)
        np.testing.assert_allclose(drawn.depth, depth_mm, atol=5e-3)
        np.testing.assert_allclose(drawn.xyz, xyz, atol=5e-3)
        np.testing.assert_allclose(drawn.rgb, ramp(xyz) * mask[..., None], atol=0.52)
        assert not drawn.xyz[~mask].any()
        seen += mask.any()
    assert seen > 8
    assert [image.dtype for image in (drawn.mask, drawn.depth, drawn.xyz, drawn.rgb)] == ["?", "f4", "f4", "u1"]


def test_a_mesh_without_colours_is_grey(store):
    drawn = store.render(2, np.eye(3), (0, 0, 300), K, SHAPE)
    assert np.unique(drawn.rgb[drawn.mask]).tolist() == [128]


@pytest.mark.parametrize("kind", ["pinhole", "fisheye"])
@pytest.mark.parametrize(
    ("rotation", "translation"),
    [(np.eye(3), (0, 0, -400)), (np.eye(3), (9e4, 0, 50)), (-np.ones(9), -np.ones(3)), (np.zeros(9), (0, 0, 90))],
)
def test_an_object_out_of_view_gives_empty_images(store, kind, rotation, translation):
    camera, shape, *_ = camera_truth(kind)
    drawn = store.render(1, rotation, translation, camera, shape)
    assert drawn.rgb.shape == drawn.xyz.shape == (*shape, 3)
    assert not (drawn.mask.any() or drawn.depth.any() or drawn.xyz.any() or drawn.rgb.any())


def test_images_do_not_depend_on_what_is_changed_before_they_are_read(store):
    translation = np.array([0.0, 0, 300])
    first, second = (store.render(1, np.eye(3), translation, K, SHAPE) for _ in range(2))
    translation[2], second.mask[:], second.depth[:] = 900, False, 0
    np.testing.assert_array_equal(first.xyz, second.xyz)
    assert first.xyz.any()


@pytest.mark.parametrize("kind", ["pinhole", "fisheye"])
@pytest.mark.parametrize("side", [1, 2.5])
def test_a_slanted_texture_is_upright_in_perspective_and_repeats(tmp_path, kind, side):
    camera, shape, rays, has_ray = camera_truth(kind)
    texture = np.random.default_rng(0).integers(0, 256, (5, 7, 3), np.uint8)
    PIL.Image.fromarray(texture).save(dataset_with(tmp_path, {1: square("t.png", side=side)}) / "models/t.png")
    cam_T_model = pose(Rotation.from_rotvec([0.9, 0.4, 0.1]).as_matrix(), (-50, -30, 110))
    depth_mm = box_depth(((0, 0, 0), (100, 100, 0)), cam_T_model, rays) * has_ray
    u, v, _ = model_points(rays, depth_mm, cam_T_model)[depth_mm > 0].T * side / 100
    places = (1 - v) * 5 - 0.5, u * 7 - 0.5
    expected = [map_coordinates(texture[..., channel], places, float, 1, "grid-wrap") for channel in range(3)]
    drawn = bopkit.open(tmp_path).render(1, cam_T_model[:3, :3], cam_T_model[:3, 3], camera, shape)
    assert len(u) > 1500
    np.testing.assert_allclose(drawn.rgb[depth_mm > 0].T, expected, atol=0.52)


def test_each_face_shows_its_own_texture(tmp_path):
    dataset_with(tmp_path, {1: square("upper.png", "lower.png")})
    PIL.Image.new("RGB", (4, 4), (200, 0, 0)).save(tmp_path / "models/upper.png")
    PIL.Image.new("RGB", (4, 4), (0, 0, 90)).save(tmp_path / "models/lower.png")
    drawn = bopkit.open(tmp_path).render(1, np.eye(3), (-50, -50, 200), K, SHAPE)
    x, y, _ = drawn.xyz[drawn.mask].T
    np.testing.assert_array_equal(drawn.rgb[drawn.mask], np.where((y > x)[:, None], (200, 0, 0), (0, 0, 90)))


def test_a_missing_texture_is_an_error_for_rgb_alone(tmp_path):
    drawn = bopkit.open(dataset_with(tmp_path, {1: square("t.png")})).render(1, np.eye(3), (0, 0, 200), K, SHAPE)
    assert drawn.xyz.any()
    with pytest.raises(bopkit.DataError, match=r"obj_000001.ply: its texture is not in its folder"):
        _ = drawn.rgb


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["meshes/hope-cnos/hope_000002.ply", "bop/lmo/models/obj_000001.ply", "meshes/tless/obj_000019.ply"]
)
def test_real_meshes_match_trimeshs_ray_casting(shared, tmp_path, name):
    mesh = trimesh.load(shared / name, process=False)
    store, rotation = bopkit.open(dataset_with(tmp_path, {1: shared / name})), Rotation.from_rotvec([1.4, 1.1, -0.9])
    rotation, translation = rotation.as_matrix(), np.array([0.4, 0, 1.2]) * mesh.scale  # cut by the right border
    drawn = store.render(1, rotation, translation, SKEWED, SHAPE)
    assert drawn.mask[:, -1].any()
    pixels = np.random.default_rng(0).choice(np.flatnonzero(binary_dilation(drawn.mask, iterations=2)), 150, False)
    directions = pinhole_rays(SKEWED, range(WIDTH), range(HEIGHT)).reshape(-1, 3)[pixels] @ rotation
    origins = np.broadcast_to(-translation @ rotation, directions.shape)
    points, rays, faces = mesh.ray.intersects_location(origins, directions, multiple_hits=False)
    assert sorted(rays) == np.flatnonzero(drawn.mask.ravel()[pixels]).tolist()
    np.testing.assert_allclose(drawn.xyz.reshape(-1, 3)[pixels[rays]], points, atol=1e-3)
    np.testing.assert_allclose(drawn.depth.ravel()[pixels[rays]], (points @ rotation.T + translation)[:, 2], atol=1e-3)
    weights, corners = trimesh.triangles.points_to_barycentric(mesh.triangles[faces], points), mesh.faces[faces]
    if mesh.visual.kind == "texture":
        texture = np.asarray(mesh.visual.material.image.convert("RGB"))
        u, v = np.einsum("nc,nck->kn", weights, mesh.visual.uv[corners])
        places = (1 - v) * texture.shape[0] - 0.5, u * texture.shape[1] - 0.5
        colours = np.transpose([map_coordinates(texture[..., channel], places, float, 1) for channel in range(3)])
    elif mesh.visual.kind == "vertex":
        colours = np.einsum("nc,nck->nk", weights, mesh.visual.vertex_colors[corners, :3])
    else:
        colours = 128
    np.testing.assert_allclose(drawn.rgb.reshape(-1, 3)[pixels[rays]], colours, atol=0.6)


def assert_masks_are_rendered(root, split):
    store, masks = bopkit.open(root), 0
    for sample in bopkit.load(root, split, fields="mask"):
        camera = sample.get("cam_model", sample.get("cam_K"))
        for *posed, mask in zip(*map(sample.get, ("obj_id", "cam_R_m2c", "cam_t_m2c", "mask")), strict=True):
            np.testing.assert_array_equal(store.render(*posed, camera, mask.shape).mask, mask)
            masks += mask.any()
    return masks


def test_masks_are_those_that_annotate_writes_for_lmo(shared, tmp_path):
    bopkit.annotate(writable_copy(shared / "bop/lmo", tmp_path / "lmo"), overwrite=True, workers=1)
    assert assert_masks_are_rendered(tmp_path / "lmo", "test") > 70


@pytest.fixture(scope="module")
def fisheye(tmp_path_factory):
    root = tmp_path_factory.mktemp("fisheye")
    fisheye_truth.write_published(root / "published", [("train", 3)])
    bopkit.convert(root / "published", root / "dataset", workers=1)
    near_the_rim = {"cam_t_m2c": [-150, -130, 120]}
    edit_json(root / "dataset/train/000003/scene_gt.json", lambda table: table["7"][0].update(near_the_rim))
    bopkit.annotate(root / "dataset", overwrite=True, workers=1)
    return root / "dataset"


def test_masks_are_those_that_annotate_writes_for_a_fisheye(fisheye):
    assert assert_masks_are_rendered(fisheye, "train") == 4


@pytest.mark.parametrize("camera", ["", "undist"])
def test_a_crops_camera_gives_the_crops_mask_and_points_that_project_to_their_pixels(fisheye, camera):
    store = bopkit.open(fisheye)
    crop = bopkit.load(fisheye, "train", fields="mask", crop=64, camera=camera)[0]
    intrinsics = crop.get("cam_model", crop.get("cam_K"))
    drawn = store.render(crop["obj_id"], crop["cam_R_m2c"], crop["cam_t_m2c"], intrinsics, (64, 64))
    assert drawn.mask.sum() > 500
    assert (binary_erosion(crop["mask"], iterations=2) <= drawn.mask).all()
    assert (drawn.mask <= binary_dilation(crop["mask"], iterations=2)).all()
    points = drawn.xyz[drawn.mask] @ crop["cam_R_m2c"].T + crop["cam_t_m2c"]
    if camera:
        pixels = (points / points[:, 2:] @ crop["cam_K"].T)[:, :2] - 0.5
    else:
        off_axis = np.linalg.norm(points[:, :2], axis=1, keepdims=True)
        whole = fisheye_truth.from_angles(points[:, :2] / off_axis * np.arctan2(off_axis, points[:, 2:]))
        pixels = whole @ crop["crop_T_image"][:2, :2] + crop["crop_T_image"][:2, 2]
    np.testing.assert_allclose(pixels, np.argwhere(drawn.mask)[:, ::-1], atol=1e-3)


@pytest.mark.parametrize("camera", ["", "undist"])
def test_the_values_of_a_torch_batch_are_taken_as_they_are(fisheye, camera):
    pytest.importorskip("torch")
    from bopkit.torch import dataloader

    store, data = bopkit.open(fisheye), bopkit.load(fisheye, "train", camera=camera)
    batch = next(iter(dataloader(data, 2)))
    intrinsics, rotation = batch.get("cam_model", batch.get("cam_K"))[1], batch["cam_R_m2c"][1][0].requires_grad_()
    drawn = store.render(batch["obj_id"][1][0], rotation, batch["cam_t_m2c"][1][0], intrinsics, batch["rgb"].shape[1:3])
    np.testing.assert_array_equal(drawn.mask, batch["mask"][1][0])


def test_the_lists_of_a_scene_file_are_taken_as_they_are(store):
    drawn = store.render(1, np.eye(3).ravel().tolist(), [[0], [0], [300]], K.ravel().tolist(), list(SHAPE))
    np.testing.assert_allclose(drawn.depth, box_depth(BRICK, pose(np.eye(3), (0, 0, 300))), rtol=1e-6)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({0: 9}, "there is no object 9"),
        ({1: np.eye(4)}, r"cam_R_m2c has the shape \(4, 4\), and not \(3, 3\)"),
        ({1: np.zeros((2, 3, 3))}, "not a batch"),
        ({1: [[1, 0], [0]]}, r"cam_R_m2c is \[\[1, 0\], \[0\]\]"),
        ({1: np.full((3, 3), np.nan)}, "cam_R_m2c is .*finite"),
        ({2: (0, 0, np.inf)}, "cam_t_m2c is .*finite"),
        ({2: "far"}, "cam_t_m2c is 'far'"),
        ({3: None}, "cam_K is None"),
        ({3: K.T}, r"Give \[\[fx, skew, cx\]"),
        ({3: K * (-1, 1, 1)}, "focal length"),
        ({3: {"cam_K": K}}, "cam_model has no 'projection_model_type'"),
        ({3: CAM_MODEL}, r"cam_model is for images of \(176, 176\), and not \(72, 96\)"),
        ({3: CAM_MODEL | {"projection_model_type": "LINEAR"}}, "cannot project with LINEAR"),
        ({3: CAM_MODEL | {"projection_params": [1, 2, 3]}}, r"projection_params has the shape \(3,\)"),
        ({3: CAM_MODEL | {"valid_radius": np.nan}}, "valid_radius is nan"),
        ({4: (*SHAPE, 3)}, r"\(height, width\) has the shape \(3,\)"),
        ({4: (0, 5)}, "two whole numbers"),
        ({4: (7.5, 5)}, "two whole numbers"),
        ({4: (10**6, 10**6)}, "size is impossible"),
    ],
)
def test_a_bad_argument_is_named(store, change, message):
    arguments = dict(enumerate([1, np.eye(3), (0, 0, 300), K, SHAPE])) | change
    with pytest.raises(bopkit.BopkitError, match=message):
        store.render(*arguments.values())
