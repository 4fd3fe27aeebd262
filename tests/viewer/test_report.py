"""The page that `validate --html` writes."""

from base64 import b64decode
from io import BytesIO

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from bopkit.checks.findings import Finding, FrameId, Report
from bopkit.viewer.report import write_html
from tests.support import edit_json, read_json
from tests.viewer.driving import MARKUP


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
    expect(page.locator("#verdict")).to_have_text(
        "Not valid: 1,000 errors. The poses were not held against the images."
    )
    expect(page.locator("section").first).to_contain_text(f"x {MARKUP}")
    expect(page.locator("section").first).to_contain_text("480 more findings")
    expect(page.locator("figcaption")).to_have_text([f"test, scene 1, image {n}" for n in (0, 3, 7)])
    assert page.evaluate("[...document.images].map(image => image.naturalWidth)") == [64] * 3


@pytest.mark.slow
def test_the_report_frames_the_object_at_fault(shared, tmp_path):
    root = shared / "bop/lmo"
    x, y, width, height = read_json(root / "test/000002/scene_gt_info.json")["3"][1]["bbox_obj"]
    pictures = []
    for instances in ((), (1,)):
        found = Finding("code", "error", "test", "", "", "", pictures=(FrameId("test", 2, "", 3, instances),))
        write_html(tmp_path / "report.html", root, Report([found], [], []))
        data = (tmp_path / "report.html").read_text("utf-8").partition("base64,")[2].partition('"')[0]
        pictures.append(np.array(Image.open(BytesIO(b64decode(data))).resize((640, 480)), int))
    rows, columns = np.nonzero(np.abs(pictures[0] - pictures[1]).max(axis=2) > 80)
    edges = [columns.min(), rows.min(), columns.max(), rows.max()]
    assert edges == pytest.approx([x, y, x + width, y + height], abs=10)
