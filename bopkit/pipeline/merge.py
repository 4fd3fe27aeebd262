"""`bopkit merge`: several BOP datasets to one."""

from collections.abc import Iterable
from pathlib import Path

from bopkit.bop.conditions import as_list
from bopkit.converters.datasets.capture import read_datasets
from bopkit.converters.datasets.source import Subset
from bopkit.errors import BopkitError
from bopkit.pipeline.convert import Conversion, write_checked
from bopkit.pipeline.executor import Executor, Progress
from bopkit.storage.files import StrPath


def merge(
    datasets: Iterable[StrPath],
    out: StrPath,
    *,
    renumber_objects: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: Progress | None = None,
) -> Conversion:
    """Scenes are renumbered after those of the datasets before them, and objects are matched by their meshes."""
    roots = list(map(Path, as_list(datasets)))
    if len(roots) < 2:
        raise BopkitError("merging takes two or more datasets", "Give them, and then the folder to write.")
    executor = Executor(workers, progress, scheduler)
    return write_checked(lambda _: read_datasets(roots, Subset(), (), renumber_objects), roots, Path(out), executor)
