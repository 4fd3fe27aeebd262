"""`bopkit.label`: labelling a capture without a browser, from a list of clicks."""

import math
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from bopkit.codecs.text import name_in_cell, read_table
from bopkit.converters.capture.instances.records import InstanceRecord
from bopkit.errors import BopkitError, DataError
from bopkit.labelling.identity import is_hit
from bopkit.labelling.review import better_object, second_look
from bopkit.labelling.session import LabelSession, Pixel
from bopkit.labelling.state import SequenceState
from bopkit.registration.search import Proposal
from bopkit.storage.executor import Progress
from bopkit.storage.files import StrPath

ClickRow = Sequence[Any] | Mapping[str, Any]
_COLUMNS = ("sequence", "frame", "object", "x", "y")
_SAME_CLICK_PX = 0.5


@dataclass(frozen=True, slots=True)
class ClickResult:
    """What became of one click.

    Attributes:
        line: Its line in the file, or its place among the rows, from 1.
        outcome: "added" for a new instance, "key_frame" for one more pose of an instance, "unchanged" if the click
            says nothing new, and "refused" if no pose fits it.
        instance: The id in the sequence's instances.json, unless the click was refused.
        problem: Why it was refused.
    """

    line: int
    outcome: Literal["added", "key_frame", "unchanged", "refused"]
    instance: int | None = None
    problem: str = ""


@dataclass(frozen=True, slots=True)
class LabelledSequence:
    """How far one sequence is labelled.

    Attributes:
        frames: The number of its frames.
        resting: The objects' names, one for each instance that rests.
        moving: The same for those that move.
        left_out: The frames that `convert` will not write: lost, doubtful or dropped.
        camera_path: Where the camera's path came from, in words, if there is one.
    """

    frames: int
    resting: list[str]
    moving: list[str]
    left_out: list[str]
    camera_path: str | None


@dataclass(frozen=True, slots=True)
class Labelling:
    """What `label` did: a result for each click in their order, and the state of each sequence by its name."""

    clicks: list[ClickResult]
    sequences: dict[str, LabelledSequence]
    warnings: list[str]

    @property
    def ok(self) -> bool:
        """Whether a pose was found for every click."""
        return all(click.outcome != "refused" for click in self.clicks)


class _Click(NamedTuple):
    line: int
    sequence: str
    stem: str
    obj_id: int
    pixel: Pixel  # in the undistorted image


def label(raw: StrPath, *, clicks: StrPath | Iterable[ClickRow] = (), progress: Progress | None = None) -> Labelling:
    """Place an object at each click, carry it through its sequence, and save that in the capture for `convert`.

    `clicks` is a CSV file with the columns sequence, frame, object, x and y, or such rows as tuples or dicts. x and y
    are pixels of the colour image, from its top left corner. Repeating a call changes nothing. Labels that are there
    already are brought up to date with the capture, which is all that happens without clicks.
    """
    session = LabelSession(raw, progress)
    warnings = list(session.warnings)
    if isinstance(clicks, str | os.PathLike):
        path = Path(clicks)
        rows = list(_file_rows(path, warnings))
    else:
        path, rows = None, list(enumerate(clicks, 1))
    checked = [_checked(session, line, row, path) for line, row in rows]
    for click in checked:
        _forget_unfinished(session, click)
    applied = [_apply(session, click, progress) for click in checked]
    results = [result for result, _ in applied]
    for click, (result, proposals) in zip(checked, applied, strict=True):
        if result.outcome == "added" and not _stands(session, click, result, proposals, progress):
            problem = _misfit(session, click, "fits this frame, but not the others")
            results = [
                ClickResult(other.line, "refused", problem=problem)
                if (other.sequence, made.instance) == (click.sequence, result.instance)
                else made
                for other, made in zip(checked, results, strict=True)
            ]
    sequences = {}
    for name in session.sequences:
        if session.take(name).file.path.exists():
            session.carry(name, progress)
        state = session.state(name)
        sequences[name] = _summary(session, state)
        warnings += state.warnings
    return Labelling(results, sequences, warnings)


def _file_rows(path: Path, warnings: list[str]) -> Iterator[tuple[int, ClickRow]]:
    if not path.is_file():
        raise BopkitError("there is no such file of clicks", "Check the path.", path)
    table = read_table(path, _COLUMNS)
    warnings += table.unused_columns(_COLUMNS)
    names = (table.columns[name] for name in _COLUMNS[:3])
    for line, *cells, (x, y) in zip(table.lines, *names, table.numbers(_COLUMNS[3:]).tolist(), strict=True):
        yield line, (*cells, x, y)


def _checked(session: LabelSession, line: int, row: ClickRow, path: Path | None) -> _Click:
    place = f"{'line' if path else 'click'} {line}"
    try:
        sequence, frame, name, x, y = map(row.__getitem__, _COLUMNS) if isinstance(row, Mapping) else row
        x, y = float(x), float(y)
    except (KeyError, TypeError, ValueError):
        raise DataError(f"{row!r} is not a click", f"Give its {', '.join(_COLUMNS)}.", path, place) from None
    try:
        take = session.take(name_in_cell(str(sequence)))
        stem, objects = take.stem(frame), take.objects.index
    except BopkitError as error:
        raise DataError(error.cause, error.hint, path, place) from None
    if (obj_id := objects.find(str(name))) is None and (obj_id := objects.find(str(name).removesuffix(".0"))) is None:
        raise objects.unknown(name, path, place)
    lens = take.footage.lens_of(take.footage.frames[take.rows[stem]])
    camera = lens.camera
    if not (-0.5 < x < camera.width - 0.5 and -0.5 < y < camera.height - 0.5):
        cause = f"({x:g}, {y:g}) is outside the image of {camera.width}x{camera.height}"
        raise DataError(
            cause, "Give the column as x and the row as y, in pixels from the top left corner.", path, place
        )
    x, y = camera.project(np.append(lens.rays(np.array([x]), np.array([y]))[0, 0], 1)).tolist()
    return _Click(line, take.sequence.name, stem, obj_id, (x, y))


def _is_from(record: InstanceRecord, session: LabelSession, click: _Click) -> bool:
    return record.object == session.objects[click.obj_id].name and any(
        old.frame == click.stem and math.dist((old.x, old.y), click.pixel) < _SAME_CLICK_PX for old in record.clicks
    )


def _forget_unfinished(session: LabelSession, click: _Click) -> None:
    """Delete what a killed run made of this click alone, since that has had no second look."""
    for record in session.take(click.sequence).file.read().instances:
        keys = list(record.key_frames.values())
        is_bare = not (record.frames or record.world_T_model or record.motion) and len(keys) == len(record.clicks) == 1
        if is_bare and not keys[0].is_exact and _is_from(record, session, click):
            session.delete(click.sequence, record.id)


def _apply(session: LabelSession, click: _Click, progress: Progress | None) -> tuple[ClickResult, list[Proposal]]:
    if known := _on_known_instance(session, click, progress):
        return known, []
    line, sequence, stem, obj_id, pixel = click
    try:
        proposals = session.propose(sequence, stem, obj_id, pixel)
    except BopkitError as error:
        return ClickResult(line, "refused", problem=str(error)), []
    if not proposals or proposals[0].fit.verdict != "good":
        return ClickResult(line, "refused", problem=_misfit(session, click, "does not fit the depth there")), []
    if other := better_object(session, sequence, stem, obj_id, pixel, proposals[0]):
        problem = f"{other} fits there much better than {session.objects[obj_id].name}. Check the name and the pixel."
        return ClickResult(line, "refused", problem=problem), []
    copies = session.copies(sequence, obj_id)
    instance = session.accept(sequence, stem, obj_id, proposals[0].cam_T_model, pixel)
    is_new = len(session.copies(sequence, obj_id)) > len(copies)
    return ClickResult(line, "added" if is_new else "key_frame", instance), proposals


def _misfit(session: LabelSession, click: _Click, how: str) -> str:
    name, length_mm = session.objects[click.obj_id].name, session.objects[click.obj_id].mesh.length_mm
    return (
        f"{name} {how}. Click near the middle of it, in a frame that shows most of it. "
        f"Its mesh is {length_mm:,.1f} mm long; if the object is not, correct the mesh's unit in capture.toml."
    )


def _stands(
    session: LabelSession, click: _Click, added: ClickResult, proposals: list[Proposal], progress: Progress | None
) -> bool:
    """Carry a new instance, and turn or delete it if the other frames say so."""
    session.carry(click.sequence, progress)
    for copy in session.copies(click.sequence, click.obj_id):
        if copy.id == added.instance and copy.frames[click.stem].cam_T_model is not None:
            look = second_look(session.take(click.sequence), copy, click.stem, proposals)
            if look.is_contradicted:
                session.delete(click.sequence, copy.id)
                return False
            if look.model_T_better is not None:
                session.turn(click.sequence, copy.id, click.stem, look.model_T_better)
    return True


def _on_known_instance(session: LabelSession, click: _Click, progress: Progress | None) -> ClickResult | None:
    line, sequence, stem, obj_id, pixel = click
    take, name = session.take(sequence), session.objects[obj_id].name
    # Whether this is another copy depends on where the others are in this frame.
    waiting = [copy for copy in session.copies(sequence, obj_id) if copy.is_pending]
    if any(copy.is_supplied or copy.frames[stem].verdict != "unmeasured" for copy in waiting):
        session.carry(sequence, progress)
    for record in take.file.read().instances:
        if _is_from(record, session, click) and not take.present().changed_input(record):
            return ClickResult(line, "unchanged", record.id)
    copies, image = session.copies(sequence, obj_id), take.image(stem)
    for copy in copies:
        pose, verdict, _ = copy.frames[stem]
        if (
            pose is not None
            and verdict in ("good", "unmeasured")
            and is_hit(take.objects.prepared(name), image, pose, pixel)
        ):
            if copy.is_supplied:
                return ClickResult(line, "unchanged", copy.id)
            return ClickResult(line, "key_frame", session.accept(sequence, stem, obj_id, pose, pixel, copy.id))
    return None


def _summary(session: LabelSession, state: SequenceState) -> LabelledSequence:
    resting, moving = (
        [session.objects[instance.obj_id].name for instance in state.instances if instance.is_moving == is_moving]
        for is_moving in (False, True)
    )
    left_out = [stem for stem in state.frames if stem not in state.kept]
    return LabelledSequence(len(state.frames), resting, moving, left_out, state.camera_path)
