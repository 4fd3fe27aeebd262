"""Writing the files of a shard folder. Each job is one journal step, whose result feeds the manifest."""

import base64
import hashlib
import math
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from isal import isal_zlib

from bopkit.bop import layout
from bopkit.bop.scenes import ImageRecord
from bopkit.geometry.arrays import Array
from bopkit.shards import index, manifest, tar
from bopkit.shards.members import encode_members
from bopkit.shards.plan import ShardPlan
from bopkit.shards.views import sample_key
from bopkit.storage.digest import digest
from bopkit.storage.documents import Document, dumps
from bopkit.storage.files import InputFile, is_clutter, list_names, replacing
from bopkit.storage.journal import Journal, Step

_COPY_BYTES = 1 << 20
_TABLES = {"samples": index.SAMPLE, "instances": index.INSTANCE}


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
    rows: dict[str, list[tuple[float, ...]]] = {"samples": [], "instances": []}
    names: set[str] = set()

    def pieces() -> Iterator[bytes]:
        offset = 0
        for record in shard.records(spools):
            members = encode_members(record)
            data = tar.pack(sample_key(record.scene_id, record.im_id, record.sensor), members)
            count = index.NO_GROUND_TRUTH if record.gt is None else len(record.gt)
            place = shard.number, offset, len(data), isal_zlib.crc32(data)
            rows["samples"].append((*place, record.scene_id, record.im_id, shard.sensor_number, count))
            rows["instances"] += _instance_rows(record)
            names.update(members)
            offset += len(data)
            yield data
        yield tar.END

    files = _write_hashed(journal.root, path, pieces())
    tables = {name: np.array(rows[name], dtype).tobytes() for name, dtype in _TABLES.items()}
    packed = {name: base64.b64encode(table).decode() for name, table in tables.items()}
    return {"files": files, "members": sorted(names), **packed}


def _instance_rows(record: ImageRecord) -> list[tuple[float, ...]]:
    return [
        (pose["obj_id"], record.gt_info[i]["visib_fract"] if record.gt_info else math.nan)
        for i, pose in enumerate(record.gt or ())
    ]


def index_job(split: str, sensors: list[str], tars: list[Step]) -> Job:
    """To be run when the split's tars are written."""
    recipe = digest(sensors, [step.key for step in tars])
    step = _step(f"index.{split}", recipe, manifest.index_file(split), manifest.key_to_shard_file(split))
    return Job(step, partial(_write_index, split, sensors, [step.name for step in tars]))


def _write_index(split: str, sensors: list[str], tars: list[str], journal: Journal) -> Document:
    def parts(table: str) -> Iterator[Array]:
        for name in tars:
            yield np.frombuffer(base64.b64decode(journal.result(name)[table]), _TABLES[table])

    counts = np.sum([(len(part), part["instances"].clip(0).sum()) for part in parts("samples")], axis=0)
    encoded = index.encode_index(parts("samples"), int(counts[0]), parts("instances"), int(counts[1]))
    keys = _key_to_shard(parts("samples"), sensors)
    files = _write_hashed(journal.root, manifest.index_file(split), encoded)
    return {"files": files | _write_hashed(journal.root, manifest.key_to_shard_file(split), keys)}


def _key_to_shard(shards: Iterable[Array], sensors: list[str]) -> Iterator[bytes]:
    for number, samples in enumerate(shards):
        views = samples[["scene_id", "im_id", "sensor"]].tolist()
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
