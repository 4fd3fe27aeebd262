"""`bopkit convert` and `bopkit merge`, which write a complete, checked BOP dataset."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from bopkit.bop.conditions import as_list
from bopkit.checks.findings import Report
from bopkit.checks.inputs import check_before_converting
from bopkit.checks.spot.upkeep import carry_clicks, following_poses
from bopkit.converters.capture.config import find_config
from bopkit.converters.layouts.bop.capture import Subset, read_datasets
from bopkit.converters.listing import require_live_links
from bopkit.converters.registry import known_layout, read_capture
from bopkit.converters.rigs.board.removal.run import without_board
from bopkit.converters.survey import JournalledSurvey
from bopkit.errors import BopkitError, noting
from bopkit.model import Capture, Options, Survey
from bopkit.storage.executor import Executor, Progress
from bopkit.storage.files import StrPath, list_folders
from bopkit.storage.output import claim_output, require_folder
from bopkit.store.opening import holds_tars, open_dataset
from bopkit.writing.dataset import write_dataset
from bopkit.writing.last_check import check_and_note
from bopkit.writing.pull.archives.catalogue import find_archives
from bopkit.writing.pull.archives.sources import offer_of
from bopkit.writing.stride_and_jpeg import with_stride_and_jpeg


@dataclass(frozen=True, slots=True)
class Conversion:
    """What `convert` or `merge` wrote.

    Attributes:
        samples: The number of samples in each split.
        frames_written: How many of them this run worked on. The others were up to date.
        warnings: Sentences about the capture, such as the files that were not read.
        report: The outcome of the quick checks, and of holding a sample of the poses against the images.
    """

    samples: Mapping[str, int]
    frames_written: int
    warnings: list[str]
    report: Report


def convert(
    raw: StrPath,
    out: StrPath,
    *,
    splits: str | Iterable[str] = (),
    where: Mapping[str, Any] | None = None,
    stride: int = 1,
    drop: StrPath | Iterable[StrPath] = (),
    fixes: str | Iterable[str] = (),
    settling_check: bool = True,
    undistort: bool = False,
    jpeg: bool = False,
    remove_board: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: Progress | None = None,
) -> Conversion:
    """Write the capture in `raw` as a BOP dataset in `out`. A repeat does only what is missing or changed.

    `raw` may be a BOP dataset itself. Then `splits` and `where` choose a subset, and `fixes` repair it.
    `drop` leaves out frames or labels, each named as "SPLIT/SCENE/IMAGE[/INSTANCE]" or in a file of such names.
    Of any input, `stride` keeps every so many frames with their ids, and `jpeg` writes colour images as JPEG.
    `remove_board` paints a ChArUco board out of the colour images, and leaves the objects' pixels as they are.
    `undistort` stores the pinhole version of fisheye frames, which is otherwise made when it is read.
    """
    raw = Path(raw)
    require_folder(raw, "Give the folder that holds capture.toml.")
    if find_archives(offer_of(raw)) and not (find_config(raw) or known_layout(raw, None)):
        raise BopkitError("these are the archives of a BOP dataset", f"`bopkit pull {raw} {out}` unpacks them.", raw)
    if holds_tars(raw):
        open_dataset(raw)  # which says what to do with them
    if stride < 1:
        raise BopkitError(f"the stride is {stride}", "Give 1 or more.")
    options = Options(settling_check, undistort, jpeg, Path(out), stride)
    subset = Subset(as_list(splits), where or {}, stride, list(map(str, as_list(drop))))
    require_live_links(raw, set(list_folders(raw)) - {"models", *subset.splits} if subset.splits else ())

    def read(survey: Survey) -> Capture:
        capture = with_stride_and_jpeg(read_capture(raw, survey, options, subset, as_list(fixes)), options)
        return without_board(capture, survey, raw) if remove_board else capture

    return _write_checked(read, [raw], Path(out), Executor(workers, progress, scheduler), jpeg)


def _write_checked(
    read: Callable[[Survey], Capture], sources: Sequence[Path], out: Path, executor: Executor, jpeg: bool = False
) -> Conversion:
    with claim_output(out, "convert", *sources) as output, executor:
        survey = JournalledSurvey(executor, output.journal, output.scratch, jpeg)
        capture = read(survey)
        hidden = [line for part in capture.bop_sources.items() for line in check_before_converting(*part, executor)]
        with following_poses(output.folder) as uncounted:
            written = write_dataset(capture, output, executor, survey.step_names, sources)
            for root, new_ids in capture.new_ids.items():
                with noting(uncounted):  # the dataset is whole without them
                    uncounted += carry_clicks(root, output.folder, new_ids)
        report = check_and_note(open_dataset(out), executor)
    samples = {split: manifest["samples"] for split, manifest in written.manifests.items()}
    warnings = [*written.warnings, *hidden, *uncounted, *output.warnings()]
    return Conversion(samples, written.frames_written, warnings, report)


def merge(
    datasets: Iterable[StrPath],
    out: StrPath,
    *,
    name: str | None = None,
    renumber_objects: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: Progress | None = None,
) -> Conversion:
    """Write two or more BOP datasets as one, in `out`.

    Scenes are renumbered after those of the datasets before them, and objects are matched by their meshes. With
    `renumber_objects`, another object that has an earlier one's id or name gets a new one, instead of being refused.
    `name` is the result's, which otherwise joins those of the datasets with +.
    """
    roots = list(map(Path, as_list(datasets)))
    if len(roots) < 2:
        raise BopkitError("merging takes two or more datasets", "Give them, and then the folder to write.")
    if name is not None and not (name.strip() and name.isprintable()):
        raise BopkitError(f"{name!r} cannot be a dataset's name", "Give one line of text.")
    for root in roots:
        require_folder(root)
        require_live_links(root)
    executor = Executor(workers, progress, scheduler)

    def read(_: Survey) -> Capture:
        capture = read_datasets(roots, Subset(), (), renumber_objects)
        return replace(capture, name=name or capture.name)

    return _write_checked(read, roots, Path(out), executor)
