"""The frames and labels that the user wants dropped, and the command that drops them."""

import hashlib
from collections.abc import Iterable
from contextlib import suppress
from itertools import count
from os.path import lexists
from typing import NamedTuple

import msgspec
from platformdirs import user_state_path

from bopkit.bop.layout import FISHEYE_ONLY
from bopkit.bop.places import Place
from bopkit.checks.findings import FrameId, command_line
from bopkit.errors import BopkitError
from bopkit.remote.address import is_remote
from bopkit.storage.documents import Document, read_note, write_note
from bopkit.store.base import Store

MOST_MARKS = 50_000
DROP_FILE = "drop.txt"
_MOST_INLINE = 20
_MOST_NOTE_BYTES = 1 << 26


class Mark(NamedTuple):
    split: str
    scene_id: int
    sensor: str
    im_id: int
    instance: int | None  # None for the whole frame

    @classmethod
    def of(cls, frame: FrameId, instance: int | None) -> "Mark":
        return cls(frame.split, frame.scene_id, frame.sensor, frame.im_id, instance)


class _Marked(NamedTuple):
    """What a mark was put on."""

    obj_id: int | None
    pose_digest: str


class Marks:
    """A dataset's marks. They are kept in the user's own folders, since the viewer never writes to a dataset.

    A label's index may come to mean another label, so a mark holds only while the label is as it was when marked.
    """

    def __init__(self, store: Store) -> None:
        self._path = user_state_path("bopkit") / "marks" / _digest(store.location.encode(errors="replace"))
        kept = read_note(self._path, list[tuple[Mark, _Marked]], _MOST_NOTE_BYTES)
        self._kept: dict[Mark, _Marked] = dict(kept or ())
        self.revision = 0
        self.follow(store)

    def follow(self, store: Store) -> None:
        """Take up the dataset as it is now."""
        self._store = store
        self._lapsed = {mark for mark in _in_order(self._kept) if self._read(mark) != self._kept[mark]}

    def __len__(self) -> int:
        return len(self._kept) - len(self._lapsed)

    def __contains__(self, mark: Mark) -> bool:
        return mark in self._kept and mark not in self._lapsed

    def add(self, marks: Iterable[Mark]) -> None:
        for mark in marks:
            if marked := self._read(mark):
                self._kept[mark] = marked
                self._lapsed.discard(mark)
        self._save()

    def remove(self, mark: Mark) -> None:
        self._kept.pop(mark, None)
        self._lapsed.discard(mark)
        self._save()

    def clear(self) -> None:
        self._kept, self._lapsed = {}, set()
        self._save()

    def _save(self) -> None:
        self.revision += 1
        with suppress(OSError):  # with a read-only home, marks last as long as the viewer runs
            write_note(self._path, msgspec.json.encode(list(self._kept.items())))

    def _read(self, mark: Mark) -> _Marked | None:
        with suppress(BopkitError, LookupError, TypeError, ValueError):
            view = self._store.splits[mark.split].view(mark.scene_id, mark.im_id, mark.sensor, [])
            if view and mark.instance is None and (view.camera or view.gt or view.images):
                return _Marked(None, "")
            if view and mark.instance is not None and view.gt:
                pose = view.gt[mark.instance]
                numbers = [float(number) for number in (*pose["cam_R_m2c"], *pose["cam_t_m2c"])]
                return _Marked(int(pose["obj_id"]), _digest(msgspec.json.encode(numbers)))
        return None

    def _holding(self) -> list[Mark]:
        return _in_order(self._kept.keys() - self._lapsed)

    def _as_stored(self, mark: Mark) -> Mark:
        """A mark on a pinhole version that is made on request stands for one on its fisheye."""
        split, instance = self._store.splits[mark.split], mark.instance
        sensor = split.stored_camera(mark.scene_id, mark.sensor)
        if (
            sensor != mark.sensor
            and instance is not None
            and (view := split.view(mark.scene_id, mark.im_id, sensor, []))
        ):
            instance = [index for index, pose in enumerate(view.gt or ()) if not pose.get(FISHEYE_ONLY)][instance]
        return mark._replace(sensor=sensor, instance=instance)

    def places(self) -> list[str]:
        """Word the marks as `--drop` takes them. A camera is named where the scene has several."""
        marks = dict.fromkeys(map(self._as_stored, self._holding()))
        cameras = {split: self._store.splits[split].scene_cameras() for split in {mark.split for mark in marks}}
        return [
            str(Place(split, scene_id, range(im_id, im_id + 1), instance, None, sensor if is_of_several else None))
            for split, scene_id, sensor, im_id, instance in marks
            if instance is None or Mark(split, scene_id, sensor, im_id, None) not in marks
            for is_of_several in [len(cameras[split][scene_id]) > 1]
        ]

    def describe(self, most: int) -> Document:
        marks, places = self._holding(), self.places()
        keys = ("split", "scene", "camera", "image", "instance", "object")
        frames = sum(mark.instance is None for mark in marks)
        is_inline = len(places) <= _MOST_INLINE
        return {
            "frames": frames,
            "labels": len(marks) - frames,
            "lapsed": len(self._lapsed),
            "listed": [dict(zip(keys, (*mark, self._kept[mark].obj_id), strict=True)) for mark in marks[:most]],
            "commands": _commands(self._store, places if is_inline else [DROP_FILE]) if places else [],
            "needs_file": not is_inline,
        }


def _in_order(marks: Iterable[Mark]) -> list[Mark]:
    return sorted(marks, key=lambda mark: (*mark[:4], -1 if mark.instance is None else mark.instance))


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:24]


def _commands(store: Store, places: list[str]) -> list[str]:
    """`convert` takes scene folders, which shards are unpacked to first."""
    if store.kind == "tars":
        return []
    dataset, commands = store.location, []
    if store.kind == "shards":
        dataset = _unused(store.default_name if is_remote(dataset) else dataset, "unpacked")
        commands.append(["bopkit", "pull", store.location, dataset])
    drops = (word for place in places for word in ("--drop", place))
    commands.append(["bopkit", "convert", dataset, _unused(dataset, "clean"), *drops])
    return list(map(command_line, commands))


def _unused(folder: str, ending: str) -> str:
    return next(path for number in count(1) if not lexists(path := f"{folder}-{ending}{number if number > 1 else ''}"))
