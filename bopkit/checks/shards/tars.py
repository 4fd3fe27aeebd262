"""Checks of one BOP-webdataset tar, whoever wrote it. Members with unknown names are left alone."""

import hashlib
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import BinaryIO

import numpy as np

from bopkit import schemas
from bopkit.bop import layout
from bopkit.checks.documents import TolerantReader
from bopkit.checks.findings import Finding, by_file, finding, merged
from bopkit.checks.registry import Findings, guarded
from bopkit.codecs.images import decode_image
from bopkit.errors import DataError, counted
from bopkit.geometry.arrays import Array
from bopkit.shards.index import read_index
from bopkit.shards.manifest import index_file
from bopkit.shards.runs import is_inverted, read_runs
from bopkit.shards.scan import Member, scan_tar
from bopkit.shards.tar import BLOCK
from bopkit.shards.views import sample_key
from bopkit.storage.documents import Document, parse_json

_TABLES = ("camera", "gt", "gt_info")
_KINDS = {*_TABLES, *layout.MODALITIES, *layout.MASK_KINDS}
_AREAS = {"mask": "px_count_all", "mask_visib": "px_count_visib"}
_PIECE = 1 << 20

Sample = dict[str, Member]  # by name


@dataclass(frozen=True, slots=True)
class TarTask:
    root: Path
    path: str
    sha256: str | None  # None without a manifest
    quick: bool = False  # headers only
    full: bool = False  # decode the images too


@dataclass(slots=True)
class CheckedTar:
    path: str
    findings: list[Finding] = field(default_factory=list)
    keys: Array | None = None  # as bytes, in order; None if the tar is too broken to say
    offsets: Array | None = None  # of each sample's first header


class _HashingReader:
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


def check_tar(tar: TarTask) -> CheckedTar:
    contents = CheckedTar(tar.path)
    with guarded("reading", tar.path, contents.findings), open(tar.root / tar.path, "rb") as file:
        reader = _HashingReader(file, tar.sha256 is not None)
        try:
            contents.findings += merged(_walk(tar, reader, contents), by_file)
        except DataError as error:
            contents.findings.append(finding("broken-tar", tar.path, error.cause))
        if reader.hexdigest() != tar.sha256:  # which explains whatever else is wrong
            return CheckedTar(tar.path, [finding("file-checksum", tar.path, "its content has changed")])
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


def _walk(tar: TarTask, reader: _HashingReader, contents: CheckedTar) -> Findings:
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


_NUMBER = re.compile(r"([0-9]+)\.tar$")


def repeated_keys(tars: Sequence[CheckedTar]) -> Findings:
    known = [(tar.path, tar.keys) for tar in tars if tar.keys is not None]
    if not known:
        return
    keys = np.concatenate([keys for _, keys in known])
    owners = np.repeat(np.arange(len(known)), [len(keys) for _, keys in known])
    order = np.argsort(keys, kind="stable")
    keys, owners = keys[order], owners[order]
    findings = (
        finding(
            "duplicate-sample", known[owners[row + 1]][0], f"{keys[row].decode()} is also in {known[owners[row]][0]}"
        )
        for row in np.flatnonzero(keys[1:] == keys[:-1])
    )
    yield from merged(findings, by_file)


def against_index(root: Path, manifest: Document, split: str, tars: Sequence[CheckedTar]) -> Findings:
    entry, by_path = manifest["splits"][split], {tar.path: tar for tar in tars}
    try:
        samples, *_ = read_index(root, manifest, split)
    except DataError as error:
        yield finding("shard-index", index_file(split), error.cause)
        return
    samples = samples[np.argsort(samples["shard"], kind="stable")]
    ends = np.searchsorted(samples["shard"], np.arange(1, len(entry["shards"])))
    for shard, rows in zip(entry["shards"], np.split(samples, ends), strict=False):
        tar = by_path.get(shard["path"])
        offsets, firsts = np.unique(rows["offset"], return_index=True)  # a group has its first sample's key
        views = rows[firsts][["scene_id", "im_id", "sensor"]].tolist()
        keys = [sample_key(scene_id, im_id, entry["sensors"][sensor]).encode() for scene_id, im_id, sensor in views]
        if len(rows) != shard["samples"]:
            message = f"the manifest counts {counted(shard['samples'], 'sample')}, and the index {len(rows):,}"
            yield finding("shard-count", shard["path"], message)
        elif tar is None or tar.keys is None or tar.offsets is None or tar.findings:
            continue
        elif len(tar.keys) != len(keys):
            yield finding("shard-count", tar.path, f"it holds {counted(len(tar.keys), 'key')}, not {len(keys):,}")
        elif tar.keys.tolist() != keys or not np.array_equal(tar.offsets, offsets):
            yield finding("shard-index", tar.path, f"its samples are not where {index_file(split)} has them")


def against_key_list(root: Path, path: str, tars: Sequence[CheckedTar]) -> Findings:
    """key_to_shard.json names a tar by the number in its file name."""
    reader = TolerantReader(root)
    parts = reader.table(path, "key_to_shard", _as_arrays)
    yield from reader.findings
    numbered = {int(match[1]): tar for tar in tars if (match := _NUMBER.search(tar.path))}
    if parts is None or len(numbered) != len(tars):
        return
    keys, numbers = map(np.concatenate, zip(*parts, strict=True))
    order = np.argsort(numbers, kind="stable")
    distinct, starts = np.unique(numbers[order], return_index=True)
    listed = dict(zip(distinct.tolist(), np.split(keys[order], starts[1:]), strict=False))
    for number in sorted(listed.keys() - numbered.keys()):
        absent = PurePosixPath(path).with_name(f"shard-{number:06d}.tar")
        yield finding("missing-file", str(absent), f"{path} puts {counted(len(listed[number]), 'sample')} in this tar")
    for number, tar in numbered.items():
        if tar.keys is not None and len(odd := np.setxor1d(tar.keys, listed.get(number, keys[:0]))):
            where = "is in the tar, but not listed for it" if odd[0] in tar.keys else "is listed, but not in the tar"
            yield finding("shard-count", tar.path, f"against {path}, {odd[0].decode()} {where} ({len(odd):,} differ)")


def _as_arrays(part: Document) -> tuple[Array, Array]:
    return np.array([key.encode() for key in part], "S"), np.array(list(part.values()))
