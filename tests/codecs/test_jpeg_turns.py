"""Turning JPEGs without loss."""

import io

import numpy as np
import PIL.Image
import pytest

from bopkit.codecs.jpeg_turns import turned_clockwise, why_not_turnable
from bopkit.converters.rigs.ego.vrs import read_vrs
from bopkit.errors import DataError

pytest.importorskip("turbojpeg")


def jpeg_of(shape, **options):
    PIL.Image.fromarray(np.random.default_rng(0).integers(0, 256, shape, np.uint8)).save(
        file := io.BytesIO(), "JPEG", **options
    )
    return file.getvalue()


def pixels_of(jpeg):
    return np.asarray(PIL.Image.open(io.BytesIO(jpeg)), int)


def assert_turned_without_loss(jpeg, turned):
    """The decoder rounds rows and columns differently, so only a whole circle gives the very same pixels."""
    assert np.abs(pixels_of(turned) - np.rot90(pixels_of(jpeg), -1)).max() <= 4
    for _ in range(3):
        turned = turned_clockwise(turned)
    np.testing.assert_array_equal(pixels_of(turned), pixels_of(jpeg))


@pytest.mark.parametrize(
    ("channels", "subsampling"), [((3,), "4:4:4"), ((3,), "4:2:2"), ((3,), "4:2:0"), ((), "4:4:4")]
)
def test_any_subsampling_is_turned(channels, subsampling):
    jpeg = jpeg_of((32, 48, *channels), subsampling=subsampling, comment="at home")
    assert_turned_without_loss(jpeg, turned_clockwise(jpeg))
    assert b"at home" not in turned_clockwise(jpeg) and not why_not_turnable(jpeg)


def test_a_partial_block_is_not_cut_off():
    assert "whole number" in why_not_turnable(jpeg_of((40, 48, 3), subsampling="4:2:0"))


def test_a_cut_jpeg_is_refused():
    with pytest.raises(DataError, match="cannot turn this JPEG"):
        turned_clockwise(jpeg_of((32, 48, 3))[:-300])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["adt/video.vrs", "vrs/aria_unit_test_timecode_sequence_calib.vrs"])
def test_real_frames_keep_their_size(shared, name):
    image = read_vrs(shared / "aria" / name).images[0]
    recorded = image.recorded()
    assert image.suffix == ".jpg" and len(image.encoded()) <= 1.2 * len(recorded)
    assert_turned_without_loss(recorded, image.encoded())
