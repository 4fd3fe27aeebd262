"""`bopkit convert`: a raw capture to a complete, checked BOP dataset."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from bopkit.checks.report import Report
from bopkit.converters.registry import read_capture
from bopkit.errors import BopkitError
from bopkit.model import Options
from bopkit.pipeline.batches import JournalledSurvey
from bopkit.pipeline.executor import Executor, Progress
from bopkit.pipeline.validate import check_dataset
from bopkit.pipeline.writer import write_dataset
from bopkit.storage.files import StrPath
from bopkit.storage.output import claim_output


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
    settling_check: bool = True,
    undistort: bool = True,
    jpeg: bool = False,
    workers: int | None = None,
    progress: Progress | None = None,
) -> Conversion:
    """Write the capture in `raw` as a BOP dataset in `out`. A repeat does only what is missing or changed."""
    raw, out = Path(raw), Path(out)
    if not raw.is_dir():
        raise BopkitError("no such folder", "Give the folder that holds capture.toml.", raw)
    with claim_output(out, "convert", raw) as output, Executor(workers, progress) as executor:
        survey = JournalledSurvey(executor, output.journal, output.scratch)
        written = write_dataset(
            read_capture(raw, survey, Options(settling_check, undistort, jpeg)), output, executor, survey.step_names
        )
        report = check_dataset(out, executor, quick=True)
    samples = {split: manifest["samples"] for split, manifest in written.manifests.items()}
    return Conversion(samples, written.frames_written, written.warnings + output.warnings(), report)
