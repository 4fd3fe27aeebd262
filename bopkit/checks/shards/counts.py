"""Checks of a split's tars against each other, the manifest, the index and key_to_shard.json."""

import re
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

import numpy as np

from bopkit.checks.documents import Reader
from bopkit.checks.findings import by_file, finding, merged
from bopkit.checks.registry import Findings
from bopkit.checks.shards.tars import Contents
from bopkit.errors import DataError, counted
from bopkit.geometry.arrays import Array
from bopkit.shards.index import read_index
from bopkit.shards.manifest import index_file
from bopkit.shards.views import sample_key
from bopkit.storage.documents import Document

_NUMBER = re.compile(r"([0-9]+)\.tar$")


def repeated_keys(tars: Sequence[Contents]) -> Findings:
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


def against_index(root: Path, manifest: Document, split: str, tars: Sequence[Contents]) -> Findings:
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


def against_key_list(root: Path, path: str, tars: Sequence[Contents]) -> Findings:
    """key_to_shard.json names a tar by the number in its file name."""
    reader = Reader(root)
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
