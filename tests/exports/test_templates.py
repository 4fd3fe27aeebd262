import numpy as np
import pytest
import trimesh

import bopkit
from bopkit.exports.templates import viewpoints
from tests.support import read_json
from tests.support.exports import export, pixels
from tests.support.shard_data import write_scene

# Elevation and azimuth in degrees of some of GigaPose's 162 cameras, which training finds by their numbers.
GIGAPOSE_CAMERAS = {
    1: (-74.14, -162.0),
    2: (-74.14, -18.0),
    5: (-74.14, -90.0),
    6: (-63.44, 162.0),
    17: (-46.35, 175.61),
    36: (-30.38, -179.53),
    56: (-16.05, -63.73),
    80: (0.0, 0.0),
}
# The numbers under which CNOS opens its 42 views among the 642.
CNOS_VIEWS = [0, *range(46, 51), *range(141, 146), *range(176, 181), *range(304, 341, 4)]
CNOS_VIEWS += [*range(461, 466), *range(496, 501), *range(591, 596), 641]


def with_box(root, size_mm, centre_mm):
    write_scene(root, "train", 1, [0])
    (root / "models").mkdir()
    trimesh.creation.box(size_mm).apply_translation(centre_mm).export(root / "models/obj_000001.ply")
    return root


def test_cnos_finds_the_coarse_views_among_the_fine_ones():
    assert [len(viewpoints(level)) for level in (1, 2, 3)] == [42, 162, 642]
    np.testing.assert_allclose(viewpoints(3)[CNOS_VIEWS], viewpoints(1), atol=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize(("size_mm", "centre_mm"), [((60, 90, 40), (0, 0, 0)), ((900, 500, 300), (700, -300, 90))])
def test_gigaposes_templates_show_all_of_the_mesh_at_their_poses(tmp_path, size_mm, centre_mm):
    summary = export(with_box(tmp_path / "set", size_mm, centre_mm), "gigapose")
    assert any("origin of object 1" in line for line in summary.warnings) == any(centre_mm)
    cam_K = [[572.4114, 0, 320], [0, 573.57043, 240], [0, 0, 1]]
    for name, zoom in (("ycbv", 1), ("gso", 10)):
        poses = np.load(summary.folder / f"templates/{name}/object_poses/000001.npy")
        assert poses.shape == (162, 4, 4) and (any(centre_mm) or np.allclose(poses[:, :3, 3], (0, 0, 400 * zoom)))
        np.testing.assert_allclose(poses[[0, -1], :3, :3], [np.diag([-1, -1, 1]), np.diag([1, -1, -1])], atol=1e-9)
        for number, angles in GIGAPOSE_CAMERAS.items():
            rotation, translation = poses[number, :3, :3], poses[number, :3, 3]
            x, y, z = -rotation[2]
            assert np.degrees([np.arcsin(z), np.arctan2(x, y)]) == pytest.approx(angles, abs=0.02)
            assert rotation[0, 2] == pytest.approx(0) and rotation[1, 2] < 0  # the model's z points up
            stem = f"templates/{name}/000001/{number:06d}"
            rgba, depth = pixels(summary.folder / f"{stem}.png"), pixels(summary.folder / f"{stem}_depth.png")
            assert rgba.shape == (480, 640, 4) and ((rgba[..., 3] == 255) == (depth > 0)).all()
            assert not (depth[[0, -1]].any() or depth[:, [0, -1]].any())
            rows, columns = np.nonzero(depth)
            seen = np.linalg.solve(cam_K, [columns + 0.5, rows + 0.5, np.ones(len(rows))]) * depth[rows, columns]
            in_box_mm = (seen.T - translation) @ rotation / zoom - centre_mm
            assert np.abs((np.abs(in_box_mm) - np.divide(size_mm, 2)).max(axis=1)).max() < 0.7 / zoom + 0.01
    assert len(np.unique(pixels(summary.folder / "templates/ycbv/000001/000036.png")[..., 0])) > 2  # lit, being plain


@pytest.mark.slow
@pytest.mark.usefixtures("few_templates")
def test_cnos_gets_the_test_images_and_lit_templates_in_the_meshs_colours(dataset):
    mesh = trimesh.creation.icosphere(4, 50)
    mesh.visual.vertex_colors = (200, 100, 0, 255)
    mesh.export(dataset / "models/obj_000001.ply")
    bopkit.annotate(dataset, workers=1)
    summary = export(dataset, "cnos")
    (scene,) = (summary.folder / "test/ycbv/test").iterdir()
    assert summary.splits == ["test"] and len(read_json(scene / "scene_camera.json")) == len(list(scene.glob("rgb/*")))
    rgba = pixels(summary.folder / "templates_pyrender/ycbv/obj_000001/000003.png")
    rows, columns = np.nonzero(rgba[..., 3])
    assert (columns.mean() + 0.5, rows.mean() + 0.5) == pytest.approx((325.2611, 242.04899), abs=0.1)
    assert len(rows) == pytest.approx(np.pi * 572.4114 * 573.57043 * 50**2 / (400**2 - 50**2), rel=0.01)
    assert rgba[242, 325] == pytest.approx((200, 100, 0, 255), abs=1) and rgba[242, 325 + 65, 0] < 160
