"""Changing a sequence's instances.json, so that neither a kill nor another editor loses anything."""

import hashlib
import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from threading import RLock

from filelock import BaseFileLock, FileLock
from msgspec.structs import replace
from platformdirs import user_cache_path

from bopkit.converters.capture.instances.checks import is_measured
from bopkit.converters.capture.instances.file import INSTANCES_FILE, encode_labels, labels_file, read_labels
from bopkit.converters.capture.instances.records import InstanceRecord, SequenceLabels, SuppliedEdit
from bopkit.errors import BopkitError
from bopkit.model import ObjectModel
from bopkit.storage.files import write_bytes

Change = Callable[[SequenceLabels], SequenceLabels]
_UNDO_STEPS = 100


def lock_for(folder: Path, name: str) -> BaseFileLock:
    """Return the lock on one of `label`'s files. It lies in the user's cache, so as not to litter the capture."""
    key = hashlib.sha256(os.fsencode(folder.resolve() / name)).hexdigest()
    return FileLock(user_cache_path("bopkit") / "locks" / key)


class LabelFile:
    """A sequence's instances.json.

    Each change is made under a lock to what the file holds at that moment, and replaces the file whole.
    """

    def __init__(self, folder: Path, models: Sequence[ObjectModel], stems: Sequence[str]) -> None:
        self._folder, self._models, self._stems = folder, models, stems
        self.path = labels_file(folder)
        self._data: bytes | None = None
        self._labels = SequenceLabels()
        self._threads, self._processes = RLock(), lock_for(folder, INSTANCES_FILE)
        self._history: deque[tuple[SequenceLabels, SequenceLabels]] = deque(maxlen=_UNDO_STEPS)

    @property
    def can_undo(self) -> bool:
        return bool(self._history)

    @contextmanager
    def locked(self) -> Iterator[None]:
        with self._threads, self._processes:
            yield

    def read(self) -> SequenceLabels:
        """Return the file's content, which is the very same object for as long as its bytes are the same."""
        with self._threads:
            data = self.path.read_bytes() if self.path.exists() else None
            if data != self._data:
                self._labels, self._data = read_labels(self._folder, self._models), data
            return self._labels

    def change(self, change: Change, is_undoable: bool = True) -> None:
        with self.locked():
            before = self.read()
            if (after := change(before)) != before:
                data = encode_labels(after)
                write_bytes(self.path, data)
                self._labels, self._data = after, data
                self._history.extend([(before, after)] * is_undoable)

    def undo(self) -> bool:
        """Take back this session's last change, and only that."""
        with self.locked():
            if not self._history:
                return False
            before, after = self._history.pop()
            self.change(lambda now: self._reverted(now, before, after), is_undoable=False)
            return True

    def _reverted(self, now: SequenceLabels, before: SequenceLabels, after: SequenceLabels) -> SequenceLabels:
        old, new, present = ({record.id: record for record in labels.instances} for labels in (before, after, now))
        for instance in old.keys() | new.keys():
            if old.get(instance) != new.get(instance):
                if _choices(present.get(instance)) != _choices(new.get(instance)):
                    cause = f"instance {instance} has been changed from elsewhere since, so this cannot be undone"
                    raise BopkitError(cause, "Correct it as it is now.", self.path)
                now = with_instance(now, instance, old.get(instance))
        added = [edit for edit in after.supplied if edit not in before.supplied]
        now = replace(now, supplied=tuple(edit for edit in now.supplied if edit not in added))
        for edit in before.supplied:
            now = now if edit in after.supplied else with_edit(now, edit)
        stems = set(self._stems).union(*before.dropped, *after.dropped, *now.dropped)
        was, became, dropped = (labels.dropped_frames(stems) for labels in (before, after, now))
        return replace(now, dropped=now.ranges_of((dropped - (became - was)) | (was - became), stems))


def _choices(record: InstanceRecord | None) -> object:
    """Return what a user has decided of an instance, without what carrying it has added."""
    if record is None:
        return None
    is_by_hand = record.checks.world_T_model is not None and not is_measured(record)
    return record.key_frames, record.motion, record.world_T_model if is_by_hand else None


def with_instance(labels: SequenceLabels, instance: int, record: InstanceRecord | None) -> SequenceLabels:
    """Add, replace or remove the instance of this id. They stay in the order of their ids."""
    records = [other for other in labels.instances if other.id != instance] + ([record] if record else [])
    return replace(labels, instances=tuple(sorted(records, key=lambda record: record.id)))


def with_edit(labels: SequenceLabels, edit: SuppliedEdit) -> SequenceLabels:
    others = [other for other in labels.supplied if (other.object, other.copy) != (edit.object, edit.copy)]
    return replace(labels, supplied=(*others, edit))
