"""A sweep on the page."""

from itertools import product

import pytest
from playwright.sync_api import expect

from tests.viewer.driving import serving, shows, write_settings

pytestmark = pytest.mark.slow


def test_a_sweep_is_a_grid_for_one_brightness(page, tmp_path):
    write_settings(tmp_path, "test", product((5, 50), (9, 156), (16, 112)))
    with serving(tmp_path) as url:
        page.goto(f"{url}#image=3")
        page.click("#sweep")
        expect(page.locator("#grid th")).to_have_text(["", "gain 16", "gain 112", "exposure 9", "exposure 156"])
        page.select_option("[name='where.brightness']", label="50")
        shows(page, "test / scene 4 / image 3")
        page.click("#grid [alt=E156G16]")
        shows(page, "test / scene 6 / image 3")
        expect(page.locator("#picture")).to_be_visible()


def test_a_sweep_opens_on_its_full_grid(page, tmp_path):
    write_settings(tmp_path, "test_def", [(50, 9, 16)])
    write_settings(tmp_path, "test_var", product((5, 50), (9,), (16,)))
    with serving(tmp_path) as url:
        page.goto(url)
        expect(page.locator("[name=split] option:checked")).to_have_text("test_var")


def test_scenes_are_named_by_their_setting(page, tmp_path):
    write_settings(tmp_path, "test", product((5, 50), (9,), (16,)))
    with serving(tmp_path) as url:
        page.goto(f"{url}#image=0")
        expect(page.locator("[name=scene] option")).to_have_text(["0 cup · B5 · E9G16", "1 cup · B50 · E9G16"])


def test_decimal_settings_sort_as_numbers(page, tmp_path):
    write_settings(tmp_path, "test", product((5,), (0.5, 10, 0.25, 0.125), (-3, -6)))
    exposures = ["0.125", "0.25", "0.5", "10"]
    with serving(tmp_path) as url:
        page.goto(f"{url}#image=0&grid=1")
        expect(page.locator("[name='where.exposure'] option")).to_have_text(["all", *exposures])
        expect(page.locator("[name='where.rgb'] option").nth(1)).to_contain_text("E0.125")
        headings = ["", "gain -6", "gain -3", *(f"exposure {value}" for value in exposures)]
        expect(page.locator("#grid th")).to_have_text(headings)
