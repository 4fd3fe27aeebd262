"""The page that `validate --html` writes."""

import pytest
from playwright.sync_api import expect

from bopkit.checks.findings import Finding, Report
from bopkit.viewer.report import write_html
from tests.support import edit_json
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
    expect(page.locator("#verdict")).to_have_text("Not valid: 1,000 errors.")
    expect(page.locator("section").first).to_contain_text(f"x {MARKUP}")
    expect(page.locator("section").first).to_contain_text("480 more findings")
    expect(page.locator("figcaption")).to_have_text([f"test, scene 1, image {n}" for n in (0, 3, 7)])
    assert page.evaluate("[...document.images].map(image => image.naturalWidth)") == [64] * 3
