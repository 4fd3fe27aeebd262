"""Running the check from the page, and following its findings."""

from dataclasses import astuple

import pytest
from playwright.sync_api import expect

from bopkit.checks.findings import Finding, FrameId
from bopkit.viewer.findings import frames_of
from tests.support.handmade import write_image
from tests.viewer.driving import FRAME, answer, serving, shows


@pytest.mark.slow
def test_broken_frames_are_shown_and_findings_lead_to_them(page, root):
    picture = root / "train/000001/rgb_side/000007.png"
    whole = picture.read_bytes()
    picture.write_bytes(whole[:60])
    (root / "test/000001/scene_gt.json").write_text("{")
    write_image(root / "test/000001/depth/000000.png", (5, 6))
    with serving(root) as url:
        page.goto(f"{url}#page=frames")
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
        ("test/000002/scene_gt_info_cam1.json", "/7/0/bbox_obj", [FrameId("test", 2, "cam1", 7, (0,))]),
        ("test/000002/mask_visib/000007_000001.png", "", [FrameId("test", 2, "", 7, (1,))]),
        ("test/000002/gray1/000007.jpg", "", [FrameId("test", 2, "gray1", 7)]),
        ("test/000002/scene_gt.json", "", []),
        ("models/models_info.json", "/7", []),
    ],
)
def test_a_place_names_its_frame(path, pointer, frames):
    found = frames_of(Finding("code", "error", path, pointer, "", ""))
    assert list(map(astuple, found)) == list(map(astuple, frames))


@pytest.mark.slow
def test_findings_are_outdated_when_a_file_changes(page, root):
    picture = root / "test/000001/rgb/000003.png"
    whole = picture.read_bytes()
    picture.write_bytes(whole[:60])
    with serving(root) as url:
        page.goto(f"{url}#{FRAME}")
        page.click("#validate")
        expect(page.locator("#findings")).to_contain_text("Not valid")
        picture.write_bytes(whole)
        expect(page.locator("#findings")).to_contain_text("Files have changed")
        expect(page.locator("#findings")).not_to_contain_text("Not valid")
        expect(page.locator("#picture")).to_be_visible()


@pytest.mark.slow
def test_a_check_can_be_stopped(root):
    with serving(root) as url:
        assert answer(url, "findings?full=1", "POST")["check"]["state"] == "running"
        assert answer(url, "stop", "POST")["check"]["message"] == "The check was stopped."
