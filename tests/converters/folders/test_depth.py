import io
import shutil

import numpy as np
import OpenEXR
import PIL.Image
import pytest
from scipy.spatial.transform import Rotation

import bopkit
from bopkit.converters.capture.config import require_config
from bopkit.converters.rigs.frames import reference_footage
from tests.converters.folders.reading import add_config, read, survey
from tests.support import writable_copy
from tests.support.truth import HEIGHT, WIDTH, K, edit_text, pose, write_raw

PLANE = np.array([0.3, -0.2, 1, -500])  # in the colour camera


@pytest.fixture
def raw(tmp_path):
    write_raw(tmp_path / "raw", stems=["0"])
    (tmp_path / "raw/a/depth/0.png").unlink()
    return tmp_path / "raw"


def rays(matrix, width, height):
    x, y = np.meshgrid(np.arange(width), np.arange(height))
    return np.stack([x, y, np.ones_like(x)], axis=-1) @ np.linalg.inv(matrix).T


def plane_z(directions, plane=PLANE):
    return -plane[3] / (directions @ plane[:3])


TRUTH = plane_z(rays(K, WIDTH, HEIGHT))
QUARTER = np.array([[0.25, 0, -0.375], [0, 0.25, -0.375], [0, 0, 1]]) @ K


def depth_mm(raw):
    (frame,) = read(raw)[0].frames
    return frame.images["depth"].pixels() * frame.depth_scale


def write_exr(path, channels):
    OpenEXR.File({"type": OpenEXR.scanlineimage}, channels).write(str(path))


def test_smaller_depth_is_enlarged_without_a_shift_or_new_values(raw):
    small = np.rint(plane_z(rays(QUARTER, 24, 18))).astype(np.uint16)
    small[5, 7], small[9, 9] = 0, 3000
    PIL.Image.fromarray(small).save(raw / "a/depth/0.png")
    np.testing.assert_array_equal(depth_mm(raw), small.repeat(4, axis=0).repeat(4, axis=1))
    assert "resized depth of 24x18" in read(raw)[1][0]
    add_config(raw, "[camera.depth]\nsame_view = true")
    assert not read(raw)[1]


@pytest.mark.parametrize("shape", [(24, 18), (18, 32)])
def test_another_aspect_ratio_is_not_stretched(raw, shape):
    np.save(raw / "a/depth/0.npy", np.full(shape, 500.0))
    with pytest.raises(bopkit.BopkitError, match=r"another aspect ratio.*\[camera.depth\]"):
        read(raw)


@pytest.mark.parametrize("roll_deg", [0, 45, 90, 180])
@pytest.mark.parametrize("measures", ["z", "Ray"])
def test_a_second_camera_is_registered(raw, roll_deg, measures):
    directions = rays([[70, 0, 61], [0, 72, 58], [0, 0, 1]], 120, 120)
    camera_T_depth = pose(Rotation.from_euler("yz", [4, roll_deg], degrees=True).as_matrix(), (-30, 4, 12))
    z = plane_z(directions, PLANE @ camera_T_depth)
    np.save(raw / "a/depth/0.npy", z if measures == "z" else z * np.linalg.norm(directions, axis=2))
    add_config(raw, f'[camera.depth]\nfx = 70\nfy = 72\ncx = 61\ncy = 58\nmeasures = "{measures}"')
    with pytest.raises(bopkit.BopkitError, match="camera_T_depth is not set"):
        read(raw)
    add_config(raw, f"camera_T_depth = {camera_T_depth.ravel().tolist()}")
    errors_mm = np.abs(depth_mm(raw) - TRUTH)
    assert errors_mm.mean() < 2.5 and errors_mm.max() < 7  # the plane's depth changes by up to 4.5 mm a pixel


def test_distance_along_the_ray_becomes_z(raw):
    add_config(raw, '[camera.depth]\nmeasures = "ray"')
    np.save(raw / "a/depth/0.npy", TRUTH * np.linalg.norm(rays(K, WIDTH, HEIGHT), axis=2))
    np.testing.assert_allclose(depth_mm(raw), TRUTH, atol=0.11)
    np.save(raw / "a/depth/0.npy", 500 * np.linalg.norm(rays(QUARTER, 24, 18), axis=2))
    np.testing.assert_allclose(depth_mm(raw), 500, atol=0.11)
    add_config(raw, "[cameras.a]\nfx = 99\nfy = 99\ncx = 48\ncy = 36")
    with pytest.raises(bopkit.BopkitError, match=r"Add \[cameras.a.depth\]"):
        read(raw)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize("names", [["Y"], ["R", "G", "B", "A"], ["R", "Z"], ["Layer.Depth.Z", "Layer.Combined.R"]])
def test_exr(raw, dtype, names):
    metres = (TRUTH / 1000).astype(dtype)
    metres[0, :3] = np.nan, np.inf, 65504
    holds = [name for name in names if name.endswith("Z")] or set(names) - {"A"}
    write_exr(raw / "a/depth/0.exr", {name: metres if name in holds else np.ones_like(metres) for name in names})
    edit_text(raw / "capture.toml", 'depth = "mm"', 'depth = "m"')
    np.testing.assert_allclose(depth_mm(raw), np.where(metres < 10, metres.astype(float) * 1000, 0), atol=0.051)


def test_an_exr_of_colours_or_a_damaged_one_is_named(raw):
    path = raw / "a/depth/0.exr"
    write_exr(path, {"R": TRUTH.astype("f"), "G": 2 * TRUTH.astype("f")})
    with pytest.raises(bopkit.BopkitError, match="G, R differ"):
        read(raw)
    write_exr(path, {"Z": TRUTH.astype("f")})
    data = path.read_bytes()
    for length in (0, 3, 100, 330, len(data) // 2, len(data) - 1):
        path.write_bytes(data[:length])
        with pytest.raises(bopkit.BopkitError, match=r"0\.exr: cannot read"):
            read(raw)


def test_a_phones_exr(shared, tmp_path):
    write_raw(tmp_path, sequences=())
    edit_text(tmp_path / "capture.toml", 'depth = "mm"', 'depth = "m"')
    (writable_copy(shared / "recordings/record3d-exr", tmp_path / "a") / "metadata.json").unlink()
    ((_, footage),) = reference_footage(require_config(tmp_path), survey)
    found = footage.frames[3].depth.pixels() * footage.depth_scale
    stored = OpenEXR.File(str(tmp_path / "a/depth/3.exr")).channels()["R"].pixels.astype(float) * 1000
    assert found.shape == (1920, 1440)
    np.testing.assert_allclose(found[3::15, 3::15], stored[::2, ::2], atol=0.11)


@pytest.mark.parametrize("ending", ["png", "tif"])
def test_the_last_step_is_no_measurement(raw, ending):
    steps = np.rint(TRUTH).astype(np.uint16)
    steps[:9] = 65535
    PIL.Image.fromarray(steps).save(raw / f"a/depth/0.{ending}")
    scene, warnings = read(raw)
    written = np.array(PIL.Image.open(io.BytesIO(scene.frames[0].images["depth"].encoded())))
    assert not written[:9].any() and np.array_equal(written[9:], steps[9:])
    assert ending == "tif" or "65535 was stored as 0" in warnings[0]


def test_a_preview_beside_the_measurements_is_named(raw):
    np.save(raw / "a/depth/0.npy", TRUTH)
    shutil.copy(raw / "a/rgb/0.png", raw / "a/depth/0.png")
    np.testing.assert_allclose(depth_mm(raw), TRUTH, atol=0.051)
    assert "left out depth/0.png" in read(raw)[1][0]
    PIL.Image.fromarray(TRUTH.astype(np.uint16)).save(raw / "a/depth/0.png")
    with pytest.raises(bopkit.BopkitError, match="are both frame 0"):
        read(raw)
