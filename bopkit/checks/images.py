"""Checks that open image files: their size, their bit depth, and whether they are whole."""

import io
import os
import sys
from collections import Counter
from collections.abc import Container, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from bopkit.bop import layout
from bopkit.bop.scenes import image_names
from bopkit.checks.findings import Finding, by_folder, finding, merged
from bopkit.checks.registry import Checks, Findings, guarded
from bopkit.checks.subjects import COLOUR, CameraStream, StreamSummary
from bopkit.codecs import png
from bopkit.codecs.images import JPEG_SIGNATURE, decode_image, decode_mask, read_header, reading_image
from bopkit.errors import DataError
from bopkit.geometry.arrays import Array
from bopkit.storage.executor import Executor
from bopkit.storage.files import InputFile

Size = tuple[int, int]  # width, height

_BATCH_FILES = 512
_LINKED_FILES = 1 << 15  # that are remembered, so that hard links to one file are opened once
_PAGE_BYTES = 4096
_COMPARED = ("depth", *layout.MASK_KINDS)
_PNG_HEAD = png.SIGNATURE + b"\0\0\0\rIHDR"
_PNG_END = b"\0\0\0\0IEND\xaeB`\x82"
_PNG_CHANNELS = {0: "grey", 2: "RGB", 3: "palette", 4: "grey and alpha", 6: "RGBA"}
_GREY_BITS = {"1": 1, "L": 8, "I": 32, "F": 32, "I;16": 16, "I;16B": 16}  # by Pillow's mode


class ImageFile(NamedTuple):
    im_id: int
    kind: str  # a modality or mask kind
    path: str


class PixelFormat(NamedTuple):
    size: Size
    bits: int
    channels: str

    def __str__(self) -> str:
        return f"{self.bits}-bit {self.channels}"


@dataclass(frozen=True, slots=True)
class ImageBatch:
    """A task: all files of some of a stream's images, with colour first."""

    root: Path
    path: str
    files: "list[ImageFile] | _ExpectedFiles"
    declared_sizes: dict[int, Size]
    has_fixed_camera: bool
    decode: bool
    sound: tuple[str, ...]  # the kinds whose files have all been decoded already


@dataclass(frozen=True, slots=True)
class OpenedImages:
    """A batch, with the format of each of its files."""

    batch: ImageBatch
    images: dict[ImageFile, PixelFormat]  # without the broken ones


image_check = Checks[OpenedImages]()


@dataclass(frozen=True, slots=True)
class _ExpectedFiles:
    """The files of folders that hold just what the labels name. Listing them would keep the workers waiting."""

    folders: dict[str, tuple[str, str]]  # path and suffix, by kind
    images: Array  # rows of image id and instances

    def count(self, kinds: Container[str]) -> int:
        masks = int(self.images[:, 1].sum())
        return sum(masks if kind in layout.MASK_KINDS else len(self.images) for kind in self.folders if kind in kinds)

    def __len__(self) -> int:
        return self.count(self.folders)

    def __iter__(self) -> Iterator[ImageFile]:
        for im_id, instances in self.images.tolist():
            for kind, (folder, suffix) in self.folders.items():
                for ending in (f"_{index:06d}" for index in range(instances)) if kind in layout.MASK_KINDS else [""]:
                    yield ImageFile(im_id, kind, f"{folder}/{im_id:06d}{ending}{suffix}")


def batches(summary: StreamSummary, decode: bool, decoded: int) -> Iterator[ImageBatch]:
    """Divide a stream's files into tasks. `decoded` counts the masks and depth images that rendering has decoded."""
    stream, expected = summary.stream, summary.expected_files
    kinds = sorted(summary.suffixes, key=lambda kind: kind not in COLOUR)  # the folders that can be listed
    runs: Iterable[tuple[list[int], list[ImageFile] | _ExpectedFiles]]
    sound: tuple[str, ...]
    if expected is None:
        runs, sound = _listed_runs(stream, kinds, summary.file_count), ()
    else:
        folders = {kind: (stream.folder(kind), min(summary.suffixes[kind])) for kind in kinds}
        parts = (expected[run] for run in _even_runs(len(expected), summary.file_count))
        runs = ((part[:, 0].tolist(), _ExpectedFiles(folders, part)) for part in parts)
        sound = _COMPARED if decoded == _ExpectedFiles(folders, expected).count(_COMPARED) else ()
    declared = {} if summary.sizes is None else {row[0]: (row[1], row[2]) for row in summary.sizes.tolist()}
    for im_ids, files in runs:
        sizes = {im_id: declared[im_id] for im_id in im_ids if im_id in declared}
        yield ImageBatch(stream.root, stream.path, files, sizes, summary.has_fixed_camera, decode, sound)


def _listed_runs(
    stream: CameraStream, kinds: list[str], file_count: int
) -> Iterator[tuple[list[int], list[ImageFile]]]:
    by_image: dict[int, list[ImageFile]] = {}
    for kind in kinds:
        folder = stream.folder(kind)
        for numbers, name in image_names(stream.root / folder).items():
            by_image.setdefault(numbers[0], []).append(ImageFile(numbers[0], kind, f"{folder}/{name}"))
    im_ids = sorted(by_image)
    for run in _even_runs(len(im_ids), file_count):
        yield im_ids[run], [file for im_id in im_ids[run] for file in by_image[im_id]]


def _even_runs(images: int, files: int) -> Iterator[slice]:
    """Divide the images evenly, so that the last batch is no lone image with nothing to be compared to."""
    count = -(-files // _BATCH_FILES)
    return (slice(index * images // count, (index + 1) * images // count) for index in range(count))


def check_images(
    summaries: list[StreamSummary], executor: Executor, full: bool, decoded: Counter[CameraStream]
) -> list[Finding]:
    tasks = (batch for summary in summaries for batch in batches(summary, full, decoded[summary.stream]))
    total = sum(summary.file_count for summary in summaries)
    results = executor.map("checking images", _check_batch, tasks, total=total, size=lambda batch: len(batch.files))
    return merged(chain.from_iterable(results), by_folder)


def _check_batch(batch: ImageBatch) -> list[Finding]:
    findings: list[Finding] = []
    stored, images = {}, {}
    for file in batch.files:
        with guarded("opening", file.path, findings):
            stored[file] = InputFile.at(f"{batch.root}/{file.path}")
            _read_ahead(stored[file])
    for file, source in stored.items():
        with guarded("opening", file.path, findings):
            try:
                images[file] = _open(source, batch.decode, file.kind in layout.MASK_KINDS, file.kind in batch.sound)
            except DataError as error:
                findings.append(finding("broken-image", file.path, error.cause))
    return merged(findings + image_check.run(OpenedImages(batch, images), batch.path), by_folder)


@lru_cache(maxsize=_LINKED_FILES)
def _read_ahead(file: InputFile) -> None:
    """Ask for a file's two ends. A disk serves a batch's requests together far sooner than one after another."""
    if sys.platform == "linux":
        with suppress(OSError):  # `_open` reports it
            descriptor = os.open(file.path, os.O_RDONLY)
            try:
                for offset in {0, max(file.size - 1, 0) // _PAGE_BYTES * _PAGE_BYTES}:
                    os.posix_fadvise(descriptor, offset, _PAGE_BYTES, os.POSIX_FADV_WILLNEED)
            finally:
                os.close(descriptor)


@lru_cache(maxsize=_LINKED_FILES)
def _open(file: InputFile, decode: bool, is_mask: bool, was_decoded: bool) -> PixelFormat:
    with open(file.path, "rb", buffering=0) as stream:
        head = stream.read(png.START_BYTES)
        stream.seek(max(file.size - len(_PNG_END), 0))
        tail = stream.read()
    is_png, is_jpeg = head.startswith(_PNG_HEAD) and len(head) >= 26, head.startswith(JPEG_SIGNATURE)
    if is_png:
        pixels = PixelFormat(png.declared_size(head), head[24], _PNG_CHANNELS.get(head[25], "unknown"))
    else:
        header = read_header(file.path)
        channels = "grey" if header.mode in _GREY_BITS else "palette" if header.mode == "P" else header.mode
        pixels = PixelFormat((header.width, header.height), _GREY_BITS.get(header.mode, 8), channels)
    if was_decoded and png.plain_mode(head):  # for other files, `_decode` is stricter than a reader
        return pixels
    # A whole file may have other bytes after its end mark, and TIFF has none: then decoding decides.
    has_end_mark = (is_png and tail == _PNG_END) or (is_jpeg and tail.endswith(b"\xff\xd9"))
    if decode or not has_end_mark:
        _decode(file.read(), file.path, is_mask)
    return pixels


def _decode(data: bytes, path: str, is_mask: bool) -> None:
    with reading_image(path):
        if data.startswith(JPEG_SIGNATURE):
            import PIL.Image  # libjpeg alone fills a file that is cut short with grey

            PIL.Image.open(io.BytesIO(data)).load()
            return
        if data.startswith(png.SIGNATURE):
            list(png.chunks(data))
        (decode_mask if is_mask else decode_image)(data, path)


@image_check
def sizes_agree(opened: OpenedImages) -> Findings:
    """Without a declared size, the majority of a frame decides, or of the batch if the camera is fixed."""
    batch = opened.batch
    groups: dict[int | None, list[ImageFile]] = {}
    for file in opened.images:
        groups.setdefault(None if batch.has_fixed_camera else file.im_id, []).append(file)
    for files in groups.values():
        usual = Counter(opened.images[file].size for file in files).most_common(1)[0][0]
        for file in files:
            size, declared = opened.images[file].size, batch.declared_sizes.get(file.im_id)
            if size != (expected := declared or usual):
                source = "the camera's size is" if declared else "this camera's other files are"
                message = f"the image is {size[0]}x{size[1]}, but {source} {expected[0]}x{expected[1]}"
                yield finding("image-size", file.path, message)


@image_check
def bit_depths_fit(opened: OpenedImages) -> Findings:
    for file, pixels in opened.images.items():
        is_grey = pixels.channels == "grey"
        if file.kind == "depth" and not (is_grey and pixels.bits >= 16):
            yield finding("depth-format", file.path, f"the depth image is {pixels}")
        elif file.kind in layout.MASK_KINDS and not (is_grey and pixels.bits <= 8):
            yield finding("mask-format", file.path, f"the mask is {pixels}")
        elif file.kind == "rgb" and (pixels.bits > 8 or pixels.channels not in ("RGB", "grey", "palette")):
            yield finding("colour-format", file.path, f"the image is {pixels}")
