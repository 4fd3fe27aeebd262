"""The viewer's server and both pages, the pages in real Chromium."""

import os
import shutil
import subprocess
import sys
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from threading import Thread
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

import bopkit
from bopkit.checks.findings import Finding, Picture
from bopkit.checks.report import Report
from bopkit.viewer.findings import frames_of
from bopkit.viewer.report import write_html
from bopkit.viewer.server import Viewer
from tests.handmade import write_dataset, write_image, write_json, write_scene
from tests.support import edit_json, run_cli

MARKUP = '<img src=x onerror="document.title=1"> & co'
FRAME = "split=test&scene=1&image=3"
expect.set_options(timeout=60_000)  # the first picture may have to compile the renderer


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def page(browser):
    """Fails on a script error, and on anything that the content security policy blocks."""
    page, faults = browser.new_page(), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda message: message.type == "error" and faults.append(message.text))
    yield page
    page.close()
    assert not faults


@pytest.fixture
def root(tmp_path):
    return write_dataset(tmp_path / "data", ("", "side"))


@contextmanager
def serving(root):
    with Viewer(root) as viewer:
        Thread(target=viewer.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield viewer.url
        finally:
            viewer.shutdown()


def fetch(url, path, method="GET", **headers):
    with closing(HTTPConnection(urlsplit(url).netloc)) as connection:
        connection.request(method, path, headers=headers)
        response = connection.getresponse()
        return response.status, response.read()


def shows(page, title):
    expect(page.locator("#title")).to_have_text(title)
    expect(page.locator("body")).to_have_attribute("aria-busy", "false")


def test_the_server_answers_only_to_its_own_name_and_gives_no_files(root):
    with serving(root) as url:
        assert fetch(url, "/", Host="localhost:9000")[0] == 200
        assert fetch(url, "/", Host="localhost.example")[0] == 403
        assert fetch(url, "/api/findings", "POST", Origin="http://site.example")[0] == 403
        assert b"idle" in fetch(url, "/api/findings")[1]
        odd = ["/camera.json", "/../server.py", "/api/split?split=../data/test", f"/picture?{FRAME}&size=x"]
        for path in [*odd, f"/picture?{FRAME}&size=9&camera=/../x"]:
            status, body = fetch(url, path)
            assert status == 404 and str(root).encode() not in body


def test_shards_give_the_same_frames_as_their_dataset(root, tmp_path):
    bopkit.shard(root, tmp_path / "shards", workers=1)
    paths = [f"/api/frame?{FRAME}&camera=side", f"/api/images?{FRAME}&object=2", f"/api/images?{FRAME}&object=9"]
    paths += ["/api/split?split=test"]
    paths += [f"/picture?{FRAME}&size=64&layers={each}" for each in ("", "masks", "depth", "boxes", "axes")]
    with serving(root) as folders, serving(tmp_path / "shards") as shards:
        answers = [fetch(folders, path) for path in paths]
        assert answers == [fetch(shards, path) for path in paths]
    assert {status for status, _ in answers} == {200} and len(set(answers)) == len(paths)


def test_listing_a_split_opens_no_scene(root, monkeypatch):
    monkeypatch.delattr("bopkit.viewer.folders.SceneTable")
    with serving(root) as url:
        assert [fetch(url, path)[0] for path in ("/api/dataset", "/api/split?split=test")] == [200, 200]


def test_the_command_serves_until_it_is_ended(root, tmp_path):
    command = [sys.executable, "-m", "bopkit", "view", root, "--no-open"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            url = next(word for word in process.stdout.readline().split() if word.startswith("http://127.0.0.1:"))
            assert fetch(url, "/")[0] == 200
            assert "Choose another --port" in run_cli("view", root, "--no-open", "--port", urlsplit(url).port).stderr
        finally:
            process.terminate()
    assert "not a BOP dataset" in run_cli("view", tmp_path, "--no-open").stderr


def test_keys_filters_and_links(page, root):
    edit_json(root / "dataset_info.json", lambda info: info.update(name=MARKUP, objects=[{"id": 1, "name": MARKUP}]))
    edit_json(root / "splits/test.json", lambda split: split["scenes"][1].update(conditions={MARKUP: MARKUP}))
    edit_json(root / "test/000002/scene_gt.json", lambda gt: [gt[key].pop() for key in ("0", "3")])
    with serving(root) as url:
        page.goto(url)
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
        page.goto(f"{url}#split=train&camera=side&scene=1&image=5")
        shows(page, "train / scene 1 / image 7")
        expect(page.locator("#problems")).to_contain_text("no image 5")


def test_a_sweep_is_a_grid_for_one_brightness(page, tmp_path):
    settings = [(light, exposure, gain) for light in (5, 50) for exposure in (9, 156) for gain in (16, 112)]
    scenes = []
    for number, (light, exposure, gain) in enumerate(settings):
        write_scene(tmp_path / f"test/{number:06d}")
        conditions = {"brightness": light, "rgb": f"E{exposure}G{gain}", "exposure": exposure, "gain": gain}
        scenes.append({"scene_id": number, "samples": 3, "sequence": "cup", "conditions": conditions})
    write_json(tmp_path / "splits/test.json", {"name": "test", "samples": 24, "scenes": scenes})
    with serving(tmp_path) as url:
        page.goto(f"{url}#image=3")
        page.click("#sweep")
        expect(page.locator("#grid th")).to_have_text(["", "gain 16", "gain 112", "exposure 9", "exposure 156"])
        page.select_option("[name='where.brightness']", label="50")
        shows(page, "test / scene 4 / image 3")
        page.click("#grid [alt=E156G16]")
        shows(page, "test / scene 6 / image 3")
        expect(page.locator("#picture")).to_be_visible()


def test_broken_frames_are_shown_and_findings_lead_to_them(page, root):
    picture = root / "train/000001/rgb_side/000007.png"
    whole = picture.read_bytes()
    picture.write_bytes(whole[:60])
    (root / "test/000001/scene_gt.json").write_text("{")
    write_image(root / "test/000001/depth/000000.png", (5, 6))
    with serving(root) as url:
        page.goto(url)
        expect(page.locator("#picture")).to_be_visible()
        expect(page.locator("#problems p")).to_contain_text(["test/000001/scene_gt.json", "6x5, but the picture"])
        page.click("#validate")
        found = page.locator("#findings details", has_text="rgb_side/000007.png").first
        expect(found).to_be_visible()
        found.evaluate("details => details.open = true")
        found.locator("a[href*='camera=side&scene=1&image=7']").first.click()
        shows(page, "train / scene 1 / image 7")
        expect(page.locator("#message")).to_contain_text("cannot be read")
        expect(page.locator("#problems")).to_contain_text("000007.png: cannot read this image")
        assert str(root) not in page.content()
        picture.write_bytes(whole)
        page.reload()
        expect(page.locator("#picture")).to_be_visible()


@pytest.mark.parametrize(
    ("path", "pointer", "frames"),
    [
        ("test/000002/scene_gt_info_cam1.json", "/7/0/bbox_obj", [Picture("test", 2, "cam1", 7)]),
        ("test/000002/mask_visib/000007_000001.png", "", [Picture("test", 2, "", 7)]),
        ("test/000002/gray1/000007.jpg", "", [Picture("test", 2, "gray1", 7)]),
        ("test/000002/scene_gt.json", "", []),
        ("models/models_info.json", "/7", []),
    ],
)
def test_a_place_names_its_frame(path, pointer, frames):
    assert frames_of(Finding("code", "error", path, pointer, "", "")) == frames


def test_the_report_is_one_bounded_file_without_local_paths_or_private_poses(page, root, tmp_path):
    edit_json(root / "splits/train.json", lambda split: split.update(private_ground_truth=True))
    findings = [
        Finding(f"in-{split}", "error", f"{split}/000001/scene_gt.json", f"/{n}", f"{root / 'x'} {MARKUP}", MARKUP)
        for split in ("test", "train")
        for n in range(500)
    ]
    write_html(tmp_path / "report.html", root, Report(findings, [MARKUP], []))
    assert str(tmp_path) not in (tmp_path / "report.html").read_text("utf-8")
    page.goto((tmp_path / "report.html").as_uri())
    expect(page.locator("#verdict")).to_have_text("Not valid: 1,000 errors.")
    expect(page.locator("section").first).to_contain_text(f"x {MARKUP}")
    expect(page.locator("section").first).to_contain_text("480 more findings")
    expect(page.locator("figcaption")).to_have_text([f"test, scene 1, image {n}" for n in (0, 3, 7)])
    assert page.evaluate("[...document.images].map(image => image.naturalWidth)") == [64] * 3
