"""`bopkit convert`: a raw capture to a complete, checked BOP dataset."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bopkit.bop.conditions import as_list
from bopkit.bop.layout import find_scenes
from bopkit.checks.report import Report
from bopkit.converters.config import CAPTURE_FILE
from bopkit.converters.datasets.capture import read_datasets
from bopkit.converters.datasets.source import Subset
from bopkit.converters.listing import child
from bopkit.converters.registry import published_layout, read_capture
from bopkit.model import Capture, Options, Survey
from bopkit.pipeline.batches import JournalledSurvey
from bopkit.pipeline.executor import Executor, Progress
from bopkit.pipeline.validate import check_dataset
from bopkit.pipeline.writer import write_dataset
from bopkit.storage.files import StrPath
from bopkit.storage.output import claim_output, require_folder


@dataclass(frozen=True, slots=True)
class Conversion:
    samples: Mapping[str, int]  # by split
    frames_written: int  # the others were up to date
    warnings: list[str]  # about the capture
    report: Report  # of `validate --quick` on the result


def convert(
    raw: StrPath,
    out: StrPath,
    *,
    splits: str | Iterable[str] = (),
    where: Mapping[str, Any] | None = None,
    stride: int = 1,
    fixes: Iterable[str] = (),
    settling_check: bool = True,
    undistort: bool = True,
    jpeg: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: Progress | None = None,
) -> Conversion:
    """Write the capture in `raw` as a BOP dataset in `out`. A repeat does only what is missing or changed.

    `raw` may be a BOP dataset itself. Then `splits`, `where` and `stride` choose a subset, and `fixes` repair it.
    """
    raw, fixes = Path(raw), list(fixes)
    require_folder(raw, "Give the folder that holds capture.toml.")
    subset = Subset(as_list(splits), where or {}, stride)
    is_changed = bool(subset.splits or where or stride != 1 or fixes)

    def read(survey: Survey) -> Capture:
        if is_changed or (find_scenes(raw) and not child(raw, CAPTURE_FILE) and not published_layout(raw)):
            return read_datasets([raw], subset, fixes)
        return read_capture(raw, survey, Options(settling_check, undistort, jpeg))

    return write_checked(read, [raw], Path(out), Executor(workers, progress, scheduler))


def write_checked(
    read: Callable[[Survey], Capture], sources: Sequence[Path], out: Path, executor: Executor
) -> Conversion:
    with claim_output(out, "convert", *sources) as output, executor:
        survey = JournalledSurvey(executor, output.journal, output.scratch)
        written = write_dataset(read(survey), output, executor, survey.step_names)
        report = check_dataset(out, executor, quick=True)
    samples = {split: manifest["samples"] for split, manifest in written.manifests.items()}
    return Conversion(samples, written.frames_written, written.warnings + output.warnings(), report)
