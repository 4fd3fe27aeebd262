"""Keeping the spot check's figures in label_accuracy.json true: they are taken out before anything changes."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from bopkit.bop.layout import LABEL_ACCURACY
from bopkit.checks.spot.record import SpotRecord
from bopkit.errors import noting
from bopkit.model import NewIds
from bopkit.storage.documents import Document, read_json, write_json
from bopkit.storage.files import remove
from bopkit.store.opening import open_dataset
from bopkit.store.scenes import SceneFolders


def current_figures(root: Path) -> tuple[Document | None, list[str]]:
    """Hold the clicks, if there are any, against the poses as they are now. Also returns warnings."""
    if not (record := SpotRecord.read(root)).has_clicks:
        return None, []
    from bopkit.checks.spot.figures import measure  # with SciPy

    return measure(open_dataset(root), record)


def carry_clicks(source: Path, out: Path, new_ids: NewIds) -> list[str]:
    """Give a dataset the spot check of one that it was made from. Returns warnings."""
    if not (record := SpotRecord.read(source)).keypoints:
        return []
    from bopkit.checks.spot.carrying import carry  # with OpenCV

    return carry(record, open_dataset(source), open_dataset(out), new_ids)


def with_figures(accuracy: Document, figures: Document | None) -> dict[str, Any]:
    others = {key: part for key, part in accuracy.items() if key != "spot_check"}
    return others | {"spot_check": figures} if figures else others


def put_figures(root: Path, figures: Document | None) -> None:
    """Write the figures, or take them out. Without them the file is byte for byte what `convert` wrote, and no edit."""
    path = root / LABEL_ACCURACY
    before = read_json(path, "label_accuracy") if path.exists() else {}
    if (after := with_figures(before, figures)) == before:
        return
    if after or SceneFolders(root).info.is_ours:
        write_json(path, after)
    else:
        remove(path)  # or `annotate` would take the labels for measured


@contextmanager
def following_poses(root: Path) -> Iterator[list[str]]:
    """Let a command change a dataset, and then measure again. The list gets warnings when the block ends."""
    warnings: list[str] = []
    with noting([]):  # `validate` names a broken file
        put_figures(root, None)
    try:
        yield warnings
    finally:
        with noting(warnings):
            figures, notes = current_figures(root)
            warnings += notes
            if figures:
                put_figures(root, figures)
