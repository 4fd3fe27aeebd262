"""The page of `bopkit label`, used with real clicks and keys on a rendered take whose truth is known."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import contextmanager
from urllib.parse import parse_qsl, urlsplit

import numpy as np
import pytest
from playwright.sync_api import expect

import bopkit
from bopkit.codecs import png
from bopkit.demo.unlabelled import PROPS, TableTake, write_capture
from bopkit.geometry.poses import angle_between_deg, rigid, transform_points
from bopkit.labelling.session import LabelSession
from bopkit.viewer.labelling.server import LabelServer
from tests.viewer.driving import MARKUP, answer, fetch, press, running

pytestmark = pytest.mark.slow
FRAMES = 8


@pytest.fixture(scope="module")
def rendered(tmp_path_factory):
    raw = tmp_path_factory.mktemp("rendered") / "raw"
    return raw, write_capture(raw, TableTake.of(frames=FRAMES, arc_deg=14))


@pytest.fixture
def take(rendered):
    return rendered[1]


@pytest.fixture
def raw(rendered, tmp_path):
    return shutil.copytree(rendered[0], tmp_path / "raw")


@contextmanager
def labelling(page, raw):
    session = LabelSession(raw)
    with running(LabelServer(session)) as server:
        page.goto(server.url)
        yield session


def settled(page):
    expect(page.locator("body")).to_have_attribute("aria-busy", "false")
    expect(page.locator("#saved")).to_have_text("✓ All saved")


def on_screen(page, pixel, holder="#frame"):
    """Find a pixel's centre by where the browser has put the image, and not by the page's own sums."""
    measure = """(holder) => {
      const image = document.querySelector(`${holder} > img[src]`), box = image?.getBoundingClientRect();
      return box?.width && [box.x, box.y, box.width / image.naturalWidth];
    }"""
    x, y, scale = page.wait_for_function(measure, arg=holder).json_value()
    return np.add((x, y), np.add(pixel, 0.5) * scale).tolist()


def click(page, pixel, holder="#frame"):
    page.mouse.click(*on_screen(page, pixel, holder))


def place(page, take, index):
    """Press Enter without waiting for the proposal, as a quick user does."""
    press(page, str(PROPS.index(take.instances[index][0]) + 1))
    click(page, take.clicks()[index])
    press(page, "Enter")


def address(page):
    return dict(parse_qsl(urlsplit(page.url).fragment))


def centre_mm(prop):
    return (prop.mesh.vertices_mm.min(axis=0) + prop.mesh.vertices_mm.max(axis=0)) / 2


def true_pose(take, index, frame=0):
    prop, world_T_file = take.instances[index]
    return take.cam_T_world[frame] @ world_T_file @ rigid(None, centre_mm(prop))


def error_mm(take, index, frame, cam_T_model):
    prop = take.instances[index][0]
    points_mm = (prop.mesh.vertices_mm - centre_mm(prop)) * ((0, 0, 1) if prop.name == "can" else 1)
    apart_mm = transform_points(cam_T_model, points_mm) - transform_points(true_pose(take, index, frame), points_mm)
    return np.linalg.norm(apart_mm, axis=1).max()


def saved_pose(raw, frame="0"):
    return LabelSession(raw).state("table").instances[0].frames[frame].cam_T_model


def test_five_clicks_make_a_valid_dataset_with_the_true_poses(page, raw, take):
    with labelling(page, raw):
        for index in range(5):
            place(page, take, index)
        expect(page.locator("#instances .good")).to_have_count(5)
        expect(page.locator("#finish")).to_contain_text(f"{FRAMES} of {FRAMES} frames")
        page.click("#finish .copy")
        _, command, source, out = shlex.split(page.evaluate("navigator.clipboard.readText()"))
    getattr(bopkit, command)(source, out, workers=1)
    assert bopkit.validate(out, workers=1).ok
    samples = list(bopkit.load(out, "train", fields=[]))
    assert len(samples) == FRAMES
    for sample in samples:
        poses = rigid(sample["cam_R_m2c"], sample["cam_t_m2c"])
        assert sorted(sample["obj_id"]) == [1, 2, 2, 3, 4]
        for index in range(5):
            assert min(error_mm(take, index, sample["im_id"], pose) for pose in poses) < 4


def test_quick_keys_all_count_and_can_be_undone(page, raw, take):
    with labelling(page, raw):
        place(page, take, 0)
        expect(page.locator("#instances .good")).to_be_visible()
        press(page, "Escape")
        expect(page.locator("#selected")).to_be_hidden()
        press(page, "f")
        expect(page.locator("#failure")).to_contain_text("Select a label first")
        click(page, take.clicks()[0])
        expect(page.locator("#selected-name")).to_have_text("bracket")
        settled(page)
        before = saved_pose(raw)
        press(page, *"lllli", "Shift+Y", "t", "Shift+Y", "h")
        settled(page)
        after = saved_pose(raw)
        assert after[:3, 3] - before[:3, 3] == pytest.approx((4, -1, 10), abs=0.01)
        assert angle_between_deg(before[:3, :3], after[:3, :3]) == pytest.approx(9, abs=0.01)
        press(page, "s")
        settled(page)
        assert error_mm(take, 0, 0, saved_pose(raw)) < 4
        press(page, "f")
        settled(page)
        assert angle_between_deg(before[:3, :3], saved_pose(raw)[:3, :3]) > 150
        press(page, "Delete")
        expect(page.locator("#instances")).to_have_text("Nothing is placed yet.")
        press(page, "Control+z", "z", "z")
        settled(page)
        assert saved_pose(raw) == pytest.approx(after, abs=0.01)


def test_a_lost_run_is_found_by_a_key_and_a_range_is_dropped(page, raw, take):
    for frame in (4, 5):  # the sensor sees a wall far behind the object
        (raw / f"table/depth/{frame}.png").write_bytes(png.encode(np.full(take.camera.shape, 2000, np.uint16)))
    with labelling(page, raw) as session:
        place(page, take, 0)
        press(page, "m")
        expect(page.locator("#advice")).to_contain_text("would be left out")
        press(page, "n")
        expect(page.locator("#title")).to_have_text("table / frame 4")
        expect(page.locator("#advice")).to_contain_text("Click on bracket")
        press(page, "b", "ArrowRight", "x")
        expect(page.locator("#bars .dropped")).to_be_visible()
        assert session.state("table").dropped == {"4", "5"}
        press(page, "x")
        settled(page)
        assert session.state("table").dropped == {"4"}


@contextmanager
def command_serving(raw, port=0):
    command = [sys.executable, "-m", "bopkit", "label", raw, "--no-open", "--port", str(port)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield next(word for line in process.stdout for word in line.split() if word.startswith("http://127.0.0.1:"))
        finally:
            process.kill()


def test_a_killed_server_has_lost_nothing_and_the_page_goes_on(page, raw, take):
    with command_serving(raw) as url:
        page.goto(url)
        place(page, take, 0)
        press(page, "End", "x")
        expect(page.locator("#setting")).to_have_text("dropped")
    press(page, "x")
    expect(page.locator("#failure")).to_contain_text("That was not done")
    expect(page.locator("#saved")).to_contain_text("does not answer")
    with command_serving(raw, urlsplit(url).port):
        expect(page.locator("#finish")).to_contain_text(f"{FRAMES - 1} of {FRAMES} frames")
        page.reload()
        expect(page.locator("#title")).to_have_text(f"table / frame {FRAMES - 1}")
        expect(page.locator("#selected-name")).to_have_text("bracket")
    assert error_mm(take, 0, 5, saved_pose(raw, "5")) < 4


def test_point_pairs_place_an_object_without_depth_on_a_dense_screen(browser, raw, take):
    shutil.rmtree(raw / "table/depth")
    with browser.new_page(device_scale_factor=2.5) as page, labelling(page, raw):
        expect(page.locator("#advice")).to_contain_text("Pair 1 of at least 4")
        page.mouse.move(*on_screen(page, take.clicks()[0]))
        page.mouse.wheel(0, -1000)
        page.wait_for_function("() => document.querySelector('#frame > img').getBoundingClientRect().width > 600")
        for count, pixel in enumerate([(320, 330), (230, 330), (400, 380), (300, 400), (260, 260), (330, 420)], 1):
            if count == 4:
                page.mouse.move(*on_screen(page, (320, 320), "#mesh"))
                page.mouse.down()
                page.mouse.move(*on_screen(page, (380, 350), "#mesh"), steps=3)
                page.mouse.up()
            click(page, pixel, "#mesh")
            expect(page.locator("#advice")).to_contain_text(f"point {count} in the picture")
            point_mm = np.array(address(page)["points"].split("_")[-1].split(","), float)
            seen_px = take.camera.project(transform_points(true_pose(take, 0), point_mm))
            click(page, seen_px)
            expect(page.locator("#frame .pin")).to_have_count(count)
            clicked_px = np.array(address(page)["pixels"].split("_")[-1].split(","), float)
            assert clicked_px == pytest.approx(seen_px, abs=0.05)
        press(page, "Enter")
        expect(page.locator("#selected-name")).to_have_text("bracket")
    assert error_mm(take, 0, 0, saved_pose(raw)) < 1


def test_names_stay_text(page, raw):
    config = raw / "capture.toml"
    config.write_text(config.read_text().replace("objects.bracket", f"objects.{json.dumps(MARKUP)}"))
    with labelling(page, raw):
        expect(page.locator("#advice b")).to_have_text(MARKUP)
        expect(page.locator("#objects span").first).to_have_text(MARKUP)


def test_a_broken_file_is_named_and_the_page_goes_on_once_it_is_mended(page, raw):
    (raw / "table/instances.json").write_text("{")
    with labelling(page, raw):
        expect(page.locator("#problems p")).to_have_text(re.compile(r"^table.instances\.json"))
        (raw / "table/instances.json").unlink()
        expect(page.locator("#problems")).to_be_hidden()
        expect(page.locator("#frame > img")).to_be_visible()


def test_a_change_that_makes_no_sense_is_refused_and_saves_nothing(raw):
    with running(LabelServer(LabelSession(raw))) as server:
        headers = {"Origin": server.url.rstrip("/"), "Content-Type": "application/json"}
        capture = answer(server.url, "capture")["id"]
        pose = [1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1, 500]
        sound = {"type": "accept", "sequence": "table", "frame": 0, "object": 1, "pose": pose}

        def status(capture=capture, **changes):
            body = json.dumps({"capture": capture, "edit": sound | changes})
            return fetch(server.url, "/api/change", "POST", body, **headers)[0]

        unreadable = [{"type": "burn"}, {"frame": -1}, {"pose": [1]}, {"pose": [float("nan")] * 12}, {"path": "x"}]
        unknown = [{"sequence": "../raw/table"}, {"frame": FRAMES}, {"object": 9}, {"instance": 9}, {"pose": [2] * 12}]
        assert [status(**change) for change in unreadable] == [400] * 5
        assert [status(**change) for change in [*unknown, {"capture": "another"}]] == [404] * 6
        assert not (raw / "table/instances.json").exists()
        assert status() == 200
