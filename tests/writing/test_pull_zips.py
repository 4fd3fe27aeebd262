"""Zips from several writers are read exactly, and damaged or unsafe ones are refused."""

import shutil
import stat
import struct
import subprocess
import zipfile

import numpy as np
import pytest

import bopkit
from bopkit.writing.pull.archives import zips
from tests.support.archives import contents, write_split_zip, write_zip

NAME = "ycbv_train_real.zip"


def random_files(seed, sizes=(0, 1, 700, 5000, 30_000)):
    rng = np.random.default_rng(seed)
    levels = rng.choice([1, 4, 256], 12)
    values = (rng.integers(0, level, rng.choice(sizes), np.uint8).tobytes() for level in levels)
    return {f"train_real/{number % 3:06d}/é {number}.bin": data for number, data in enumerate(values)}


def unpacked(folder, out):
    bopkit.pull(folder, out, workers=1)
    return contents(out / "train_real", "train_real/")


@pytest.mark.parametrize("seed", range(6))
def test_volumes_may_end_anywhere(tmp_path, seed):
    files = random_files(seed)
    write_split_zip(tmp_path / "in" / NAME, files, (257, 1000, 9973)[seed % 3])  # the first goes past .z99
    assert unpacked(tmp_path / "in", tmp_path / "out") == files


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_files_of_about_a_piece_come_whole(tmp_path, method):
    files = random_files(1, (2**20 - 1, 2**20, 2**20 + 1, 2**21))
    write_zip(tmp_path / "in" / NAME, files, method)
    assert unpacked(tmp_path / "in", tmp_path / "out") == files


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("zip"), reason="Info-ZIP's zip is not installed")
@pytest.mark.parametrize("options", ["-s 64k", "-s 64k -fz", "-s 64k -0", "-fd"])
def test_info_zips_archives_are_read_from_the_hub(hub, shared, tmp_path, options):
    source = shared / "bop/tudl-render"
    subprocess.run(["zip", "-qr", *options.split(), tmp_path / "tudl_train_render.zip", "."], cwd=source, check=True)
    assert (tmp_path / "tudl_train_render.z03").exists() == ("-s" in options)
    hub.put_folder("bop-benchmark/tudl", tmp_path)
    bopkit.pull("hf://datasets/bop-benchmark/tudl", tmp_path / "out", splits="train", workers=1)
    assert contents(tmp_path / "out/train_render") == contents(source / "train_render")


def refusal(tmp_path):
    with pytest.raises(bopkit.DataError) as caught:
        bopkit.pull(tmp_path / "in", tmp_path / "deep/out", workers=1)
    assert not contents(tmp_path / "deep/out") and {path.name for path in tmp_path.glob("deep/*")} <= {"out"}
    return str(caught.value)


@pytest.mark.parametrize(
    ("suffix", "change", "message"),
    [
        (".z02", None, "there is no .z02. Download all of them"),
        (".zip", None, "the .zip that belongs to this volume is missing"),
        (".zip", lambda data: data[:-30], "only the beginning of one"),
        (".zip", lambda data: b"", "only the beginning of one"),
        (".zip", lambda data: b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (".z01", lambda data: data[:100], "z01: the file is cut short"),
        (".z02", lambda data: data[::-1], "from one revision"),
    ],
)
def test_a_volume_that_is_missing_or_wrong_is_named(tmp_path, suffix, change, message):
    path = write_split_zip(tmp_path / "in" / NAME, random_files(0, [5000]), 8000).with_suffix(suffix)
    path.write_bytes(change(path.read_bytes())) if change else path.unlink()
    assert message in refusal(tmp_path)


@pytest.mark.parametrize(
    "name", ["../x", "train/../../x", "/x", "..\\x", "C:/x", "train/000001/a\nb", "train/000001/" + "x" * 250]
)
def test_a_name_that_leads_out_of_the_folder_is_refused(tmp_path, name):
    write_zip(tmp_path / "in" / NAME, {"train/000001/fine": b"", name: b"data"})
    assert "leads out of the folder" in refusal(tmp_path)


def test_links_twins_and_other_methods_are_refused(tmp_path):
    link = zipfile.ZipInfo("train/000001")
    link.external_attr = (stat.S_IFLNK | 0o777) << 16
    write_zip(tmp_path / "in" / NAME, {link: b"../..", "train/000001/x": b""})
    assert "is a link" in refusal(tmp_path)
    write_zip(tmp_path / "in" / NAME, {"train/000001/x": b"one", "./train/000001/x": b"two"})
    assert "the same place" in refusal(tmp_path)
    write_zip(tmp_path / "in" / NAME, {"train/000001/x": b"one"}, zipfile.ZIP_BZIP2)
    assert "another method" in refusal(tmp_path)
    write_zip(tmp_path / "in" / NAME, {})
    assert "holds no files" in refusal(tmp_path)


@pytest.mark.parametrize(
    ("at", "value", "message"),
    [
        (24, 2**31, "over the limit of 100 times its size"),
        (24, 10, "does not match its checksum"),  # it unpacks to more than it says
        (20, 2**31, "overlaps another file"),
        (42, 1, "is not where the directory says"),
    ],
)
def test_absurd_sizes_are_refused(tmp_path, at, value, message):
    path = write_zip(tmp_path / "in" / NAME, {"train/000001/x": bytes(10**6)})
    data = bytearray(path.read_bytes())
    struct.pack_into("<L", data, data.rindex(b"PK\1\2") + at, value)
    path.write_bytes(data)
    assert message in refusal(tmp_path)


def test_a_file_over_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(zips, "MAX_MEMBER_BYTES", 99)
    write_zip(tmp_path / "in" / NAME, {"train/000001/x": bytes(100)})
    assert "is over the limit" in refusal(tmp_path)


@pytest.mark.slow
def test_any_changed_byte_gives_the_right_files_or_an_error(tmp_path):
    files, rng = random_files(2, [40]), np.random.default_rng(0)
    path = write_split_zip(tmp_path / "in" / NAME, files, 10**6)
    data, refused = path.read_bytes(), 0
    for at in rng.choice(len(data), 200, replace=False).tolist():
        path.write_bytes(data[:at] + bytes([data[at] ^ 1 << rng.integers(8)]) + data[at + 1 :])
        try:
            assert unpacked(tmp_path / "in", tmp_path / str(at)) == files, at
        except bopkit.DataError:
            refused += 1
    assert refused > 100
