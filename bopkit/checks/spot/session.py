"""`bopkit.SpotCheck`, which asks for clicks and keeps them. The page of `bopkit spot-check` is one of its users."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bopkit.bop.layout import SPOT_CHECK
from bopkit.bop.values import finite_numbers
from bopkit.checks.spot.keypoints import MarkedObject, read_keypoints
from bopkit.checks.spot.record import KeypointClick, Point, SpotRecord, StoredKeypoint
from bopkit.checks.spot.sample import draw_frames, find_frames, picture_of
from bopkit.checks.spot.upkeep import current_figures, put_figures
from bopkit.errors import BopkitError
from bopkit.storage.files import StrPath
from bopkit.storage.output import locked, require_finished
from bopkit.store.opening import open_dataset

USUAL_FRAMES, MOST_FRAMES = 200, 2000


@dataclass(frozen=True, slots=True)
class SpotQuestion:
    """One keypoint that is to be found in one frame.

    Attributes:
        frame: The frame's place in the sample, from 0. `split`, `scene_id`, `camera` and `im_id` name it.
        copy: Which of the object's visible instances, from 0. Any may be taken first, but each keeps its number.
        keypoint: The keypoint's name.
        point_mm: Its x, y and z in the model's frame.
    """

    frame: int
    split: str
    scene_id: int
    camera: str
    im_id: int
    obj_id: int
    copy: int
    keypoint: str
    point_mm: Point


class SpotCheck:
    """The check of a dataset's labels by eye. Every change is saved at once, in the dataset's spot_check.json.

    Args:
        dataset: A BOP dataset with poses and meshes.
        frames: How many frames of `splits` the sample is to have. It only grows. A new one has 200 by default.
        seed: Decides the frames that are drawn now.
        splits: The splits to draw from, by default all.
        keypoints: A CSV file with the columns object, name, x_mm, y_mm and z_mm, which replaces the keypoints of the
            objects that it names.
    """

    def __init__(
        self,
        dataset: StrPath,
        *,
        frames: int | None = None,
        seed: int = 0,
        splits: str | Iterable[str] = (),
        keypoints: StrPath | None = None,
    ) -> None:
        if frames is not None and not (isinstance(frames, int) and 0 < frames <= MOST_FRAMES):
            raise BopkitError(f"the number of frames is {frames!r}", f"Give a whole number from 1 to {MOST_FRAMES:,}.")
        self.store = store = open_dataset(dataset)
        self._record, self._lock = SpotRecord(), Lock()
        self._marked = cache(lambda obj_id: MarkedObject(store.objects[obj_id]))
        chosen = {split.name: split for split in store.some_splits(splits)}
        declared, self.warnings = read_keypoints(Path(keypoints), store.objects) if keypoints else ({}, [])
        with self._editing() as record:
            found = {place: reader.scene.split for place, _, reader in find_frames(store, record.frames)}
            for place, split in found.items():
                record.frames[place].split = split
            present = [record.frames[place] for place, split in found.items() if split in chosen]
            wanted = frames or len(present) or USUAL_FRAMES
            drawn = draw_frames(list(chosen.values()), max(0, wanted - len(present)), seed, present)
            if not (present or drawn):
                cause = "no frame has a picture and the pose of a visible object with a mesh"
                raise BopkitError(cause, "Choose a split with ground truth, or add the models.", store.location)
            self._places = sorted([*found, *range(len(record.frames), len(record.frames) + len(drawn))])
            record.frames += drawn
            record.keypoints |= declared
            shown = {obj_id for place in self._places for obj_id in record.frames[place].obj_ids}
            self._obj_ids = sorted(shown & store.model_files.keys())
            for obj_id in self._obj_ids:
                self._settle_keypoints(record, obj_id)

    def _settle_keypoints(self, record: SpotRecord, obj_id: int) -> None:
        marked, known = self._marked(obj_id), record.keypoints.get(obj_id)
        kept = marked.on_surface(known or ())
        if known and kept != known:
            self.warnings.append(f"the mesh of {marked.stored.name} has changed, so choose its keypoints again")
        record.keypoints[obj_id] = kept if kept or known == [] else marked.defaults()

    @property
    def keypoints(self) -> dict[int, dict[str, Point]]:
        """The keypoints of each object in the sample, by name, in millimetres in the model's frame."""
        return {
            obj_id: {each.name: self._point_mm(obj_id, each) for each in self._record.keypoints[obj_id]}
            for obj_id in self._obj_ids
        }

    def set_keypoints(self, obj: int | str, points_mm: Mapping[str, ArrayLike]) -> None:
        """Replace the keypoints of an object, by id or name. Clicks stay with their points, under any name."""
        obj_id = self.store.objects[obj].obj_id
        keypoints = self._marked(obj_id).checked(points_mm)
        with self._editing() as record:
            record.keypoints[obj_id] = keypoints

    @property
    def questions(self) -> list[SpotQuestion]:
        """All that the sample asks for, answered or not, in the order of the work."""
        keypoints, frames = self.keypoints, self._record.frames
        return [
            SpotQuestion(place, frame.split, frame.scene_id, frame.camera, frame.im_id, obj_id, copy, *keypoint)
            for place, frame in ((place, frames[place]) for place in self._places)
            for obj_id, copies in Counter(frame.obj_ids).items()
            for copy in range(copies)
            for keypoint in keypoints.get(obj_id, {}).items()
        ]

    @property
    def answers(self) -> dict[SpotQuestion, tuple[float, float] | None]:
        """The pixel of each question that has been answered, or None if it was skipped."""
        frames, sources = self._record.frames, self._sources()
        pixels = {(place, click.subject): click.pixel for place in self._places for click in frames[place].clicks}
        keys = (
            (each, (each.frame, (each.obj_id, each.copy, sources[each.obj_id, each.point_mm])))
            for each in self.questions
        )
        return {question: pixels[key] for question, key in keys if key in pixels}

    def picture(self, frame: int) -> NDArray[np.uint8]:
        """Return the (H, W, 3) picture of a question's `frame`, with nothing drawn on it."""
        frames = [self._record.frames[frame]] if frame in self._places else []
        for _, view, _ in find_frames(self.store, frames):
            return picture_of(view)
        raise BopkitError("this frame is not in the sample, or its picture has changed", "Start the check again.")

    def answer(self, pixels: Mapping[SpotQuestion, ArrayLike | None], *, on_page: bool = False) -> None:
        """Save the x and y at which each keypoint is seen, or None where it cannot be made out.

        The centre of the top left pixel is (0, 0). `on_page` says that they were clicked with the labels hidden.
        """
        self._replace(pixels, pixels, on_page)

    def forget(self, questions: Iterable[SpotQuestion]) -> None:
        """Take back the answers to these questions."""
        self._replace(questions, {}, False)

    def report(self) -> dict[str, Any] | None:
        """Measure the clicks against the poses as they are now, and write the figures into label_accuracy.json.

        Returns that file's part `spot_check`, or None while no click counts. `warnings` names those that do not.
        """
        with self._lock, locked(self.store.root):
            figures, warnings = current_figures(self.store.root)
            if figures or self._record.has_clicks:
                put_figures(self.store.root, figures)
        self.warnings += [line for line in warnings if line not in self.warnings]
        return dict(figures) if figures else None

    def _replace(
        self, questions: Iterable[SpotQuestion], pixels: Mapping[SpotQuestion, ArrayLike | None], on_page: bool
    ) -> None:
        with self._editing() as record:
            asked, sources = set(self.questions), self._sources()
            for question in questions:
                if question not in asked:
                    raise BopkitError("this is not one of the check's questions", "Its keypoint may have been changed.")
                frame = record.frames[question.frame]
                subject = question.obj_id, question.copy, sources[question.obj_id, question.point_mm]
                frame.clicks = [click for click in frame.clicks if click.subject != subject]
                if question in pixels:
                    frame.clicks.append(KeypointClick(*subject, _inside(pixels[question], frame.look.shape), on_page))

    def _point_mm(self, obj_id: int, keypoint: StoredKeypoint) -> Point:
        x, y, z = self._marked(obj_id).point_mm(keypoint.source_mm).tolist()
        return x, y, z

    def _sources(self) -> dict[tuple[int, Point], Point]:
        known = ((obj_id, each) for obj_id in self._obj_ids for each in self._record.keypoints[obj_id])
        return {(obj_id, self._point_mm(obj_id, each)): each.source_mm for obj_id, each in known}

    @contextmanager
    def _editing(self) -> Iterator[SpotRecord]:
        """Change what the file holds at this moment, so that two people at once lose no click."""
        root = self.store.root
        with self._lock, locked(root):
            require_finished(root)
            if len((record := SpotRecord.read(root)).frames) < len(self._record.frames):
                raise BopkitError("this file was removed or replaced", "Start the check again.", root / SPOT_CHECK)
            self._record = SpotRecord.read(root)  # which a refused change leaves as it is
            yield record
            if record != self._record:
                if record.has_clicks or self._record.has_clicks:
                    put_figures(root, None)
                record.write(root)
                self._record = record


def _inside(pixel: ArrayLike | None, shape: tuple[int, int]) -> tuple[float, float] | None:
    if pixel is None:
        return None
    given = finite_numbers("a pixel", pixel, (2,), hint="Give its x and y.")
    (x, y), (height, width) = given.round(2).tolist(), shape
    if not (-0.5 <= x <= width - 0.5 and -0.5 <= y <= height - 0.5):
        raise BopkitError(f"({x:g}, {y:g}) is outside the picture of {width} x {height}", "Give None to skip a point.")
    return x, y
