"""Serving the page and its data on loopback."""

import json
import sys
from collections.abc import Callable, Mapping
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from importlib.resources import files
from pathlib import Path
from socketserver import ThreadingTCPServer
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qsl

from bopkit.errors import BopkitError
from bopkit.storage.documents import dumps
from bopkit.storage.files import StrPath
from bopkit.store.base import Store
from bopkit.viewer.api import ViewerApi
from bopkit.viewer.frames import relative
from bopkit.viewer.marks import DROP_FILE

if TYPE_CHECKING:
    from bopkit.viewer.results import RankedEstimates

_JSON = "application/json"
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class Viewer(ThreadingTCPServer):
    """The server, which listens once it is made. Call `serve_forever`, inside `with`."""

    daemon_threads = True
    allow_reuse_address = sys.platform != "win32"  # where it would share a port that is in use
    request_queue_size = 64

    def __init__(self, source: StrPath, port: int = 0, results: "RankedEstimates | None" = None) -> None:
        self.api = ViewerApi(source, results)
        page = (files("bopkit.viewer") / "page").iterdir()
        self._page = {f"/{file.name}": file for file in page if Path(file.name).suffix in _TYPES}
        try:
            super().__init__(("127.0.0.1", port), _Handler)
        except OSError as error:
            raise BopkitError(f"cannot listen on port {port}: {error.strerror}", "Choose another --port.") from None

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.server_address[1]}/"

    @property
    def store(self) -> Store:
        return self.api.snapshot.store

    def server_close(self) -> None:
        self.api.close()
        super().server_close()

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exc_info()[1], ConnectionError):  # a page drops the pictures that it has stepped past
            super().handle_error(request, client_address)

    def answer(self, route: str, query: Mapping[str, str]) -> tuple[str, bytes]:
        """Return the media type and the content."""
        if file := self._page.get("/index.html" if route == "/" else route):
            return f"{_TYPES[Path(file.name).suffix]}; charset=utf-8", file.read_bytes()
        if route.startswith("/api/"):
            return _JSON, _json(self.api.document(route.removeprefix("/api/"), query))
        if route in ("/picture", "/thumbnail"):
            return "image/jpeg", self.api.picture(query) if route == "/picture" else self.api.thumbnail(query)
        if route == f"/{DROP_FILE}":
            return "text/plain; charset=utf-8", self.api.drop_file()
        raise BopkitError("there is no such page")

    def act(self, route: str, query: Mapping[str, str]) -> tuple[str, bytes]:
        return _JSON, _json(self.api.act(route.removeprefix("/api/"), query))


def _json(value: Any) -> bytes:
    try:
        return dumps(value)
    except TypeError:  # a file name that is not UTF-8, or an id past 64 bits
        return json.dumps(value).encode()


class _Handler(BaseHTTPRequestHandler):
    server: Viewer

    def do_GET(self) -> None:
        self._respond(self.server.answer, self._is_local())

    def do_POST(self) -> None:
        self._respond(self.server.act, self._is_local() and self.headers["Origin"] == f"http://{self.headers['Host']}")

    def _respond(self, answer: Callable[[str, Mapping[str, str]], tuple[str, bytes]], is_allowed: bool) -> None:
        if not is_allowed:
            return self._refuse(HTTPStatus.FORBIDDEN, f"Open {self.server.url}")
        route, _, query = self.path.partition("?")
        try:
            content = answer(route, dict(parse_qsl(query, keep_blank_values=True)))
        except (BopkitError, OSError) as error:
            return self._refuse(HTTPStatus.NOT_FOUND, str(error))
        except Exception as error:  # data can be broken in more ways than the readers have words for
            return self._refuse(HTTPStatus.INTERNAL_SERVER_ERROR, f"cannot show this: {error!r}")
        return self._send(HTTPStatus.OK, *content)

    def _is_local(self) -> bool:
        """Another site can point its own name at 127.0.0.1. Any port will do, since ssh may forward one."""
        return self.headers.get("Host", "").partition(":")[0].lower() in ("127.0.0.1", "localhost")

    def _refuse(self, status: HTTPStatus, message: str) -> None:
        self._send(status, _JSON, _json({"error": relative(message, self.server.store.root)}))

    def _send(self, status: HTTPStatus, media_type: str, content: bytes) -> None:
        self.send_response(status)
        for name, value in {**_HEADERS, "Content-Type": media_type, "Content-Length": str(len(content))}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, format: str, *arguments: Any) -> None:
        """Library code never prints."""
