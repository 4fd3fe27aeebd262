"""From a finding, through marks, to a mended dataset."""

import shlex

import pytest
from playwright.sync_api import expect

import bopkit
from bopkit.demo.frames import write_capture
from tests.support import edit_json, read_json, run_cli, tree_hashes, writable_copy
from tests.support.handmade import write_json
from tests.viewer.driving import FRAME, answer, fetch, press, serving, shows

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    write_capture(folder / "raw")
    bopkit.convert(folder / "raw", folder / "dataset", workers=1)
    return folder / "dataset"


def copied(page, panel):
    page.locator(f"{panel} .command button").first.click()
    expect(page.locator(f"{panel} .command button").first).to_have_text("Copied")
    return shlex.split(page.evaluate("navigator.clipboard.readText()"))


def test_a_wrong_pose_is_found_marked_and_dropped(page, demo, tmp_path):
    root = writable_copy(demo, tmp_path / "ann's data")
    (scene,) = root.glob("test/*")
    edit_json(scene / "scene_gt.json", lambda gt: gt["4"][1].update(cam_t_m2c=[60, -70, 480]))
    for note in scene.glob(".bopkit-*"):  # so that the masks count as supplied
        note.unlink()
    before, poses = tree_hashes(root), read_json(scene / "scene_gt.json")
    with serving(root) as url:
        page.goto(url)
        page.click("#validate-full")
        expect(page.locator("#progress")).to_be_visible()
        page.click("text=Nearest")  # the page stays usable
        expect(page.locator(".thumbnail").first).to_contain_text("488.8 mm")
        page.click("text=Worst fit")
        expect(page.locator(".thumbnail.fault")).to_contain_text(["2 wedge"])
        expect(page.locator("#findings .frames a").first).to_be_visible()
        assert set(page.locator("#findings .frames a").all_text_contents()) == {f"test/{int(scene.name)}/4"}
        page.click("#findings .frames a >> nth=0")
        shows(page, f"test / scene {int(scene.name)} / image 4")
        expect(page.locator("#overlay text")).to_have_text(["2 wedge · at fault"])
        press(page, "x")
        expect(page.locator("#overlay text")).to_have_text(["2 wedge · at fault · marked"])
        press(page, "x")
        expect(page.locator("#mark-count")).to_be_empty()
        page.click("#mark-faults")
        expect(page.locator("#marks-title")).to_have_text("1 label to drop")
        words = copied(page, "#dropping")
    assert run_cli(*words[1:], "--workers", 1).returncode == 0
    assert bopkit.validate(words[3], full=True, workers=1).ok and tree_hashes(root) == before
    del poses["4"][1]
    assert read_json(tmp_path / f"ann's data-clean/test/{scene.name}/scene_gt.json") == poses


def test_marks_outlast_the_page_and_the_server(page, root):
    with serving(root) as url:
        page.goto(f"{url}#{FRAME}")
        shows(page, "test / scene 1 / image 3")
        press(page, "f", "ArrowRight", "2", "x", "ArrowRight")
        shows(page, "test / scene 2 / image 0")
        page.click("#objects button >> nth=0")
        expect(page.locator("#mark-count")).to_have_text("3")
        page.reload()
        expect(page.locator("#objects .marked")).to_contain_text(["1 thing 1"])
    with serving(root) as url:
        page.goto(f"{url}#page=marks")
        expect(page.locator("#marks-title")).to_have_text("1 frame and 2 labels to drop")
        page.click("#marked button >> nth=2")
        expect(page.locator("#marks-title")).to_have_text("1 frame and 1 label to drop")
        with page.expect_download() as download:
            page.click("#download")
        assert download.value.path().read_text().split() == ["test/000001/3:", "test/000001/7/1:"]
        page.on("dialog", lambda dialog: dialog.accept())
        page.click("#clear-marks")
        expect(page.locator("#marks-title")).to_have_text("Nothing is marked")


def test_a_mark_does_not_pass_to_another_label(root):
    with serving(root) as url:
        for image in (0, 3):
            answer(url, f"mark?split=test&scene=1&camera=side&image={image}&instance=0", "POST")
    edit_json(root / "test/000001/scene_gt_side.json", lambda gt: gt["3"].pop(0))
    with serving(root) as url:
        assert fetch(url, "/drop.txt")[1] == b"test/000001/0/0:side\n"
        assert answer(url, "marks")["lapsed"] == 1


def test_many_marks_on_shards_are_dropped_through_a_file(demo, tmp_path):
    bopkit.shard(demo, tmp_path / "shards", workers=1)
    views = [(name, view) for name, split in bopkit.open(demo).splits.items() for view in split.views()]
    with serving(tmp_path / "shards") as url:
        for split, view in views[1:]:
            for index in (1, 2):
                answer(url, f"mark?split={split}&scene={view.scene_id}&image={view.im_id}&instance={index}", "POST")
        (tmp_path / "drop.txt").write_bytes(fetch(url, "/drop.txt")[1])
        commands = answer(url, "marks")["commands"]
    for words in map(shlex.split, commands):
        result = run_cli(*words[1:], "--workers", 1, cwd=tmp_path)
        assert result.returncode == 0, result.stdout + result.stderr
    left = [len(view.gt) for split in bopkit.open(words[3]).splits.values() for view in split.views()]
    assert words[-2:] == ["--drop", "drop.txt"] and left == [3] + [1] * len(views[1:])


def test_a_repair_command_can_be_copied(page, demo, tmp_path):
    root = writable_copy(demo, tmp_path / "dataset")
    for path in root.glob("*/*/scene_gt.json"):
        images = read_json(path)
        for pose in (pose for image in images.values() for pose in image):
            pose["cam_t_m2c"] = [mm / 1000 for mm in pose["cam_t_m2c"]]
        write_json(path, images)
    with serving(root) as url:
        page.goto(url)
        page.click("#validate")
        page.locator("#findings details", has=page.locator(".command")).first.evaluate("details => details.open = true")
        assert copied(page, "#findings")[:5] == ["bopkit", "convert", str(root), f"{root}-fixed", "--fix"]
