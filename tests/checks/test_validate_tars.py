"""Tars as other tools write them, built with tarfile."""

import io
import json
import tarfile

import pytest
import webdataset
from PIL import Image

from bopkit.codecs.run_lengths import is_inverted
from bopkit.errors import DataError
from bopkit.shards.scan import scan_tar
from tests.support.handmade import CAM_K, ROTATION, write_json
from tests.support.planting import outcome

TAR = "train/shard-000000.tar"


def sample(key, counts=(0, 2, 190)):
    """Its mask has the first pixel set."""
    Image.new("RGB", (16, 12)).save(picture := io.BytesIO(), "PNG")
    areas = {"px_count_all": 2, "px_count_valid": 2, "px_count_visib": 2, "visib_fract": 1.0}
    documents = {
        "camera": {"cam_K": CAM_K},
        "gt": [{"obj_id": 1, "cam_R_m2c": ROTATION, "cam_t_m2c": [0, 0, 500]}],
        "gt_info": [{"bbox_obj": [0, 0, 0, 1], "bbox_visib": [0, 0, 0, 1], **areas}],
        "mask_visib": {"0": {"size": [12, 16], "counts": counts}},
    }
    members = [(f"{key}.{name}.json", json.dumps(document).encode()) for name, document in documents.items()]
    return [*members, (f"{key}.rgb.png", picture.getvalue()), (f"{key}.extra.depth.npy", b"anything")]


def write_tar(path, members):
    path.parent.mkdir(exist_ok=True)
    with tarfile.open(path, "w") as archive:
        for name, data in members:
            entry = tarfile.TarInfo(name)
            entry.size, entry.mtime = len(data), 0.5  # which takes a pax header, as webdataset's members do
            archive.addfile(entry, io.BytesIO(data))


A, B, C = (sample(f"000001_00000{n}") for n in range(3))


@pytest.fixture
def root(tmp_path):
    for split in ("train", "test"):
        write_tar(tmp_path / split / "shard-000000.tar", A + B)
        write_tar(tmp_path / split / "shard-000001.tar", C)
        write_json(tmp_path / split / "key_to_shard.json", {f"000001_00000{n}": n // 2 for n in range(3)})
    return tmp_path


def test_splits_a_folder_and_one_tar_are_valid(root):
    for path in (root, root / "train", root / TAR):
        assert outcome(path, quick=True) == outcome(path) == outcome(path, full=True) == []


@pytest.mark.parametrize(
    ("code", "members"),
    [
        ("duplicate-sample", A + B + A),
        ("duplicate-sample", A + A + B),
        ("scattered-sample", A[1:] + B + A[:1]),
        ("dotted-key", A + sample("take.1_000001")),
        ("incomplete-sample", A[1:] + B),
        ("shard-count", A),
        ("bad-run-lengths", A + sample("000001_000001", [0, 2, 189])),
        ("bad-run-lengths", A + sample("000001_000001", "02n5")),
        ("inverted-run-lengths", A + sample("000001_000001", [2, 190])),
        ("invalid-json", [(A[0][0], b"{"), *A[1:], *B]),
        ("schema-violation", [(A[0][0], b"{}"), *A[1:], *B]),
        ("broken-image", [*A[:4], (A[4][0], A[4][1][:45]), *B]),
    ],
)
def test_a_fault_in_a_tar(root, code, members):
    write_tar(root / TAR, members)
    assert outcome(root, full=True) == [(code, TAR, 1)]


def test_faults_between_tars(root):
    write_tar(root / TAR, A + B + C)
    (root / "test/shard-000001.tar").unlink()
    assert outcome(root) == [
        ("duplicate-sample", "train/shard-000001.tar", 1),
        ("missing-file", "test/shard-000001.tar", 1),
    ]


def test_a_tar_cut_anywhere_is_broken(root):
    data, last = (root / TAR).read_bytes(), list(scan_tar(root / TAR))[-1]
    for length in range(0, last.offset + 3 * 512, 256):  # every boundary between members is among these
        for path in (root / TAR, root.parent / "unlisted" / TAR):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data[:length])
            if length == last.offset + 512 and path == root / TAR:  # as bop_toolkit leaves it, with every key listed
                assert list(scan_tar(path))[-1] == last
                continue
            with pytest.raises(DataError):
                list(scan_tar(path))
    assert outcome(root, quick=True) == outcome(root) == [("broken-tar", TAR, 1)]


def test_members_are_those_that_webdataset_reads(tmp_path):
    write_tar(path := tmp_path / "a.tar", [*sample("v1.0/" + "long" * 40), ("b.RGB.PNG", b"x"), ("README", b"y")])
    data = path.read_bytes()
    with open(path, "rb") as stream:
        files = webdataset.tariterators.tar_file_expander([{"url": "a", "stream": stream}])
        samples = list(webdataset.tariterators.group_by_keys(files))
    theirs = {(read["__key__"], name): read[name] for read in samples for name in read if name[:2] != "__"}
    assert {(key, name): data[offset : offset + size] for key, name, offset, size in scan_tar(path)} == theirs


def test_inversion_is_told_from_other_differences():
    assert is_inverted(900, 1000, 100) and is_inverted(400, 1000, 600)
    assert is_inverted(900, 1000, 300)  # two thirds of the object are outside the image
    assert not any(
        is_inverted(area, 1000, stated) for area, stated in [(100, 100), (500, 500), (100, 300), (150, 100), (0, 0)]
    )
