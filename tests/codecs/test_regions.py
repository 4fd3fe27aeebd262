"""Part of an image equals that part of what Pillow decodes."""

import io

import cv2
import imagecodecs
import numpy as np
import PIL.Image
import pytest

from bopkit.codecs import png
from bopkit.codecs.images import decode_region
from bopkit.errors import DataError
from bopkit.geometry.masks import Window

RNG = np.random.default_rng(5)
PHOTO = cv2.resize(RNG.integers(0, 256, (30, 20, 3), np.uint8), (53, 117))
PHOTO[40:50] = RNG.integers(0, 256, (10, 53, 3))


def saved(pixels, kind, **options):
    PIL.Image.fromarray(pixels).save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


FILES = {
    "ours": png.encode(PHOTO),
    "opencv": cv2.imencode(".png", PHOTO)[1].tobytes(),
    "mixed filters": saved(PHOTO, "PNG"),
    "paeth": imagecodecs.png_encode(PHOTO, filter=imagecodecs.PNG.FILTER.PAETH),
    "grey": saved(PHOTO[..., 0], "PNG"),
    "16 bits": saved(PHOTO[..., 0].astype(np.uint16) * 201, "PNG"),
    "alpha": saved(np.dstack([PHOTO, PHOTO[..., 0]]), "PNG"),
    "tiff": saved(PHOTO, "TIFF"),
    "jpeg": saved(PHOTO, "JPEG"),
    "jpeg 4:4:4": saved(PHOTO, "JPEG", subsampling=0, comment=b"\xff\xc0 is no marker here"),
    "jpeg with restarts": saved(PHOTO, "JPEG", restart_marker_blocks=3),
    "progressive jpeg": saved(PHOTO, "JPEG", progressive=True),
    "grey jpeg": saved(PHOTO[..., 0], "JPEG"),
}


@pytest.mark.parametrize("name", FILES)
def test_any_window_has_the_pixels_of_the_whole_image(name, capfd):
    whole, rng = np.array(PIL.Image.open(io.BytesIO(FILES[name]))), np.random.default_rng(0)
    for bottom in range(-1, 125):
        left, top = int(rng.integers(-9, 56)), bottom - int(rng.integers(1, 60))
        right = left + int(rng.integers(1, 60))
        image, window, pixels = decode_region(FILES[name], name, Window(left, top, right, bottom))
        true = whole[max(top, 0) : max(bottom, 0), max(left, 0) : max(right, 0)]
        assert image == (0, 0, 53, 117) and window.shape == pixels.shape[:2]
        assert np.array_equal(pixels, true) if true.size else window.is_empty
    assert capfd.readouterr() == ("", "")


def test_damage_in_the_rows_that_are_read_is_an_error():
    data = bytearray(imagecodecs.png_encode(PHOTO, level=0))
    data[200] ^= 1
    for damaged in (bytes(data), FILES["ours"][:300]):
        with pytest.raises(DataError, match="cannot read this image"):
            decode_region(damaged, "a.png", Window(0, 0, 20, 20))
