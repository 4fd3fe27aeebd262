"""What leaves a dataset: no private pose, no unknown file, no metadata, and nothing with a part missing."""

import io
import json
import shutil
import struct
import tarfile

import numpy as np
import pytest
from PIL import Image

import bopkit
from bopkit.codecs import tiff
from bopkit.viewer.report import write_html
from tests.support import edit_json, read_json, tree_hashes
from tests.support.shard_data import save_json, write_scene
from tests.support.truth import BOXES, IDS, edit_text, gt_pose, write_raw

pytestmark = pytest.mark.slow
ROUTES = {
    "shard": lambda dataset, other, out: bopkit.shard(dataset, out, workers=1),
    "export": lambda dataset, other, out: bopkit.export(dataset, "yolo", out=out, workers=1),
    "convert": lambda dataset, other, out: bopkit.convert(dataset, out, workers=1),
    "merge": lambda dataset, other, out: bopkit.merge([other, dataset], out, workers=1),
}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """Scenes 0 and 1 are in train, and scene 2 is in the private test split."""
    folder = tmp_path_factory.mktemp("private")
    write_raw(folder / "raw", ["a", "b", "c"])
    (folder / "raw/sequences.csv").write_text("sequence,split\na,train\nb,train\nc,test\n")
    edit_text(folder / "raw/capture.toml", "[units]", 'private_splits = ["test"]\n[units]')
    bopkit.convert(folder / "raw", folder / "dataset", workers=1)
    return folder / "dataset"


@pytest.fixture
def dataset(original, tmp_path):
    return shutil.copytree(original, tmp_path / "dataset")


def members(folder):
    found = {}
    for path in folder.glob("*.tar"):
        with tarfile.open(path) as tar:
            found |= {member.name.partition(".")[2]: tar.extractfile(member).read() for member in tar}
    return found


def dangle(path):
    shutil.rmtree(path)
    path.symlink_to(path.with_name("unmounted"))


def copy_over_a_public_scene(root):
    shutil.rmtree(root / "train/000001")
    shutil.copytree(root / "test/000002", root / "train/000001")


def copy_one_frame(root):
    poses = read_json(root / "test/000002/scene_gt.json")["1"]
    edit_json(root / "train/000001/scene_gt.json", lambda gt: gt.update({"2": poses}))


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda root: (root / "test").rename(root / "test_lab"), "test_lab has no manifest"),
        (lambda root: shutil.copytree(root / "test", root / "backup"), "backup has no manifest"),
        (lambda root: shutil.copytree(root / "test/000002", root / "train/000002"), "no manifest lists this scene"),
        (copy_over_a_public_scene, "000001: this scene has the very poses"),
        (copy_one_frame, "000001: this scene has the very poses"),
        (lambda root: shutil.rmtree(root / "train"), "not there: train/000000, train/000001"),
        (lambda root: shutil.rmtree(root / "train/000001"), "not there: train/000001"),
        (lambda root: dangle(root / "train"), "train: this link leads nowhere"),
        (lambda root: dangle(root / "train/000001"), "000001: this link leads nowhere"),
        (lambda root: dangle(root / "train/000001/depth"), "depth: this link leads nowhere"),
        (lambda root: dangle(root / "splits"), "splits: this link leads nowhere"),
    ],
)
def test_every_route_stops_at_misplaced_or_missing_scenes(original, dataset, tmp_path, route, change, message):
    change(dataset)
    with pytest.raises(bopkit.DataError, match=message):
        ROUTES[route](dataset, original, tmp_path / "out")
    assert not list(tmp_path.glob("out/[!.]*"))


def test_a_missing_split_removes_nothing_and_the_others_can_be_named(dataset, tmp_path):
    bopkit.shard(dataset, tmp_path / "shards", workers=1)
    before = tree_hashes(tmp_path / "shards")
    dangle(dataset / "test")
    with pytest.raises(bopkit.DataError, match="leads nowhere"):
        bopkit.shard(dataset, tmp_path / "shards", workers=1)
    assert tree_hashes(tmp_path / "shards") == before
    assert bopkit.export(dataset, "yolo", splits="train", workers=1).splits == ["train"]


def test_a_subset_does_not_launder_a_copy(dataset, tmp_path):
    copy_over_a_public_scene(dataset)
    with pytest.raises(bopkit.DataError, match="very poses"):
        bopkit.convert(dataset, tmp_path / "out", splits="train", workers=1)


def test_a_split_renamed_with_its_manifest_stays_private_in_a_merge(original, dataset, tmp_path):
    (dataset / "test").rename(dataset / "test_lab")
    (dataset / "splits/test.json").rename(dataset / "splits/test_lab.json")
    bopkit.merge([original, dataset], tmp_path / "both", workers=1)
    bopkit.shard(tmp_path / "both", tmp_path / "shards", workers=1)
    assert members(tmp_path / "shards/test_lab").keys() == {"camera.json", "depth.png", "rgb.png"}
    assert "gt.json" in members(tmp_path / "shards/train")


def test_a_private_grid_hides_the_other_grids_of_its_sequences(sweep_forms, tmp_path):
    root = shutil.copytree(sweep_forms / "dataset", tmp_path / "dataset")
    edit_json(root / "splits/test_var.json", lambda split: split.update(private_ground_truth=True))
    summary = bopkit.shard(root, tmp_path / "shards", workers=1)
    assert any("ground truth of test_def" in warning for warning in summary.warnings)
    for name, split in bopkit.open(tmp_path / "shards").splits.items():
        assert split.is_private == name.startswith("test") == ("gt.json" not in members(tmp_path / "shards" / name))
    bopkit.convert(root, tmp_path / "part", splits="test_def", workers=1)
    assert read_json(tmp_path / "part/splits/test_def.json")["private_ground_truth"]


@pytest.mark.parametrize(("split", "is_quoted"), [("train", True), ("test", False), ("backup", False)])
def test_the_report_quotes_only_public_poses(dataset, tmp_path, split, is_quoted):
    if split == "backup":
        shutil.copytree(dataset / "test", dataset / split)
    path = min(dataset.glob(f"{split}/*/scene_gt.json"))
    edit_json(path, lambda gt: gt["2"][0].update(cam_t_m2c=[1, 2, 654.321, 1]))
    write_html(tmp_path / "report.html", dataset, bopkit.validate(dataset, quick=True, workers=1))
    text = (tmp_path / "report.html").read_text("utf-8")
    assert "/2/0/cam_t_m2c" in text and ("654.321" in text) == is_quoted


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
def test_only_known_files_are_shipped(dataset, tmp_path, suffix):
    strays = ["splits/test_gt.bak", "camera_poses.json", "models_nda/part.step", "models/photo.jpg", "train/notes.txt"]
    for name in strays:
        save_json(dataset / name, read_json(dataset / "test/000002/scene_gt.json"))
    exif, texture = Image.Exif(), f"models/skin.{suffix}"
    exif[315] = "Ana Silva"
    Image.fromarray(np.arange(192, dtype="u1").reshape(8, 8, 3)).save(dataset / texture, exif=exif)
    mesh = min(dataset.glob("models/*.ply"))
    edit_text(mesh, "element vertex", f"comment TextureFile skin.{suffix}\nelement vertex")
    worst = [{"path": f"{scene}/mask_visib/000000_000000.png", "iou": 0} for scene in ("test/000002", "train/000000")]
    masks = {"overall": {"masks": 2, "mean_iou": 0}, "objects": {}, "worst": worst}
    save_json(dataset / "label_accuracy.json", {"supplied_masks": masks})

    summary = bopkit.shard(dataset, shards := tmp_path / "shards", workers=1)
    assert [warning.split()[2].rstrip(",") for warning in summary.warnings if "left out" in warning] == sorted(strays)
    assert not summary.dataset_errors and not any((shards / name).exists() for name in strays)
    assert b"Ana Silva" in (dataset / texture).read_bytes() and b"Ana Silva" not in (shards / texture).read_bytes()
    with Image.open(dataset / texture) as true, Image.open(shards / texture) as shipped:
        assert shipped.format == true.format and shipped.tobytes() == true.tobytes()
    assert json.loads((shards / "label_accuracy.json").read_text())["supplied_masks"]["worst"] == worst[1:]


@pytest.mark.parametrize("compression", ["raw", "tiff_lzw", "tiff_adobe_deflate"])
@pytest.mark.parametrize("dtype", ["u1", "<u2", ">u2", "f4"])
def test_tiff_tags_stay_out_of_the_tars(tmp_path, compression, dtype):
    write_scene(tmp_path / "bop", "train", 1, [1], images=["gray.tif"])
    pixels = np.random.default_rng(0).integers(0, 255, (301, 333)).astype(dtype)
    path = tmp_path / "bop/train/000001/gray/000000.tif"
    Image.fromarray(pixels).save(path, compression=compression, tiffinfo={315: "Ana Silva"})
    bopkit.shard(tmp_path / "bop", tmp_path / "shards", workers=1)
    data = members(tmp_path / "shards/train")["gray.tiff"]
    assert b"Ana Silva" in path.read_bytes() and b"Ana Silva" not in data
    np.testing.assert_array_equal(Image.open(io.BytesIO(data)), pixels)


def test_a_tiled_tiff_keeps_its_pixels():
    pixels = np.arange(256, dtype="u1").reshape(16, 16)
    tags = {256: 16, 257: 16, 258: 8, 262: 1, 322: 16, 323: 16, 324: 18, 325: 256}
    entries = [struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items()]
    entries.insert(4, struct.pack("<HHII", 315, 2, 10, 8))
    data = b"".join([b"II*\0", struct.pack("<I", 274), b"Ana Silva\0", pixels.tobytes(), b"\x09\0", *entries, bytes(4)])
    bare = tiff.without_metadata(data)
    assert b"Ana Silva" in data and b"Ana Silva" not in bare
    np.testing.assert_array_equal(Image.open(io.BytesIO(bare)), pixels)


def test_strays_inside_a_scene_are_named(dataset, tmp_path):
    strays = ["train/000000/notes.txt", "train/000000/rgb/000001.png.bak", "train/000001/scene_gt.json.bak"]
    for name in strays:
        (dataset / name).write_text("Ana Silva")
    (warning,) = bopkit.shard(dataset, tmp_path / "shards", workers=1).warnings
    assert warning.startswith(f"left out {', '.join(strays)}:")


def test_a_licence_file_follows_its_capture(original, tmp_path):
    raw, out = shutil.copytree(original.with_name("raw"), tmp_path / "raw"), tmp_path / "out"
    for terms in ("Old terms.", "New terms."):
        (raw / "License.txt").write_text(terms)
        bopkit.convert(raw, out, workers=1)
        assert (out / "LICENSE").read_text() == terms
    bopkit.convert(out, tmp_path / "part", splits="train", workers=1)
    assert not bopkit.shard(tmp_path / "part", tmp_path / "shards", workers=1).warnings
    assert (tmp_path / "shards/LICENSE").read_text() == "New terms."
    assert "same terms" in bopkit.merge([out, original], tmp_path / "both", workers=1).warnings[0]
    (raw / "License.txt").unlink()
    bopkit.convert(raw, out, workers=1)
    assert not (out / "LICENSE").exists() and not (tmp_path / "both/LICENSE").exists()


@pytest.mark.parametrize(("decimals", "frames", "shifts"), [(1, "1", 0), (0, "012", 0), (9, "1", 1), (0, "012", 1)])
def test_a_rounded_or_uncentred_copy_is_known(dataset, tmp_path, decimals, frames, shifts):
    centres_mm = {IDS[name]: np.mean(bounds, axis=0) for name, bounds in BOXES.items()}
    private = read_json(dataset / "test/000002/scene_gt.json")
    for entry in (entry for frame in private.values() for entry in frame):
        place_mm = (gt_pose(entry) @ [*(-shifts * centres_mm[entry["obj_id"]]), 1])[:3]
        entry["cam_t_m2c"] = place_mm.round(decimals).tolist()
        entry["cam_R_m2c"] = np.round(entry["cam_R_m2c"], decimals + 3).tolist()
    edit_json(dataset / "train/000001/scene_gt.json", lambda gt: gt.update({key: private[key] for key in frames}))
    with pytest.raises(bopkit.DataError, match="very poses"):
        bopkit.shard(dataset, tmp_path / "shards", workers=1)


def test_a_second_measurement_of_one_pose_is_no_copy(dataset):
    poses = read_json(dataset / "test/000002/scene_gt.json")["1"]
    for entry in poses:
        entry["cam_t_m2c"][2] += 0.3
    edit_json(dataset / "train/000001/scene_gt.json", lambda gt: gt.update({"2": poses}))
    assert bopkit.open(dataset).splits["train"].is_known_public
