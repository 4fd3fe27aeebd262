"""The server of `bopkit label`."""

from bopkit.errors import BopkitError
from bopkit.labelling.session import LabelSession
from bopkit.storage.documents import Document
from bopkit.viewer.labelling.api import LabelApi
from bopkit.viewer.loopback import LoopbackServer, Reply
from bopkit.viewer.queries import Query


class LabelServer(LoopbackServer):
    def __init__(self, session: LabelSession, port: int = 0) -> None:
        self.api = LabelApi(session)
        super().__init__(port, "label/index.html")

    def server_close(self) -> None:
        self.api.carrier.close()
        super().server_close()

    def answer(self, route: str, query: Query) -> Reply:
        api = self.api
        match route.split("/")[1:]:
            case ["api", "status"]:
                return Reply.json(api.status())
            case ["api", "capture"]:
                return Reply.json(api.capture())
            case ["api", "sequence"]:
                return Reply.json(api.sequence(query))
            case ["api", "frame"]:
                return Reply.json(api.frame(query))
            case ["api", "instance-at"]:
                return Reply.json(api.instance_at(query))
            case ["api", "proposals"]:
                return Reply.json(api.proposals(query))
            case ["picture"]:
                return api.picture(query)
            case ["surface"]:
                return api.surface(query)
            case ["mesh", name]:
                return api.portrait(query).answer(name, query)
        raise BopkitError("there is no such page")

    def act(self, name: str, query: Query, body: bytes) -> Document:
        if name != "change":
            raise BopkitError("there is no such action")
        return self.api.change(body)

    def worded(self, message: str) -> str:
        return self.api.worded(message)
