"""The drawing, against closed-form answers and official boxes."""

import numpy as np
import pytest

from bopkit.bop.records import camera_from_entry, instance_from_entry
from bopkit.codecs.meshes.ply import read_ply
from bopkit.geometry.cameras import Fisheye, Pinhole
from bopkit.geometry.mesh import Mesh
from bopkit.geometry.overlay import LAYERS, RESIDUAL_RAMP, Posed, draw_overlay
from bopkit.geometry.poses import rigid
from tests.support import read_json

WHITE = (255, 255, 255)
PINHOLE = Pinhole(200, 160, 100, 100, 100, 80)
FISHEYE = Fisheye(200, 160, 100, 100, 100, 80, (0.0,) * 12)
SQUARE = Mesh(
    np.array([[-100, -100, 0], [100, -100, 0], [100, 100, 0], [-100, 100, 0]], np.float32),
    np.array([[0, 1, 2], [0, 2, 3]], np.int32),
)


def drawn(camera, cam_T_model, layers, mesh=SQUARE, **options):
    picture = np.zeros((*camera.shape, 3), np.uint8)
    result = draw_overlay(picture, camera, [Posed(cam_T_model, mesh, WHITE)], layers, **options)
    assert not picture.any()
    return result


def extent(pixels):
    rows, columns = np.nonzero(pixels.max(axis=2) > 100)
    return [columns.min(), rows.min(), columns.max(), rows.max()]


def test_outlines_meet_the_official_boxes(shared):
    root = shared / "bop/lmo"
    camera, gt, info = (read_json(root / f"test/000002/scene_{kind}.json")["3"] for kind in ("camera", "gt", "gt_info"))
    for pose, (x, y, width, height) in zip(gt, (each["bbox_obj"] for each in info), strict=True):
        mesh = read_ply(root / f"models/obj_{pose['obj_id']:06d}.ply")
        pixels = drawn(camera_from_entry(camera, (480, 640)), instance_from_entry(pose).cam_T_model, ["outlines"], mesh)
        assert extent(pixels) == pytest.approx([x, y, x + width, y + height], abs=3)


@pytest.mark.parametrize("layer", ["outlines", "cuboids"])
@pytest.mark.parametrize(("camera", "radius"), [(PINHOLE, 100 * 2 / 3), (FISHEYE, 100 * np.arctan(2 / 3))])
def test_each_lens_puts_the_edge_where_its_formula_does(camera, radius, layer):
    pixels = drawn(camera, rigid(translation=(0, 0, 150)), [layer], scale=2)
    expected = [100 - radius, 80 - radius, 100 + radius, 80 + radius]
    assert extent(pixels) == pytest.approx(2 * np.array(expected), abs=3)


def test_x_is_red_and_to_the_right_and_y_is_green_and_down():
    pixels = drawn(PINHOLE, rigid(translation=(0, 0, 200)), ["axes"], scale=3)
    assert (pixels[240, 400].argmax(), pixels[340, 300].argmax()) == (0, 1)
    assert not pixels[:230].any() and not pixels[:, :290].any()


@pytest.mark.parametrize(("measured_mm", "stop"), [(400, 0), (490, 1), (500, 2), (520, 4)])
def test_the_residual_is_measured_minus_rendered(measured_mm, stop):
    depth_mm = np.full(PINHOLE.shape, measured_mm, np.float32)
    depth_mm[85:] = 0
    pixels = drawn(PINHOLE, rigid(translation=(0, 0, 500)), ["residual"], depth_mm=depth_mm)
    assert pixels[80, 100].tolist() == pytest.approx(RESIDUAL_RAMP[stop], abs=2)
    assert not pixels[85:].any() and not pixels[:55].any()


@pytest.mark.parametrize("camera", [PINHOLE, FISHEYE])
def test_absurd_poses_are_drawn_or_left_out(camera):
    random = np.random.default_rng(5)
    for _ in range(30):
        pose = rigid(random.normal(size=(3, 3)), random.normal(size=3) * 10.0 ** random.integers(-3, 12))
        assert drawn(camera, pose, LAYERS, depth_mm=np.zeros(camera.shape, np.float32)).shape == (160, 200, 3)
    assert not drawn(camera, rigid(translation=(0, 0, -500)), LAYERS).any()
