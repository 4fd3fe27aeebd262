"""An HTTP server on loopback that only its own page can use.

A browser lets any site send requests to 127.0.0.1, so each way in is closed here, once for every page:

- A site that points its own name at 127.0.0.1 (DNS rebinding) is told apart by `Host`.
- A form or a script of another site is told apart by `Origin` and `Sec-Fetch-Site`, which no page can set.
- A change has to come as JSON. A form cannot send that, and a script only after a preflight, which is never granted.
- No site can put the page into a frame, to steer the user's clicks onto it.
"""

import json
import sys
from collections.abc import Callable, Iterator
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from importlib.resources import files
from pathlib import Path
from socketserver import ThreadingTCPServer
from typing import Any, NamedTuple
from urllib.parse import parse_qsl

import msgspec

from bopkit.bop.layout import is_number
from bopkit.errors import BopkitError
from bopkit.storage.documents import dumps
from bopkit.viewer.queries import Query

MOST_BODY_BYTES = 1 << 16
_JSON = "application/json"
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class Reply(NamedTuple):
    media_type: str
    content: bytes

    @classmethod
    def json(cls, value: Any) -> "Reply":
        try:
            return cls(_JSON, dumps(value))
        except TypeError:  # a file name that is not UTF-8, or an id past 64 bits
            return cls(_JSON, json.dumps(value).encode())


class LoopbackServer(ThreadingTCPServer):
    """Listens once it is made. Call `serve_forever`, inside `with`. A subclass gives `answer` and `act`."""

    daemon_threads = True
    allow_reuse_address = sys.platform != "win32"  # where it would share a port that is in use
    request_queue_size = 64

    def __init__(self, port: int, first_page: str) -> None:
        self.page_files = dict(_page_files(files("bopkit.viewer") / "page", "/"))
        self.page_files["/"] = self.page_files[f"/{first_page}"]
        try:
            super().__init__(("127.0.0.1", port), _Handler)
        except OSError as error:
            raise BopkitError(f"cannot listen on port {port}: {error.strerror}", "Choose another --port.") from None

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.server_address[1]}/"

    def answer(self, route: str, query: Query) -> Reply:
        """Answer a GET, which changes nothing."""
        raise NotImplementedError

    def act(self, name: str, query: Query, body: bytes) -> Any:
        """Do what the page has posted to /api/NAME, and return JSON values. Check the body with `msgspec`."""
        raise NotImplementedError

    def worded(self, message: str) -> str:
        """Return an error's message as the page is to show it."""
        return message

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exc_info()[1], ConnectionError):  # a page drops the pictures that it has stepped past
            super().handle_error(request, client_address)


def _page_files(folder: Any, route: str) -> Iterator[tuple[str, Reply]]:
    for entry in folder.iterdir():
        if entry.is_dir():
            yield from _page_files(entry, f"{route}{entry.name}/")
        elif media_type := _TYPES.get(Path(entry.name).suffix):
            yield route + entry.name, Reply(f"{media_type}; charset=utf-8", entry.read_bytes())


class _Handler(BaseHTTPRequestHandler):
    server: LoopbackServer
    timeout = 60  # for a request that never ends

    def do_GET(self) -> None:
        route, query = self._target()
        is_foreign = route != "/" and self.headers.get("Sec-Fetch-Site", "none") not in ("same-origin", "none")
        if is_foreign or not self._is_local():
            return self._refuse(HTTPStatus.FORBIDDEN, f"Open {self.server.url}")
        return self._respond(lambda: self.server.page_files.get(route) or self.server.answer(route, query))

    def do_POST(self) -> None:
        route, query = self._target()
        length = self.headers.get("Content-Length", "0")
        if not is_number(length) or int(length) > MOST_BODY_BYTES:
            return self._refuse(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, f"a change has at most {MOST_BODY_BYTES:,} bytes")
        body = self.rfile.read(int(length))  # first, since closing with it unread can lose the reply
        if not self._is_local() or self.headers["Origin"] != f"http://{self.headers['Host']}":
            return self._refuse(HTTPStatus.FORBIDDEN, f"Open {self.server.url}")
        if body and self.headers.get_content_type() != _JSON:
            return self._refuse(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, "a change is sent as JSON")
        return self._respond(lambda: Reply.json(self.server.act(route.removeprefix("/api/"), query, body)))

    def _target(self) -> tuple[str, Query]:
        route, _, query = self.path.partition("?")
        return route, dict(parse_qsl(query, keep_blank_values=True))

    def _is_local(self) -> bool:
        """Any port will do, since ssh may forward one."""
        return self.headers.get("Host", "").partition(":")[0].lower() in ("127.0.0.1", "localhost")

    def _respond(self, answer: Callable[[], Reply]) -> None:
        try:
            reply = answer()
        except msgspec.DecodeError as error:
            return self._refuse(HTTPStatus.BAD_REQUEST, f"cannot understand this request: {error}")
        except (BopkitError, OSError) as error:
            return self._refuse(HTTPStatus.NOT_FOUND, str(error))
        except Exception as error:  # data can be broken in more ways than the readers have words for
            return self._refuse(HTTPStatus.INTERNAL_SERVER_ERROR, f"cannot show this: {error!r}")
        return self._send(HTTPStatus.OK, reply)

    def _refuse(self, status: HTTPStatus, message: str) -> None:
        self._send(status, Reply.json({"error": self.server.worded(message)}))

    def _send(self, status: HTTPStatus, reply: Reply) -> None:
        self.send_response(status)
        described = {"Content-Type": reply.media_type, "Content-Length": str(len(reply.content))}
        for name, value in (_HEADERS | described).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(reply.content)

    def log_message(self, format: str, *arguments: Any) -> None:
        """Library code never prints."""
