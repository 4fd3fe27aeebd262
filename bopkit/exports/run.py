"""From a BOP dataset to what one trainer or tool needs beside it."""

import os
import pickle
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from io import BufferedReader
from itertools import islice
from pathlib import Path

from bopkit.bop import layout
from bopkit.bop.conditions import as_list
from bopkit.bop.description import is_private
from bopkit.errors import BopkitError, require_known
from bopkit.exports.contents import Content, Original
from bopkit.exports.plan import Part, Plan, Workspace
from bopkit.exports.source import Source, choose_view
from bopkit.shards.manifest import is_shard_folder
from bopkit.shards.views import require_distinct
from bopkit.storage.digest import digest
from bopkit.storage.executor import Executor, Progress
from bopkit.storage.files import StrPath, link_or_copy, replacing, write_bytes
from bopkit.storage.journal import Journal, Step
from bopkit.storage.output import Output, claim_output
from bopkit.writing.shard.run import require_known_privacy, require_portable

TARGETS = ("bop_toolkit", "gdrnpp", "gigapose", "foundationpose", "yolo")  # each is a module of bopkit.exports
_TAKE_FISHEYES = ("yolo",)
_TAKE_UNLABELLED = ("gigapose",)
_SPOOLED_TOGETHER = 1024  # files


@dataclass(frozen=True, slots=True)
class ExportSummary:
    folder: Path
    splits: list[str]
    files: int
    written: int  # the files that were missing or out of date
    usage: str  # the next step, in a line
    warnings: list[str]


def export(
    dataset: StrPath,
    target: str,
    *,
    out: StrPath | None = None,
    splits: str | Sequence[str] = (),
    sensor: str | None = None,
    workers: int | None = None,
    progress: Progress | None = None,
) -> ExportSummary:
    """Write what `target` needs into `out`, by default a folder beside the dataset's.

    A private split's ground truth is exported only if `splits` names it. A repeat writes only what has changed.
    """
    target = target.lower().replace("-", "_")
    require_known("export for", [target], TARGETS)
    root = Path(dataset).resolve()
    if is_shard_folder(root):
        raise BopkitError("this is a shard folder", "Make a BOP dataset of it with `bopkit pull` first.", root)
    folder = Path(root.parent / f"{root.name}-{target}" if out is None else out).resolve()
    with Executor(workers, progress) as executor:
        source, warnings = _select(root, target, as_list(splits), sensor, executor)
        with claim_output(folder, f"export --for {target}", root) as output:
            workspace = Workspace(folder, output.scratch / "plan", executor.map)
            plan: Plan = import_module(f"bopkit.exports.{target}").plan(source, workspace)
            files, written = _write(plan, output, executor)
    warnings += [*plan.warnings, *output.warnings()]
    return ExportSummary(folder, list(source.views), files, written, plan.usage, warnings)


def _select(
    root: Path, target: str, named: Sequence[str], sensor: str | None, executor: Executor
) -> tuple[Source, list[str]]:
    scenes = layout.require_dataset(root)
    require_known("split", named, scenes, root)
    if not named:
        require_known_privacy(root, scenes.keys())
    withheld = frozenset(split for split in scenes if not named and is_private(root, split))
    views, warnings = {}, []
    for split in (split for split in scenes if split in named or not named):
        if split in withheld:
            warnings.append(f"left out the ground truth of {split}, which is private; --split {split} exports it")
            if target not in _TAKE_UNLABELLED:
                continue
        require_portable(root, [f"{split}/{layout.scene_file('gt', '')}"])
        require_distinct(scenes[split])
        choose = partial(choose_view, sensor, target not in _TAKE_FISHEYES)
        chosen = list(executor.map(f"listing {split}", choose, scenes[split]))
        usable = [view for view in chosen if target in _TAKE_UNLABELLED or "gt" in view.tables]
        if len(usable) < len(chosen):
            warnings.append(f"left out the scenes of {split} that have no ground truth")
        if usable:
            views[split] = usable
    if not views:
        raise BopkitError(f"there is nothing to export: {'; '.join(warnings)}", path=root)
    return Source(root, views, withheld), warnings


def _write(plan: Plan, output: Output, executor: Executor) -> tuple[int, int]:
    """Bring the folder up to date. Returns how many files it has, and how many of them were written."""
    parts = {digest(name): part for name, part in plan.parts.items()}
    # A part that is no longer wanted changes this step, so that its files get removed.
    listing = Step("parts", digest(sorted(parts)), {})
    states = list(executor.map("planning", partial(_spool, output.journal, output.scratch), list(parts.items())))
    due = [name for name, (_, is_due) in zip(parts, states, strict=True) if is_due]
    files = sum(count for count, _ in states)
    if not due and not output.is_staged and output.journal.is_current(listing.name, listing.key):
        return files, 0
    output.stage()
    journal = output.journal
    for cache in [path for pattern in plan.caches for path in journal.root.glob(pattern)]:
        cache.unlink()
    journal.drop_all_but(parts)
    executor.run("preparing", partial(_begin, journal, output.scratch), due)
    written = sum(executor.map("exporting", partial(_write_part, journal, output.scratch), due))
    journal.finish(listing)
    output.commit(last="")
    return files, written


def _spool(journal: Journal, spools: Path, task: tuple[str, Part]) -> tuple[int, bool]:
    """Count a part's files. If it is due, they wait on disk, so that memory stays flat."""
    name, part = task
    files = part()
    recipes = {path: digest(content) for path, content in files.items()}
    step = Step(name, digest(recipes), recipes)
    if is_due := not journal.is_current(name, step.key):
        with replacing(spools / name) as spool:
            pickle.dump(step, spool)
            items = iter(files.items())
            while batch := list(islice(items, _SPOOLED_TOGETHER)):
                pickle.dump(batch, spool)
    return len(files), is_due


def _spooled_files(spool: BufferedReader) -> Iterator[tuple[str, Content]]:
    while spool.peek(1):
        yield from pickle.load(spool)


def _begin(journal: Journal, spools: Path, name: str) -> None:
    with open(spools / name, "rb") as spool:
        journal.begin(pickle.load(spool))


def _write_part(journal: Journal, spools: Path, name: str) -> int:
    written = 0
    pictures: dict[str, str] = {}  # by recipe: an image that several folders hold is converted once
    with open(spools / name, "rb") as spool:
        step: Step = pickle.load(spool)
        for path, content in _spooled_files(spool):
            if os.path.exists(destination := f"{journal.root}/{path}"):
                continue
            if isinstance(content, bytes):
                write_bytes(destination, content)
            elif isinstance(content, Original):
                link_or_copy(content.path, destination)
            elif (
                path.endswith(".png") and (first := pictures.setdefault(step.recipes[path], destination)) != destination
            ):
                link_or_copy(first, destination)
            else:
                with replacing(destination) as file:
                    file.writelines(content())
            written += 1
    journal.finish(step)
    return written
