"""Estimating and saving the path of a take that has none."""

import shutil
import sys

import numpy as np
import pytest

from bopkit.converters.trajectories.estimate import estimate_camera_path
from bopkit.converters.trajectories.saved import save_path
from bopkit.demo.scenery import turned
from bopkit.demo.unlabelled import TableTake, write_capture
from bopkit.errors import BopkitError
from bopkit.geometry.poses import scaled
from tests.support import run_cli
from tests.support.takes import read_footage, read_path, worst_errors


def colour_only(raw, take):
    write_capture(raw, take)
    shutil.rmtree(raw / "table/depth")
    return read_footage(raw)[2]


def sightings(take, *frames):
    return [{str(frame): take.cam_T_world[frame] @ take.instances[0][1] for frame in frames}]


@pytest.mark.slow
def test_the_demo_take_gets_a_path_that_is_saved(tmp_path):
    result = run_cli("demo", tmp_path, "--unlabelled", check=True)
    assert f"$ bopkit label {tmp_path / 'raw'}" in result.stdout
    assert read_path(tmp_path / "raw") is None
    estimate_camera_path(tmp_path / "raw/table", read_footage(tmp_path / "raw")[2])
    saved = read_path(tmp_path / "raw").cam_T_world
    error_mm, error_deg = worst_errors([saved[str(frame)] for frame in range(60)], TableTake.of().cam_T_world)
    assert error_mm < 1 and error_deg < 0.1


def test_two_sightings_of_an_object_fix_the_scale(tmp_path):
    take = TableTake.of(3, width=64, arc_deg=60)
    footage, folder = colour_only(tmp_path, take), tmp_path / "table"
    assert estimate_camera_path(folder, footage, sightings=sightings(take, 0)) is None
    save_path(folder, footage, {str(frame): scaled(pose, 1 / 170) for frame, pose in enumerate(take.cam_T_world)})
    seen = sightings(take, 0, 2)
    assert (
        estimate_camera_path(folder, footage, sightings=[seen[0] | {"2": turned(0, (0, 300, 0)) @ seen[0]["2"]}])
        is None
    )
    seen[0]["2"] = seen[0]["2"] @ turned(180)  # as a symmetry would
    path = estimate_camera_path(folder, footage, sightings=seen)
    assert np.allclose(list(path.cam_T_world.values()), take.cam_T_world, atol=0.05)


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pycolmap", None)
    take = TableTake.of(2, width=64, arc_deg=60)
    with pytest.raises(BopkitError, match=r'pip install "bopkit\[colmap\]"'):
        estimate_camera_path(tmp_path / "table", colour_only(tmp_path, take), sightings=sightings(take, 0, 1))


@pytest.mark.slow
def test_colmap_finds_the_path_from_colour_alone(tmp_path):
    pytest.importorskip("pycolmap")
    take = TableTake.of(8, arc_deg=50)
    path = estimate_camera_path(tmp_path / "table", colour_only(tmp_path, take), sightings=sightings(take, 0, 7))
    error_mm, error_deg = worst_errors([path.cam_T_world[str(frame)] for frame in range(8)], take.cam_T_world)
    assert error_mm < 3 and error_deg < 1
