"""Checks of BOP-webdataset tars, whoever wrote them: each sample, each tar, and a split's tars together.

Members with unknown names are left alone.
"""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby
from operator import attrgetter
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from bopkit import schemas
from bopkit.bop import layout
from bopkit.bop.layout import AREA_KEYS, sample_key
from bopkit.checks.documents import TolerantReader
from bopkit.checks.findings import Finding, by_file, finding, merged
from bopkit.checks.registry import Checks, Findings, guarded
from bopkit.codecs.images import decode_image
from bopkit.codecs.run_lengths import is_inverted, read_runs
from bopkit.errors import DataError, counted
from bopkit.geometry.arrays import Array
from bopkit.shards.manifest import index_file
from bopkit.shards.scan import Member, scan_tar
from bopkit.shards.tar import BLOCK
from bopkit.storage.documents import Document, parse_json
from bopkit.store.shards import ShardSplit

_TABLES = ("camera", "gt", "gt_info")
_KINDS = {*_TABLES, *layout.MODALITIES, *layout.MASK_KINDS}
_PIECE = 1 << 20
_NUMBER = re.compile(r"([0-9]+)\.tar$")


@dataclass(frozen=True, slots=True)
class TarTask:
    root: Path
    path: str
    sha256: str | None  # None without a manifest
    quick: bool  # headers only
    full: bool  # decode the images too


@dataclass(slots=True)
class CheckedTar:
    """What is left of a tar once it is checked."""

    path: str
    findings: list[Finding] = field(default_factory=list)
    keys: Array | None = None  # as bytes, in order; None if the tar is too broken to say
    offsets: Array | None = None  # of each sample's first header


class TarSample:
    """The content of one sample's members. `tables` has the labels that are sound, and `faults` says why not more."""

    def __init__(self, path: str, key: str, members: dict[str, bytes]) -> None:
        self.path, self.key, self.members = path, key, members
        self.tables: dict[str, Any] = {}
        self.faults: list[Finding] = []
        for name in (name for name in members if _kind(name) in _TABLES):
            try:
                table = parse_json(members[name], name)
            except DataError as error:
                self.faults.append(self.in_member("invalid-json", name, error.cause))
                continue
            if fault := next(schemas.violations(f"scene_{_kind(name)}", {"0": table}), None):
                message = f"at {fault[0].removeprefix('/0') or '/'}, {fault[1]}"
                self.faults.append(self.in_member("schema-violation", name, message))
            else:
                self.tables[name] = table

    def in_member(self, code: str, name: str, message: str) -> Finding:
        return finding(code, self.path, f"{self.key}.{name}: {message}")


class TarListing(NamedTuple):
    """The names in a tar. A run is the key and names of neighbours with one key, which readers take for a sample."""

    path: str
    runs: list[tuple[str, list[str]]]
    dotted: list[str]  # the first member of each run whose key has a dot in it; those are not among `runs`


class SplitTars(NamedTuple):
    """A split's tars, and those of the files that describe them which can be trusted."""

    root: Path
    name: str
    tars: Sequence[CheckedTar]
    stored: ShardSplit | None  # None unless the split has a sound index
    key_list: str | None  # the path of key_to_shard.json


sample_check = Checks[TarSample]()
tar_check = Checks[TarListing]()
split_tars_check = Checks[SplitTars](first_only=True)


class _HashingReader:
    """A reader of members in their order, which hashes all that it passes."""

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
    checked = CheckedTar(tar.path)
    with guarded("reading", tar.path, checked.findings), open(tar.root / tar.path, "rb") as file:
        reader = _HashingReader(file, tar.sha256 is not None)
        try:
            checked = _walk(tar, reader)
        except DataError as error:
            checked.findings.append(finding("broken-tar", tar.path, error.cause))
        if reader.hexdigest() != tar.sha256:  # which explains whatever else is wrong
            return CheckedTar(tar.path, [finding("file-checksum", tar.path, "its content has changed")])
    return checked


def _walk(tar: TarTask, reader: _HashingReader) -> CheckedTar:
    listing, findings = TarListing(tar.path, [], []), []
    offsets: dict[str, int] = {}
    scanned = scan_tar(tar.root / tar.path, must_be_closed=tar.sha256 is not None)  # bopkit closes every tar
    for key, group in groupby(scanned, attrgetter("key")):
        members = list(group)
        names = [member.name for member in members]
        # After a dot, the rest of the key has ended up in front of the members' names.
        if _KINDS.isdisjoint(map(_kind, names)) and any(_KINDS.intersection(name.split(".")) for name in names):
            listing.dotted.append(f"{key}.{names[0]}")
            continue
        listing.runs.append((key, names))
        offsets.setdefault(key, members[0].offset - BLOCK)
        if not tar.quick:
            data = {member.name: reader.read(member) for member in members if _is_wanted(member.name, tar.full)}
            sample = TarSample(tar.path, key, data)
            findings += sample.faults + sample_check.run(sample, tar.path)
    checked = CheckedTar(tar.path, merged(findings + tar_check.run(listing, tar.path), by_file))
    if not listing.dotted:
        checked.keys = np.array([key.encode(errors="backslashreplace") for key in offsets], "S")
        checked.offsets = np.array(list(offsets.values()), np.uint64)
    return checked


def _kind(name: str) -> str:
    return name.partition(".")[0]


def _is_wanted(name: str, full: bool) -> bool:
    if _kind(name) in layout.MODALITIES:
        return full and name.endswith(layout.IMAGE_SUFFIXES)
    return _kind(name) in _KINDS and name.endswith(".json")


@sample_check
def images_decode(sample: TarSample) -> Findings:
    for name, data in sample.members.items():
        if _kind(name) in layout.MODALITIES:
            try:
                decode_image(data, name)
            except DataError as error:
                yield sample.in_member("broken-image", name, error.cause)


@sample_check
def labels_match_poses(sample: TarSample) -> Findings:
    if (gt := sample.tables.get("gt.json")) is None:
        return
    for name, table in sample.tables.items():
        if _kind(name) == "gt_info" and len(table) != len(gt):
            message = f"{counted(len(table), 'instance')} for {counted(len(gt), 'pose')}"
            yield sample.in_member("gt-info-count", name, message)
    for name, data in sample.members.items():
        if (kind := _kind(name)) not in AREA_KEYS:
            continue
        try:
            masks = list(read_runs(data, len(gt)))
        except ValueError as error:
            yield sample.in_member("bad-run-lengths", name, str(error))
            continue
        infos = sample.tables.get(name.replace(kind, "gt_info", 1), ())
        for index, (counts, height, width) in enumerate(masks if len(infos) == len(gt) else ()):
            if is_inverted(area := sum(counts[1::2]), height * width, stated := infos[index][AREA_KEYS[kind]]):
                message = f"mask {index} has {area:,} pixels set, where gt_info has {stated:,.0f}"
                yield sample.in_member("inverted-run-lengths", name, message)


@tar_check
def samples_are_whole(tar: TarListing) -> Findings:
    for member in tar.dotted:
        yield finding("dotted-key", tar.path, f"readers cut the key of {member} at its first dot")
    seen: dict[str, set[str]] = {}
    for key, names in tar.runs:
        if len(set(names)) < len(names) or not seen.get(key, set()).isdisjoint(names):
            yield finding("duplicate-sample", tar.path, f"the key {key} is used twice")
        elif key in seen:
            yield finding("scattered-sample", tar.path, f"{key}.{names[0]} is apart from the other members of {key}")
        seen.setdefault(key, set()).update(names)
    for key, members in seen.items():
        if "camera" not in (kinds := set(map(_kind, members))):
            yield finding("incomplete-sample", tar.path, f"{key} has no camera.json")
        elif kinds.isdisjoint(layout.MODALITIES):
            yield finding("incomplete-sample", tar.path, f"{key} has no image")


@split_tars_check
def tars_match_the_index(split: SplitTars) -> Findings:
    if split.stored is None:
        return
    entry, by_path = split.stored.entry, {tar.path: tar for tar in split.tars}
    try:
        samples, *_ = split.stored.read_index()
    except DataError as error:
        yield finding("shard-index", index_file(split.name), error.cause)
        return
    samples = samples[np.argsort(samples["shard"], kind="stable")]
    ends = np.searchsorted(samples["shard"], np.arange(1, len(entry.shards)))
    for shard, rows in zip(entry.shards, np.split(samples, ends), strict=False):
        tar = by_path.get(shard.path)
        offsets, firsts = np.unique(rows["offset"], return_index=True)  # a group has its first sample's key
        views = rows[firsts][["scene_id", "im_id", "sensor"]].tolist()
        keys = [sample_key(scene_id, im_id, entry.sensors[sensor]).encode() for scene_id, im_id, sensor in views]
        if len(rows) != shard.samples:
            message = f"the manifest counts {counted(shard.samples, 'sample')}, and the index {len(rows):,}"
            yield finding("shard-count", shard.path, message)
        elif tar is None or tar.keys is None or tar.offsets is None or tar.findings:
            continue
        elif len(tar.keys) != len(keys):
            yield finding("shard-count", tar.path, f"it holds {counted(len(tar.keys), 'key')}, not {len(keys):,}")
        elif tar.keys.tolist() != keys or not np.array_equal(tar.offsets, offsets):
            yield finding("shard-index", tar.path, f"its samples are not where {index_file(split.name)} has them")


@split_tars_check
def tars_match_the_key_list(split: SplitTars) -> Findings:
    """key_to_shard.json names a tar by the number in its file name."""
    if (path := split.key_list) is None:
        return
    reader = TolerantReader(split.root)
    parts = reader.in_parts(path, "key_to_shard", _as_arrays)
    yield from reader.findings
    numbered = {int(match[1]): tar for tar in split.tars if (match := _NUMBER.search(tar.path))}
    if parts is None or len(numbered) != len(split.tars):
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


@split_tars_check
def tars_share_no_key(split: SplitTars) -> Findings:
    if known := {tar.path: tar.keys for tar in split.tars if tar.keys is not None}:
        keys, paths = np.concatenate(list(known.values())), list(known)
        order = np.argsort(keys, kind="stable")
        keys, owners = keys[order], np.repeat(np.arange(len(known)), list(map(len, known.values())))[order]
        repeats = (
            finding("duplicate-sample", paths[owners[row + 1]], f"{keys[row].decode()} is also in {paths[owners[row]]}")
            for row in np.flatnonzero(keys[1:] == keys[:-1])
        )
        yield from merged(repeats, by_file)
