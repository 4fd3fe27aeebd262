"""The page that the viewer opens on."""

import io
from collections import Counter
from threading import Event
from urllib.parse import urlencode

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

import bopkit
from bopkit.viewer import counts
from tests.support import edit_json, read_json
from tests.support.shard_data import write_scene
from tests.support.streaming import HF, REPO
from tests.viewer.driving import MARKUP, answer, choose, fetch, serving, shows

pytestmark = pytest.mark.slow


def test_the_overview_of_real_data_agrees_with_its_files(page, shared):
    root = shared / "bop/lmo"
    poses, infos = (read_json(root / f"test/000002/scene_{kind}.json") for kind in ("gt", "gt_info"))
    labels = [(im_id, *pair) for im_id in poses for pair in zip(poses[im_id], infos[im_id], strict=True)]
    im_id, pose, info = min(labels, key=lambda label: label[2]["visib_fract"])
    with serving(root) as url:
        page.goto(url)
        expect(page.locator("#totals p")).to_have_text(["10 images", "1 scene", f"{len(labels)} labels", "8 objects"])
        totals = Counter(pose["obj_id"] for _, pose, _ in labels)
        expect(page.locator("#object-table td:nth-child(3)")).to_have_text([str(totals[key]) for key in sorted(totals)])
        expect(page.locator("#remarks")).to_be_empty()
        expect(page.locator(".thumbnail").first).to_contain_text(f"{info['visib_fract']:.0%}")
        page.click(".thumbnail >> nth=0")
        shows(page, f"test / scene 2 / image {im_id}")
        expect(page.locator("#overlay .focus")).to_have_text([f"object {pose['obj_id']}"])
        page.go_back()
        page.click("text=Farthest")
        farthest_mm = max(np.linalg.norm(pose["cam_t_m2c"]) for _, pose, _ in labels)
        expect(page.locator(".thumbnail").first).to_contain_text(f"{farthest_mm:,.0f} mm")


def test_a_thumbnail_shows_its_own_object(shared):
    """The duck is yellow, and the watering can is white."""
    poses = read_json(shared / "bop/lmo/test/000002/scene_gt.json")["3"]
    with serving(shared / "bop/lmo") as url:
        for obj_id, is_yellow in ((9, True), (5, False)):
            index = [pose["obj_id"] for pose in poses].index(obj_id)
            picture = Image.open(io.BytesIO(fetch(url, f"/thumbnail?split=test&scene=2&image=3&instance={index}")[1]))
            red, _, blue = np.median(np.array(picture)[108:148, 108:148], axis=(0, 1))
            assert (red > 2 * blue) == is_yellow


@pytest.mark.parametrize(
    ("rotation", "row", "column"),
    [
        ([1, 0, 0, 0, -1, 0, 0, 0, -1], 0, None),  # from +z
        ([1, 0, 0, 0, 1, 0, 0, 0, 1], 11, None),  # from -z
        ([0, 1, 0, 0, 0, -1, -1, 0, 0], 6, 12),  # from +x
        ([-1, 0, 0, 0, 0, -1, 0, -1, 0], 6, 18),  # from +y
    ],
)
def test_a_viewpoint_is_where_the_camera_is_as_seen_from_the_model(root, rotation, row, column):
    edit_json(root / "test/000001/scene_gt.json", lambda gt: gt["0"][0].update(obj_id=7, cam_R_m2c=rotation))
    with serving(root) as url:
        ((found_row, found_column),) = np.argwhere(answer(url, "overview?split=test&object=7")["viewpoints"])
    assert found_row == row and column in (None, found_column)


def test_conditions_and_objects_narrow_the_overview(page, root):
    edit_json(root / "splits/test.json", lambda split: split["scenes"][1].update(conditions={MARKUP: MARKUP}))
    edit_json(root / "dataset_info.json", lambda info: info["objects"][1].update(name=MARKUP))
    edit_json(root / "test/000002/scene_gt.json", lambda gt: gt["3"][1].update(cam_t_m2c=[0, 0, 200]))
    with serving(root) as url:
        page.goto(f"{url}#order=near")
        expect(page.locator("#totals p")).to_have_text(["6 images", "2 scenes", "12 labels", "2 objects"])
        expect(page.locator(".thumbnail").first).to_have_text(f"2 {MARKUP}200 mmscene 2, image 3")
        page.locator("#conditions a", has_text="none").click()
        expect(page.locator("#totals p")).to_have_text(["3 images", "1 scene", "6 labels", "2 objects"])
        expect(page.locator(".thumbnail").first).to_contain_text("500 mm")
        choose(page, f"where.{MARKUP}", MARKUP)
        page.locator("#object-table a", has_text=MARKUP).click()
        expect(page.locator("#totals p")).to_have_text(["3 images", "1 scene", "3 labels", "1 object"])
        expect(page.locator(".thumbnail .fact")).to_have_text([f"2 {MARKUP}200 mm", f"2 {MARKUP}500 mm"])


@pytest.mark.parametrize("form", ["dataset", "shards"])
def test_a_large_split_is_sampled_and_counted_exactly(page, tmp_path, monkeypatch, form):
    for name in ("_MOST_IMAGES", "_MOST_FROM_TARS"):
        monkeypatch.setattr(f"bopkit.viewer.sampling.{name}", 10)
    sizes = np.random.default_rng(0).integers(0, 4, (2, 20))
    for scene_id, of_scene in enumerate(sizes.tolist()):
        write_scene(tmp_path / "dataset", "test", scene_id, of_scene)
    bopkit.shard(tmp_path / "dataset", tmp_path / "shards", workers=1)
    scenes = [read_json(path).values() for path in sorted(tmp_path.glob("dataset/test/*/scene_gt.json"))]
    obj_ids = [[[pose["obj_id"] for pose in image] for image in scene] for scene in scenes]
    labels = Counter(obj_id for scene in obj_ids for image in scene for obj_id in image)
    with serving(tmp_path / form) as url:
        page.goto(url)
        expect(page.locator("#remarks")).to_contain_text("a sample of 10 images")
        expect(page.locator("#totals")).to_contain_text(f"40 images2 scenes{sizes.sum()} labels")
        for obj_id in labels:
            found = answer(url, f"counts?split=test&object={obj_id}")
            assert dict(found["labels"]) == labels
            assert [count for _, count in found["images"]] == [sum(obj_id in ids for ids in each) for each in obj_ids]


def test_the_page_opens_before_the_counting_ends(page, root, monkeypatch):
    may_end, count_folder = Event(), counts._count_folder

    def held_up(scene, sensor):
        assert scene.scene_id == 1 or may_end.wait(60)
        return count_folder(scene, sensor)

    monkeypatch.setattr(counts, "_count_folder", held_up)
    with serving(root) as url:
        page.goto(url)
        expect(page.locator("#summary")).to_have_text("2 scenes · counting images, 50%")
        expect(page.locator(".thumbnail").first).to_be_visible()
        may_end.set()
        expect(page.locator("#summary")).to_have_text("2 scenes · 6 images")


def test_a_split_without_poses_shows_its_frames(page, root):
    for path in root.glob("test/*/scene_gt*.json"):
        path.unlink()
    with serving(root) as url:
        page.goto(url)
        expect(page.locator("#remarks")).to_have_text("These frames have no poses.")
        expect(page.locator("#orders a")).to_have_text(["Frames"])
        page.click(".thumbnail >> nth=4")
        shows(page, "test / scene 2 / image 3")


def test_a_broken_scene_is_named_and_the_rest_is_shown(page, root):
    (root / "test/000001/scene_gt.json").write_text("{")
    edit_json(root / "test/000002/scene_gt.json", lambda gt: gt["0"][0].update(cam_t_m2c=[0, 0, 0]))
    edit_json(root / "test/000002/scene_gt.json", lambda gt: gt["3"][0].update(cam_t_m2c=[1e300, 0, 1e300]))
    with serving(root) as url:
        page.goto(url)
        expect(page.locator("#remarks")).to_contain_text("test/000001/scene_gt.json")
        expect(page.locator("#totals")).to_contain_text("6 images2 scenes6 labels")
        expect(page.locator("#viewpoints")).to_be_visible()


def test_an_overview_of_the_hub_is_from_a_small_sample(hub, small_shards):
    hub.put_folder(REPO, small_shards)
    with serving(HF) as url:
        assert answer(url, "dataset")["splits"] == ["test"]
        assert answer(url, "overview?split=test")["images"] == 32
        first = answer(url, "thumbnails?split=test&order=near")[0]
        assert fetch(url, f"/thumbnail?split=test&{urlencode(first)}")[0] == 200
        answer(url, f"mark?split=test&{urlencode(first)}", "POST")
        assert answer(url, "marks")["commands"][0] == f"bopkit pull {HF} demo-unpacked"
