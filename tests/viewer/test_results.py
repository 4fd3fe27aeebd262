"""A method's estimates on the page."""

import json
import subprocess
import sys

import pytest
from playwright.sync_api import expect

import bopkit
from bopkit.viewer.results import RankedEstimates
from tests.support import edit_json, read_json
from tests.support.handmade import ROTATION
from tests.viewer.driving import choose, fetch, press, serving, shows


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


def write_estimates(path, offsets_mm):
    """Write estimates of the handmade dataset, whose objects are 50 mm wide, by scene, image and object."""
    rotation = " ".join(map(str, ROTATION))
    rows = (f"{scene},{image},{obj},1,{rotation},{x} 0 500,1" for (scene, image, obj), x in offsets_mm.items())
    path.write_text("\n".join(["scene_id,im_id,obj_id,score,R,t,time", *rows]))
    return path


@pytest.fixture
def method(root, tmp_path):
    """Object 1 is right everywhere. Of object 2, one estimate is 60 mm off, one is right, and four are missing."""
    edit_json(root / "splits/test.json", lambda split: split["scenes"][1].update(conditions={"wet": True}))
    right = {(scene, image, 1): 0 for scene in (1, 2) for image in (0, 3, 7)}
    return write_estimates(tmp_path / "method.csv", right | {(1, 3, 2): 60, (2, 0, 2): 0})


@pytest.mark.slow
def test_the_recall_follows_the_filters(page, root, method):
    with serving(root, RankedEstimates(root, [method])) as url:
        page.goto(url)
        expect(page.locator("#recall")).to_contain_text("AR 0.583")
        choose(page, "object", "2 thing 2")
        expect(page.locator("#recall")).to_contain_text("AR 0.167")
        choose(page, "where.wet", "yes")
        expect(page.locator("#recall")).to_contain_text("AR 0.333")


@pytest.mark.slow
def test_scores_follow_their_files(page, root, method):
    with serving(root, RankedEstimates(root, [method])) as url:
        page.goto(url)
        expect(page.locator("#recall")).to_contain_text("AR 0.583")
        edit_json(root / "test/000001/scene_gt.json", lambda gt: gt["3"][1].update(cam_t_m2c=[60, 0, 500]))
        expect(page.locator("#recall")).to_contain_text("AR 0.667")
        method.write_text("not, a, table")
        expect(page.locator("#recall")).to_contain_text("method.csv")
        write_estimates(method, {(1, 0, 1): 0})
        expect(page.locator("#recall")).to_contain_text("AR 0.083")


@pytest.mark.slow
def test_the_ranked_estimate_is_marked_in_the_picture(page, root, method):
    with serving(root, RankedEstimates(root, [method])) as url:
        page.goto(url)
        shows(page, "test / scene 1 / image 3")
        expect(page.locator("#overlay .focus text")).to_have_text(["2 thing 2 · MSSD 1.200"])
        box = page.locator("#overlay .focus rect")
        left, width = (float(box.get_attribute(name)) for name in ("x", "width"))
        assert left + width / 2 == pytest.approx(8 + 20 * 60 / 500, abs=1)


@pytest.mark.slow
def test_missed_targets_are_listed_and_marked(page, root, method):
    with serving(root, RankedEstimates(root, [method])) as url:
        page.goto(url)
        expect(page.locator("#results")).to_contain_text("Missed 4")
        expect(page.locator("#lists [aria-current=true]")).to_have_text("Worst 8")
        page.click("text=Missed 4")
        shows(page, "test / scene 1 / image 0")
        press(page, "n", "n")
        shows(page, "test / scene 2 / image 3")
        expect(page.locator("#overlay .focus text")).to_have_text(["2 thing 2 · missed"])
