"""What becomes of the user's files in an output that is about to change: they stay, make way, or stop the run."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress

from bopkit.errors import BopkitError, counted, some
from bopkit.storage.copies import is_copy
from bopkit.storage.journal import Edit, Journal, Obstacles, in_the_way


def sort_out(
    journal: Journal, found: Mapping[str, Obstacles], changing: Collection[str], exact: set[str]
) -> tuple[dict[str, Edit], list[str]]:
    """Return the edits that stay, and the files that make way but may be edits. Refuse to lose anything else.

    `found` has what the `changing` steps meet, by their names.
    """
    kept = {path: edit for met in found.values() for path, edit in met.kept.items()}
    outdated = {path: edit for met in found.values() for path, edit in met.outdated.items()}
    strangers = {path: recipe for met in found.values() for path, recipe in met.strangers.items()}
    for path in [path for path, edit in outdated.items() if edit.recipe and strangers.get(path) == edit.recipe]:
        kept[path] = outdated.pop(path)  # it only passes to another step
    if lost := sorted(path for path, edit in outdated.items() if edit.is_certain):
        raise BopkitError(
            f"this run would undo the edits to {_listed(lost)}, because the input has changed",
            "Make the edits in the input if you can. Then move the edited files away and repeat, "
            "or choose a new folder.",
            journal.root,
        )
    for name in changing:
        for path in journal.declared(name) if strangers else ():
            strangers.pop(path, None)
    if strangers:
        raise in_the_way(list(strangers), journal.root)
    certain = {name: [path for path, edit in met.kept.items() if edit.is_certain] for name, met in found.items()}
    require_unedited(journal, certain, exact)
    return kept, list(outdated)


def require_unedited(journal: Journal, edited: Mapping[str, Sequence[str]], exact: set[str]) -> None:
    if paths := sorted(path for name in exact.intersection(edited) for path in edited[name]):
        raise BopkitError(
            f"other files would not match the edits or the damage in {_listed(paths)}",
            "Make any edit in the input. Then move the changed files away and repeat, and they are written again.",
            journal.root,
        )


def _listed(paths: Sequence[str]) -> str:
    return f"{counted(len(paths), 'file')} ({some(paths, 5)})"


def discard_copies(journal: Journal) -> None:
    """A file that was set aside and has come out the same was no edit."""
    for path in sorted(journal.replaced.rglob("*"), reverse=True):
        with suppress(OSError):  # it has no successor, or the folder still holds something
            if path.is_dir():
                path.rmdir()
            elif is_copy(path, journal.root / path.relative_to(journal.replaced)):
                path.unlink()
