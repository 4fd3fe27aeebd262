"""The pinhole version of a dataset that is made from another one."""

import numpy as np
import pytest

import bopkit
from tests.support.fisheye_truth import SIZE, write_published

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """EgoXtreme's layout, whose pinhole version leaves out an instance."""
    folder = tmp_path_factory.mktemp("copied")
    write_published(folder / "raw")
    bopkit.convert(folder / "raw", folder / "source", workers=1)
    return folder / "source"


def samples(dataset):
    return list(bopkit.load(dataset, "val", camera="undist"))


def test_convert_stores_it_on_request(source, tmp_path):
    bopkit.convert(source, tmp_path, undistort=True, workers=1)
    assert (tmp_path / "val/000041/rgb_undist/000007.png").exists()
    np.testing.assert_equal(samples(tmp_path), samples(source))


@pytest.mark.filterwarnings("ignore:.*mask_visib")
def test_a_writer_keeps_its_instances_and_what_a_hand_hides(source, tmp_path):
    def copy(dataset, name, has_hand=False):
        with bopkit.Writer(tmp_path / name, models=bopkit.open(dataset).objects) as writer:
            for sample in bopkit.load(dataset, "val", fields=["rgb", "mask", "mask_visib"]):
                if has_hand:
                    sample["mask_visib"] = sample["mask"] & (np.arange(SIZE) % 8 < 4)
                writer.add("val", **sample)
        return samples(tmp_path / name)

    np.testing.assert_equal(copy(source, "plain"), samples(source))
    held = copy(source, "held", has_hand=True)
    assert held[0]["mask_visib"].sum() / samples(source)[0]["mask_visib"].sum() == pytest.approx(0.5, abs=0.15)
    np.testing.assert_equal(copy(tmp_path / "held", "again"), held)
