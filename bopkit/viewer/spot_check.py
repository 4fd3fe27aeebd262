"""The server of `bopkit spot-check`. It sends no pose, box or mask, so the page cannot give a label away."""

from dataclasses import asdict
from functools import cache, lru_cache

import msgspec

from bopkit.checks.spot.record import Point
from bopkit.checks.spot.session import SpotCheck, SpotQuestion
from bopkit.codecs.meshes.ply import read_whole_ply
from bopkit.errors import BopkitError
from bopkit.storage.documents import Document
from bopkit.viewer.frames import as_jpeg, relative
from bopkit.viewer.loopback import LoopbackServer, Reply
from bopkit.viewer.portraits import Portrait
from bopkit.viewer.queries import Query, whole


class _PostedAnswers(msgspec.Struct):
    questions: list[SpotQuestion]
    pixel: tuple[float, float] | None = None  # None skips them


class _PostedKeypoints(msgspec.Struct):
    object: int
    keypoints: list[tuple[str, Point]]


class SpotCheckServer(LoopbackServer):
    def __init__(self, check: SpotCheck, port: int = 0) -> None:
        self._check = check
        self._portrait = cache(lambda obj_id: Portrait(read_whole_ply(check.store.objects[obj_id].mesh_path)[0]))
        self._jpeg = lru_cache(4)(lambda frame: as_jpeg(check.picture(frame), 95))
        super().__init__(port, "spot/index.html")

    def answer(self, route: str, query: Query) -> Reply:
        match route.split("/")[1:]:
            case ["api", "check"]:
                return Reply.json(self._state())
            case ["picture"]:
                return Reply("image/jpeg", self._jpeg(whole(query, "frame")))
            case ["mesh", name]:
                return self._portrait(whole(query, "object")).answer(name, query)
        raise BopkitError("there is no such page")

    def act(self, name: str, query: Query, body: bytes) -> Document:
        check = self._check
        match name:
            case "answer":
                posted = msgspec.json.decode(body, type=_PostedAnswers)
                check.answer(dict.fromkeys(posted.questions, posted.pixel), on_page=True)
            case "forget":
                check.forget(msgspec.json.decode(body, type=_PostedAnswers).questions)
            case "keypoints":
                chosen = msgspec.json.decode(body, type=_PostedKeypoints)
                if len(dict(chosen.keypoints)) < len(chosen.keypoints):
                    raise BopkitError("another keypoint has this name", "Give each its own.")
                check.set_keypoints(chosen.object, dict(chosen.keypoints))
            case "report":
                return {"figures": check.report(), "warnings": list(map(self.worded, check.warnings))}
            case _:
                raise BopkitError("there is no such action")
        return {}

    def worded(self, message: str) -> str:
        return relative(message, self._check.store.root)

    def _state(self) -> Document:
        store, answers = self._check.store, self._check.answers
        return {
            "name": store.info.name,
            "scenes": {
                f"{split.name}/{scene_id}": f"{split.name}/{scene_id} ({scene.sequence})"
                for split in store.splits.values()
                for scene_id, scene in split.scenes.items()
                if scene.sequence
            },
            "objects": [
                {
                    "id": obj_id,
                    "name": store.objects[obj_id].name,
                    "is_symmetric": obj_id in store.models_info and len(store.objects[obj_id].symmetries) > 1,
                    "keypoints": list(keypoints.items()),
                }
                for obj_id, keypoints in self._check.keypoints.items()
            ],
            "tasks": [
                {"question": asdict(question), **({"pixel": answers[question]} if question in answers else {})}
                for question in self._check.questions
            ],
        }
