"""Edits that have reached several scenes of a sweep through a hard link, which read-only files do not stop for root."""

import re
from functools import lru_cache
from pathlib import Path

from bopkit.bop.layout import SceneFolder
from bopkit.bop.origin import read_origin
from bopkit.errors import DataError, some
from bopkit.storage.output import journal_of

_MASK_PATH = re.compile(r"([^/]+)/(\d+)/(mask_visib|mask)(?:_([^/]+))?/(\d+)_(\d+)\.png")


def require_no_spread_edit(root: Path) -> None:
    """Refuse a dataset in which a file that several scenes share was changed in place."""
    origin_of = lru_cache(64)(read_origin)
    for first, *others in journal_of(root).shared_edits():
        if match := _MASK_PATH.fullmatch(first):  # `annotate` links the masks that it renders, unknown to the journal
            split, scene, kind, sensor, im_id, index = match.groups("")
            origin = origin_of(SceneFolder(split, int(scene), root / split / scene), sensor)
            if origin and origin.has_rendered(kind, int(im_id), int(index), root / first):
                continue
        raise DataError(
            f"this file was edited in place, and is the same file as {some(others, 5)}, so the edit is there too",
            f"Copy it elsewhere, delete them all (in the dataset, `find . -samefile {first} -delete`), and repeat "
            "the command that wrote them. Then edit the input, or move your copy into the place of one.",
            root / first,
        )
