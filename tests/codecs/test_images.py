import io
import struct
import zlib

import cv2
import imagecodecs
import imageio.v3
import numpy as np
import PIL.Image
import pytest
from pycocotools import mask as coco_mask

from bopkit import DataError
from bopkit.codecs import png, tiff
from bopkit.codecs.images import decode_image, decode_mask, read_header
from bopkit.geometry.masks import Mask


def random_masks(count=120):
    rng = np.random.default_rng(2)
    yield from (np.zeros((5, 7), bool), np.ones((5, 7), bool))
    for _ in range(count):
        pixels = np.zeros(rng.integers(1, 24, 2), bool)
        top, left = rng.integers(0, pixels.shape) * rng.integers(0, 2, 2)
        part = pixels[top : top + rng.integers(1, 30), left : left + rng.integers(1, 30)]
        part[:] = rng.random(part.shape) < rng.choice([0.1, 0.7, 1.0])
        yield pixels


def test_run_lengths_equal_pycocotools():
    for pixels in random_masks():
        counts = Mask.from_pixels(pixels).run_lengths().tolist()
        ours = coco_mask.frPyObjects({"counts": counts, "size": list(pixels.shape)}, *pixels.shape)
        assert ours["counts"] == coco_mask.encode(np.asfortranarray(pixels.astype(np.uint8)))["counts"]


def test_pillow_reads_our_masks():
    for pixels in random_masks():
        image = PIL.Image.open(io.BytesIO(png.encode_mask(Mask.from_pixels(pixels))))
        assert image.mode == "L"
        np.testing.assert_array_equal(image, pixels * 255)


@pytest.mark.parametrize("height", [1, 31, 32, 64, 97, 1408])
def test_zlib_accepts_a_mask_that_is_joined_from_blank_rows_and_its_own(height):
    rng = np.random.default_rng(height)
    for top, bottom in [(0, 0), (0, height), (height - 1, height), *np.sort(rng.integers(0, height + 1, (12, 2)))]:
        pixels = np.zeros((height, rng.integers(1, 700)), bool)
        pixels[top:bottom] = rng.random(pixels[top:bottom].shape) < 0.9
        data = png.encode_mask(Mask.from_pixels(pixels))
        rows = zlib.decompress(data[png.START_BYTES : -16])  # which also checks the stream's own checksum
        assert rows == np.pad(pixels * np.uint8(255), ((0, 0), (1, 0))).tobytes()


@pytest.mark.parametrize("row_filter", ["NONE", "SUB", "UP", "AVG", "PAETH", "ALL"])
def test_masks_decode_under_every_row_filter(row_filter):
    for pixels in random_masks():
        data = imagecodecs.png_encode(pixels * np.uint8(255), filter=imagecodecs.PNG.FILTER[row_filter])
        np.testing.assert_array_equal(decode_mask(bytes(data), "mask.png").pixels(), pixels)


@pytest.mark.parametrize("mode", ["1", "P", "RGB", "RGBA", "LA"])
def test_masks_decode_in_other_modes(mode):
    pixels = np.random.default_rng(3).random((9, 13)) < 0.5
    buffer = io.BytesIO()
    PIL.Image.fromarray(pixels * np.uint8(255)).convert(mode).save(buffer, "PNG")
    np.testing.assert_array_equal(decode_mask(buffer.getvalue(), "mask.png").pixels(), pixels)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("shape", [(1, 1), (17, 31), (17, 31, 3)])
def test_opencv_reads_our_images(dtype, shape):
    pixels = np.random.default_rng(4).integers(0, np.iinfo(dtype).max, shape, dtype)
    decoded = cv2.imdecode(np.frombuffer(png.encode(pixels), np.uint8), cv2.IMREAD_UNCHANGED)
    np.testing.assert_array_equal(decoded[..., ::-1] if len(shape) == 3 else decoded, pixels)


@pytest.mark.parametrize("decode", [decode_image, decode_mask])
def test_damaged_and_oversized_files_are_named(decode):
    data = png.encode(np.random.default_rng(5).integers(0, 255, (40, 40), np.uint8))
    huge = data[:16] + (60000).to_bytes(4, "big") * 2 + data[24:]
    taller = data[:20] + (41).to_bytes(4, "big") + data[24:]
    for bad, cause in [
        (taller, "too few pixels"),
        (data[:600], "cannot read"),
        (b"text", "not a known image format"),
        (huge, "over the limit"),
    ]:
        with pytest.raises(DataError, match=rf"bad\.png: .*{cause}"):
            decode(bad, "bad.png")


@pytest.mark.parametrize("row_filter", ["NONE", "SUB", "UP", "AVG", "PAETH", "ALL"])
@pytest.mark.parametrize(("dtype", "shape"), [(np.uint8, (9, 14)), (np.uint8, (9, 14, 3)), (np.uint16, (9, 14))])
def test_images_decode_under_every_row_filter(row_filter, dtype, shape):
    pixels = np.random.default_rng(14).integers(0, np.iinfo(dtype).max, shape, dtype)
    decoded = decode_image(bytes(imagecodecs.png_encode(pixels, filter=imagecodecs.PNG.FILTER[row_filter])), "a.png")
    assert decoded.dtype == dtype
    np.testing.assert_array_equal(decoded, pixels)


@pytest.mark.parametrize("compression", ["zstd", "deflate"])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("shape", [(1, 1), (17, 31), (17, 31, 3)])
def test_libtiff_reads_our_tiffs_as_we_do(dtype, shape, compression):
    pixels = np.random.default_rng(17).integers(0, np.iinfo(dtype).max, shape, dtype)
    data = tiff.encode(pixels, compression)
    np.testing.assert_array_equal(imagecodecs.tiff_decode(data), pixels)
    np.testing.assert_array_equal(decode_image(data, "a.tiff"), pixels)


@pytest.mark.parametrize("row_filter", ["NONE", "SUB", "UP", "AVG", "PAETH", "ALL"])
@pytest.mark.parametrize(
    ("shape", "dtype"), [((401, 433), np.uint8), ((301, 333), np.uint16), ((301, 333, 3), np.uint8)]
)
def test_images_decode_under_every_row_filter_and_keep_their_memory(row_filter, shape, dtype):
    rng = np.random.default_rng(6)
    images = [rng.integers(0, np.iinfo(dtype).max, shape, dtype) for _ in range(3)]
    files = [bytes(imagecodecs.png_encode(each, filter=imagecodecs.PNG.FILTER[row_filter])) for each in images]
    parts = [decode_image(data, "image")[1:].T for data in (*files, *map(tiff.encode, images))]
    for part, image in zip(parts, images * 2, strict=True):
        np.testing.assert_array_equal(part, image[1:].T)


def test_a_masks_bytes_do_not_depend_on_where_the_encoder_lies_in_memory():
    """Left to itself, ISA-L hashes its own address into the first match."""
    mask = Mask.from_crop((24, 32), np.ones((9, 9), bool))
    neighbours, files = [], set()
    for step in range(30_000):
        neighbours += np.empty(1500 + step % 700, np.uint8), np.empty(80_000 * (step % 4 == 0), np.uint8)
        files.add(png.encode_mask(mask))
    assert len(files) == 1


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_the_usual_libraries_read_our_grey_tiffs(dtype):
    pixels = np.random.default_rng(18).integers(0, np.iinfo(dtype).max, (17, 31), dtype)
    data = tiff.encode(pixels, "deflate")
    np.testing.assert_array_equal(PIL.Image.open(io.BytesIO(data)), pixels)
    np.testing.assert_array_equal(cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED), pixels)
    np.testing.assert_array_equal(imageio.v3.imread(data), pixels)


@pytest.mark.parametrize("compression", ["raw", "tiff_lzw", "packbits", "tiff_adobe_deflate"])
@pytest.mark.parametrize("mode", ["1", "L", "I;16", "F", "P", "RGB", "RGBA", "CMYK"])
def test_pillows_tiffs_decode(mode, compression):
    image = PIL.Image.fromarray(np.random.default_rng(19).integers(0, 255, (9, 14), np.uint8)).convert(mode)
    image.save(buffer := io.BytesIO(), "TIFF", compression=compression)
    expected = image.convert("RGB") if mode in ("P", "CMYK") else image
    np.testing.assert_array_equal(decode_image(buffer.getvalue(), "a.tif"), expected)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize(("tag", "value"), [(256, 41), (257, 41), (279, 20)])
def test_a_tiff_that_lacks_pixels_is_never_filled_up(tag, value, dtype):
    data = tiff.encode(np.random.default_rng(20).integers(0, 255, (40, 40), dtype))
    start = data.index(struct.pack("<HHI", tag, 4, 1)) + 8
    with pytest.raises(DataError, match="cannot read this image"):
        decode_image(data[:start] + struct.pack("<I", value) + data[start + 4 :], "a.tif")


@pytest.mark.parametrize("mode", ["L", "RGB", "CMYK"])
@pytest.mark.parametrize("options", [{}, {"optimize": True}, {"progressive": True}])
def test_jpeg_headers_equal_pillows(mode, options):
    PIL.Image.new(mode, (266, 10)).save(file := io.BytesIO(), "JPEG", **options)
    assert read_header("a.jpg", data := file.getvalue()) == ("JPEG", mode, 266, 10, 1)
    (exif := PIL.Image.Exif())[0x0112] = 6
    segment = b"\xff\xe1" + struct.pack(">H", 2 + len(exif.tobytes())) + exif.tobytes()
    assert read_header("a.jpg", data.replace(b"\xff\xda", segment + b"\xff\xda", 1)).orientation == 6
