"""Each correction undoes its mistake, which is made here with SciPy and NumPy on a mesh that is off centre."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from bopkit.bop.corrections import Correction
from bopkit.errors import BopkitError
from bopkit.geometry.cameras import Pinhole

SHIFT_MM = np.array([3.0, -20, -45])


def pose(rotation, translation):
    return np.vstack([np.column_stack([rotation, translation]), [0, 0, 0, 1]])


def with_quaternion(source, order):
    return pose(Rotation.from_quat(Rotation.from_matrix(source[:3, :3]).as_quat()[order]).as_matrix(), source[:3, 3])


OFFSET = pose(Rotation.from_rotvec([1.5, 0, -2], degrees=True).as_matrix(), [0, 20, -5])
MISTAKES = {
    "transposed": lambda source: pose(source[:3, :3].T, source[:3, 3]),
    "inverted": np.linalg.inv,
    "inverted opengl translation=1000": lambda source: (
        np.linalg.inv(np.diag([1, -1, -1, 1]) @ source) * [1, 1, 1, 0.001] + np.diag([0, 0, 0, 0.999])
    ),
    "wxyz": lambda source: with_quaternion(source, [3, 0, 1, 2]),
    "xyzw": lambda source: with_quaternion(source, [1, 2, 3, 0]),
    "normalised": lambda source: pose(0.37 * source[:3, :3], source[:3, 3]),
    "offset=0,20,-5,1.5,0,-2": lambda source: np.linalg.inv(OFFSET) @ source,
}


@pytest.mark.parametrize("words", MISTAKES)
def test_a_pose_is_corrected_as_its_source_had_it(words):
    correction, centring = Correction.parse(words.split()), pose(np.eye(3), -SHIFT_MM)
    assert sorted(correction.words()) == sorted(words.split())
    for seed in range(5):
        source = pose(Rotation.random(random_state=seed).as_matrix(), [40, -30, 600 + seed])
        assert np.allclose(correction.pose(MISTAKES[words](source) @ centring, SHIFT_MM), source @ centring)
        later = Correction.parse([*words.split(), "centred"])
        assert np.allclose(later.pose(MISTAKES[words](source @ centring), SHIFT_MM), source @ centring)


def test_a_mesh_is_corrected_about_the_origin_of_its_source():
    new_T_old = Correction.parse(["mesh=10", "Mesh-Axes=x,-z,y", "mesh-origin=1,2,3"]).new_T_old(SHIFT_MM)
    assert np.allclose(new_T_old @ [*(SHIFT_MM + np.array([1, 2, 3])), 1], [*(SHIFT_MM + np.array([11, -28, 23])), 1])


@pytest.mark.parametrize(
    ("word", "scale", "stored"),
    [
        ("depth=0.5", 1, lambda z: 2 * z),
        ("wrapped=6000", 0.1, lambda z: z * 10 % 65536),
        ("z-buffer=4000,9000", 1, lambda z: 65535 * (1 / 4000 - 1 / z) / (1 / 4000 - 1 / 9000)),
        ("distance", 1, lambda z: z * np.hypot(1, np.array([[0, 0.5]]))),
    ],
)
def test_depth_is_corrected(word, scale, stored):
    z = np.array([[6200.0, 7500]])
    steps = np.append(stored(z).round(), [[0, 65535]], axis=1).astype(np.uint16)
    depth_mm = Correction.parse([word]).depth_mm(steps, scale, Pinhole(4, 1, 2, 2, 0, 0))
    assert np.allclose(depth_mm, [[*z[0], 0, 0]], atol=0.6)


@pytest.mark.parametrize(
    "word", ["mesh", "mesh=0", "mesh=nan", "opengl=2", "mesh-axes=x,x,y", "swap=1,1", "delay=0.5", "offset=1,2", "turn"]
)
def test_a_word_that_cannot_be_read_is_refused(word):
    with pytest.raises(BopkitError, match="cannot read --fix"):
        Correction.parse([word])
