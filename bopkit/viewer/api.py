"""What the page can ask for and do. A request names a split, a scene and an image, and never a file."""

from functools import lru_cache
from pathlib import Path
from threading import Lock, RLock
from typing import TYPE_CHECKING, Any

from bopkit.checks.findings import FrameId
from bopkit.errors import BopkitError, noting
from bopkit.geometry import overlay
from bopkit.remote.address import is_remote
from bopkit.storage.documents import Document
from bopkit.storage.files import StrPath
from bopkit.viewer import overview
from bopkit.viewer.frames import ShownFrame, relative
from bopkit.viewer.marks import MOST_MARKS, Mark, Marks
from bopkit.viewer.queries import Query, optional_whole, whole
from bopkit.viewer.snapshot import Snapshot
from bopkit.viewer.validation import Validation
from bopkit.viewer.watch import Watch

if TYPE_CHECKING:
    from bopkit.viewer.results import RankedEstimates

_LONGEST_PX = 4096
_MOST_THUMBNAILS = 480
_LEGENDS = {
    "ramps": {"depth": overlay.DEPTH_RAMP, "residual": overlay.RESIDUAL_RAMP},
    "residual_range_mm": overlay.RESIDUAL_RANGE_MM,
}


class ViewerApi:
    """Answers any number of threads. The page polls `status`, and asks for "dataset" when its version changes."""

    def __init__(self, source: StrPath, results: "RankedEstimates | None") -> None:
        self._source = source if is_remote(source) else Path(source).resolve()
        self._watch = Watch([self._source] if isinstance(self._source, Path) else [])
        self.snapshot = Snapshot(self._source, self._watch.stamp())
        self.validation = Validation(self._source, self.snapshot.store.root)
        self._marks = Marks(self.snapshot.store)
        self._results, self._scored_at = results, results and self.snapshot.stamp + results.stamp
        self._unscored: list[str] = []  # why the results cannot be scored as the files are now
        self._frame, self._thumbnail = lru_cache(2)(self._read_frame), lru_cache(_MOST_THUMBNAILS)(self._draw_thumbnail)
        self._lock = RLock()  # the renderer's tables are not for sharing, and one frame at a time bounds the memory
        self._opening = Lock()

    def close(self) -> None:
        self.validation.stop()
        self.snapshot.close()

    def _version(self, *, now: bool = False) -> str:
        return self._watch.stamp(now=now) + (self._results.watch.stamp(now=now) if self._results else "")

    def status(self) -> Document:
        check = self.validation.status(self._watch.stamp())
        return {"version": self._version(), "check": check, "marks": [len(self._marks), self._marks.revision]}

    def document(self, name: str, query: Query) -> Any:
        match name:
            case "status":
                return self.status()
            case "dataset":
                version = self._reopen()
                layers = [*overlay.LAYERS, "estimates"] if self._results else overlay.LAYERS
                return {**self.snapshot.describe(), "version": version, "layers": layers, **_LEGENDS}
            case "results":
                problems = [relative(problem, self.snapshot.store.root) for problem in self._unscored]
                return self._results and ({"problem": problems[0]} if problems else self._results.describe())
            case "findings":
                return self.validation.describe(self._watch.stamp())
            case "marks":
                with self._lock:
                    return self._marks.describe(_most(query))
            case "frame":
                return self._describe_frame(_place(query))
        return self._of_split(name, query)

    def _of_split(self, name: str, query: Query) -> Any:
        snapshot, sensor, obj_id = self.snapshot, query.get("camera", ""), optional_whole(query, "object")
        split = snapshot.store.split(query.get("split", ""))
        if name == "split":
            return snapshot.describe_split(split)
        if name == "images":
            return split.image_ids(whole(query, "scene"), sensor, obj_id)
        where = {key.removeprefix("where."): value for key, value in query.items() if key.startswith("where.")}
        scene_ids = snapshot.scene_ids(split, sensor, where)
        match name:
            case "counts":
                return overview.describe_counts(snapshot.counts(split, sensor), scene_ids, obj_id)
            case "overview":
                sample = snapshot.sample(split, sensor, scene_ids, obj_id)
                problems = [relative(problem, snapshot.store.root) for problem in sample.problems]
                return {**overview.describe_sample(sample), "problems": problems}
            case "thumbnails" if query.get("order") == "misfit":
                misfits = self.validation.misfits(snapshot.stamp)
                return misfits.worst(split.name, sensor, scene_ids, obj_id, _most(query))
            case "thumbnails":
                sample = snapshot.sample(split, sensor, scene_ids, obj_id)
                return overview.thumbnails(sample, query.get("order", ""), _most(query))
        raise BopkitError("there is no such page")

    def _reopen(self) -> str:
        """Take up the files as they are now, and return their version."""
        with self._opening:
            version, stamp = self._version(now=True), self._watch.stamp()
            if stamp != self.snapshot.stamp or is_remote(self._source):
                self.snapshot, outdated = Snapshot(self._source, stamp), self.snapshot
                outdated.close()
            if self._results and version != self._scored_at:
                self._scored_at, self._unscored = version, []
                with noting(self._unscored):
                    self._results = self._results.rescored()
            with self._lock:
                self._marks.follow(self.snapshot.store)
                self._frame.cache_clear()
                self._thumbnail.cache_clear()
            return version

    def _read_frame(self, place: FrameId) -> ShownFrame:
        frame = ShownFrame.read(self.snapshot.store, place)
        if self._results and not self._unscored:
            self._results.add_to(frame, place)
        return frame

    def _describe_frame(self, place: FrameId) -> Document:
        with self._lock:
            frame = self._frame(place).describe()
            marked = [index for index in (None, *range(len(frame["objects"]))) if Mark.of(place, index) in self._marks]
        return {**frame, "marked": marked, "misfits": self.validation.misfits(self.snapshot.stamp).of_frame(place)}

    def picture(self, query: Query) -> bytes:
        layers, size = query.get("layers", "").split(","), min(whole(query, "size"), _LONGEST_PX)
        with self._lock:
            return self._frame(_place(query)).jpeg(layers, size, optional_whole(query, "object"))

    def thumbnail(self, query: Query) -> bytes:
        with self._lock:
            return self._thumbnail(_place(query), optional_whole(query, "instance"))

    def _draw_thumbnail(self, place: FrameId, instance: int | None) -> bytes:
        return ShownFrame.read(self.snapshot.store, place, for_thumbnail=True).thumbnail(instance)

    def drop_file(self) -> bytes:
        with self._lock:
            return "".join(f"{place}\n" for place in self._marks.places()).encode(errors="replace")

    def act(self, name: str, query: Query) -> Document:
        """Do what the user asked for, and return the status after it."""
        with self._lock:
            match name:
                case "findings":
                    self.validation.start(self._watch.stamp(now=True), full="full" in query)
                case "stop":
                    self.validation.stop()
                case "mark":
                    mark = Mark.of(_place(query), optional_whole(query, "instance"))
                    self._marks.remove(mark) if mark in self._marks else self._marks.add([mark])
                case "mark-faults":
                    self._mark_faults()
                case "clear-marks":
                    self._marks.clear()
                case _:
                    raise BopkitError("there is no such action")
        return self.status()

    def _mark_faults(self) -> None:
        misfits = self.validation.misfits(self._watch.stamp(now=True))
        if misfits.faults > MOST_MARKS:
            hint = "Repair their cause, or drop whole scenes with `bopkit convert --drop SPLIT/SCENE`."
            raise BopkitError(f"{misfits.faults:,} labels are too many to mark; the limit is {MOST_MARKS:,}", hint)
        self._marks.add(Mark.of(frame, instance) for frame, instance in misfits.at_fault())


def _most(query: Query) -> int:
    return min(optional_whole(query, "most") or _MOST_THUMBNAILS, _MOST_THUMBNAILS)


def _place(query: Query) -> FrameId:
    return FrameId(query.get("split", ""), whole(query, "scene"), query.get("camera", ""), whole(query, "image"))
