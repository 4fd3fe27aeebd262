"""The changes that the page can send. A frame is given by its place in the sequence.

`apply` returns the id that the changed instance has afterwards, if there is one.
"""

from typing import Annotated

import numpy as np
from msgspec import Meta, Struct

from bopkit.errors import BopkitError
from bopkit.geometry.poses import rigid, rotation_from_rotvec_deg
from bopkit.labelling.session import LabelSession

_Index = Annotated[int, Meta(ge=0)]
_Number = Annotated[float, Meta(ge=-1e9, le=1e9)]
_Vector = tuple[_Number, _Number, _Number]


def frame_name(session: LabelSession, sequence: str, index: int) -> str:
    frames = session.frames(sequence)
    if index >= len(frames):
        raise BopkitError(f"the sequence has no frame in place {index + 1:,}", "Reload the page.")
    return frames[index]


class _SequenceEdit(Struct, tag=str.lower, forbid_unknown_fields=True):
    sequence: str


class Undo(_SequenceEdit):
    def apply(self, session: LabelSession) -> None:
        if not session.undo(self.sequence):
            raise BopkitError("there is nothing to undo in this sequence")


class Drop(_SequenceEdit):
    first: _Index
    last: _Index
    dropped: bool

    def apply(self, session: LabelSession) -> None:
        first, last = (frame_name(session, self.sequence, index) for index in (self.first, self.last))
        (session.drop if self.dropped else session.restore)(self.sequence, first, last)


class Accept(_SequenceEdit):
    frame: _Index
    object: _Index
    pose: Annotated[list[_Number], Meta(min_length=12, max_length=12)]  # the upper rows of cam_T_model
    click: tuple[_Number, _Number] | None = None
    instance: int | None = None

    def apply(self, session: LabelSession) -> int:
        rows = np.reshape(self.pose, (3, 4))
        frame, pose = frame_name(session, self.sequence, self.frame), rigid(rows[:, :3], rows[:, 3])
        return session.accept(self.sequence, frame, self.object, pose, self.click, self.instance)


class _InstanceEdit(_SequenceEdit):
    instance: int
    frame: _Index

    def _where(self, session: LabelSession) -> tuple[str, int, str]:
        return self.sequence, self.instance, frame_name(session, self.sequence, self.frame)


class Flip(_InstanceEdit):
    def apply(self, session: LabelSession) -> int:
        return session.flip(*self._where(session))


class Snap(_InstanceEdit):
    def apply(self, session: LabelSession) -> int:
        return session.snap(*self._where(session))


class Remove(_InstanceEdit):
    def apply(self, session: LabelSession) -> None:
        session.delete(self.sequence, self.instance)


class Moves(_InstanceEdit):
    moves: bool

    def apply(self, session: LabelSession) -> int:
        return session.set_motion(self.sequence, self.instance, "moving" if self.moves else "resting")


class Nudge(_InstanceEdit):
    """A shift, and a turn about the model's origin, along the camera's axes."""

    shift_mm: _Vector = (0, 0, 0)
    turn_deg: _Vector = (0, 0, 0)

    def apply(self, session: LabelSession) -> int:
        sequence, instance, frame = self._where(session)
        known = {each.id: each.frames.get(frame) for each in session.state(sequence).instances}.get(instance)
        if known is None or (pose := known.cam_T_model) is None:
            raise BopkitError("it has no pose in this frame", "Press c, and click on it.")
        rotation = rotation_from_rotvec_deg(np.array(self.turn_deg)) @ pose[:3, :3]
        return session.set_pose(sequence, instance, frame, rigid(rotation, pose[:3, 3] + self.shift_mm))


class PostedEdit(Struct, forbid_unknown_fields=True):
    capture: str  # as the page knows it, since a page can outlive its server and meet another one
    edit: Undo | Drop | Accept | Flip | Snap | Remove | Moves | Nudge
