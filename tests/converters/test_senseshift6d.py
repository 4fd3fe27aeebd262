import shutil
import zipfile

import numpy as np
import pytest

import bopkit
from tests.support import read_json
from tests.support.senseshift6d import bias_mm, write_download, write_rendered
from tests.support.sweeps import LIGHTS, SENSESHIFT6D, scenes
from tests.support.truth import BOXES, box_depth, read_image

pytestmark = pytest.mark.slow


def convert(raw):
    return bopkit.convert(raw, raw.with_name("out"), workers=1, settling_check=False)


@pytest.fixture
def raw(tmp_path):
    write_download(tmp_path / "raw")
    return tmp_path / "raw"


def test_every_image_is_kept_and_all_else_is_named(raw):
    write_rendered(raw)
    for light in (25, 50):
        shutil.copytree(raw / f"test/B{light}/000001/depth/0", raw / f"test/B{light}/000001/depth/0_G32")
    (raw / "train/B50/000001/scene_gt_old.json").write_text("{}")
    (raw / "train_GT/B50/000001").mkdir(parents=True)
    result, out = convert(raw), raw.with_name("out")
    assert result.report.ok
    extra = {"train_depth": 12, "train_ae_shots": 8, "test_ae_shots": 8, "train_pbr": 2}
    assert result.samples == {"train_def": 2, "train_var": 12, "test_def": 2, "test_var": 48, **extra}
    kept = {read_image(path).tobytes() for path in out.glob("*/*/[rd]*/*")}
    assert {read_image(path).tobytes() for path in raw.rglob("00000?.*g")} == kept
    assert [entry["scene_id"] for _, entry in scenes(out, "train_pbr")] == [1000, 2000]
    for name in ("depth/0_G32", "scene_gt_old.json", "train_GT/"):
        assert sum(name in warning for warning in result.warnings) == 1


def test_table_3_pools_training_and_test_poses_at_b50_in_mode_1(tmp_path):
    truth, out = write_download(tmp_path / "raw"), tmp_path / "out"
    depths = [(mark, box_depth(BOXES["brick"], pose)) for mark, poses in truth.items() for pose in poses.values()]
    errors = np.concatenate([(np.rint(mm + bias_mm(mark, 50, 1)) - mm)[mm > 0] for mark, mm in depths])
    convert(tmp_path / "raw")
    report = read_json(out / "label_accuracy.json")["depth"]
    assert (report["depth_mode"], report["brightness"], report["overall"]["pixels"]) == (1, 50, len(errors))
    figures = report["overall"]["mean_mm"], report["overall"]["std_mm"]
    assert figures == pytest.approx((errors.mean(), errors.std()), abs=0.01)
    (out / "label_accuracy.json").unlink()
    bopkit.annotate(out, workers=1)
    assert read_json(out / "label_accuracy.json")["depth"] == report
    bopkit.shard(out, tmp_path / "shards", workers=1)
    assert f"1, at 50% light | {len(errors):,}" in (tmp_path / "shards/README.md").read_text(encoding="utf-8")


def test_a_folder_that_lacks_a_pose_is_named_and_stops_nothing(raw):
    (raw / "train/B50/000001/depth/3/000001.png").unlink()
    result = convert(raw)
    assert result.samples["train_depth"] == 8
    assert any("left out depth/3 " in warning and "[grids]" in warning for warning in result.warnings)


def test_own_grids_give_the_papers_1380_permutations_and_move_no_id(tmp_path):
    raw, names, text = tmp_path / "raw", {}, ""
    for mark, (exposures, gains, _, starts) in SENSESHIFT6D.items():
        shots = [f"AEG{gain}" for gain in starts]
        names[mark] = ["AE", *shots, *(f"E{exposure}G{gain}" for exposure in exposures for gain in gains)]
        text += f'[grids.{mark}_all]\nsequences = "{mark}"\nbrightness = {list(LIGHTS)}\nrgb = {shots}\n'
        text += f"exposure = {list(exposures)}\ngain = {list(gains)}\ndepth_mode = [0, 1, 2, 3]\n"
    write_download(raw, names, LIGHTS, [0])
    (raw / "capture.toml").write_text(text)
    result = convert(raw)
    assert result.samples["train_all"] + result.samples["test_all"] == 1380 and result.warnings == []
    for split, count in (("train_var", 205), ("test_var", 420)):
        assert [entry["scene_id"] for _, entry in scenes(tmp_path / "out", split)] == list(range(1000, 1000 + count))
    assert [
        entry["scene_id"] for split in ("train_def", "test_def") for _, entry in scenes(tmp_path / "out", split)
    ] == [1082, 1168]


@pytest.mark.parametrize("top", ["", 'rig = "sweep"\nprotocol = "senseshift6d"\n'])
def test_a_grid_is_added_whether_or_not_the_rig_is_named(raw, top):
    grid = '[grids.val]\nsequences = "{}"\nbrightness = [25]\nrgb = ["AE"]\n'
    (raw / "capture.toml").write_text(top + grid.format("test"))
    assert {"val": 2, "test_var": 48}.items() <= convert(raw).samples.items()
    (raw / "capture.toml").write_text(top + grid.format("tests"))
    with pytest.raises(bopkit.BopkitError, match="there is no folder tests"):
        convert(raw)


def test_rendered_images_convert_alone(tmp_path):
    write_download(tmp_path / "raw", {})
    write_rendered(tmp_path / "raw")
    assert convert(tmp_path / "raw").samples == {"train_pbr": 2}
    with pytest.raises(bopkit.BopkitError, match="holds both train_pbr/ and models/"):
        bopkit.convert(tmp_path / "raw/train_pbr", tmp_path / "other")


@pytest.mark.parametrize("names", [["ss6d_base.zip", "scene_000000.zip"], ["scene_000002.zip"]])
def test_the_downloads_zips_are_to_be_unpacked(tmp_path, names):
    (tmp_path / "raw").mkdir()
    for name in names:
        zipfile.ZipFile(tmp_path / "raw" / name, "w").close()
    with pytest.raises(bopkit.BopkitError, match="Unpack them all into one folder"):
        convert(tmp_path / "raw")


def test_grids_in_a_raw_capture_still_need_the_rig(tmp_path):
    (tmp_path / "raw").mkdir()
    (tmp_path / "raw/capture.toml").write_text('protocol = "senseshift6d"')
    with pytest.raises(bopkit.BopkitError, match='Add rig = "sweep"'):
        convert(tmp_path / "raw")
