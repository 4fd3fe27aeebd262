"""The viewer's server and both pages, the pages in real Chromium."""

import json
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
from bopkit.checks.findings import Finding, FrameId, Report
from bopkit.viewer.findings import frames_of
from bopkit.viewer.report import write_html
from bopkit.viewer.results import RankedEstimates
from bopkit.viewer.server import Viewer
from tests.support import edit_json, read_json, run_cli
from tests.support.handmade import write_dataset, write_image, write_json, write_scene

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
def serving(root, results=None):
    with Viewer(root, results=results) as viewer:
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
    monkeypatch.delattr("bopkit.bop.scenes.SceneTable")
    with serving(root) as url:
        assert [fetch(url, path)[0] for path in ("/api/dataset", "/api/split?split=test")] == [200, 200]


@pytest.mark.slow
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


@pytest.mark.slow
def test_keys_filters_and_links(page, root):
    edit_json(root / "dataset_info.json", lambda info: info.update(name=MARKUP, objects=[{"id": 1, "name": MARKUP}]))
    edit_json(
        root / "splits/test.json", lambda split: split["scenes"][1].update(conditions={MARKUP: MARKUP, "wet": True})
    )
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
        expect(page.locator("#facts")).to_contain_text("wetyes")
        page.goto(f"{url}#split=train&camera=side&scene=1&image=5")
        shows(page, "train / scene 1 / image 7")
        expect(page.locator("#problems")).to_contain_text("no image 5")


@pytest.mark.slow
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


@pytest.mark.slow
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
        ("test/000002/scene_gt_info_cam1.json", "/7/0/bbox_obj", [FrameId("test", 2, "cam1", 7)]),
        ("test/000002/mask_visib/000007_000001.png", "", [FrameId("test", 2, "", 7)]),
        ("test/000002/gray1/000007.jpg", "", [FrameId("test", 2, "gray1", 7)]),
        ("test/000002/scene_gt.json", "", []),
        ("models/models_info.json", "/7", []),
    ],
)
def test_a_place_names_its_frame(path, pointer, frames):
    assert frames_of(Finding("code", "error", path, pointer, "", "")) == frames


@pytest.mark.slow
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


@pytest.mark.slow
@pytest.mark.parametrize("linked", ["test", "test/000001"])
def test_a_linked_split_is_shown_but_no_link_out_of_its_scenes(root, tmp_path, linked):
    edit_json(root / "test/000001/scene_gt.json", lambda poses: poses["3"][0].update(cam_R_m2c=[1] * 9))
    (root / linked).rename(tmp_path / "scratch")
    (root / linked).symlink_to(tmp_path / "scratch")
    with serving(root) as url:
        assert fetch(url, f"/picture?{FRAME}&size=64")[0] == 200
        assert b"leads out" not in fetch(url, f"/frame?{FRAME}")[1]
    run_cli("validate", root, "--quick", "--html", tmp_path / "report.html")
    report = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "data:image/jpeg" in report and "leads out" not in report
    test_a_link_out_of_the_dataset_is_not_followed(root, tmp_path)


def test_a_link_out_of_the_dataset_is_not_followed(root, tmp_path):
    write_image(tmp_path / "private.png")
    (root / "test/000001/rgb/000003.png").unlink()
    (root / "test/000001/rgb/000003.png").symlink_to(tmp_path / "private.png")
    with serving(root) as url:
        status, body = fetch(url, f"/picture?{FRAME}&size=64")
    assert status == 404 and b"leads out of the dataset" in body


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


@pytest.fixture
def estimates(shared, tmp_path):
    """LM-O's poses of object 5, right but for 90 mm in its second image and 30 mm in its first."""
    truth = read_json(shared / "bop/lmo/test/000002/scene_gt.json")
    im_ids, lines = list(truth)[:3], ["scene_id,im_id,obj_id,score,R,t,time"]
    for im_id, off_mm in zip(im_ids, (30, 90, 0), strict=True):
        pose = next(pose for pose in truth[im_id] if pose["obj_id"] == 5)
        x, y, z = pose["cam_t_m2c"]
        lines.append(f"2,{im_id},5,1,{' '.join(map(str, pose['cam_R_m2c']))},{x + off_mm} {y} {z},1")
    (path := tmp_path / "method_lmo-test.csv").write_text("\n".join(lines))
    return path, im_ids


@pytest.mark.slow
def test_estimates_are_drawn_worst_first(page, shared, estimates):
    root, (path, im_ids) = shared / "bop/lmo", estimates
    with serving(root, RankedEstimates(root, [path])) as url:
        page.goto(url)
        shows(page, f"test / scene 2 / image {im_ids[1]}")
        for place in (0, 2):
            page.keyboard.press("n")
            shows(page, f"test / scene 2 / image {im_ids[place]}")
        picture = f"/picture?split=test&scene=2&image={im_ids[1]}&size=200&layers="
        assert fetch(url, f"{picture}estimates") != fetch(url, picture)


@pytest.mark.slow
def test_the_command_serves_results(shared, estimates):
    root = shared / "bop/lmo"
    command = [sys.executable, "-m", "bopkit", "view", root, "--no-open", "--results", estimates[0]]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            url = next(word for word in process.stdout.readline().split() if word.startswith("http://127.0.0.1:"))
            errors = [row[3] for row in json.loads(fetch(url, "/api/results")[1])["ranking"]]
        finally:
            process.terminate()
    diameter_mm = read_json(root / "models_eval/models_info.json")["5"]["diameter"]
    assert errors == pytest.approx([90 / diameter_mm, 30 / diameter_mm, 0], abs=1e-3)


def test_results_need_a_dataset(root, tmp_path):
    bopkit.shard(root, tmp_path / "shards", workers=1)
    with pytest.raises(bopkit.BopkitError, match="`bopkit pull` turns it into a BOP dataset"):
        RankedEstimates(tmp_path / "shards", [tmp_path / "results.csv"])
