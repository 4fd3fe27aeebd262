"""`bopkit.Writer`, which spools the frames of a loop and then writes and checks them as `convert` does."""

import warnings
from collections import deque
from collections.abc import Iterable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np
from typing_extensions import Self

from bopkit.bop import layout
from bopkit.bop.conditions import as_list
from bopkit.bop.description import stated_card
from bopkit.checks.findings import command_line
from bopkit.checks.run import check_dataset
from bopkit.checks.spot.upkeep import following_poses
from bopkit.converters.survey import BATCH_FRAMES
from bopkit.errors import BopkitError, DataError, counted, located, require_known, some
from bopkit.geometry.cameras import Pinhole
from bopkit.geometry.mesh import Mesh
from bopkit.geometry.render import render_silhouette
from bopkit.remote.address import is_remote
from bopkit.storage.executor import Executor, Progress, usable_threads
from bopkit.storage.files import StrPath
from bopkit.storage.output import Output, claim_output
from bopkit.store.base import Store
from bopkit.store.opening import open_dataset
from bopkit.store.scenes import SceneFolders
from bopkit.writing.convert import Conversion
from bopkit.writing.dataset import write_dataset
from bopkit.writing.last_check import check_and_note, codes_of
from bopkit.writing.writer.objects import as_config, read_models
from bopkit.writing.writer.origin import find_source
from bopkit.writing.writer.samples import place_of, read_sample
from bopkit.writing.writer.scenes import AddedScenes
from bopkit.writing.writer.spool import FrameSpool, SpooledFrame

_ABOUT = ("license", "description", "citation", "credits", "card", "labels", "visibility_delta_mm", "public_columns")
_MOST_WAITING = 8  # frames whose pixels are still in memory
_WORTH_WORKERS = 2 * BATCH_FRAMES + 1  # frames, from which on `write_dataset` is sure to use them


def _load_renderer() -> None:
    """Draw a triangle, so that a worker has imported and loaded all that it needs by the time that the loop ends."""
    triangle = Mesh(np.eye(3, dtype=np.float32), np.arange(3, dtype=np.int32).reshape(1, 3))
    render_silhouette(triangle, np.eye(4), Pinhole(1, 1, 1.0, 1.0, 0.0, 0.0))


class Writer:
    """Write a BOP dataset from a Python loop. Leaving the `with` block completes and checks it.

    After an exception or a kill, `out` holds no half dataset. A repeat writes only the files that differ.

    Args:
        out: A folder that is new or empty, or that a `Writer` has written the same scenes to.
        models: By object id, a mesh file, an object of an opened dataset, or a dict with the keys of an
            `[objects.NAME]` in capture.toml and a `name`. Meshes keep their frames.
        model_unit: The unit of the mesh files: "mm", "cm" or "m".
        name: The dataset's name, by default that of `out`.
        source: The dataset that the samples were loaded from, by default the one that the models belong to. Its scenes
            keep their privacy, targets and sweeps, and the copy keeps its licence.
        private_splits: The splits whose ground truth is never sharded.
        jpeg: Whether colour images are stored as JPEG.
        workers: How many processes render the labels, by default one for each core.
        progress: A function that is told each stage of the completion, how much of it is done, and its total.
        about: The `license`, `description`, `citation`, `credits`, `card`, `labels`, `visibility_delta_mm` and
            `public_columns`, as in capture.toml.

    Attributes:
        result: What was written and what the checks found, or None until the writer is closed.
    """

    def __init__(
        self,
        out: StrPath,
        *,
        models: Mapping[int, Any],
        model_unit: str | None = None,
        name: str | None = None,
        source: Store | StrPath | None = None,
        private_splits: str | Iterable[str] = (),
        jpeg: bool = False,
        workers: int | None = None,
        progress: Progress | None = None,
        **about: Any,
    ) -> None:
        require_known("argument", about, _ABOUT)
        self.result: Conversion | None = None
        self._out, self._jpeg, self._executor = Path(out).resolve(), jpeg, Executor(workers, progress)
        stated = {key: value for key, value in about.items() if value is not None}
        self._config = as_config({**stated, "name": name or self._out.name, "private_splits": as_list(private_splits)})
        stated_card(self._config.section("card"), self._config.path)  # now, and not after the last frame
        self._models, self._warnings = read_models(models, model_unit)
        self._sizes_mm = {model.obj_id: model.mesh.length_mm for model in self._models}
        store = find_source(source, models)
        self._sources = [store.root] if store and not is_remote(store.location) else []
        self._scenes = AddedScenes(store)
        self._threads = ThreadPoolExecutor(min(workers or _MOST_WAITING, usable_threads()))
        self._waiting: deque[tuple[str, int, Future[SpooledFrame]]] = deque()
        self._cleanup, self._lock = ExitStack(), Lock()
        self._output: Output | None = None
        self._earlier: set[str] = set()  # the scenes that `out` had
        self._far_planes, self._added, self._is_closed = 0, 0, False

    def __enter__(self) -> Self:
        self._spool()
        return self

    def __exit__(self, *exception: Any) -> None:
        if exception[0] is None:
            self._close(stacklevel=3)
        else:
            self._is_closed = True
            self._cleanup.close()

    def __del__(self) -> None:
        if getattr(self, "_added", 0) and not self._is_closed:
            warnings.warn(f"{self._out} was not written, since its Writer was never closed", stacklevel=2)

    def add(
        self, split: str | None = None, scene_id: int | None = None, im_id: int | None = None, /, **sample: Any
    ) -> None:
        """Add one camera's view of one frame. Frames may come in any order, and the values are copied at once.

        The keywords are a sample's keys, as arrays, tensors or lists. The three ids may be keywords too, and those in
        front win. A frame that is refused leaves the writer as it was.

        Keyword Args:
            rgb: (H, W, 3) uint8. A fourth channel is dropped. `gray`, `aolp` and `dolp` are (H, W) uint8 or uint16.
            depth: (H, W) millimetres along the z axis. Zero, NaN and infinity mean that nothing was measured.
            cam_K: The (3, 3) camera matrix, or else `cam_model` for a fisheye.
            obj_id: (N,) ids, with the (N, 3, 3) `cam_R_m2c` and the (N, 3) `cam_t_m2c` in millimetres and OpenCV's
                axes. Without all three, the frame has no ground truth.
            mask_visib: (N, H, W) booleans to keep in place of rendered ones, as is `mask`.
            sensor: The camera's suffix, if there are several.
            conditions: The scene's conditions by name, which are the same for all its frames.

        Raises:
            BopkitError: If a value is malformed or in another unit, or the frame has been added before.
        """
        ids = {"split": split, "scene_id": scene_id, "im_id": im_id}
        given = {key: value for values in (sample, ids) for key, value in values.items() if value is not None}
        split, scene_id, im_id = place_of(given)
        with self._lock:
            spool = self._spool()
            self._store_encoded(_MOST_WAITING - 1)
            with located(scene := layout.scene_path(split, scene_id), f"image {im_id}"):
                added = read_sample(given, self._sizes_mm)
                if self._earlier and not self._added and scene not in self._earlier:
                    cause = f"it holds a dataset without {scene}, which would be replaced and not added to"
                    raise BopkitError(cause, "Delete it, or choose a new folder and `bopkit merge` the two.", self._out)
                self._scenes.admit(added)
            self._waiting.append((split, scene_id, self._threads.submit(spool.put, added)))
            self._added += 1
            if self._added == _WORTH_WORKERS:
                self._executor.warm_up(_load_renderer)

    def close(self) -> None:
        """Complete and check the dataset, as leaving the block does. Warnings go to Python's `warnings`.

        Raises:
            DataError: If the checks find an error that the source does not have. The dataset stays, to be repaired.
        """
        self._close(stacklevel=3)

    def _spool(self) -> FrameSpool:
        """Claim the output, at the first use."""
        if self._is_closed:
            raise BopkitError("this Writer is closed", "Add the frames inside its `with` block.", self._out)
        if self._output is None:
            self._output = self._cleanup.enter_context(claim_output(self._out, "Writer", *self._sources))
            self._cleanup.enter_context(self._executor)
            self._cleanup.callback(self._threads.shutdown, cancel_futures=True)
            self._earlier = {scene.relative_path for split in layout.find_scenes(self._out).values() for scene in split}
            FrameSpool(self._output.scratch, self._jpeg).prepare()
        return FrameSpool(self._output.scratch, self._jpeg)

    def _store_encoded(self, most_waiting: int) -> None:
        """Move encoded frames to the spool until only so many wait.

        A frame that fails stays first in the queue, so that no dataset is completed without it.
        """
        while len(self._waiting) > most_waiting:
            split, scene_id, encoding = self._waiting[0]
            self._spool().append(split, scene_id, encoding.result())
            self._far_planes += encoding.result().has_far_plane
            self._waiting.popleft()

    def _close(self, stacklevel: int) -> None:
        with self._lock:
            if self._is_closed:
                return
            spool = self._spool()
            try:
                with self._cleanup:
                    self.result = self._write(spool)
                    inherited = [] if self.result.report.ok else self._errors_of_source()
            finally:
                self._is_closed = True
        faults = [found for found in self.result.report.findings if found.severity != "note"]
        errors = [found for found in faults if found.severity == "error" and found.code not in inherited]
        for line in self.result.warnings + [
            f"{found.path}: {found.message}" for found in faults if found not in errors
        ]:
            warnings.warn(line, stacklevel=stacklevel)
        if errors:
            cause = f"the dataset was written, but is not valid ({errors[0].path}: {errors[0].message})"
            hint = f"{errors[0].hint} `{command_line(['bopkit', 'validate', str(self._out)])}` lists every fault."
            raise DataError(cause, hint, self._out)

    def _errors_of_source(self) -> list[str]:
        """List the codes of the errors that a copy cannot be blamed for."""
        source = self._scenes.source
        if isinstance(source, SceneFolders) and self._scenes.has_copies:
            return codes_of(check_dataset(source, self._executor, "poses"), "error")
        return []

    def _write(self, spool: FrameSpool) -> Conversion:
        assert self._output is not None
        self._store_encoded(0)
        capture = self._scenes.capture(self._config, self._models, spool)
        terms_from = self._sources if self._scenes.has_copies else []
        with following_poses(self._output.folder) as uncounted:
            written = write_dataset(capture, self._output, self._executor, sources=terms_from)
        notes = [*self._warnings, *written.warnings, *uncounted, *self._output.warnings()]
        if self._far_planes:
            notes.append(f"in {counted(self._far_planes, 'frame')}, depth from 65.5 m on was stored as no measurement")
        if removed := sorted(self._earlier - self._scenes.paths):
            notes.append(f"removed {some(removed)}, since no frame was added there this time")
        samples = {split: manifest["samples"] for split, manifest in written.manifests.items()}
        return Conversion(
            samples, written.frames_written, notes, check_and_note(open_dataset(self._out), self._executor)
        )
