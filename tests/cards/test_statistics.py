"""The papers' statistics and the figures, against closed-form values."""

import json
from itertools import product
from types import SimpleNamespace
from xml.etree import ElementTree

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import bopkit
from bopkit.bop.description import SceneEntry
from bopkit.cards.statistics.figures import FIGURES, draw_figures
from bopkit.cards.statistics.measuring import StreamMeasure, Travel
from bopkit.cards.statistics.summing import sum_up
from bopkit.errors import BopkitError
from tests.support import edit_json, read_json, run_cli
from tests.support.shard_data import HEIGHT, WIDTH, save_json, write_conditions, write_scene

SVG = "{http://www.w3.org/2000/svg}"
FRAMES = (0, 1, 2, 3, 20, 21)  # at 10 a second, with one gap


def write_take(root, split, scene_id, camera_m_s, objects_m_s, *, sensor="", has_ids=True):
    """A turning camera moves along x, and like objects along y. All of them jump in the gap."""
    write_scene(root, split, scene_id, [len(objects_m_s)] * len(FRAMES), sensor=sensor, images=["rgb.png"], masks=False)
    cameras, poses = {}, {}
    for im_id, frame in enumerate(FRAMES):
        seconds, jump_mm = frame / 10, 5000 * (frame > 10)
        cam_R_world = Rotation.from_rotvec([0.1 * frame, 0.2, 0.3 * im_id]).as_matrix()
        camera_mm, rotation = np.array([1000 * camera_m_s * seconds + jump_mm, 0, 0]), cam_R_world.ravel().tolist()
        cameras[im_id] = {
            "cam_K": [500 + im_id, 0, 16, 0, 600, 12.25, 0, 0, 1],
            "cam_R_w2c": rotation,
            "cam_t_w2c": (-cam_R_world @ camera_mm).tolist(),
            "timestamp_ns": 10**15 + frame * 10**8,
        }
        poses[im_id] = [
            {
                "obj_id": 1,
                "cam_R_m2c": rotation,
                "cam_t_m2c": (
                    cam_R_world @ ([300 * number + 40 * scene_id, 1000 * speed * seconds, 900 + jump_mm] - camera_mm)
                ).tolist(),
                **({"instance_id": number} if has_ids else {}),
            }
            for number, speed in enumerate(objects_m_s)
        ][:: -1 if im_id % 2 else 1]
    for kind, table in (("camera", cameras), ("gt", poses)):
        save_json(root / f"{split}/{scene_id:06d}/scene_{kind}{sensor and '_'}{sensor}.json", table)


def statistics_of(path):
    return bopkit.info(path, workers=1)["statistics"]


def motion(amounts):
    return pytest.approx((amounts["minutes"] * 60, amounts["camera_speed_m_s"], amounts["object_speed_m_s"]))


def test_minutes_and_speeds_skip_gaps_and_follow_instances(tmp_path):
    for sensor in ("", "undist"):
        write_take(tmp_path / "bop", "train", 1, 0.4, [1, 2], sensor=sensor)
    write_take(tmp_path / "bop", "train", 2, 0.2, [0.3])
    write_take(tmp_path / "bop", "val", 1, 0.6, [1, 2], has_ids=False)
    write_conditions(tmp_path / "bop", "train", {1: {"scenario": "sports"}, 2: {"scenario": "repair"}})
    found = statistics_of(tmp_path / "bop")
    train = found["splits"]["train"]
    assert motion(train) == (1.2, 0.3, 1.1) and motion(found["total"]) == (1.8, 0.4, 1.1)
    assert motion(found["splits"]["val"]) == (0.6, 0.6, None)
    assert (train["frames"], train["poses"], train["colour_images"], train["depth_images"]) == (12, 18, 12, 0)
    assert {row["value"]: motion(row) for row in found["conditions"]} == {
        "repair": (0.6, 0.2, 0.3),
        "sports": (0.6, 0.4, 1.5),
    }
    bopkit.shard(tmp_path / "bop", tmp_path / "shards", workers=1)
    assert statistics_of(tmp_path / "shards") == found
    card = (tmp_path / "shards/README.md").read_text(encoding="utf-8")
    assert "| train | 12 | 18 | 12 | 0.02 | 0.30 | 1.10 |" in card and "| sports | 0.01 | 0.40 | 1.50 |" in card
    assert f"| main | pinhole | {WIDTH} x {HEIGHT} | 500.0 to 505.0 | 600.0 | 16.0 | 12.2 |" in card


def test_one_frame_has_no_minutes_and_no_speed(tmp_path):
    write_scene(tmp_path, "train", 1, [1])
    edit_json(tmp_path / "train/000001/scene_camera.json", lambda cameras: cameras["0"].update(timestamp_ns=5))
    counts = dict.fromkeys(("frames", "poses", "colour_images", "depth_images"), 1)
    assert statistics_of(tmp_path)["total"] == counts | dict.fromkeys(
        ("minutes", "camera_speed_m_s", "object_speed_m_s")
    )


def test_the_grid_of_senseshift6d_gives_the_papers_counts():
    views = {"train": [125] * 6, "test": [41, 42, 45, 39, 41, 43]}
    grids = {"train_def": (1, 1, 1), "train_var": (5, 41, 1), "test_def": (1, 1, 1), "test_var": (5, 21, 4)}
    splits, measures = {name: SimpleNamespace(scenes={}) for name in grids}, []
    for name, sizes in grids.items():
        part = name.partition("_")[0]
        for scene_id, (thing, light, rgb, mode) in enumerate(product(range(6), *map(range, sizes))):
            columns = [np.arange(count := views[part][thing]), *np.ones((3, count), int)]
            images = np.asarray(np.rec.fromarrays(columns, names="im_id,colour,depth,poses"))
            seen = np.ones(count, [("viewpoint", "u2"), ("distance_mm", "f4"), ("visib_fract", "f4")])
            measures.append(StreamMeasure(name, scene_id, "", images, seen, None, {}, 0, Travel(), Travel()))
            conditions = {"brightness": light, "rgb": str(rgb), "depth_mode": mode}
            splits[name].scenes[scene_id] = SceneEntry(scene_id, count, conditions, f"{part}/{thing}")
    found = sum_up(SimpleNamespace(splits=splits), measures)
    rows = {**found["splits"], "total": found["total"]}
    assert {name: (row["poses"], row["colour_images"], row["depth_images"]) for name, row in rows.items()} == {
        "train_def": (750, 750, 750),
        "train_var": (750, 153_750, 3_750),
        "test_def": (251, 251, 251),
        "test_var": (251, 26_355, 5_020),
        "total": (1001, 153_750 + 26_355, 3_750 + 5_020),
    }
    assert sum(found["coverage"]["distance_mm"]["counts"]) == found["total"]["frames"] == 1001


@pytest.mark.slow
def test_a_sweep_has_as_many_images_as_distinct_files(sweep_forms):
    found = statistics_of(sweep_forms / "dataset")
    for kind, key in (("rgb", "colour_images"), ("depth", "depth_images")):
        files = {path.stat().st_ino for path in sweep_forms.glob(f"dataset/*/*/{kind}/*")}
        assert found["total"][key] == len(files)
    assert statistics_of(sweep_forms / "grouped") == found


def test_the_spread_of_real_poses(shared):
    scene = shared / "bop/lmo-all-annotations/test/000002"
    gt, gt_info = (read_json(scene / f"scene_{kind}.json") for kind in ("gt", "gt_info"))
    poses = [pose | info for im_id in gt for pose, info in zip(gt[im_id], gt_info[im_id], strict=True)]
    shown = [pose for pose in poses if pose["visib_fract"]]
    cameras = np.array([-np.reshape(pose["cam_R_m2c"], (3, 3)).T @ pose["cam_t_m2c"] for pose in shown])
    coverage = statistics_of(scene.parents[1])["coverage"]
    grid = np.array(coverage["viewpoints"])
    assert (grid[:6].sum(), grid[:, 12:].sum()) == ((cameras[:, 2] > 0).sum(), (cameras[:, 1] > 0).sum())
    assert sum(coverage["visib_fract"]["counts"][:7]) == sum(pose["visib_fract"] < 0.35 for pose in poses)
    distances_mm = np.linalg.norm([pose["cam_t_m2c"] for pose in shown], axis=1)
    assert np.abs(np.histogram(distances_mm, 20)[0] - coverage["distance_mm"]["counts"]).max() <= 1


@pytest.mark.slow
def test_private_poses_change_nothing_that_describes_the_dataset(tmp_path):
    described = []
    for name, camera_m_s, objects_m_s in (("one", 0.1, [0.7]), ("other", 3, [2, 5, 1])):
        write_take(dataset := tmp_path / name, "train", 1, 0.4, [1])
        write_take(dataset, "test", 2, camera_m_s, objects_m_s)
        write_conditions(dataset, "test", {2: {"smoke": True}})
        save_json(dataset / "dataset_info.json", {"private_splits": ["test"]})
        bopkit.shard(dataset, shards := tmp_path / f"{name}-shards", workers=1)
        found = bopkit.info(dataset, figures=tmp_path / f"{name}-figures", workers=1)["statistics"]
        assert motion(found["splits"]["test"]) == (0.6, None, None) and found["total"]["poses"] == 6
        for figure in FIGURES:
            assert (tmp_path / f"{name}-figures" / figure).read_bytes() == (shards / "figures" / figure).read_bytes()
        card = (shards / "README.md").read_text(encoding="utf-8")
        figures = [(shards / "figures" / figure).read_bytes() for figure in FIGURES]
        described.append((found, read_json(shards / "statistics.json"), figures, card.partition("## Labels")[0]))
    assert described[0] == described[1]


@pytest.mark.slow
def test_info_writes_figures_of_any_store_and_shows_the_statistics(tmp_path):
    write_take(tmp_path / "bop", "train", 1, 0.4, [1])
    lines = [
        line.split() for line in run_cli("info", tmp_path / "bop", "--figures", tmp_path / "a").stdout.splitlines()
    ]
    assert ["train", "6", "6", "6", "0.01", "0.40", "1.00"] in lines
    bopkit.shard(tmp_path / "bop", tmp_path / "shards", workers=1)
    (tmp_path / "shards/train").rename(tmp_path / "tars")
    bopkit.info(tmp_path / "tars", figures=tmp_path / "b")
    first, second = ({path.name: path.read_bytes() for path in (tmp_path / name).iterdir()} for name in "ab")
    assert first == second and len(first) == 3
    with pytest.raises(BopkitError, match="lies in the dataset"):
        bopkit.info(tmp_path / "bop", figures=tmp_path / "bop/figures")
    write_scene(tmp_path / "bare", "test", 1, [0], gt=False)
    with pytest.raises(BopkitError, match="neither public poses nor conditions"):
        bopkit.info(tmp_path / "bare", figures=tmp_path / "c")


def test_bars_are_to_scale_and_names_stay_text():
    bars = {"counts": [10, 0, 40], "edges": [400, 500, 600, 700]}
    coverage = {"viewpoints": [[1] * 24] * 12, "distance_mm": bars, "visib_fract": None, "is_sampled": False}
    conditions = {"<script>": {"a&b\x00": {"</svg>": 3}}, "take": {number: {"</svg>": 1} for number in range(5000)}}
    drawn = {name: ElementTree.fromstring(data) for name, data in draw_figures(coverage, conditions).items()}
    heights = [float(box.get("height")) for box in drawn["distance.svg"] if box.get("fill") == "#0072b2"]
    assert np.array(heights) / max(heights) == pytest.approx([0.25, 0, 1]) and "visibility.svg" not in drawn
    words = [shape.text for shape in drawn["conditions.svg"]]
    assert {shape.tag for shape in drawn["conditions.svg"]} == {f"{SVG}rect", f"{SVG}text"}
    assert {"<script>", "a&b", "</svg>", "take (the 12 most frequent of 5,000)"} <= set(words) and len(words) < 60


@pytest.mark.parametrize("distance_mm", [0, 600, 1e30, 1e300])
def test_any_distance_can_be_drawn(tmp_path, distance_mm):
    write_scene(tmp_path / "bop", "train", 1, [1])
    moved = {"cam_t_m2c": [0, 0, distance_mm]}
    edit_json(tmp_path / "bop/train/000001/scene_gt.json", lambda poses: poses["0"][0].update(moved))
    json.dumps(bopkit.info(tmp_path / "bop", figures=tmp_path / "out", workers=1)["statistics"], allow_nan=False)
    assert all(b"nan" not in path.read_bytes() for path in (tmp_path / "out").iterdir())
