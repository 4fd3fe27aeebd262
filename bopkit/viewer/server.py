"""The page and its data, on loopback. A request names a split, a scene and an image, and never a file."""

import json
import sys
from collections.abc import Mapping
from functools import lru_cache
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from importlib.resources import files
from pathlib import Path
from socketserver import ThreadingTCPServer
from threading import Lock
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qsl

from bopkit.bop.layout import is_number
from bopkit.checks.findings import FrameId
from bopkit.errors import BopkitError, noting
from bopkit.geometry import overlay
from bopkit.remote.address import is_remote
from bopkit.storage.documents import Document, dumps
from bopkit.storage.files import StrPath
from bopkit.store import opening
from bopkit.store.base import Store, StoredSplit
from bopkit.viewer.findings import Validation
from bopkit.viewer.frames import ShownFrame, relative

if TYPE_CHECKING:
    from bopkit.viewer.results import RankedEstimates

_LONGEST_PX = 4096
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
        self._results = results
        self._source = source if is_remote(source) else Path(source).resolve()
        self.store = opening.open(self._source)
        self.validation = Validation(self._source, self.store.root)
        self._shot = lru_cache(2)(self._read_shot)
        self._lock = Lock()  # the renderer's tables are not for sharing, and one frame at a time bounds the memory
        page = (files("bopkit.viewer") / "page").iterdir()
        self._page = {f"/{file.name}": file for file in page if Path(file.name).suffix in _TYPES}
        try:
            super().__init__(("127.0.0.1", port), _Handler)
        except OSError as error:
            raise BopkitError(f"cannot listen on port {port}: {error.strerror}", "Choose another --port.") from None

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.server_address[1]}/"

    def server_close(self) -> None:
        self.validation.stop()
        super().server_close()

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exc_info()[1], ConnectionError):  # a page drops the pictures that it has stepped past
            super().handle_error(request, client_address)

    def answer(self, route: str, query: Mapping[str, str]) -> tuple[str, bytes]:
        """Return the media type and the content."""
        if file := self._page.get("/index.html" if route == "/" else route):
            return f"{_TYPES[Path(file.name).suffix]}; charset=utf-8", file.read_bytes()
        if route == "/api/findings":
            return _JSON, _json(self.validation.status)
        with self._lock:
            if route != "/picture":
                return _JSON, _json(self._document(route, query))
            layers, size = query.get("layers", "").split(","), min(_number(query, "size"), _LONGEST_PX)
            return "image/jpeg", self._shot(_place(query)).jpeg(layers, size, _object(query))

    def _read_shot(self, place: FrameId) -> ShownFrame:
        shot = ShownFrame.read(self.store, place)
        if self._results:
            self._results.add_to(shot, place)
        return shot

    def _document(self, route: str, query: Mapping[str, str]) -> Any:
        if route == "/api/dataset":  # so that reloading the page shows files that were mended
            self.store = opening.open(self._source)
            self._shot.cache_clear()
        store, split = self.store, query.get("split", "")
        match route:
            case "/api/dataset":
                ramps = {"depth": overlay.DEPTH_RAMP, "residual": overlay.RESIDUAL_RAMP}
                layers = [*overlay.LAYERS, "estimates"] if self._results else overlay.LAYERS
                legends = {"layers": layers, "ramps": ramps, "residual_range_mm": overlay.RESIDUAL_RANGE_MM}
                return {**_describe_dataset(store), "kind": store.kind, "splits": list(store.splits), **legends}
            case "/api/results":
                return self._results and self._results.describe()
            case "/api/split":
                return _describe_split(store.split(split))
            case "/api/images":
                return store.split(split).image_ids(_number(query, "scene"), query.get("camera", ""), _object(query))
            case "/api/frame":
                return self._shot(_place(query)).describe()
        raise BopkitError("there is no such page")


def _json(value: Any) -> bytes:
    try:
        return dumps(value)
    except TypeError:  # a file name that is not UTF-8, or an id past 64 bits
        return json.dumps(value).encode()


def _number(query: Mapping[str, str], name: str) -> int:
    if not is_number(text := query.get(name, "")):
        raise BopkitError(f"the {name} is not a whole number")
    return int(text)


def _object(query: Mapping[str, str]) -> int | None:
    return _number(query, "object") if "object" in query else None


def _place(query: Mapping[str, str]) -> FrameId:
    return FrameId(query.get("split", ""), _number(query, "scene"), query.get("camera", ""), _number(query, "image"))


class _Handler(BaseHTTPRequestHandler):
    server: Viewer

    def do_GET(self) -> None:
        if not self._is_local():
            return self._refuse(HTTPStatus.FORBIDDEN, f"Open {self.server.url}")
        route, _, query = self.path.partition("?")
        try:
            answer = self.server.answer(route, dict(parse_qsl(query)))
        except (BopkitError, OSError) as error:
            return self._refuse(HTTPStatus.NOT_FOUND, str(error))
        except Exception as error:  # data can be broken in more ways than the readers have words for
            return self._refuse(HTTPStatus.INTERNAL_SERVER_ERROR, f"cannot show this: {error!r}")
        return self._send(HTTPStatus.OK, *answer)

    def do_POST(self) -> None:
        is_own = self._is_local() and self.headers["Origin"] == f"http://{self.headers['Host']}"
        if not is_own or self.path != "/api/findings":
            return self._refuse(HTTPStatus.FORBIDDEN, f"Open {self.server.url}")
        self.server.validation.start()
        return self.do_GET()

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


def _describe_dataset(store: Store) -> Document:
    """Broken descriptions cost only the names that they would give."""
    problems: list[str] = []
    name, names = store.default_name, {}
    with noting(problems):
        name, names = store.info.name, store.object_names
    return {
        "name": name,
        "objects": [{"id": obj_id, "name": names.get(obj_id)} for obj_id in sorted({*names, *store.model_files})],
        "problems": [relative(problem, store.root) for problem in problems],
    }


def _describe_split(split: StoredSplit) -> Document:
    problems: list[str] = []
    entries, is_private, scenes = {}, False, []
    with noting(problems):
        entries = split.scenes
        is_private = split.is_private
    for scene_id, cameras in split.scene_cameras().items():
        entry = entries.get(scene_id)
        known = {"samples": entry and entry.samples, "sequence": entry and entry.sequence}
        scenes.append({"id": scene_id, "cameras": cameras, "conditions": entry.conditions if entry else {}, **known})
    shown = [relative(problem, split.store.root) for problem in problems]
    return {"scenes": scenes, "private": is_private, "problems": shown}
