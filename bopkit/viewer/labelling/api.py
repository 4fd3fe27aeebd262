"""What the labelling page can ask for and do. A request names a sequence and a place in it, and never a file."""

import hashlib
import os
from functools import cache, lru_cache, partial
from threading import Lock
from uuid import uuid4

import cv2
import msgspec
import numpy as np

from bopkit.checks.findings import command_line
from bopkit.converters.capture.instances.records import UNFIT
from bopkit.errors import BopkitError, noting, require_known
from bopkit.geometry.overlay import draw_overlay, object_colour
from bopkit.geometry.poses import rigid
from bopkit.labelling.session import LabelSession
from bopkit.labelling.state import InstanceState, SequenceState
from bopkit.registration.point_pairs import pose_from_pairs
from bopkit.registration.rgbd import RgbdImage
from bopkit.storage.documents import Document
from bopkit.viewer.frames import as_jpeg, relative
from bopkit.viewer.labelling.carrier import Carrier
from bopkit.viewer.labelling.edits import PostedEdit, frame_name
from bopkit.viewer.loopback import Reply
from bopkit.viewer.portraits import Portrait
from bopkit.viewer.queries import Query, array, whole

_LETTERS = {"good": "g", "unmeasured": "u", "unseen": "h", "doubtful": "d", "lost": "l"}  # as in the page's strip.js
_DROPPED, _WAITING = "x", "w"
_MOST_PAIRS = 50


class LabelApi:
    """Answers any number of threads. The page polls `status`, and asks anew for the rest when its version changes."""

    def __init__(self, session: LabelSession) -> None:
        self._session, self._root = session, session.root.resolve()
        self._id, self._run = hashlib.sha256(os.fsencode(self._root)).hexdigest()[:16], uuid4().hex[:8]
        self._edits, self._editing = 0, Lock()
        self._label_files = [session.take(name).file.path for name in session.sequences]
        self._image = lru_cache(4)(session.image)
        self._portrait = cache(lambda obj_id: Portrait(session.objects[obj_id].mesh))
        self.carrier = Carrier(session)

    def status(self) -> Document:
        work = self.carrier.work  # first, so that no work ends unnoticed between the two
        saved = tuple(path.stat().st_mtime_ns for path in self._label_files if path.exists())  # also by another `label`
        return {"version": f"{self._run}.{self._edits}.{self.carrier.runs}.{hash(saved)}", "work": work}

    def change(self, body: bytes) -> Document:
        """Make and save a change. Return the status after it, and the id of the instance that it was about."""
        posted = msgspec.json.decode(body, type=PostedEdit)
        if posted.capture != self._id:
            raise BopkitError("bopkit now shows another capture", "Reload the page.")
        sequence = self._sequence({"sequence": posted.edit.sequence})
        with self._editing:
            instance = posted.edit.apply(self._session)
            self._edits += 1
        self.carrier.ask(sequence)
        return {"status": self.status(), **({} if instance is None else {"instance": instance})}

    def capture(self) -> Document:
        session = self._session
        return {
            "id": self._id,
            "name": self._root.name,
            "objects": [
                {
                    "id": obj_id,
                    "name": model.name,
                    "colour": object_colour(obj_id),
                    "is_transparent": model.is_transparent,
                }
                for obj_id, model in session.objects.items()
            ],
            "sequences": [{"name": name, "is_labelled": self._is_labelled(name)} for name in session.sequences],
            "command": command_line(["bopkit", "convert", str(self._root), f"{self._root}-dataset"]),
        }

    def sequence(self, query: Query) -> Document:
        """Describe a sequence, with a letter for each frame, and see to it that what is pending there gets done."""
        name = self._sequence(query)
        problems = [problem] if (problem := self.carrier.problems.get(name)) else []
        state = SequenceState(self._session.frames(name), False, None, [], frozenset(), frozenset(), False, False, [])
        with noting(problems):  # a broken file leaves the other sequences open
            state = self._session.state(name)
        if state.is_pending and not problems:
            self.carrier.ask(name)
        return {
            "frames": state.frames,
            "has_depth": state.has_depth,
            "dropped": "".join(_DROPPED if frame in state.dropped else "." for frame in state.frames),
            "kept": len(state.kept),
            "needy": len(set(state.frames) - state.kept - state.dropped),
            "is_pending": state.is_pending and not problems,
            "instances": [_describe(instance, state) for instance in state.instances],
            "problems": list(map(self.worded, [*problems, *state.warnings])),
        }

    def frame(self, query: Query) -> Document:
        labels: dict[str, Document] = {}
        problems: list[str] = []
        with noting(problems):
            sequence, frame = self._place(query)
            camera = self._image(sequence, frame).camera
            for instance in self._session.state(sequence).instances:
                if (label := instance.frames[frame]).cam_T_model is not None:
                    drawn = self._portrait(instance.obj_id).in_frame(label.cam_T_model, camera)
                    distance_mm = float(np.linalg.norm(label.cam_T_model[:3, 3]))
                    labels[str(instance.id)] = {**drawn, "residual_mm": label.residual_mm, "distance_mm": distance_mm}
        return {"labels": labels, "problems": list(map(self.worded, problems))}

    def instance_at(self, query: Query) -> str | None:
        """Find the nearest instance whose outline is around a pixel. A hole in an object counts as the object."""
        pixel, labels = array(query, "pixel", 2).tolist(), self.frame(query)["labels"]
        hit = [
            key
            for key, label in labels.items()
            if any(cv2.pointPolygonTest(loop.astype(np.float32), pixel, False) >= 0 for loop in label["outline"])
        ]
        return min(hit, key=lambda key: labels[key]["distance_mm"], default=None)

    def proposals(self, query: Query) -> Document:
        """Propose poses for a click, or for pairs of points on the mesh and pixels."""
        camera = self._image_of(query).camera
        in_frame = partial(self.portrait(query).in_frame, camera=camera)
        if "click" not in query:
            points_mm, pixels = array(query, "points", -1, 3), array(query, "pixels", -1, 2)
            if len(points_mm) > _MOST_PAIRS:
                raise BopkitError(f"a pose takes at most {_MOST_PAIRS} pairs")
            paired = pose_from_pairs(points_mm, pixels, camera)
            proposal = {**in_frame(paired.cam_T_model), "error_px": paired.error_px}
            return {"proposals": [proposal], "outliers": paired.outliers}
        x, y = array(query, "click", 2).tolist()
        proposals = [
            {**in_frame(each.cam_T_model), "residual_mm": each.fit.residual_mm, "is_good": each.fit.verdict == "good"}
            for each in self._session.propose(*self._place(query), whole(query, "object"), (x, y))
        ]
        return {"proposals": proposals}

    def picture(self, query: Query) -> Reply:
        image = self._image_of(query)
        pixels = np.zeros((*image.camera.shape, 3), np.uint8) if image.rgb is None else image.rgb
        if "depth" in query:
            pixels = draw_overlay(pixels, None, [], ["depth"], depth_mm=image.depth_mm)
        return Reply("image/jpeg", as_jpeg(pixels, 95))

    def surface(self, query: Query) -> Reply:
        rows = array(query, "pose", 3, 4)
        return self.portrait(query).surface(rigid(rows[:, :3], rows[:, 3]), self._image_of(query).camera)

    def portrait(self, query: Query) -> Portrait:
        require_known("object", [obj_id := whole(query, "object")], self._session.objects)
        return self._portrait(obj_id)

    def worded(self, message: str) -> str:
        return relative(message, self._session.root)

    def _is_labelled(self, sequence: str) -> bool:
        with noting([]):  # the sequence's own page names the fault
            return self._session.is_labelled(sequence)
        return False

    def _sequence(self, query: Query) -> str:
        require_known("sequence", [name := query.get("sequence", "")], self._session.sequences)
        return name

    def _place(self, query: Query) -> tuple[str, str]:
        sequence = self._sequence(query)
        return sequence, frame_name(self._session, sequence, whole(query, "frame"))

    def _image_of(self, query: Query) -> RgbdImage:
        return self._image(*self._place(query))


def _describe(instance: InstanceState, state: SequenceState) -> Document:
    def letter(frame: str) -> str:
        if frame in state.dropped:
            return _DROPPED
        verdict = instance.frames[frame].verdict
        return _WAITING if instance.is_pending and verdict in UNFIT else _LETTERS[verdict]

    return {
        "id": instance.id,
        "object": instance.obj_id,
        "moves": instance.is_moving,
        "is_pending": instance.is_pending,
        "keys": [index for index, frame in enumerate(state.frames) if frame in instance.key_frames],
        "fits": "".join(map(letter, state.frames)),
    }
