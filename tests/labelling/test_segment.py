import shutil
import sys

import cv2
import numpy as np
import pytest

import bopkit
from bopkit.demo import ego
from bopkit.demo.scenery import BRACKET, Prop, describe_capture, photograph, prism, turned
from bopkit.geometry.cameras import Pinhole
from bopkit.geometry.masks import Window
from bopkit.labelling.segmenting import run
from bopkit.labelling.segmenting.prompting import crops
from tests.support import read_json, tree_hashes, tree_times, turntable, writable_copy

CAMERA = Pinhole(320, 240, 400.0, 400.0, 160.0, 120.0)
BLOCK = Prop("block", prism([(-30, -30), (30, -30), (30, 30), (-30, 30)], 0, 40), (200, 50, 50))
SKIN = (190, 170, 160)
CONFIG = """\
[units]
model = "mm"
pose = "mm"
[camera]
fx = 400
fy = 400
cx = 160
cy = 120
[objects.bracket]
id = 1
model = "models/bracket.ply"
[objects.block]
id = 2
model = "models/block.ply"
"""
PLACED = [(BRACKET, (-120, -30, 600)), (BLOCK, (60, -50, 600)), (BLOCK, (140, 60, 600))]


class ColourKey:
    """Stands in for the model in tests of bookkeeping. It takes whatever has a strong colour and touches a box."""

    def __init__(self):
        self.pictures, self.most_pictures = [], None

    def masks(self, rgb, boxes):
        if len(self.pictures) == self.most_pictures:
            raise KeyboardInterrupt
        self.pictures.append(rgb)
        _, parts = cv2.connectedComponents((np.ptp(rgb, axis=2) > 45).view(np.uint8))
        return [np.isin(parts, np.setdiff1d(parts[box.slices], 0)) for box in boxes]


@pytest.fixture
def stand_in(monkeypatch):
    model = ColourKey()
    monkeypatch.setattr(run, "Sam", lambda name: model)
    return model


def write_poses(raw, placed, frames=3):
    rows = [f"{frame},{prop.name},1,0,0,0,{x},{y},{z}" for frame in range(frames) for prop, (x, y, z) in placed]
    (raw / "take/poses.csv").write_text("\n".join(["frame,object,qw,qx,qy,qz,tx,ty,tz", *rows]))


@pytest.fixture
def raw(tmp_path):
    """Three like frames, in which something without a mesh hides most of the first block."""
    raw = tmp_path / "raw"
    describe_capture(raw, CONFIG, ["sequence,split", "take,train"], [BRACKET, BLOCK])
    rgb, _ = photograph(CAMERA, [(prop, turned(0, place)) for prop, place in PLACED])
    rgb[:115, 192:230] = SKIN
    (raw / "take/rgb").mkdir(parents=True)
    for frame in range(3):
        cv2.imwrite(str(raw / f"take/rgb/{frame}.png"), rgb[..., ::-1])
    write_poses(raw, PLACED)
    return raw


def visibilities(raw, **options):
    result = bopkit.convert(raw, raw.parent / "out", workers=1, **options)
    infos = read_json(raw.parent / "out/train/000000/scene_gt_info.json")
    return [[round(one["visib_fract"], 1) for one in frame] for frame in infos.values()], result


def iou(first, second):
    return (first & second).sum() / (first | second).sum()


def test_convert_takes_visibility_from_the_masks_and_names_the_model(raw, stand_in):
    before = tree_hashes(raw)
    assert visibilities(raw)[0] == [[1, 1, 1]] * 3
    assert bopkit.segment(raw, model="some/model") == bopkit.SegmentSummary(9, 0, 0, 0, [])
    assert len(stand_in.pictures) == 3
    assert {name: digest for name, digest in tree_hashes(raw).items() if "/masks/" not in name} == before
    assert not (raw / ".bopkit").exists()
    found, result = visibilities(raw)
    assert found == [[1, 0.3, 1]] * 3  # 12 of the block's 40 columns show
    assert result.report.ok and not result.warnings
    assert "model-made, by SAM (some/model)" in read_json(raw.parent / "out/dataset_info.json")["labels"]["masks"]
    copied = bopkit.convert(raw.parent / "out", raw.parent / "again", workers=1)
    assert not copied.warnings and "supplied_masks" not in read_json(raw.parent / "again/label_accuracy.json")
    bopkit.shard(raw.parent / "out", raw.parent / "shards", workers=1)
    bopkit.card(raw.parent / "shards")
    assert "some/model" in (raw.parent / "shards/README.md").read_text(encoding="utf-8")
    times = tree_times(raw)
    assert bopkit.segment(raw, model="some/model") == bopkit.SegmentSummary(0, 9, 0, 0, [])
    assert tree_times(raw) == times
    assert bopkit.segment(shutil.copytree(raw, raw.parent / "copy"), model="some/model").written == 0
    assert bopkit.segment(raw, model="other/model").written == 9


def test_masks_follow_their_instances_and_never_go_stale(raw, stand_in):
    bopkit.segment(raw)
    write_poses(raw, PLACED[::-1][1:] + PLACED[2:])
    assert visibilities(raw)[0] == [[0.3, 1, 1]] * 3
    for placed in (PLACED[1:], [*PLACED[1:], (BRACKET, (-117, -30, 600))]):
        write_poses(raw, placed)
        with pytest.raises(bopkit.DataError, match=r"of 3 frames have changed.*`bopkit segment"):
            visibilities(raw)
        assert bopkit.segment(raw).written == 3 * len(placed) == len(list(raw.glob("take/masks/*.png")))
        assert visibilities(raw)[0][0][:2] == [0.3, 1]
    cv2.imwrite(str(raw / "take/rgb/1.png"), np.zeros((240, 320, 3), np.uint8))
    with pytest.raises(bopkit.DataError, match=r"of 1 frame have changed"):
        visibilities(raw)


def test_a_replaced_image_is_noticed_in_a_format_that_is_not_copied(raw, stand_in):
    for path in list(raw.glob("take/rgb/*.png")):
        cv2.imwrite(str(path.with_suffix(".tif")), cv2.imread(str(path)))
        path.unlink()
    assert bopkit.segment(raw).written == 9 and bopkit.segment(raw).up_to_date == 9
    cv2.imwrite(str(raw / "take/rgb/1.tif"), np.zeros((240, 320, 3), np.uint8))
    with pytest.raises(bopkit.DataError, match=r"of 1 frame have changed"):
        visibilities(raw)


def test_own_and_edited_masks_stay_with_their_instances(raw, stand_in):
    masks, blank = raw / "take/masks", np.zeros((240, 320), np.uint8)
    masks.mkdir()
    cv2.imwrite(str(masks / "mask_00_0.png"), blank)
    assert bopkit.segment(raw) == bopkit.SegmentSummary(8, 0, 1, 0, [])
    cv2.imwrite(str(masks / "1_2.png"), blank)
    own = {name: (masks / name).read_bytes() for name in ("mask_00_0.png", "1_2.png")}
    write_poses(raw, [PLACED[0], (BLOCK, (143, 60, 600)), PLACED[1]])
    assert bopkit.segment(raw) == bopkit.SegmentSummary(7, 0, 2, 0, [])
    assert {name: (masks / name).read_bytes() for name in own} == own
    assert [[round(share + 0.01) for share in frame] for frame in visibilities(raw)[0]] == [
        [0, 1, 0],
        [1, 0, 0],
        [1, 1, 0],
    ]
    write_poses(raw, PLACED[:2])
    for command in (visibilities, bopkit.segment):
        with pytest.raises(bopkit.DataError, match=r"1_2\.png: you have edited this mask of object 2"):
            command(raw)


def test_a_mask_that_strays_is_reported_and_not_kept(raw, stand_in):
    write_poses(raw, [*PLACED[:2], (BLOCK, (170, 60, 600))])
    result = bopkit.segment(raw)
    assert (result.written, result.rejected) == (6, 3) and "frame 0, object 2 (" in result.warnings[0]
    assert not list(raw.glob("take/masks/*_2.png"))
    assert bopkit.segment(raw) == bopkit.SegmentSummary(0, 6, 0, 3, result.warnings)
    found, conversion = visibilities(raw)
    assert found[0] == [1, 0.3, 1] and conversion.warnings == result.warnings
    for frame in range(3):
        cv2.imwrite(str(raw / f"take/masks/{frame}_2.png"), np.zeros((240, 320), np.uint8))
    assert bopkit.segment(raw) == bopkit.SegmentSummary(0, 6, 3, 0, [])


def test_it_goes_on_after_a_kill(raw, stand_in):
    whole = shutil.copytree(raw, raw.parent / "whole")
    stand_in.most_pictures = 2
    with pytest.raises(KeyboardInterrupt):
        bopkit.segment(raw)
    (raw / "take/masks/1_2.png").unlink()
    with open(raw / "take/masks/segment.jsonl", "a") as file:
        file.write('{"frame":"2","mod')
    found, result = visibilities(raw)
    assert found[2] == [1, 1, 1] and "masks are missing in 2 frames" in result.warnings[0]
    stand_in.most_pictures = None
    assert bopkit.segment(raw) == bopkit.SegmentSummary(6, 3, 0, 0, [])
    bopkit.segment(whole)
    assert tree_hashes(raw) == tree_hashes(whole)


def test_a_damaged_record_and_loose_masks_are_refused(raw, stand_in):
    loose = shutil.copytree(raw, raw.parent / "loose")
    bopkit.segment(raw)
    record = raw / "take/masks/segment.jsonl"
    record.write_text(record.read_text().replace("1_0.png", "../rgb/1.png"))
    with pytest.raises(bopkit.DataError, match=r"segment\.jsonl, line 2: it is damaged"):
        bopkit.segment(raw)
    for path in list(loose.glob("take/rgb/*")):
        path.rename(loose / f"take/color_{path.name}")
    (loose / "take/rgb").rmdir()
    shutil.copy(raw / "take/masks/0_0.png", loose / "take/mask_0_0.png")
    with pytest.raises(bopkit.BopkitError, match="your masks lie among other files"):
        bopkit.segment(loose)


@pytest.mark.parametrize(("colour", "masks"), [("rgb_side", "masks_side"), ("side/rgb", "side/masks")])
def test_a_further_camera_gets_masks_of_its_own(raw, stand_in, colour, masks):
    shutil.copytree(raw / "take/rgb", raw / "take" / colour)
    side = f"[sensors.side]\nfx = 400\nfy = 400\ncx = 160\ncy = 120\ncam_T_main = {np.eye(4).ravel().tolist()}\n"
    (raw / "capture.toml").write_text(CONFIG + side)
    assert bopkit.segment(raw).written == 18 == 2 * len(list(raw.glob(f"take/{masks}/*.png")))
    assert not visibilities(raw)[1].warnings
    infos = read_json(raw.parent / "out/train/000000/scene_gt_info_side.json")
    assert infos["0"][1]["visib_fract"] == pytest.approx(0.3, abs=0.05)


@pytest.mark.slow
def test_a_sweep_with_a_distorting_lens_has_one_mask_for_each_pose(tmp_path, stand_in):
    placed = turntable.upright(0, 280)  # far from the image's centre
    raw = turntable.write_capture(tmp_path / "raw", BRACKET, placed, "sweep")
    (raw / "take/B50/rgb/E2G0").mkdir()
    for path in (raw / "take/B50/rgb/AE").iterdir():
        cv2.imwrite(str(raw / "take/B50/rgb/E2G0" / path.name), cv2.imread(str(path)) // 50)
    assert bopkit.segment(raw, stride=2).written == len(stand_in.pictures) == 3
    assert not bopkit.convert(raw, tmp_path / "out", stride=2, settling_check=False, workers=1).warnings
    samples = list(bopkit.load(tmp_path / "out", "train", fields=["mask", "mask_visib"]))
    assert len(samples) == 6
    assert all(0.93 < iou(sample["mask"], sample["mask_visib"]) < 1 for sample in samples)


def test_small_objects_in_a_large_image_get_crops_of_their_own():
    boxes = dict(enumerate([Window(100, 100, 900, 700), Window(950, 300, 1150, 500), Window(3900, 2100, 3940, 2130)]))
    assert crops(boxes, (2160, 4096)) == [(Window(0, 0, 1575, 1575), [0, 1]), (Window(3456, 1520, 4096, 2160), [2])]
    random = np.random.default_rng(0)
    for _ in range(50):
        corners = np.sort(random.integers(0, (700, 1900), (6, 2, 2)), axis=1)
        boxes = {key: Window(x0, y0, x1 + 1, y1 + 1) for key, ((y0, x0), (y1, x1)) in enumerate(corners.tolist())}
        found = crops(boxes, (700, 1900))
        assert sorted(key for _, keys in found for key in keys) == sorted(boxes)
        assert all(
            Window(0, 0, 1900, 700).holds(crop) and crop.holds(boxes[key]) for crop, keys in found for key in keys
        )


def test_without_the_extra_nothing_is_written(raw, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(bopkit.BopkitError, match=r'pip install "bopkit\[segment\]"'):
        bopkit.segment(raw)
    assert not (raw / "take/masks").exists()


@pytest.mark.slow
def test_a_model_that_cannot_be_had_is_named(raw, hub, sam_model, tmp_path):
    (tmp_path / "cut").mkdir()
    shutil.copy(sam_model / "config.json", tmp_path / "cut")
    (tmp_path / "cut/model.safetensors").write_bytes(b"cut short")
    for model in ("nobody/nothing", tmp_path / "missing", tmp_path / "cut"):
        with pytest.raises(bopkit.BopkitError, match=r"cannot load the model .*give a folder that holds one"):
            bopkit.segment(raw, model=model)


@pytest.mark.slow
def test_the_real_model_agrees_with_real_depth(shared, sam_model, tmp_path):
    raw = writable_copy(shared / "raw/lmo", tmp_path / "raw/lmo")
    (tmp_path / "bop").symlink_to(shared / "bop")
    shutil.rmtree(raw / "desk_rgb")
    (raw / "sequences.csv").write_text("sequence,split\ndesk_rgbd,test\n")
    bopkit.convert(raw, tmp_path / "by_depth", workers=1)
    assert bopkit.segment(raw, model=sam_model).written == 8
    assert bopkit.convert(raw, tmp_path / "by_model", workers=1).report.ok
    (by_depth,), (by_model,) = (bopkit.load(tmp_path / name, "test") for name in ("by_depth", "by_model"))
    ious = sorted(map(iou, by_depth["mask_visib"], by_model["mask_visib"]))
    assert ious[0] > 0.65 and np.mean(ious) > 0.87
    assert by_model["visib_fract"][list(by_model["obj_id"]).index(10)] < 0.6  # the egg box, behind things with no mesh
    assert str(sam_model.parent) not in (tmp_path / "by_model/dataset_info.json").read_text()


@pytest.mark.slow
def test_the_real_model_leaves_a_hand_out_of_a_fisheye_frame(sam_model, tmp_path, monkeypatch):
    hands = []

    def with_hand(camera, props):
        rgb, _ = photograph(camera, props)
        rows, columns = np.nonzero(photograph(camera, props[-1:])[1])
        x, y, width = int(columns.mean()), int(rows.mean()), int(len(rows) ** 0.5 / 3)
        hands.append(cv2.line(np.zeros(camera.shape, np.uint8), (x, y), (x + 3 * width, y + width), 1, width) > 0)
        return np.where(hands[-1][..., None], np.uint8((205, 150, 120)), rgb), None

    monkeypatch.setattr(ego, "photograph", with_hand)
    raw, take = tmp_path / "raw", ego.SimulatedTake(0, duration_s=15)
    ego.write_description(raw, {"take": "train,maintenance,normal,no"})
    ego.write_sequence(raw / "take", take, ego.frame_times_s(take, 3), {}, 1.0)
    bopkit.convert(raw, tmp_path / "plain", stride=3, workers=1)
    assert bopkit.segment(raw, model=sam_model, stride=3).written == 3
    result = bopkit.convert(raw, tmp_path / "out", stride=3, workers=1)
    assert result.report.ok and not result.warnings
    (plain,), (made,) = (bopkit.load(tmp_path / name, "train") for name in ("plain", "out"))
    truth = plain["mask_visib"] & ~hands[0]
    assert min(map(iou, made["mask_visib"], truth)) > 0.9 > iou(plain["mask_visib"][-1], truth[-1])
    (pinhole,) = bopkit.load(tmp_path / "out", "train", camera="undist")
    assert pinhole["visib_fract"][-1] == pytest.approx(made["visib_fract"][-1], abs=0.05)
    bopkit.convert(raw, tmp_path / "stored", stride=3, undistort=True, workers=1)
    (stored,) = bopkit.load(tmp_path / "stored", "train", camera="undist")
    assert (stored["mask_visib"] == pinhole["mask_visib"]).all()
