"""A loopback stand-in for the Hugging Face Hub, with a request log and injected faults.

`with HubServer() as hub:` also works outside pytest: put `hub.environment()` into os.environ before
huggingface_hub is imported. It imitates what the clients' source expects, not the real server.
"""

import io
import re
import shutil
import socket
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from tests.support.hub.api import Api
from tests.support.hub.repos import Reply


@dataclass
class Request:
    method: str
    path: str  # as sent, with its query
    headers: object  # names in any case
    origin: str  # "hub", or "files" for the second origin
    bytes_received: int = 0
    bytes_sent: int = 0  # of the body
    status: int | None = None


@dataclass
class Fault:
    """What happens to matching requests. `match` is searched for in "METHOD path", or called with the Request."""

    match: str | Callable[[Request], bool] = ""
    status: int | None = None  # answer this instead
    headers: dict = field(default_factory=dict)
    applied: bool = False  # the request takes effect before `status` or `hang_up`
    hang_up: bool = False  # close the connection with no answer
    drop_after: int | None = None  # bytes of the body
    ignore_range: bool = False
    corrupt_at: int | None = None  # flip the byte at this offset of the file, if it is sent
    stall_s: float = 0
    before: Callable[[], object] | None = None  # called first
    skip: int = 0  # matching requests to let through first
    times: int | None = 1  # None for ever
    hits: int = 0

    def strikes(self, request):
        line = f"{request.method} {request.path}"
        if not (self.match(request) if callable(self.match) else re.search(self.match, line)):
            return False
        self.skip -= 1
        if self.skip >= 0 or self.hits == self.times:
            return False
        self.hits += 1
        return True


class HubServer(Api):
    """Large files are at `files_url`/blobs/SHA256/SIGNATURE/PATH, and served folders at `files_url`/static/N/PATH."""

    def __init__(self):
        self._lock = threading.RLock()
        self._servers = [_Server(self, origin) for origin in ("hub", "files")]
        url, files_url = (f"http://127.0.0.1:{server.server_port}" for server in self._servers)
        super().__init__(url, files_url, Path(tempfile.mkdtemp(prefix="hub-")))
        self.reset()
        for server in self._servers:
            threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.close()

    def close(self):
        for server in self._servers:
            server.shutdown()
            server.server_close()
        shutil.rmtree(self.scratch, ignore_errors=True)

    def environment(self):
        """Keeps the clients here, and away from the user's login and caches."""
        home = self.scratch / "home"
        return {
            "HF_ENDPOINT": self.url,
            "HF_HOME": str(home),
            "HF_HUB_DISABLE_XET": "1",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "HF_UPDATE_DOWNLOAD_COUNTS": "0",
        }

    def reset(self):
        with self._lock:
            super().reset()
            self.requests, self.faults, self.delay_s = [], [], 0.0

    def fault(self, match="", **effects):
        """Add a Fault, by default for one request, and return it. `hub.faults.clear()` ends them all."""
        self.faults.append(fault := Fault(match, **effects))
        return fault


class _Server(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, hub, origin):
        self.hub, self.origin = hub, origin
        super().__init__(("127.0.0.1", 0), _Handler)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def _serve(self):
        hub, size = self.server.hub, int(self.headers.get("Content-Length", 0))
        if len(body := self.rfile.read(size)) < size:
            return self._hang_up()
        request = Request(self.command, self.path, self.headers, self.server.origin, size)
        with hub._lock:
            hub.requests.append(request)
            fault = next((fault for fault in hub.faults if fault.strikes(request)), Fault())
        if fault.before:
            fault.before()
        if pause_s := hub.delay_s + fault.stall_s:
            threading.Event().wait(pause_s)  # tests patch time.sleep
        if fault.applied or not (fault.status or fault.hang_up):
            with hub._lock:
                reply = hub.answer(request, body)
        if fault.hang_up:
            return self._hang_up()
        if fault.status:
            reply = Reply({"error": "an injected fault"}, fault.status)
        return self._send(request, reply, fault)

    do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = _serve

    def _hang_up(self):
        self.close_connection = True
        with suppress(OSError):
            self.connection.shutdown(socket.SHUT_RDWR)

    def _send(self, request, reply, fault):
        with reply.open() as stream:
            status, headers = reply.status, reply.headers | fault.headers
            start, stop = 0, (size := stream.seek(0, io.SEEK_END))
            asked = re.fullmatch(r"bytes=(\d*)-(\d*)", self.headers.get("Range", ""))
            if asked and isinstance(reply.body, Path) and not fault.ignore_range:
                first, last = asked.groups()
                start = int(first) if first else max(0, size - int(last))
                stop = min(size, int(last) + 1) if first and last else size
                status, headers["Content-Range"] = 206, f"bytes {start}-{stop - 1}/{size}"
                if start >= size:
                    status, headers["Content-Range"], start, stop = 416, f"bytes */{size}", 0, 0
            request.status = status
            self.send_response(status)
            for name, value in {"Content-Length": stop - start, **headers}.items():
                self.send_header(name, str(value))
            self.end_headers()
            if self.command == "HEAD":
                return
            end = stop if fault.drop_after is None else min(stop, start + fault.drop_after)
            for position in range(start, end, 1 << 20):
                stream.seek(position)
                piece = stream.read(min(1 << 20, end - position))
                if fault.corrupt_at is not None and 0 <= fault.corrupt_at - position < len(piece):
                    piece = bytearray(piece)
                    piece[fault.corrupt_at - position] ^= 0xFF
                request.bytes_sent += len(piece)
                self.wfile.write(piece)
            if end < stop:
                self._hang_up()
