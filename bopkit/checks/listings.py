"""Checks of the names in one camera's image and mask folders. No file is opened."""

import math
import os
from collections.abc import Iterable

from bopkit.bop import layout
from bopkit.bop.scenes import image_names
from bopkit.checks.findings import Finding, by_folder, finding, finding_in_files, merged
from bopkit.checks.registry import Findings, guarded
from bopkit.checks.subjects import COLOUR, Labels, stream_check
from bopkit.errors import counted
from bopkit.storage.files import list_names


@stream_check
def colour_folder_exists(labels: Labels) -> Findings:
    stream = labels.stream
    if labels.named_ids and not any(kind in stream.folders for kind in COLOUR):
        code = "camera-without-images" if stream.sensor and stream.scene_has_images else "missing-file"
        message = f"there is no rgb or gray folder for {counted(len(labels.named_ids), 'image')}"
        yield finding(code, stream.folder("rgb"), message)


@stream_check
def files_match_labels(labels: Labels) -> Findings:
    images = [f"{im_id:06d}" for im_id in sorted(labels.agreed_ids)]
    masks = _mask_stems(labels) if labels.stream.folders.keys() & layout.MASK_KINDS else []
    for kind in labels.stream.folders:
        findings: list[Finding] = []
        with guarded("listing", labels.stream.folder(kind), findings):
            findings += _check_folder(labels, kind, masks if kind in layout.MASK_KINDS else images)
        yield from findings


def _mask_stems(labels: Labels) -> list[str]:
    counts = labels.instance_counts
    endings = [f"_{index:06d}" for index in range(max(counts.values(), default=0))]
    images = ((f"{im_id:06d}", count) for im_id, count in sorted(counts.items()))
    return [stem + ending for stem, count in images for ending in endings[:count]]


def _check_folder(labels: Labels, kind: str, stems: list[str]) -> Findings:
    folder = labels.stream.folder(kind)
    names = set(os.listdir(labels.stream.root / folder))
    # Nearly every folder holds exactly what is expected, and then no name has to be parsed.
    for suffix in layout.IMAGE_SUFFIXES if stems and len(names) == len(stems) else ():
        if stems[0] + suffix in names and names.issuperset([stem + suffix for stem in stems]):
            labels.suffixes[kind] = {suffix}
            labels.file_count += len(names)
            return
    labels.has_expected_files = False
    files = image_names(labels.stream.root / folder)
    labels.file_count += len(files)
    labels.suffixes[kind] = {name[name.rindex(".") :] for name in files.values()}
    yield from merged(_unexpected_files(labels, kind), by_folder)
    present = set(map(_stem, files))
    if absent := [stem for stem in stems if stem not in present]:
        suffix = min(labels.suffixes[kind], default=".png")
        code = "missing-mask" if kind in layout.MASK_KINDS else "missing-image"
        message = f"the folder lacks {len(absent):,} of its {counted(len(stems), 'file')}"
        yield finding_in_files(code, [f"{folder}/{stem}{suffix}" for stem in absent], message)


def _stem(numbers: Iterable[int]) -> str:
    return "_".join([f"{number:06d}" for number in numbers])


def _unexpected_files(labels: Labels, kind: str) -> Findings:
    folder = labels.stream.folder(kind)
    is_mask = kind in layout.MASK_KINDS
    seen: dict[tuple[int, ...], str] = {}
    for name in list_names(labels.stream.root / folder):  # sorted, so a padded name comes before its twin
        path, (stem, suffix) = f"{folder}/{name}", os.path.splitext(name)
        parts = stem.split("_")
        numbers = tuple(map(int, parts)) if all(map(layout.is_number, parts)) else ()
        if len(numbers) != 1 + is_mask or suffix.lower() not in layout.IMAGE_SUFFIXES:
            yield finding("orphan-file", path, f"this is not the name of {'a mask' if is_mask else 'an image'}")
        elif seen.setdefault(numbers, name) != name:
            yield finding("duplicate-id", path, f"{seen[numbers]} has the same id")
        elif labels.tables and numbers[0] not in labels.named_ids:
            yield finding("orphan-file", path, f"image {numbers[0]} is in no scene file")
        elif is_mask and numbers[1] >= (count := labels.instance_counts.get(numbers[0], math.inf)):
            yield finding("extra-mask", path, f"image {numbers[0]} has {counted(int(count), 'pose')}")
        elif stem != _stem(numbers):
            yield finding("unpadded-name", path, f"BOP tools look for {_stem(numbers)}{suffix}")
