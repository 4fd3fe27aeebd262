"""The server of `bopkit view`, which never changes the dataset."""

from typing import TYPE_CHECKING

from bopkit.errors import BopkitError
from bopkit.storage.documents import Document
from bopkit.storage.files import StrPath
from bopkit.store.base import Store
from bopkit.viewer.api import ViewerApi
from bopkit.viewer.frames import relative
from bopkit.viewer.loopback import LoopbackServer, Reply
from bopkit.viewer.marks import DROP_FILE
from bopkit.viewer.queries import Query

if TYPE_CHECKING:
    from bopkit.viewer.results import RankedEstimates


class Viewer(LoopbackServer):
    def __init__(self, source: StrPath, port: int = 0, results: "RankedEstimates | None" = None) -> None:
        self.api = ViewerApi(source, results)
        super().__init__(port, "index.html")

    @property
    def store(self) -> Store:
        return self.api.snapshot.store

    def server_close(self) -> None:
        self.api.close()
        super().server_close()

    def answer(self, route: str, query: Query) -> Reply:
        if route.startswith("/api/"):
            return Reply.json(self.api.document(route.removeprefix("/api/"), query))
        if route in ("/picture", "/thumbnail"):
            return Reply("image/jpeg", self.api.picture(query) if route == "/picture" else self.api.thumbnail(query))
        if route == f"/{DROP_FILE}":
            return Reply("text/plain; charset=utf-8", self.api.drop_file())
        raise BopkitError("there is no such page")

    def act(self, name: str, query: Query, body: bytes) -> Document:
        return self.api.act(name, query)

    def worded(self, message: str) -> str:
        return relative(message, self.store.root)
