"""The simulators' layouts and FoundationPose's reference views, against their real samples and on bad input."""

import json
import re
import shutil

import numpy as np
import pytest
import trimesh
import yaml
from scipy.optimize import least_squares

import bopkit
from bopkit import BopkitError
from bopkit.converters.registry import known_layout
from bopkit.model import Options
from tests.support import edit_json, layouts, read_json, writable_copy
from tests.support.boxes import MESH, SHOTS
from tests.support.layouts import save
from tests.support.truth import K, edit_text, read_image


@pytest.fixture
def raw(tmp_path):
    return tmp_path / "raw"


def convert(raw, **options):
    result = bopkit.convert(raw, raw.parent / "out", workers=1)
    fields = bopkit.open(raw.parent / "out").split().fields
    return result, list(bopkit.load(raw.parent / "out", fields=fields, **options))


def iou(first, second):
    return (first & second).sum() / (first | second).sum()


@pytest.mark.slow
def test_ndds_gives_its_authors_poses_once_the_mesh_is_placed(shared, raw):
    writable_copy(shared / "layouts/ndds", raw)
    shutil.copyfile(shared / "layouts/ndds-mesh.ply", raw / "glue.ply")
    with pytest.raises(BopkitError, match=r"\[objects\].*meshes are not part"):
        convert(raw)
    config = '[objects.glue]\nid = 11\nmodel = "glue.ply"\nunit = "mm"\n'
    save(raw / "capture.toml", config)
    with pytest.raises(BopkitError, match=r"fits at 10 times its size"):
        convert(raw)
    save(raw / "capture.toml", config := '[units]\npose = "mm"\n' + config)
    with pytest.raises(BopkitError, match="does not fill the cuboid") as caught:
        convert(raw)
    offered = re.findall(r"body_T_model = .*", str(caught.value))
    right = "body_T_model = [1, 0, 0, 0, 0, 0, -1, 0, 0, 1, 0, 0, 0, 0, 0, 1]"
    assert len(offered) == 4 and right in offered
    save(raw / "capture.toml", config + right)
    result, samples = convert(raw)
    expected = yaml.safe_load((shared / "layouts/ndds-expected_gt.yml").read_text())
    assert result.report.ok and result.warnings == [] and len(samples) == 3
    for sample in samples:
        (truth,) = expected[sample["im_id"]]
        np.testing.assert_allclose(sample["cam_R_m2c"].ravel(), truth["cam_R_m2c"], atol=3e-4)
        np.testing.assert_allclose(sample["cam_t_m2c"][0], truth["cam_t_m2c"])
    # The bottle is grey on brown wood, and then dark on a light pattern.
    first, last = (sample["rgb"].astype(int) for sample in samples[::2])
    assert iou(samples[0]["mask"][0], np.ptp(first, axis=2) < 12) > 0.93
    assert iou(samples[2]["mask"][0], last.max(axis=2) < 130) > 0.88  # it is only 30 pixels wide there


def ketchup_box(raw):
    """Fit the box of the mesh, which the sample lacks, to the cuboid of the first bottle."""
    frame = read_json(raw / "00000.json")
    seen, lens = (
        next(seen for seen in frame["objects"] if seen["class"] == "Ketchup"),
        frame["camera_data"]["intrinsics"],
    )
    cam_T_cm = (np.array(seen["local_to_world_matrix"]) @ frame["camera_data"]["camera_view_matrix"]).T

    def gaps(bounds):
        points = trimesh.transform_points(trimesh.bounds.corners(bounds.reshape(2, 3)), cam_T_cm)
        pixels = points[:, :2] / points[:, 2:] * lens["fx"] + lens["cx"]
        return np.linalg.norm(pixels[:, None] - seen["projected_cuboid"][:8], axis=2).min(axis=0)

    starts = ([-x, -y, -z, x, y, z] for x, y, z in [(7, 2, 3), (7, 3, 2), (2, 7, 3), (3, 7, 2), (2, 3, 7), (3, 2, 7)])
    best = min(
        (least_squares(lambda half: gaps(np.r_[-half, half]), start[3:]) for start in starts), key=lambda fit: fit.cost
    )
    return trimesh.creation.box(2 * np.abs(best.x))


@pytest.mark.slow
def test_dope_fits_its_cuboids_segments_and_depth(shared, raw):
    writable_copy(shared / "layouts/dope-nvisii", raw)
    save(raw / "ketchup.ply", ketchup_box(raw))
    save(raw / "capture.toml", '[objects.ketchup]\nid = 1\nmodel = "ketchup.ply"\nunit = "cm"\n')
    result, (sample,) = convert(raw)
    objects = read_json(raw / "00000.json")["objects"]
    bottles = [seen for seen in objects if seen["class"] == "Ketchup"]
    assert len(sample["obj_id"]) == 14 and "'Shark'" in result.warnings[0] and len(result.warnings) == 1
    np.testing.assert_allclose(sample["cam_t_m2c"] / 1000, [seen["location"] for seen in bottles], atol=1e-6)
    assert sample["mask_visib"].sum(axis=(1, 2)).tolist() == [seen["px_count_visib"] for seen in bottles]
    half_mm, to_rays = np.abs(bopkit.open(raw.parent / "out").objects[1].vertices_mm[0]), np.linalg.inv(sample["cam_K"])
    for mask, rotation, t_mm in zip(sample["mask_visib"], sample["cam_R_m2c"], sample["cam_t_m2c"], strict=True):
        ys, xs = np.nonzero(mask)
        points_mm = np.column_stack([xs + 0.5, ys + 0.5, np.ones(len(xs))]) @ to_rays.T * sample["depth"][mask, None]
        assert (np.abs((points_mm - t_mm) @ rotation) <= half_mm + 2).all()


@pytest.mark.slow
def test_isaac_poses_give_its_own_keypoints(shared, raw):
    writable_copy(shared / "layouts/isaac-posewriter", raw)
    sizes = {"cube": (1, 1, 1), "cube_scaled": (1.5, 0.5, 1)}
    config = '[units]\nmodel = "m"\n[objects.cube]\nid = 1\nmodel = "cube.ply"\nbodies = ["cube", "cube_rotated"]\n'
    save(raw / "capture.toml", config + '[objects.cube_scaled]\nid = 2\nmodel = "cube_scaled.ply"\n')
    for name, size in sizes.items():
        save(raw / f"{name}.ply", trimesh.creation.box(size))
    with pytest.raises(BopkitError, match="no PNG or JPEG image"):
        convert(raw)
    for folder in ("rp1", "rp2"):
        save(raw / folder / "000000.png", np.zeros((512, 512, 4), np.uint8))
    result, samples = convert(raw)
    assert result.report.ok and result.warnings == []
    for folder, sample in zip(("rp1", "rp2"), samples, strict=True):
        objects = read_json(raw / folder / "000000.json")["objects"]
        assert sample["obj_id"].tolist() == [1 + (seen["label"] == "cube_scaled") for seen in objects]
        for seen, rotation, t_mm in zip(objects, sample["cam_R_m2c"], sample["cam_t_m2c"], strict=True):
            corner_mm = rotation @ np.multiply(seen["size"], (-500, -500, 500)) + t_mm  # LDF
            stated_mm = np.multiply(seen["cuboid_keypoints_camera_frame"][2], (1000, -1000, -1000))
            np.testing.assert_allclose(corner_mm, stated_mm, atol=0.2)
    save(raw / "cube_scaled.ply", trimesh.creation.box())
    with pytest.raises(BopkitError, match=r"cube_scaled does not fill.*scale that it had"):
        convert(raw)


def surface_of_view(folder, stem):
    """Mesh a view's masked depth, in metres and in the frame that its matrix starts from."""
    depth = read_image(folder / f"depth_enhanced/{stem}.png") / 1000
    ys, xs = np.indices(depth.shape)
    rays = np.stack([xs + 0.5, ys + 0.5, np.ones_like(xs)], axis=-1) @ np.linalg.inv(np.loadtxt(folder / "K.txt")).T
    ids, width = np.flatnonzero(depth[:-1] > 0), depth.shape[1]
    faces = np.vstack(
        [np.column_stack([ids, ids + width, ids + 1]), np.column_stack([ids + 1, ids + width, ids + width + 1])]
    )
    mesh = trimesh.Trimesh(
        (rays * depth[..., None]).reshape(-1, 3), faces[np.ptp(depth.flat[faces], axis=1) < 0.02], process=False
    )
    mesh.remove_unreferenced_vertices()
    return mesh.apply_transform(np.linalg.inv(np.loadtxt(folder / f"cam_in_ob/{stem}.txt")))


@pytest.mark.slow
def test_the_real_reference_views_hold_the_opposite_matrices(shared, raw):
    writable_copy(shared / "layouts/foundationpose-reference-views", raw)
    folder = (raw / "ob_0000001").rename(raw / "ob_0000005")
    with pytest.raises(BopkitError, match=r'run the other way\. Set direction = "model_to_camera"'):
        convert(raw)
    save(raw / "capture.toml", '[poses]\ndirection = "model_to_camera"\n')
    assert not convert(raw)[0].report.ok  # its mesh was reconstructed from the wrong reading
    save(folder / "model/model.obj", surface_of_view(folder, "0000000"))
    result, (_, second) = convert(raw)
    assert second["obj_id"].tolist() == [5] and "left out depth.png" in result.warnings[0]
    # What the first view saw lands on the second's mask, up to the centimetre by which the sample's poses are off.
    assert (read_image(folder / "mask/0000001.png")[second["mask"][0]] > 0).mean() > 0.7


def test_reference_views_that_agree_are_not_turned_round(raw):
    layouts.reference_views(raw, {1: MESH}, K, SHOTS)
    for index, (_, depth, _) in enumerate(SHOTS):
        save(raw / f"ob_0000001/mask/{index:07d}.png", np.uint8(depth < 900))
    assert convert(raw)[0].report.ok
    save(raw / "capture.toml", '[poses]\ndirection = "model_to_camera"\n')
    with pytest.raises(BopkitError, match='Set direction = "camera_to_model"'):
        convert(raw)


def test_falling_things_has_two_cameras_and_tenths_of_a_millimetre(raw):
    layouts.falling_things(raw, {1: MESH}, K, SHOTS)
    save(raw / "a/000000.left.seg.png", np.zeros((2, 2), np.uint8))
    save(raw / "a/exclude.txt", "1\n")
    result, samples = convert(raw)
    assert [(sample["sensor"], sample["im_id"]) for sample in samples] == [
        ("left", 0),
        ("left", 2),
        ("right", 0),
        ("right", 2),
    ]
    np.testing.assert_allclose(samples[3]["depth"], SHOTS[2][1], atol=1e-3)
    assert result.report.ok and ["left out 000000.left.seg.png," in line for line in result.warnings] == [True]


def test_opengl_axes_are_named_and_can_be_declared(raw):
    layouts.dope(raw, {1: MESH}, K, SHOTS)
    for path in raw.glob("a/*.json"):
        view = (np.diag([1, -1, -1, 1]) @ layouts.in_metres(layouts.ELSEWHERE)).T.tolist()
        edit_json(path, lambda frame, view=view: frame["camera_data"].update(camera_view_matrix=view))
    with pytest.raises(BopkitError, match="other value of axes"):
        convert(raw)
    edit_text(raw / "capture.toml", "[objects", '[poses]\naxes = "opengl"\n[objects')
    np.testing.assert_allclose(convert(raw)[1][1]["cam_t_m2c"][0], SHOTS[1][2][1][:3, 3])


MISTAKES = [
    (layouts.ndds, "capture.toml", ('"mm"', '"cm"'), r"fits at 0\.1 times its size"),
    (layouts.ndds, "capture.toml", ("objects.o1", "objects.mug"), "none of them is among the classes.*'o1'"),
    (layouts.ndds, "a/_camera_settings.json", None, "there is no _camera_settings.json"),
    (layouts.ndds, "a/000001.depth.mm.16.png", None, "no .depth.mm.16.png file"),
    (layouts.ndds, "a/000001.json", ("location", "place"), r"missing required field location - at \$.objects\[0\]"),
    (layouts.dope, "a/00001.json", ("local_to_world_matrix", "location"), "another generator, use `bopkit.Writer`"),
    (layouts.dope, "a/00001.json", ('"width": 96', '"width": 90'), "size that it was rendered in"),
    (layouts.dope, "capture.toml", ("[objects", '[poses]\ndirection = "camera_to_model"\n[objects'), "no effect"),
    (layouts.isaac, "a/000001.json", ("meters_per_scene_unit", "unit"), "format=None"),
    (layouts.isaac, "a/000001.json", ('"objects"', "objects"), "not valid JSON"),
]


@pytest.mark.parametrize(("layout", "name", "change", "message"), MISTAKES, ids=[row[3] for row in MISTAKES])
def test_what_is_wrong_is_named(layout, name, change, message, raw):
    layout(raw, {1: MESH}, K, SHOTS)
    edit_text(raw / name, *change) if change else (raw / name).unlink()
    with pytest.raises(BopkitError, match=message):
        convert(raw)


def mutated(value, rng):
    if isinstance(value, dict | list) and value and rng.random() < 0.9:
        key = list(value)[rng.integers(len(value))] if isinstance(value, dict) else rng.integers(len(value))
        value[key] = mutated(value[key], rng)
        return value
    choices = [None, "", [], {}, 0, -1, 1e-300, 1e11, 1e308, 10**30, float("nan"), True, [[0] * 4] * 4, [value] * 2]
    return choices[rng.integers(len(choices))]


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("layout", [layouts.ndds, layouts.dope, layouts.isaac])
def test_a_changed_value_is_read_or_refused_in_words(layout, raw):
    layout(raw, {1: MESH}, K, SHOTS[:1])
    (take,) = known_layout(raw, None).read(raw, None, Options()).takes
    rng, refused = np.random.default_rng(0), 0
    for path in sorted(raw.glob("a/*.json")):
        text = path.read_text()
        for _ in range(120):
            path.write_text(json.dumps(mutated(json.loads(text), rng)))
            try:
                (frame,) = take()[0].frames
                assert all(np.isfinite(instance.cam_T_model).all() for instance in frame.instances)
            except BopkitError:
                refused += 1
        path.write_text(text)
    assert refused > 60
