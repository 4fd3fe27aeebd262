import shutil

import pytest

from bopkit.demo.unlabelled import write_capture
from tests.support.labelling import SMALL, place


@pytest.fixture(scope="package")
def small_captures(tmp_path_factory):
    folder = tmp_path_factory.mktemp("small")
    write_capture(folder / "bare", SMALL, with_camera_poses=True)
    place(shutil.copytree(folder / "bare", folder / "labelled"), 0)
    return folder


@pytest.fixture
def bare(small_captures, tmp_path):
    """A small take with camera poses, and no labels."""
    return shutil.copytree(small_captures / "bare", tmp_path / "raw")


@pytest.fixture
def labelled(small_captures, tmp_path):
    """The same with its bracket placed, as instance 1."""
    return shutil.copytree(small_captures / "labelled", tmp_path / "raw")
