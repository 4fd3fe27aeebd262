"""Rigid transforms against SciPy's."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from bopkit.geometry.poses import rotation_from_quat_xyzw


def test_quaternions_of_any_length_give_scipys_rotations():
    quats_xyzw = np.random.default_rng(0).normal(size=(200, 4))
    expected = Rotation.from_quat(quats_xyzw).as_matrix()
    np.testing.assert_allclose(rotation_from_quat_xyzw(quats_xyzw), expected, atol=1e-15)
    np.testing.assert_allclose(rotation_from_quat_xyzw(quats_xyzw[0]), expected[0], atol=1e-15)
    assert rotation_from_quat_xyzw(quats_xyzw[:0]).shape == (0, 3, 3)


@pytest.mark.parametrize("value", [0, np.nan])
def test_a_quaternion_without_a_length_is_refused(value):
    with pytest.raises(ValueError, match="no length"):
        rotation_from_quat_xyzw(np.full(4, value))
