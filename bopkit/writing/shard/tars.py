"""Writing the files of a shard folder. Each job is one journal step, whose result feeds the manifest."""

import base64
import hashlib
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from isal import isal_zlib

from bopkit.bop import layout
from bopkit.geometry.arrays import Array
from bopkit.shards import index, manifest, tar
from bopkit.shards.groups import encode_group
from bopkit.shards.members import encode_members
from bopkit.shards.views import sample_key
from bopkit.storage.digest import digest
from bopkit.storage.documents import Document, dumps
from bopkit.storage.files import InputFile, is_clutter, list_names, replacing
from bopkit.storage.journal import Journal, Step
from bopkit.writing.shard.plan import ShardPlan

_COPY_BYTES = 1 << 20


@dataclass(frozen=True, slots=True)
class Job:
    step: Step
    write: Callable[[Journal], Document]  # the result has "files": their sizes and hashes, by path
    samples: int = 0


def run_job(journal: Journal, job: Job) -> None:
    journal.finish(job.step, job.write(journal))


def _step(name: str, recipe: str, *paths: str) -> Step:
    return Step(name, recipe, dict.fromkeys(paths, recipe))


def _write_hashed(root: Path, path: str, pieces: Iterable[bytes]) -> dict[str, Document]:
    sha256 = hashlib.sha256()
    with replacing(root / path) as file:
        for piece in pieces:
            file.write(piece)
            sha256.update(piece)
        return {path: {"size": file.tell(), "sha256": sha256.hexdigest()}}


def tar_job(shard: ShardPlan, spools: Path) -> Job:
    path = manifest.shard_file(shard.split, shard.number)
    step = _step(f"tar.{shard.split}.{shard.number}", shard.recipe, path)
    return Job(step, partial(_write_tar, shard, spools, path), len(shard.rows))


def _write_tar(shard: ShardPlan, spools: Path, path: str, journal: Journal) -> Document:
    rows: dict[str, list[tuple[float, ...]]] = {name: [] for name in index.TABLES}
    names: set[str] = set()

    def pieces() -> Iterator[bytes]:
        offset = 0
        for records in shard.groups(spools):
            first, spans = records[0], {}
            if shard.variants:
                parts, labels = encode_group(records, shard.variants, shard.codec)
            else:
                parts, labels = {"": encode_members(first, shard.codec, {})}, [("", "", "")]
            for label, members in parts.items():
                data = tar.pack(sample_key(first.scene_id, first.im_id, first.sensor), members)
                spans[label] = offset, len(data), isal_zlib.crc32(data)
                names.update(members)
                offset += len(data)
                yield data
            for record, (shared, *own) in zip(records, labels, strict=True):
                count = index.NO_GROUND_TRUTH if record.gt is None else len(record.gt)
                identity = record.scene_id, record.im_id, shard.sensor_number
                rows["samples"].append((shard.number, *spans[shared], *identity, count))
                rows["instances"] += index.instance_rows(record.gt, record.gt_info)
                rows["parts"] += (
                    spans.get(label, (0, 0, 0)) if label else (0, 0, 0) for label in own if shard.variants
                )
        yield tar.END

    files = _write_hashed(journal.root, path, pieces())
    tables = {name: np.array(rows[name], dtype).tobytes() for name, dtype in index.TABLES.items()}
    packed = {name: base64.b64encode(table).decode() for name, table in tables.items()}
    return {"files": files, "members": sorted(names), **packed}


def index_job(split: str, sensors: list[str], tars: list[Step]) -> Job:
    """To be run when the split's tars are written."""
    recipe = digest(sensors, [step.key for step in tars])
    step = _step(f"index.{split}", recipe, manifest.index_file(split), manifest.key_to_shard_file(split))
    return Job(step, partial(_write_index, split, sensors, [step.name for step in tars]))


def _write_index(split: str, sensors: list[str], tars: list[str], journal: Journal) -> Document:
    def parts(table: str) -> Iterator[Array]:
        for name in tars:
            yield np.frombuffer(base64.b64decode(journal.result(name)[table]), index.TABLES[table])

    counts = {table: sum(map(len, parts(table))) for table in index.TABLES}
    tables = [table for table in index.TABLES if table != "parts" or counts[table]]
    encoded = index.encode_index((index.TABLES[table], counts[table], parts(table)) for table in tables)
    keys = _key_to_shard(parts("samples"), sensors)
    files = _write_hashed(journal.root, manifest.index_file(split), encoded)
    return {"files": files | _write_hashed(journal.root, manifest.key_to_shard_file(split), keys)}


def _key_to_shard(shards: Iterable[Array], sensors: list[str]) -> Iterator[bytes]:
    for number, samples in enumerate(shards):
        firsts = np.unique(samples["offset"], return_index=True)[1]  # a group has its first sample's key
        views = samples[firsts][["scene_id", "im_id", "sensor"]].tolist()
        keys = {sample_key(scene_id, im_id, sensors[sensor]): number for scene_id, im_id, sensor in views}
        yield (b"," if number else b"{") + dumps(keys)[1:-1]
    yield b"}\n"


def copy_jobs(dataset: Path) -> Iterator[Job]:
    """One for each file that goes into the shard folder as it is."""
    for path in _side_files(dataset):
        file = InputFile.at(dataset / path)
        yield Job(_step(f"copy.{digest(path)}", digest(file), path), partial(_copy, file, path))


def _side_files(dataset: Path) -> Iterator[str]:
    for name in list_names(dataset):
        if name.endswith(".json") and name.startswith(
            ("camera", "test_targets_", layout.DATASET_INFO, layout.LABEL_ACCURACY)
        ):
            yield name
    for top in (*layout.model_folders(dataset), layout.SPLITS):
        for folder, folders, names in os.walk(dataset / top):
            folders[:] = sorted(name for name in folders if not is_clutter(name))
            relative = Path(folder).relative_to(dataset).as_posix()
            yield from (f"{relative}/{name}" for name in sorted(names) if not is_clutter(name))


def _copy(file: InputFile, path: str, journal: Journal) -> Document:
    with open(file.path, "rb") as source:
        return {"files": _write_hashed(journal.root, path, iter(partial(source.read, _COPY_BYTES), b""))}
