"""Seeded mutations of valid files: each of our parsers gives a result or an error that is meant for users.

FUZZ_ROUNDS=5000 gives the long form.
"""

import io
import os
import random
import re
import shutil
import sqlite3
import tarfile
from contextlib import closing

import imagecodecs
import numpy as np
import PIL.Image
import pytest
import trimesh
import zstandard

import bopkit
from bopkit.codecs import png, run_lengths, tiff
from bopkit.codecs.images import decode_image, decode_mask, read_header, without_metadata
from bopkit.codecs.meshes.ply import read_ply
from bopkit.codecs.text import read_table
from bopkit.converters.formats.images import RescaledDepth, depth_scale_for, measure_depth, png_depth
from bopkit.converters.formats.matrices import read_pose
from bopkit.converters.formats.meshes import read_mesh
from bopkit.converters.rigs.ego.motive import read_motive
from bopkit.converters.rigs.ego.mps import read_mps
from bopkit.converters.rigs.ego.vrs import read_vrs
from bopkit.converters.trajectories.timed import Trajectory
from bopkit.demo.recordings import write_motive, write_mps, write_vrs
from bopkit.errors import BopkitError
from bopkit.geometry.masks import Mask
from bopkit.geometry.poses import rigid
from bopkit.shards import index, tar
from bopkit.shards.scan import scan_tar
from bopkit.storage.documents import dumps
from bopkit.storage.files import InputFile
from bopkit.storage.journal import Journal
from tests.support import bags
from tests.support.parsing import PIXELS, kept_listing, read_index
from tests.support.vrs import CAMERA, IMAGE, POSE, STAMPS, add_gyro

pytestmark = pytest.mark.filterwarnings("ignore")

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", 150))
DEPTH = np.arange(500, 608, dtype=np.uint16).reshape(9, 12)
POSES = np.array([rigid(POSE[:3, :3], (step, 2, 3)) for step in range(8)])
WORDS = [*b"0 -1 0.5 nan inf 1e308 1e999 4294967295 \xc2\xb2 null [] {} float list".split(), b"", b"9" * 30, b'"']
INTEGERS = [bytes(4), b"\xff\xff\xff\xff", b"\xff\xff\xff\x7f", b"\x7f\xff\xff\xff", b"\1\0\0\0", b"\0\0\0\x80"]
POLYGONS = b"""ply
format ascii 1.0
element vertex 5
property float x
property float y
property float z
element face 2
property list uchar int vertex_indices
property list uchar float texcoord
property int texnumber
end_header
0 0 0
4 0 0
1 1 0
0 4 0
0 0 4
4 0 1 2 3 8 0 0 1 0 1 1 0 1 0
3 0 1 4 0 1
"""


def mutated(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice((1, 1, 2, 4))):
        at = rng.randrange(min(len(data), rng.choice((200, 2000, len(data)))) + 1)
        match rng.randrange(8):
            case 0:
                del data[at : at + rng.choice((1, 8, len(data)))]
            case 1:
                data[at:at] = data[rng.randrange(at + 1) : at][:100]
            case 2:
                data[at : at + 4] = rng.choice(INTEGERS)
            case 3 | 4:
                data[at : at + 1] = rng.randbytes(1)
            case _ if words := list(re.finditer(rb"[\w.-]+", bytes(data))):
                data[slice(*rng.choice(words).span())] = rng.choice(WORDS)
    return bytes(data)


def by_pillow(image_format, pixels=PIXELS):
    PIL.Image.fromarray(pixels).save(file := io.BytesIO(), image_format, comment=b"a place")
    return file.getvalue()


def by_trimesh(file_type, **options):
    mesh = trimesh.creation.box()
    mesh.visual.vertex_colors = (9, 99, 199)
    data = mesh.export(file_type=file_type, **options)
    return data.encode() if isinstance(data, str) else data


def by_tarfile(tar_format):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w", format=tar_format) as archive:
        for name in ("a.json", "é" * 60 + ".png"):
            entry = tarfile.TarInfo(name)
            entry.size = 2
            archive.addfile(entry, io.BytesIO(b"{}"))
    return file.getvalue()[:4096]


def by_numpy(save, values=POSE):
    save(file := io.BytesIO(), values)
    return file.getvalue()


def written(write, *arguments):
    return lambda path: (write(path, *arguments), path.read_bytes())[1]


def with_gyro(path):
    write_vrs(path, CAMERA, POSE, STAMPS, [IMAGE, IMAGE])
    add_gyro(path, np.arange(3.0), np.ones((3, 3)))
    return path.read_bytes()


def index_arrays(_):
    tables = [(dtype, 2, [np.zeros(2, dtype)]) for dtype in (index.SAMPLE, index.INSTANCE)]
    tables[0][2][0]["instances"] = 1
    return zstandard.decompress(b"".join(index.encode_index(tables)), 1 << 16)


def image(path, data):
    return decode_image(data, path), decode_mask(data, path), read_header(path)


def depth(path, _):
    file = InputFile.at(path)
    measure = measure_depth(1000, file)
    return RescaledDepth(file, 1000, depth_scale_for([measure]), (measure["height"], measure["width"])).encoded()


def mesh(path, _):
    return read_mesh(path, 1)


def ply(path, _):
    return read_ply(path), read_mesh(path, 1)


def members(path, data):
    """With the headers' checksums put right, or tarfile would look no further."""
    data = bytearray(data)
    for at in range(0, len(data) - 511, 512):
        if data[at + 257 : at + 262] == b"ustar":
            data[at + 148 : at + 156] = b"%06o\0 " % (sum(data[at : at + 148] + data[at + 156 : at + 512]) + 256)
    path.write_bytes(data)
    return list(scan_tar(path))


def journal(path, data):
    path.write_bytes(zstandard.compress(data))
    return Journal(path.parent, path.parent / "root", path.parent / "replaced").is_current(path.name, "k")


# By file name: how to make a valid one, and how to read it.
PARSERS = {
    "own.png": (lambda _: png.encode(PIXELS), image),
    "mask.png": (lambda _: imagecodecs.png_encode(PIXELS[..., 0].copy()), image),
    "own.tif": (lambda _: tiff.encode(PIXELS[..., 0].astype(np.uint16)), image),
    "metadata.png": (lambda _: by_pillow("PNG"), lambda _, data: without_metadata(data)),
    "metadata.jpg": (lambda _: by_pillow("JPEG"), lambda _, data: without_metadata(data)),
    "depth.png": (lambda _: png.encode(DEPTH), lambda path, _: png_depth(InputFile.at(path)).encoded()),
    "depth.tif": (lambda _: by_pillow("TIFF", DEPTH.astype(np.float32)), depth),
    "depth.pgm": (lambda _: b"P5 12 9 65535\n" + DEPTH.astype(">u2").tobytes(), depth),
    "depth.npy": (lambda _: by_numpy(np.save, DEPTH / 1000), depth),
    "text.ply": (lambda _: by_trimesh("ply", encoding="ascii"), ply),
    "binary.ply": (lambda _: by_trimesh("ply"), ply),
    "polygons.ply": (lambda _: POLYGONS, ply),
    "a.obj": (lambda _: by_trimesh("obj", include_normals=True), mesh),
    "a.stl": (lambda _: by_trimesh("stl"), mesh),
    "a.glb": (lambda _: by_trimesh("glb"), mesh),
    "pax.tar": (lambda _: by_tarfile(tarfile.PAX_FORMAT), members),
    "gnu.tar": (lambda _: by_tarfile(tarfile.GNU_FORMAT), members),
    "sample": (lambda _: tar.pack("k", {"a": b"1", "b": b"22"}), lambda _, data: tar.unpack("k", data)),
    "runs": (
        lambda _: run_lengths.encode_masks([Mask.from_pixels(PIXELS[:3, :4, 0] > 0)]),
        lambda _, data: list(run_lengths.decode_masks(data, 1)),
    ),
    "index": (index_arrays, lambda path, data: read_index(path.parent / "shards", zstandard.compress(data))),
    "journal": (lambda _: dumps({"key": "k", "finished": True, "recipes": {"a/b": "c"}, "result": 1}), journal),
    "a.vrs": (
        written(write_vrs, CAMERA, POSE, STAMPS, [IMAGE, IMAGE]),
        lambda path, _: read_vrs(path).images[-1].decode(),
    ),
    "gyro.vrs": (with_gyro, lambda path, _: read_vrs(path)),
    "motive.csv": (written(write_motive, 120, 0, {"box": POSES}), lambda path, _: read_motive(path, None)),
    "mps.csv": (written(write_mps, Trajectory(np.arange(8.0), POSES)), lambda path, _: read_mps(path)),
    "table.csv": (
        lambda _: b'Title\nname;x;y\n"a;b";1,5;2\nc;3;4\n',
        lambda path, _: read_table(path, ["x", "y"]).numbers(["x", "y"]),
    ),
    "pose.txt": (lambda _: by_numpy(np.savetxt), lambda path, _: read_pose(path, 1)),
    "pose.npy": (lambda _: by_numpy(np.save), lambda path, _: read_pose(path, 1)),
}
WORDED_BY_THE_CALLER = ("metadata.png", "metadata.jpg", "sample", "runs")  # which knows the file


def count_refusals(attempt, refusal=BopkitError):
    refused, crashes = 0, {}
    for seed in range(ROUNDS):
        try:
            attempt(random.Random(seed))
        except refusal:
            refused += 1
        except Exception as error:
            crashes.setdefault(repr(error)[:90], seed)
    assert not crashes, "\n".join(f"seed {seed}: {error}" for error, seed in crashes.items())
    return refused


@pytest.mark.parametrize("name", PARSERS)
def test_a_damaged_file_gives_a_result_or_a_message(tmp_path, name):
    (make, read), path = PARSERS[name], tmp_path / name
    valid = bytes(make(path))
    path.write_bytes(valid)
    read(path, valid)

    def attempt(rng):
        path.write_bytes(data := mutated(valid, rng))
        read(path, data)

    refused = count_refusals(attempt, ValueError if name in WORDED_BY_THE_CALLER else BopkitError)
    assert refused or name == "journal"  # a damaged entry only means that its step is done again


def damage_container(original, path, rng):
    data = original.read_bytes()
    path.write_bytes(mutated(data, rng) if rng else data)


def damage_chunk(original, path, rng):
    """Inside the compression, at the start of a message."""
    data = bags.only_chunk(original)
    if rng:
        # In place, or nothing after it would be read.
        at = rng.choice([match.start() for match in re.finditer(rb"op=\x02", data)])
        length = len(data[at : at + 250])
        data = data[:at] + mutated(data[at : at + length], rng).ljust(length)[:length] + data[at + length :]
    path.write_bytes(bags.bag(data))


def damage_message(original, path, rng):
    shutil.copyfile(original, path)
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("PRAGMA synchronous = OFF")
        if rng:
            row, data = rng.choice(database.execute("SELECT id, data FROM messages").fetchall())
            data = data[:4] + bags.sized(mutated(data[8:], rng)) if data.endswith(b"\0") else mutated(data, rng)
            database.execute("UPDATE messages SET data = ? WHERE id = ?", (data, row))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("synthetic_sdk2.56.5.bag", damage_container),
        ("synthetic_sdk2.56.5.bag", damage_chunk),
        ("synthetic_sdk2.59.2.db3", damage_container),
        ("synthetic_sdk2.59.2.db3", damage_message),
    ],
)
def test_a_damaged_recording_gives_frames_or_a_message(shared, tmp_path, name, damage):
    def attempt(rng):
        damage(shared / "realsense/sdk_written" / name, tmp_path / name, rng)
        footage = bags.read(tmp_path / name)
        assert 0 < footage.depth_scale < np.inf
        for shot in footage.frames:
            dumps(shot.extras)
            for image in filter(None, (shot.colour, shot.depth)):
                assert footage.lens.undistorted(image).decode().shape[:2] == footage.lens.camera.shape
        return footage.frames

    assert len(attempt(None)) == 5
    assert count_refusals(attempt)


def test_a_damaged_listing_is_made_again(tmp_path, monkeypatch):
    monkeypatch.setattr("bopkit.store.foreign.user_cache_path", lambda _: tmp_path / "cache")
    kept = kept_listing(tmp_path)
    valid = kept.read_bytes()

    def damaged(rng):
        kept.write_bytes(mutated(valid, rng))
        assert bopkit.open(tmp_path).split().index[["offset", "size", "im_id"]].tolist() == [
            (0, 1024, 7),
            (1024, 1024, 8),
        ]

    def rewritten(rng):
        kept.write_bytes(zstandard.compress(mutated(zstandard.decompress(valid), rng)))
        bopkit.open(tmp_path).split().ref(0)

    assert not count_refusals(damaged)
    count_refusals(rewritten)
