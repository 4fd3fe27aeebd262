"""Stepping through frames, with keys, menus and the address."""

import pytest
from playwright.sync_api import expect

import bopkit
from tests.support import edit_json
from tests.viewer.driving import FRAME, MARKUP, choose, press, serving, shows


@pytest.mark.slow
def test_keys_filters_and_links(page, root):
    edit_json(root / "dataset_info.json", lambda info: info.update(name=MARKUP, objects=[{"id": 1, "name": MARKUP}]))
    edit_json(
        root / "splits/test.json", lambda split: split["scenes"][1].update(conditions={MARKUP: MARKUP, "wet": True})
    )
    edit_json(root / "test/000002/scene_gt.json", lambda gt: [gt[key].pop() for key in ("0", "3")])
    with serving(root) as url:
        page.goto(url)
        page.click("#to-frames")
        shows(page, "test / scene 1 / image 0")
        for key, scene, image in [("Right", 1, 3), ("Down", 2, 3), ("Left", 2, 0), ("Left", 1, 7)]:
            page.keyboard.press(f"Arrow{key}")
            shows(page, f"test / scene {scene} / image {image}")
        page.keyboard.press("r")
        expect(page.locator("#legends")).to_contain_text("+20 mm")
        page.locator("#choices select").nth(3).select_option(label=MARKUP)
        shows(page, "test / scene 2 / image 7")
        page.select_option("[name=object]", label="object 2")
        page.reload()
        shows(page, "test / scene 2 / image 7")
        expect(page.locator("#position")).to_have_text("1 of 1")
        expect(page.locator("[name=residual]")).to_be_checked()
        expect(page.locator("#picture")).to_be_visible()
        for panel in ("#name", "#objects", "#facts"):
            expect(page.locator(panel)).to_contain_text(MARKUP)
        expect(page.locator("#facts")).to_contain_text("wetyes")
        page.goto(f"{url}#split=train&camera=side&scene=1&image=5")
        shows(page, "train / scene 1 / image 7")
        expect(page.locator("#problems")).to_contain_text("no image 5")


@pytest.mark.slow
def test_a_fisheye_opens_and_private_poses_are_explained(page, root, tmp_path):
    lens = {"image_width": 16, "image_height": 12, "projection_model_type": "CameraModelType.FISHEYE624"}
    camera = {"cam_model": {**lens, "projection_params": [20, 8, 6] + [0] * 12}, "depth_scale": 1}
    for scene in (root / "test").iterdir():
        edit_json(scene / "scene_camera.json", lambda cameras: cameras.update(dict.fromkeys(cameras, camera)))
    edit_json(root / "splits/test.json", lambda split: split.update(private_ground_truth=True))
    bopkit.shard(root, tmp_path / "shards", workers=1)
    with serving(tmp_path / "shards") as url:
        page.goto(f"{url}#{FRAME}")
        expect(page.locator("#picture")).to_be_visible()
        expect(page.locator("#facts")).to_contain_text("fisheye")
        expect(page.locator("#objects")).to_contain_text("private")


@pytest.mark.slow
def test_counts_and_the_scene_menu_follow_the_filters(page, root):
    edit_json(root / "test/000001/scene_gt.json", lambda gt: [poses.pop() for poses in gt.values()])
    edit_json(root / "test/000002/scene_gt.json", lambda gt: gt["0"].pop())
    with serving(root) as url:
        page.goto(f"{url}#{FRAME}")
        expect(page.locator("#summary")).to_have_text("2 scenes · 6 images")
        choose(page, "object", "2 thing 2")
        expect(page.locator("#summary")).to_have_text("1 scene · 2 images")
        expect(page.locator("[name=scene] option")).to_have_text(["2"])
        choose(page, "camera", "side")
        expect(page.locator("#summary")).to_have_text("2 scenes · 6 images")


@pytest.mark.slow
def test_keys_work_after_a_menu_was_used(page, root):
    with serving(root) as url:
        page.goto(f"{url}#{FRAME}")
        shows(page, "test / scene 1 / image 3")
        choose(page, "object", "1 thing 1")
        press(page, "ArrowDown", "m")
        shows(page, "test / scene 2 / image 3")
        expect(page.locator("[name=masks]")).to_be_checked()
        page.focus("[name=object]")
        press(page, "ArrowUp")
        shows(page, "test / scene 1 / image 3")
        expect(page.locator("[name=object] option:checked")).to_have_text("1 thing 1")


@pytest.mark.slow
def test_keys_work_after_the_image_box_was_used(page, root):
    with serving(root) as url:
        page.goto(f"{url}#{FRAME}")
        shows(page, "test / scene 1 / image 3")
        page.fill("#image", "0")
        press(page, "Enter", "ArrowRight", "ArrowRight")
        shows(page, "test / scene 1 / image 7")
        page.click("#image")
        press(page, "ArrowLeft")
        shows(page, "test / scene 1 / image 3")


@pytest.mark.slow
def test_no_quick_press_is_lost(page, root):
    keys = ["ArrowRight", "ArrowRight", "m", "ArrowRight", "ArrowUp", "d", "ArrowRight", "ArrowDown"]
    keys = ["ArrowLeft"] * 600 + keys  # whole rounds of the split, and more than a browser lets the address change
    with serving(root) as url:
        page.goto(f"{url}#{FRAME}")
        shows(page, "test / scene 1 / image 3")
        events = "keys.map(key => new KeyboardEvent('keydown', {key, bubbles: true}))"
        page.evaluate(f"keys => {events}.forEach(event => document.body.dispatchEvent(event))", keys)
        shows(page, "test / scene 2 / image 7")
        expect(page.locator("#layers :checked")).to_have_count(4)


@pytest.mark.slow
def test_a_missing_id_opens_the_nearest_image(page, root):
    with serving(root) as url:
        page.goto(f"{url}#scene=1&image=4")
        shows(page, "test / scene 1 / image 3")
        page.fill("#image", "1")
        press(page, "Enter")
        shows(page, "test / scene 1 / image 0")
        expect(page.locator("#problems")).to_contain_text("no image 1")


@pytest.mark.slow
def test_back_undoes_a_choice_or_a_run_of_steps(page, root):
    with serving(root) as url:
        page.goto(f"{url}#scene=1&image=0")
        shows(page, "test / scene 1 / image 0")
        press(page, "ArrowRight", "ArrowRight")
        shows(page, "test / scene 1 / image 7")
        choose(page, "split", "train")
        shows(page, "train / scene 0 / image 0")
        for move, title in [
            (page.go_back, "test / scene 1 / image 7"),
            (page.go_back, "test / scene 1 / image 0"),
            (page.go_forward, "test / scene 1 / image 7"),
        ]:
            move()
            shows(page, title)
