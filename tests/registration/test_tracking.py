from dataclasses import replace

import numpy as np
import PIL.Image
import pytest
import trimesh
from scipy.spatial.transform import Rotation

from bopkit.geometry.cameras import Pinhole
from bopkit.geometry.mesh import Mesh
from bopkit.model import ObjectModel
from bopkit.registration.model import PreparedModel
from bopkit.registration.rgbd import RgbdImage
from bopkit.registration.tracking import track
from tests.registration.staged import at, mesh_of, photograph, prepared
from tests.support.truth import pose

pytestmark = pytest.mark.slow
GONE = at(2000, 0)


def posed(model, images, truths):
    """Track from the first frame, and tell which of the others got a pose. None may get a wrong one."""
    found = [cam_T_model for cam_T_model, _ in track(model, images[0], truths[0], images[1:])]
    for cam_T_model, truth in zip(found, truths[1:], strict=True):
        if cam_T_model is not None:
            offsets_mm = trimesh.transform_points(model.mesh.vertices_mm, cam_T_model)
            offsets_mm -= trimesh.transform_points(model.mesh.vertices_mm, truth)
            assert np.linalg.norm(offsets_mm, axis=1).max() < 0.1 * model.diameter_mm
    return [cam_T_model is not None for cam_T_model in found]


def staged(name, truths, others=lambda frame: (), is_printed=False, change=lambda image: image):
    mesh = mesh_of(name, is_printed)
    images = [change(photograph((mesh, truth), *others(frame), seed=frame)) for frame, truth in enumerate(truths)]
    return posed(prepared(name), images, truths)


@pytest.fixture(scope="module")
def mustard(shared):
    raw, camera = shared / "raw/mustard", Pinhole(640, 480, 319.582, 417.1187, 320.215, 244.3487)
    mesh = trimesh.load(raw / "models/mustard.ply")
    model = ObjectModel(1, "mustard", Mesh(np.float32(1000 * mesh.vertices), np.int32(mesh.faces)))
    rows = np.genfromtxt(raw / "take/poses.csv", delimiter=",", skip_header=1)
    images = [
        RgbdImage(
            camera,
            np.float32(PIL.Image.open(raw / f"take/depth/{frame:.0f}.png")),
            np.array(PIL.Image.open(raw / f"take/rgb/{frame:.0f}.jpg")),
        )
        for frame in rows[:, 0]
    ]
    return (
        PreparedModel.of(model),
        images,
        [pose(Rotation.from_quat(row[5:]).as_matrix(), 1000 * row[2:5]) for row in rows],
    )


@pytest.mark.parametrize("frames", [np.s_[:], np.s_[::3], np.s_[::-3], np.s_[31::-3], np.s_[29::3]])
def test_a_real_video(mustard, frames):
    model, images, truths = mustard
    assert np.mean(posed(model, images[frames], truths[frames])) >= 0.95


@pytest.mark.parametrize(("name", "is_printed"), [("box", False), ("ramp", False), ("can", True)])
def test_a_tumbling_object(name, is_printed):
    """Only its print shows the can's spin, and the model has no colours."""
    truths = [at(8 * frame - 100, 0, 40 + 3 * frame, 5 * frame, 4 * frame) for frame in range(18)]
    assert all(staged(name, truths, is_printed=is_printed))


def test_fast_moves_without_colour():
    truths = [at(150 * np.sin(0.7 * frame), 40 * np.cos(frame), 30, 20 + 12 * frame) for frame in range(8)]
    assert all(staged("drill", truths, change=lambda image: replace(image, rgb=None)))


def test_it_goes_on_after_an_occluder_has_passed():
    truths = [at(3 * frame - 30, 0, 10, 20 + frame) for frame in range(14)]
    found = staged("box", truths, lambda frame: [(mesh_of("screen"), at(40 * frame - 260, -130))])
    assert found[:2] + found[5:7] + found[-2:] == [True, True, False, False, True, True]


def test_it_goes_on_when_the_object_comes_back():
    truths = [at(), at(20, 0), *[GONE] * 7, at(-120, 40, 20, 15), at(-110, 40, 20, 20)]
    assert staged("drill", truths) == [True, *[False] * 7, True, True]


@pytest.mark.parametrize("is_printed", [False, True])
def test_a_box_that_comes_back_half_turned_is_not_mislabelled(is_printed):
    truths = [at(spin=20), *[GONE] * 6, at(spin=200), at(spin=200)]
    assert not any(staged("box", truths, is_printed=is_printed))


def test_it_does_not_jump_to_a_copy():
    found = staged("ramp", [at(), at(5, 0), GONE, GONE, at(70, 30)], lambda _: [(mesh_of("ramp"), at(-150, 0))])
    assert found == [True, False, False, True]


def test_a_copy_that_a_panning_camera_brings_to_its_place_is_not_taken():
    truths = [at(40 * frame, 0, 10, 20) for frame in range(15)]
    found = staged("box", truths, lambda frame: [(mesh_of("box"), at(40 * frame - 190, 10, 10, 25))])
    assert found[:7] + found[10:] == [True] * 7 + [False] * 4


def test_a_frame_without_depth_costs_only_itself():
    images = [photograph((mesh_of("box"), at()))] * 3
    images[1] = replace(images[1], depth_mm=None)
    assert posed(prepared("box"), images, [at()] * 3) == [False, True]
