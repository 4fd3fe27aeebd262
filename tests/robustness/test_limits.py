"""Input past the limits in docs/limits.md is refused under a memory cap, and clutter in folders changes nothing."""

import bz2
import io
import json
import os
import re
import shutil
import struct
import subprocess
import sys
import tarfile
import zlib
from functools import reduce
from pathlib import Path
from unittest.mock import patch

import imagecodecs
import numpy as np
import pytest
import zstandard

import bopkit
from bopkit.codecs import png, run_lengths, tiff
from bopkit.codecs.images import decode_image
from bopkit.codecs.meshes.textures import MeshFolder
from bopkit.codecs.text import read_table
from bopkit.converters.formats.images import measure_depth
from bopkit.converters.formats.meshes import read_mesh
from bopkit.converters.rigs.ego.motive import read_motive
from bopkit.converters.rigs.ego.mps import read_mps
from bopkit.converters.rigs.ego.vrs import VrsRecord, read_payload
from bopkit.errors import BopkitError
from bopkit.shards import index
from bopkit.shards.scan import scan_tar
from bopkit.storage.documents import parse_json, read_json
from bopkit.storage.files import InputFile
from bopkit.storage.journal import Journal
from tests.support import bags, tree_hashes, truth
from tests.support.estimates import at, write_results
from tests.support.parsing import PIXELS, kept_listing, read_index

pytestmark = pytest.mark.slow

HEADROOM_BYTES = 300 << 20
CLUTTER = (".DS_Store", "Thumbs.db")


def zstd_bomb(start=b"", size=2 << 30):
    """A true frame of `start` and then zeros, from raw and run-length blocks."""
    frame = b"\x28\xb5\x2f\xfd\xc0\x38" + struct.pack("<Q", len(start) + size)
    frame += (len(start) << 3).to_bytes(3, "little") + start
    return frame + b"\2\0\x10\0" * ((size >> 17) - 1) + b"\3\0\x10\0"


def deflate_bomb():
    packer = zlib.compressobj()
    first, more = (packer.compress(bytes(1 << 20)) + packer.flush(zlib.Z_FULL_FLUSH) for _ in range(2))
    return first + more * 2047 + packer.flush()


def saved(path, data, size=None):
    path.write_bytes(data)
    os.truncate(path, size or len(data))  # sparse
    return path


def image(data):
    return lambda folder: decode_image(data(), folder / "image")


def jpeg(side):
    data = bytes(imagecodecs.jpeg8_encode(PIXELS))
    start = data.index(b"\xff\xc0") + 5
    return data[:start] + struct.pack(">HH", side, side) + data[start + 4 :]


def zstd_tiff(side):
    return tiff._head((side, side, 1), 16, "zstd", len(zstd_bomb())) + zstd_bomb()


def texture(folder):
    saved(folder / "a.jpg", jpeg(12_000))
    MeshFolder(folder / "a.ply").texture("a.jpg")


def repeated_part(folder):
    corners = 30_000
    document = {
        "asset": {"version": "2.0"},
        "scenes": [{"nodes": list(range(6000))}],
        "nodes": [{"mesh": 0}] * 6000,
        "meshes": [{"primitives": [{"attributes": {"POSITION": 0}}]}],
        "accessors": [{"bufferView": 0, "componentType": 5126, "count": corners, "type": "VEC3"}],
        "bufferViews": [{"buffer": 0, "byteLength": 12 * corners}],
        "buffers": [{"byteLength": 12 * corners}],
    }
    chunks = {
        b"JSON": json.dumps(document).encode(),
        b"BIN\0": np.random.default_rng(0).random(3 * corners, "f4").tobytes(),
    }
    body = b"".join(struct.pack("<I", len(data)) + kind + data for kind, data in chunks.items())
    read_mesh(saved(folder / "a.glb", b"glTF" + struct.pack("<II", 2, 12 + len(body)) + body), 1)


def long_index(folder):
    count, header = 50_000_000, io.BytesIO()
    np.lib.format.write_array_header_1_0(
        header, {"descr": index.SAMPLE.descr, "fortran_order": False, "shape": (count,)}
    )
    read_index(folder, zstd_bomb(header.getvalue()), count)


def long_header(folder):
    list(scan_tar(saved(folder / "a.tar", header(b"x", 2 << 30), 3 << 30)))


def header(kind, size=0, data=b""):
    entry = tarfile.TarInfo("a.b")
    entry.type, entry.size = kind, size or len(data)
    return entry.tobuf(tarfile.GNU_FORMAT) + data + bytes(-len(data) % 512)


def slow_tar(*headers):
    """A few hundred bytes of the wrong headers can keep tarfile busy for ever."""
    data = b"".join([header(b"0"), *headers, header(b"0"), bytes(1024)])
    return lambda folder: list(scan_tar(saved(folder / "a.tar", data)))


def pax_record(key, value):
    return b"%07d %b=%b\n" % (len(key) + len(value) + 10, key, value)


def lz4_bomb():
    """A frame with no stated size, and blocks that each unpack to 4 MiB."""
    block = b"\x1f\0\1\0" + b"\xff" * 16_448 + b"\x27\x50" + bytes(5)
    return b"\x04\x22\x4d\x18\x60\x70\x73" + bags.sized(block) * 256 + bytes(4)


def lz4_record(full_size):
    data = lz4_bomb()
    return lambda _: len(read_payload(io.BytesIO(data), VrsRecord(0, len(data), full_size, (214, 1), 3, 1, 1)))


def bag(data, size=None):
    return lambda folder: bags.read(saved(folder / "a.bag", data(), size))


def message(expression, *values):
    statement = f"CREATE TABLE messages AS SELECT 1 id, 1 topic_id, 0 timestamp, {expression} data"
    return lambda folder: bags.read(bags.db3(folder / "a.db3", statement, *values))


def generated_message(folder):
    table = "CREATE TABLE messages (id, topic_id, timestamp, data AS (hex(zeroblob(450000000))))"
    bags.read(bags.db3(folder / "a.db3", table))


def endless_messages(folder):
    rows = "WITH RECURSIVE n(id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM n) SELECT id, 1 topic_id, 0 timestamp FROM n"
    bags.read(bags.db3(folder / "a.db3", f"CREATE VIEW messages AS {rows}"))


def large_depth(folder):
    np.lib.format.open_memmap(folder / "a.npy", "w+", np.uint16, (11_600, 11_600))
    measure_depth(1, InputFile.at(folder / "a.npy"))


def large_listing(folder):
    (folder := folder / "tars").mkdir()
    with patch("bopkit.store.foreign.user_cache_path", lambda _: folder / "cache"):
        saved(kept_listing(folder), zstd_bomb())
        return bopkit.open(folder).split().size


def masks(text):
    return lambda _: list(run_lengths.decode_masks(b'{"0": {%b}}' % text, 1))


def nested(depth):
    return lambda folder: read_json(saved(folder / "a.json", b'{"name":' * depth + b"1" + b"}" * depth), "dataset_info")


def journal(folder):
    return Journal(folder, folder, folder).is_current(saved(folder / "step", zstd_bomb()).name, "key")


# What to try, and what its outcome must say.
CASES = {
    "PNG pixels": (image(lambda: png._assemble(40_000, 40_000, 8, 0, deflate_bomb())), "over the limit"),
    "PNG that unpacks to more": (image(lambda: png._assemble(8, 8, 8, 0, deflate_bomb())), "INSUFFICIENT_SPACE"),
    "TIFF pixels": (image(lambda: zstd_tiff(32_768)), "over the limit"),
    "TIFF that unpacks to more": (image(lambda: zstd_tiff(8)), "too small"),
    "JPEG pixels": (image(lambda: jpeg(12_000)), "over the limit"),
    "texture pixels": (texture, "over the limit"),
    "mesh bytes": (lambda folder: read_mesh(saved(folder / "a.ply", b"ply", 2 << 30), 1), "over the limit"),
    "placed faces": (repeated_part, "over the limit"),
    "JSON bytes": (lambda folder: read_json(saved(folder / "a.json", b"{", 3 << 30), "split"), "limit of 2 GB"),
    "JSON nesting": (nested(100_000), "DataError: .*not valid JSON"),
    "JSON nesting that the parser takes": (nested(1000), "DataError: .*over the limit"),
    "mask nesting": (masks(b'"a":' + b"[" * 100_000), "ValueError: .*nested too deeply"),
    "mask pixels": (masks(b'"size": [50000, 50000], "counts": [0, 2500000000]'), "claims 50000x50000"),
    "run lengths": (masks(b'"size": [8, 8], "counts": [0, 2500000000]'), "do not fill"),
    "index": (long_index, "over the limit"),
    "index to write": (lambda _: list(index.encode_index([(index.SAMPLE, 50_000_000, [])])), "over the limit"),
    "tar header": (long_header, "over the limit"),
    "VRS record": (lz4_record(1 << 30), "over the limit"),
    "VRS record that unpacks to more": (lz4_record(100), "^100$|cannot be decompressed"),
    "pax number": (slow_tar(header(b"x", data=pax_record(b"a", b"1" * 10**6))), "extended header is damaged"),
    "pax records that overlap": (slow_tar(header(b"x", data=b"2 " * 500_000 + b"=")), "extended header is damaged"),
    "global header": (slow_tar(header(b"g", data=pax_record(b"path", b"a" * 10**6))), "over the limit"),
    "tar member that leads back": (slow_tar(header(b"S", -512)), "negative size"),
    "the same, hidden": (
        slow_tar(header(b"g", data=pax_record(b"size", b"0")), header(b"0"), header(b"0", -512)),
        "negative size",
    ),
    "sparse tar member": (slow_tar(header(b"S")), "sparse file"),
    "bag header": (bag(lambda: bags.SIGNATURE + b"\0\0\0\x40", 2 << 30), "over the limit"),
    "bag record": (bag(lambda: bags.SIGNATURE + bags.sized(b"") + b"\0\0\0\x40", 2 << 30), "over the limit"),
    "bag chunk": (bag(lambda: bags.bag(lz4_bomb(), b"lz4", 1 << 30)), "over the limit"),
    "lz4 chunk that unpacks to more": (bag(lambda: bags.bag(lz4_bomb(), b"lz4", 100)), r"damaged or cut short \(\w"),
    "bz2 chunk that unpacks to more": (
        bag(lambda: bags.bag(bz2.compress(bytes(1 << 20)) * 1024, b"bz2", 100)),
        r"damaged or cut short \(\w",
    ),
    "db3 message": (message("zeroblob(135000000)"), "over the limit"),
    "db3 message, generated": (generated_message, "generated column"),
    "db3 message, unpacked": (message("?", zstd_bomb()), "over the limit"),
    "db3 without end": (endless_messages, "prohibited|not authorized"),
    "depth pixels": (large_depth, "over the limit"),
    "table": (lambda folder: read_table(saved(folder / "a.csv", b"a", 3 << 30), ["a"]), "limit of 2 GB"),
    "trajectory": (lambda folder: read_mps(saved(folder / "a.csv", b"a", 16 << 30)), "limit of 16 GB"),
    "Motive export": (lambda folder: read_motive(saved(folder / "a.csv", b"a", 16 << 30), 1), "limit of 16 GB"),
    "listing": (large_listing, "^2$"),
    "journal": (journal, "^False$"),
}


def try_all_under_a_cap(folder):
    import resource

    import imageio.v3  # noqa: F401  (libraries take address space, so they come before the cap)
    import trimesh  # noqa: F401

    cap = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize() + HEADROOM_BYTES
    resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
    outcomes = {}
    for name, (attempt, _) in CASES.items():
        try:
            outcomes[name] = str(attempt(Path(folder)))
        except (BopkitError, ValueError, MemoryError, RecursionError) as error:
            outcomes[name] = f"{type(error).__name__}: {error}"
    json.dump(outcomes, sys.stdout)


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    if sys.platform != "linux":
        pytest.skip("only Linux enforces RLIMIT_AS")
    folder = tmp_path_factory.mktemp("limits")
    code = f"from tests.robustness.test_limits import try_all_under_a_cap as run; run({str(folder)!r})"
    output = subprocess.check_output([sys.executable, "-c", code], cwd=Path(__file__).parents[2], timeout=120)
    shutil.rmtree(folder)
    return json.loads(output)


@pytest.mark.parametrize("name", CASES)
def test_input_past_a_limit_is_refused_under_a_memory_cap(outcomes, name):
    assert re.search(CASES[name][1], outcomes[name]), outcomes[name]


def test_nesting_counts_values_and_not_brackets_in_strings():
    deepest = b"[" * 100 + b'"[[{"' + b"]" * 100
    assert parse_json(deepest, "a.json") == json.loads(deepest)
    assert parse_json(b'"[["', "a.json") == "[["
    with pytest.raises(BopkitError, match="limit of 100 levels"):
        parse_json(b"[" * 101 + b"]" * 101, "a.json")


def test_the_zstd_bomb_is_a_true_frame():
    assert zstandard.decompress(zstd_bomb(b"start", 1 << 19)) == b"start" + bytes(1 << 19)


def litter(root):
    for folder, folders, files in list(os.walk(root)):
        for name in (*CLUTTER, *(f"._{name}" for name in folders + files if not name.startswith("._"))):
            Path(folder, name).write_bytes(b"\0\5\x16\7 Mac OS X \xff")


def test_clutter_in_every_folder_changes_nothing(tmp_path):
    def use(root, touch):
        raw, dataset, shards, seen = root / "raw", root / "dataset", root / "shards", []
        truth.write_raw(raw, sequences=("a", "b"))
        touch(raw)
        bopkit.convert(raw, dataset, workers=1)
        touch(dataset)
        bopkit.convert(raw, dataset, workers=1)
        for path in [*dataset.glob("*/*/mask*/[0-9]*.png"), *dataset.glob("*/*/scene_gt_info.json")]:
            path.unlink()
        bopkit.annotate(dataset, workers=1)
        bopkit.shard(dataset, shards, workers=1)
        touch(shards)
        bopkit.shard(dataset, shards, workers=1)
        bopkit.pull(shards, root / "pulled", workers=1)
        (scene,) = sorted(dataset.glob("*/0*/scene_gt.json"))[:1]
        split = scene.parts[-3]
        bopkit.export(dataset, "yolo", out=root / "yolo", workers=1)
        write_results(results := root / f"mine_raw-{split}.csv", [(int(scene.parts[-2]), 0, 2, 1, at())])
        seen.append(bopkit.evaluate(dataset, results, split=split, workers=1))
        for source in (dataset, shards):
            seen.append(bopkit.validate(source, full=True, workers=1).findings)
            seen.append(
                [
                    {key: np.asarray(value).tolist() for key, value in sample.items()}
                    for sample in bopkit.load(source, split)
                ]
            )
        for path in list(root.rglob("*")):
            if path.parts[len(root.parts)] in ("raw", "dataset", "shards") and (
                path.name in CLUTTER or path.name.startswith("._")
            ):
                path.unlink()
        hashes = {name: tree_hashes(root / name) for name in ("dataset", "shards", "pulled", "yolo")}
        shutil.rmtree(root)
        return seen, hashes

    assert use(tmp_path / "work", litter) == use(tmp_path / "work", lambda _: None)


@pytest.mark.parametrize("text", ["", "[[[", "]", '"]', "\\", "]\\"])
def test_the_nesting_limit_is_exact_whatever_the_strings_hold(text):
    def nest(levels):
        return reduce(lambda inner, _: [text, inner, "["], range(levels), 1)

    assert parse_json(json.dumps(nest(100)).encode(), "a.json") == nest(100)
    with pytest.raises(BopkitError, match="over the limit of 100 levels"):
        parse_json(json.dumps(nest(101)).encode(), "a.json")
