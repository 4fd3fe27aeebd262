"""Streaming leaves out the large images that `fields` does not name, and still checks every byte that it uses."""

import io
import shutil
import tarfile
import zlib

import numpy as np
import pytest
import zstandard

import bopkit
from bopkit.bop.layout import MODALITIES
from tests.support.loading import load
from tests.support.streaming import stored_bytes, tar_bytes

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def large(folder, sweep, tmp_path_factory):
    """Shards in which every image counts as large."""
    root = tmp_path_factory.mktemp("large")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("bopkit.shards.index.LARGE_BYTES", 0)
        bopkit.shard(folder / "out", root / "plain", workers=1)
        bopkit.shard(sweep / "out", root / "grouped", grouped=True, workers=1)
    return root


def image_members(shards, kinds):
    for path in sorted(shards.glob("train/*.tar")):
        with tarfile.open(path) as tar:
            yield from ((path, member) for member in tar if member.name.split(".")[1] in kinds)


@pytest.mark.parametrize("kind", ["plain", "grouped"])
@pytest.mark.parametrize("fields", [[], ["rgb"], ["depth", "mask_visib"]])
def test_only_the_named_images_are_downloaded(hub, large, kind, fields):
    shards = large / kind
    streamed = list(load(hub.serve_folder(shards), fields=fields, shuffle=False))
    np.testing.assert_equal(streamed, list(load(shards, fields=fields, shuffle=False)))
    unwanted = sum(member.size for _, member in image_members(shards, {"rgb", "depth"} - {*fields}))
    assert unwanted > 0 and tar_bytes(hub) <= stored_bytes(shards) - unwanted


def test_crops_are_the_local_ones(hub, large):
    options = {"fields": ["depth", "mask"], "crop": 16}
    streamed = load(hub.serve_folder(large / "plain"), **options)
    np.testing.assert_equal(list(streamed), list(load(large / "plain", **options)))


def test_the_index_lists_the_members_that_tarfile_finds(large):
    stream = io.BytesIO(zstandard.open(large / "plain/train/index.zst").read())
    samples, _, images = (np.load(stream) for _ in range(3))
    members = image_members(large / "plain", MODALITIES)
    for (shard, offset, size, modality, before, after), (path, member) in zip(images.tolist(), members, strict=True):
        assert (offset, MODALITIES[modality]) == (member.offset, member.name.split(".")[1])
        start = samples["offset"][(samples["shard"] == shard) & (samples["offset"] <= offset)].max()
        data = path.read_bytes()
        assert (before, after) == (zlib.crc32(data[start:offset]), zlib.crc32(data[start : offset + size]))


@pytest.mark.parametrize("damaged", ["camera", "gt", "rgb"])
def test_damage_on_either_side_of_a_gap_is_found(hub, large, tmp_path, damaged):
    shards = shutil.copytree(large / "plain", tmp_path / "shards")
    path, member = next(image_members(shards, {damaged}))
    data = bytearray(path.read_bytes())
    data[member.offset_data + 20] ^= 1
    path.write_bytes(data)
    with pytest.raises(bopkit.DataError, match="checksum"):
        list(load(hub.serve_folder(shards), fields=["rgb"]))


def test_a_cache_of_whole_samples_serves_fewer_fields(hub, large, tmp_path):
    address = hub.serve_folder(large / "plain")
    list(load(address, fields=None, cache=tmp_path))
    hub.requests.clear()
    streamed = list(load(address, fields=["depth"], cache=tmp_path))
    np.testing.assert_equal(streamed, list(load(large / "plain", fields=["depth"])))
    assert tar_bytes(hub) == 0
