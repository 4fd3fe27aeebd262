"""One real Chromium, for all tests of the pages."""

import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.handmade import write_dataset

expect.set_options(timeout=60_000)  # the first picture may have to compile the renderer


@pytest.fixture(scope="package")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=chromium,
            args=["--disable-gpu", "--disable-quic"],
            ignore_default_args=["--disable-ipc-flooding-protection"],  # people's browsers have it
        )


@pytest.fixture
def page(browser):
    """Fails on a script error, and on anything that the content security policy blocks."""
    page, faults = browser.new_page(permissions=["clipboard-read", "clipboard-write"]), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda message: message.type == "error" and faults.append(message.text))
    yield page
    page.close()
    assert not [fault for fault in faults if "net::ERR_" not in str(fault)]  # the page outlives its server


@pytest.fixture
def root(tmp_path):
    return write_dataset(tmp_path / "data", ("", "side"))


@pytest.fixture(autouse=True)
def own_marks(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
