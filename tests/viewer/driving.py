"""Serving a dataset, and using its page as a person does."""

import json
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from threading import Thread
from urllib.parse import urlsplit

from playwright.sync_api import expect

from bopkit.viewer.server import Viewer
from tests.support.handmade import write_json, write_scene

MARKUP = '<img src=x onerror="document.title=1"> & co'
FRAME = "split=test&scene=1&image=3"


@contextmanager
def running(server):
    with server:
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@contextmanager
def serving(root, results=None):
    with running(Viewer(root, results=results)) as viewer:
        yield viewer.url


def fetch(url, path, method="GET", body=None, **headers):
    with closing(HTTPConnection(urlsplit(url).netloc)) as connection:
        connection.request(method, path, body, headers)
        response = connection.getresponse()
        return response.status, response.read()


def answer(url, path, method="GET"):
    status, body = fetch(url, f"/api/{path}", method, Origin=url.rstrip("/"))
    assert status == 200, body
    return json.loads(body)


def shows(page, title):
    expect(page.locator("#title")).to_have_text(title)
    expect(page.locator("body")).to_have_attribute("aria-busy", "false")


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def choose(page, name, label):
    """Choose from a menu, which has the keyboard's focus then."""
    page.focus(f"[name='{name}']")
    page.select_option(f"[name='{name}']", label=label)


def write_settings(root, split, settings):
    """Write a sweep's split, with a scene for each brightness, exposure and gain."""
    scenes = []
    for number, (light, exposure, gain) in enumerate(settings):
        write_scene(root / f"{split}/{number:06d}")
        conditions = {"brightness": light, "rgb": f"E{exposure}G{gain}", "exposure": exposure, "gain": gain}
        scenes.append({"scene_id": number, "samples": 3, "sequence": "cup", "conditions": conditions})
    write_json(root / f"splits/{split}.json", {"name": split, "samples": 3 * len(scenes), "scenes": scenes})
