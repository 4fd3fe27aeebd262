"""Only the page itself can write. The other site here is a second server of the test's own."""

from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import msgspec
import pytest

from bopkit.viewer.loopback import MOST_BODY_BYTES, LoopbackServer, Reply
from tests.viewer.driving import fetch, running

JSON = {"Content-Type": "application/json"}


class Notebook(LoopbackServer):
    def __init__(self):
        super().__init__(0, "icon.svg")
        self.reads, self.writes = [], []

    def answer(self, route, query):
        self.reads.append(route)
        return Reply.json("private")

    def act(self, name, query, body):
        self.writes.append(msgspec.json.decode(body or b"[]", type=list[int]))


@contextmanager
def other_site():
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            self.wfile.write(b"<!doctype html><body>")

    with running(ThreadingHTTPServer(("127.0.0.1", 0), Handler)) as server:
        yield server.server_address[1]


def test_a_change_needs_the_pages_origin_and_a_small_json_body():
    with running(Notebook()) as server:
        own = {"Origin": server.url.rstrip("/"), **JSON}
        rebound = {"Host": "site.example:80", "Origin": "http://site.example:80", **JSON}
        refused = [
            (403, b"[1]", JSON),
            (403, b"[1]", {**own, "Origin": "null"}),
            (403, b"[1]", {**own, "Origin": "http://127.0.0.1:1"}),
            (403, b"[1]", rebound),
            (415, b"[1]", {**own, "Content-Type": "text/plain"}),
            (413, None, {**own, "Content-Length": str(MOST_BODY_BYTES + 1)}),
            (413, None, {**own, "Content-Length": "-1"}),
            (400, b"[1", own),
            (400, b'["one"]', own),
        ]
        for status, body, headers in refused:
            assert fetch(server.url, "/api/write", "POST", body, **headers)[0] == status, headers
        assert fetch(server.url, "/api/read", **rebound)[0] == 403
        assert fetch(server.url, "/api/write", "POST", b"[2]", **own)[0] == 200
    assert (server.reads, server.writes) == ([], [[2]])


@pytest.mark.slow
@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_another_site_in_the_same_browser_can_neither_write_nor_read_nor_frame(browser, host):
    with running(Notebook()) as server, other_site() as port, browser.new_page() as page:
        page.goto(f"http://{host}:{port}/")
        page.evaluate(
            """async (url) => {
              const loaded = (tag, properties) => new Promise((done) => document.body.append(
                Object.assign(document.createElement(tag), properties, {onload: done, onerror: done})));
              const [method, body, headers] = ["POST", "[1]", {"Content-Type": "application/json"}];
              await Promise.allSettled([
                fetch(url + "api/write", {method, mode: "no-cors"}),
                fetch(url + "api/write", {method, body, mode: "no-cors", referrerPolicy: "no-referrer"}),
                fetch(url + "api/write", {method, body, headers}),
                fetch(url + "api/read", {mode: "no-cors"}),
                loaded("img", {src: url + "picture"}),
                loaded("iframe", {src: url}),
              ]);
              document.body.append(Object.assign(document.createElement("form"), {action: url + "api/write", method}));
            }""",
            server.url,
        )
        assert not page.frames[1].url.startswith(server.url) and server.reads == []
        with page.expect_navigation() as posted:
            page.evaluate("document.forms[0].submit()")
        assert posted.value.status == 403
    assert server.writes == []
