"""Writing the files of a shard folder. Each job's result gives the manifest their sizes and hashes."""

import base64
import hashlib
import math
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
from isal import isal_zlib

from bopkit.bop.layout import LICENSE, find_license, sample_key
from bopkit.cards.metadata import NO_LICENSE, hub_license
from bopkit.codecs.meshes.textures import bare_texture
from bopkit.geometry.arrays import Array
from bopkit.shards import index, manifest, tar
from bopkit.shards.members import encode_group, encode_members
from bopkit.storage.build import Job, Planner, RunningStep, due
from bopkit.storage.digest import digest
from bopkit.storage.documents import Document, dumps
from bopkit.storage.files import InputFile, read_bytes, replacing
from bopkit.storage.journal import Step
from bopkit.store.base import Store
from bopkit.writing.shard.plan import ShardPlan
from bopkit.writing.shard.side_files import SideFiles

_COPY_BYTES = 1 << 20


def _write_hashed(root: Path, path: str, pieces: Iterable[bytes]) -> dict[str, Document]:
    sha256 = hashlib.sha256()
    with replacing(root / path) as file:
        for piece in pieces:
            file.write(piece)
            sha256.update(piece)
        return {path: {"size": file.tell(), "sha256": sha256.hexdigest()}}


def tar_job(planner: Planner, shard: ShardPlan) -> Job:
    path = manifest.shard_file(shard.split, shard.number)
    step = Step.of(f"tar.{shard.split}.{shard.number}", shard.recipe, [path])
    return planner.job(step, partial(_write_tar, shard, planner.scratch, path), len(shard.rows))


def _write_tar(shard: ShardPlan, spools: Path, path: str, running: RunningStep) -> Document:
    rows: dict[str, list[tuple[float, ...]]] = {name: [] for name in index.TABLES}
    names: set[str] = set()

    def pieces() -> Iterator[bytes]:
        offset = 0
        for views in shard.groups(spools):
            first, spans = views[0], {}
            if shard.variants:
                parts, labels = encode_group(views, shard.variants, shard.codec)
            else:
                parts, labels = {"": encode_members(first, shard.codec, {})}, [("", "", "")]
            for label, members in parts.items():
                data = tar.pack(first.key, members)
                spans[label] = offset, len(data), isal_zlib.crc32(data)
                rows["large_images"] += index.large_image_rows(shard.number, offset, members, data)
                names.update(members)
                offset += len(data)
                yield data
            for record, (shared, *varying) in zip(views, labels, strict=True):
                identity = record.scene_id, record.im_id, shard.sensor_number
                rows["samples"].append((shard.number, *spans[shared], *identity, index.instance_count(record)))
                rows["instances"] += index.instance_rows(record)
                rows["pinholes"] += index.pinhole_rows(record)
                rows["parts"] += (
                    spans.get(label, (0, 0, 0)) if label else (0, 0, 0) for label in varying if shard.variants
                )
        yield tar.END

    files = _write_hashed(running.root, path, pieces())
    running.checksums[path] = files[path]["sha256"]
    if all(math.isnan(visibility) for _, visibility in rows["pinholes"]):
        rows["pinholes"].clear()
    tables = {name: np.array(rows[name], dtype).tobytes() for name, dtype in index.TABLES.items()}
    packed = {name: base64.b64encode(table).decode() for name, table in tables.items()}
    return {"files": files, "members": sorted(names), **packed}


def license_jobs(planner: Planner, store: Store) -> list[Job]:
    """Plan LICENSE: the dataset's own, or else the stated terms if the Hub has no identifier for them."""
    stated = (store.info.license or "").strip()
    if path := find_license(store.root):
        data = read_bytes(path)
    elif stated.lower() in NO_LICENSE or hub_license(stated):
        return []
    else:
        data = f"{stated}\n".encode()
    step = Step.of("license", digest(data), [LICENSE])
    return [planner.job(step, partial(_write_license, data))]


def _write_license(data: bytes, running: RunningStep) -> Document:
    return {"files": _write_hashed(running.root, LICENSE, [data])}


def index_job(planner: Planner, split: str, sensors: list[str], tars: list[Job]) -> Job:
    """Plan a split's index and list of keys, to be written after its tars."""
    paths = manifest.index_file(split), manifest.key_to_shard_file(split)
    step = Step.of(f"index.{split}", digest(sensors, [job.key for job in tars]), paths)
    return planner.job(step, partial(_write_index, split, sensors, [job.name for job in tars]), force=bool(due(tars)))


def _write_index(split: str, sensors: list[str], tars: list[str], running: RunningStep) -> Document:
    def part(name: str, table: str) -> Array:
        rows = np.frombuffer(base64.b64decode(running.result(name).get(table, "")), index.TABLES[table])
        return index.without_visibility(part(name, "instances")) if table == "pinholes" and not len(rows) else rows

    def parts(table: str) -> Iterator[Array]:
        return (part(name, table) for name in tars)

    counts = {table: sum(map(len, parts(table))) for table in index.TABLES}
    tables = ["samples", "instances", *["parts"] * bool(counts["parts"])]
    if any(running.result(name).get("pinholes") for name in tars):
        tables += "large_images", "pinholes"  # a table is known by its place
    elif counts["large_images"]:
        tables.append("large_images")
    encoded = index.encode_index((index.TABLES[table], counts[table], parts(table)) for table in tables)
    keys = _key_to_shard(parts("samples"), sensors)
    files = _write_hashed(running.root, manifest.index_file(split), encoded)
    return {"files": files | _write_hashed(running.root, manifest.key_to_shard_file(split), keys)}


def _key_to_shard(shards: Iterable[Array], sensors: list[str]) -> Iterator[bytes]:
    for number, samples in enumerate(shards):
        firsts = np.unique(samples["offset"], return_index=True)[1]  # a group has its first sample's key
        rows = samples[firsts][["scene_id", "im_id", "sensor"]].tolist()
        keys = {sample_key(scene_id, im_id, sensors[sensor]): number for scene_id, im_id, sensor in rows}
        yield (b"," if number else b"{") + dumps(keys)[1:-1]
    yield b"}\n"


def side_jobs(planner: Planner, dataset: Path, side: SideFiles) -> Iterator[Job]:
    def job(path: str, recipe: str, write: Callable[[RunningStep], Document]) -> Job:
        return planner.job(Step.of(f"copy.{digest(path)}", recipe, [path]), write)

    for path in side.copied:
        yield job(path, digest(file := InputFile.at(dataset / path)), partial(_copy, file, path))
    for path in side.textures:
        yield job(path, digest(file := InputFile.at(dataset / path), "bare"), partial(_copy_texture, file, path))
    for path, data in side.rewritten.items():
        yield job(path, digest(data), partial(_write, data, path))


def _write(data: bytes, path: str, running: RunningStep) -> Document:
    return {"files": _write_hashed(running.root, path, [data])}


def _copy_texture(file: InputFile, path: str, running: RunningStep) -> Document:
    return _write(bare_texture(Path(file.path)), path, running)


def _copy(file: InputFile, path: str, running: RunningStep) -> Document:
    with open(file.path, "rb") as source:
        return {"files": _write_hashed(running.root, path, iter(partial(source.read, _COPY_BYTES), b""))}
