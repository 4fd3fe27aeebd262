"""Checks of one BOP-webdataset tar, whoever wrote it. Members with unknown names are left alone."""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

import numpy as np

from bopkit import schemas
from bopkit.bop import layout
from bopkit.checks.findings import Finding, by_file, finding, merged
from bopkit.checks.registry import Findings, guarded
from bopkit.codecs.images import decode_image
from bopkit.errors import DataError, counted
from bopkit.geometry.arrays import Array
from bopkit.shards.runs import is_inverted, read_runs
from bopkit.shards.scan import Member, scan_tar
from bopkit.shards.tar import BLOCK
from bopkit.storage.documents import parse_json

_TABLES = ("camera", "gt", "gt_info")
_KINDS = {*_TABLES, *layout.MODALITIES, *layout.MASK_KINDS}
_AREAS = {"mask": "px_count_all", "mask_visib": "px_count_visib"}
_PIECE = 1 << 20

Sample = dict[str, Member]  # by name


@dataclass(frozen=True, slots=True)
class Tar:
    root: Path
    path: str
    sha256: str | None  # None without a manifest
    quick: bool = False  # headers only
    full: bool = False  # decode the images too


@dataclass(slots=True)
class Contents:
    path: str
    findings: list[Finding] = field(default_factory=list)
    keys: Array | None = None  # as bytes, in order; None if the tar is too broken to say
    offsets: Array | None = None  # of each sample's first header


class _Reader:
    """Reads members in order, and on its way hashes all that it passes."""

    def __init__(self, file: BinaryIO, hashes: bool) -> None:
        self.file, self.sha256 = file, hashlib.sha256() if hashes else None

    def read(self, member: Member) -> bytes:
        if self.sha256 is None:
            self.file.seek(member.offset)
            return self.file.read(member.size)
        while piece := self.file.read(min(_PIECE, member.offset - self.file.tell())):
            self.sha256.update(piece)
        self.sha256.update(data := self.file.read(member.size))
        return data

    def hexdigest(self) -> str | None:
        if self.sha256 is None:
            return None
        while piece := self.file.read(_PIECE):
            self.sha256.update(piece)
        return self.sha256.hexdigest()


def check_tar(tar: Tar) -> Contents:
    contents = Contents(tar.path)
    with guarded("reading", tar.path, contents.findings), open(tar.root / tar.path, "rb") as file:
        reader = _Reader(file, tar.sha256 is not None)
        try:
            contents.findings += merged(_walk(tar, reader, contents), by_file)
        except DataError as error:
            contents.findings.append(finding("broken-tar", tar.path, error.cause))
        if reader.hexdigest() != tar.sha256:  # which explains whatever else is wrong
            return Contents(tar.path, [finding("file-checksum", tar.path, "its content has changed")])
    return contents


def _runs_of_members(path: Path) -> Iterator[list[Member]]:
    """Neighbours with one key, which is what a reader takes for a sample."""
    run: list[Member] = []
    for member in scan_tar(path):
        if run and member.key != run[0].key:
            yield run
            run = []
        run.append(member)
    if run:
        yield run


def _walk(tar: Tar, reader: _Reader, contents: Contents) -> Findings:
    names: dict[str, set[str]] = {}
    offsets, dotted = [], False
    for run in _runs_of_members(tar.root / tar.path):
        key, sample = run[0].key, {member.name: member for member in run}
        if _is_dotted(sample):
            dotted = True
            yield finding("dotted-key", tar.path, f"readers cut the key of {key}.{run[0].name} at its first dot")
            continue
        if len(sample) < len(run) or not names.get(key, set()).isdisjoint(sample):
            yield finding("duplicate-sample", tar.path, f"the key {key} is used twice")
        elif key in names:
            yield finding("scattered-sample", tar.path, f"{key}.{run[0].name} is apart from the other members of {key}")
        if key not in names:
            offsets.append(run[0].offset - BLOCK)
        names.setdefault(key, set()).update(sample)
        if not tar.quick:
            data = {member.name: reader.read(member) for member in run if _is_wanted(member.name, tar.full)}
            for code, name, message in _sample_faults(data):
                yield finding(code, tar.path, f"{key}.{name}: {message}")
    for key, members in names.items():
        kinds = set(map(_kind, members))
        if "camera" not in kinds or kinds.isdisjoint(layout.MODALITIES):
            yield finding(
                "incomplete-sample", tar.path, f"{key} has no {'image' if 'camera' in kinds else 'camera.json'}"
            )
    if not dotted:
        contents.keys, contents.offsets = np.array([_as_bytes(key) for key in names], "S"), np.array(offsets, np.uint64)


def _as_bytes(key: str) -> bytes:
    return key.encode(errors="backslashreplace")


def _kind(name: str) -> str:
    return name.partition(".")[0]


def _is_dotted(sample: Sample) -> bool:
    """The rest of the key has ended up in front of the members' names."""
    return _KINDS.isdisjoint(map(_kind, sample)) and any(_KINDS.intersection(name.split(".")) for name in sample)


def _is_wanted(name: str, full: bool) -> bool:
    if _kind(name) in layout.MODALITIES:
        return full and name.endswith(layout.IMAGE_SUFFIXES)
    return _kind(name) in _KINDS and name.endswith(".json")


def _sample_faults(members: Mapping[str, bytes]) -> Iterator[tuple[str, str, str]]:
    """Code, member and message."""
    tables = {}
    for name, data in members.items():
        try:
            if _kind(name) in layout.MODALITIES:
                decode_image(data, name)
            elif _kind(name) in _TABLES:
                table = parse_json(data, name)
                if fault := next(schemas.violations(f"scene_{_kind(name)}", {"0": table}), None):
                    yield "schema-violation", name, f"at {fault[0].removeprefix('/0') or '/'}, {fault[1]}"
                else:
                    tables[name] = table
        except DataError as error:
            yield "invalid-json" if _kind(name) in _TABLES else "broken-image", name, error.cause
    if (gt := tables.get("gt.json")) is None:
        return
    for name in [name for name in tables if _kind(name) == "gt_info" and len(tables[name]) != len(gt)]:
        yield "gt-info-count", name, f"{counted(len(tables.pop(name)), 'instance')} for {counted(len(gt), 'pose')}"
    for name, data in members.items():
        if (kind := _kind(name)) in _AREAS:
            infos = tables.get(name.replace(kind, "gt_info", 1), ())
            for code, message in _mask_faults(data, len(gt), [info[_AREAS[kind]] for info in infos]):
                yield code, name, message


def _mask_faults(data: bytes, count: int, stated_areas: list[float]) -> Iterator[tuple[str, str]]:
    try:
        masks = list(read_runs(data, count))
    except ValueError as error:
        yield "bad-run-lengths", str(error)
        return
    for index, ((counts, height, width), stated) in enumerate(zip(masks, stated_areas, strict=False)):
        if is_inverted(area := sum(counts[1::2]), height * width, stated):
            yield "inverted-run-lengths", f"mask {index} has {area:,} pixels set, where gt_info has {stated:,.0f}"
