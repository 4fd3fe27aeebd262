"""The page of `bopkit spot-check`, with mouse clicks that a script makes in a real browser."""

import json

import pytest
from playwright.sync_api import expect

import bopkit
from bopkit.viewer.spot_check import SpotCheckServer
from tests.support.simulated_clicks import SHAPE, true_box_pixel, write_boxes
from tests.viewer.driving import MARKUP, fetch, press, running

pytestmark = pytest.mark.slow


def answered(page, count):
    expect(page.locator("#count")).to_contain_text(f"{count} answered")
    expect(page.locator("body")).to_have_attribute("aria-busy", "false")


def on_screen(page, pixel):
    box = page.locator("#frame img").bounding_box()
    scale = box["width"] / SHAPE[1]
    return box["x"] + (pixel[0] + 0.5) * scale, box["y"] + (pixel[1] + 0.5) * scale


def test_picking_clicking_skipping_undoing_and_resuming(page, tmp_path):
    root = write_boxes(tmp_path / "data")
    with running(SpotCheckServer(check := bopkit.SpotCheck(root, frames=2))) as server:
        page.goto(server.url)
        answered(page, "0 of 6")
        page.click("#choosing")
        answered(page, "0 of 8")
        page.get_by_label("Name of point 4").fill(MARKUP)
        press(page, "Enter")
        page.get_by_text("Remove").first.click()
        answered(page, "0 of 6")
        assert list(check.keypoints[1]) == ["tip 2", "tip 3", MARKUP]
        page.get_by_text("Start clicking").click()
        expect(page.locator("#wanted")).to_have_text("Click on tip 2")
        answered(page, "0 of 6")
        expect(page.locator("#showing .pin:not(.faint)")).to_have_count(1)
        expect(page.locator("#frame svg > *")).to_have_count(0)
        whole, questions = page.locator("#frame img").bounding_box(), check.questions
        page.mouse.click(*on_screen(page, (300, 200)))
        answered(page, "1 of 6")
        press(page, "z")
        answered(page, "0 of 6")
        page.mouse.move(*on_screen(page, true_box_pixel(questions[0])))
        page.mouse.wheel(0, -200)
        page.wait_for_function("() => document.querySelector('#frame svg').viewBox.baseVal.height < 200")
        for number, question in enumerate(questions[:3], 1):
            expect(page.locator("#wanted")).to_have_text(f"Click on {question.keypoint}")
            page.mouse.click(*on_screen(page, true_box_pixel(question)))
            answered(page, f"{number} of 6")
        assert page.locator("#frame img").bounding_box() == whole
    with running(SpotCheckServer(bopkit.SpotCheck(root))) as server:
        page.goto(server.url)
        expect(page.locator("#title")).to_contain_text("Frame 2 of 2")
        answered(page, "3 of 6")
        press(page, "f")
        expect(page.locator("#headline")).to_contain_text("The labels are 0.")
    figures = json.loads((root / "label_accuracy.json").read_text())["spot_check"]
    assert (figures["clicks_on_page"], figures["skipped"]) == (3, 3) and figures["overall"]["mean_px"] < 0.15


def test_nothing_that_the_page_gets_depends_on_a_pose(tmp_path):
    root, sent = write_boxes(tmp_path / "data"), []
    for _ in range(2):
        with running(SpotCheckServer(bopkit.SpotCheck(root))) as server:
            routes = ("/api/check", "/picture?frame=0", "/mesh/facing?object=1&point=90,25,15")
            sent.append([fetch(server.url, route) for route in routes])
        poses = root / "val/000000/scene_gt.json"
        poses.write_text(poses.read_text().replace("500.0", "700.0"))
    assert sent[0] == sent[1] and {status for status, _ in sent[0]} == {200}
