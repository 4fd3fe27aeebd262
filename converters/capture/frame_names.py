"""Finding a frame by the names that people give it: color_007.jpg, mask_007.png and 7 are all one frame."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from decimal import Decimal
from functools import cached_property
from pathlib import Path

from bopkit.converters.formats.images import COLOUR_SUFFIXES, DEPTH_SUFFIXES
from bopkit.converters.listing import files_by_stem, fold
from bopkit.errors import DataError

FrameKey = tuple[Decimal | str, ...]
_PART = re.compile(r"([0-9]{1,30}(?:\.[0-9]{1,30})?)|[^\W0-9_]+")
_ROLE = re.compile(r"(rgb|colou?r|depth|aligned|map|mask|visib|pose|image|img|frame)+s?")
_ENDING = re.compile(f"({'|'.join(map(re.escape, COLOUR_SUFFIXES + DEPTH_SUFFIXES))})$", re.IGNORECASE)


def frame_key(name: str) -> FrameKey:
    """Return the numbers and words of a name, without the words that only say what a file holds."""
    parts = _PART.finditer(fold(name))
    return tuple(Decimal(part[1]) if part[1] else part[0] for part in parts if not _ROLE.fullmatch(part[0]))


def bare_name(name: str) -> str:
    """Fold an image's name without its folder and its ending."""
    return fold(_ENDING.sub("", re.split(r"[/\\]", name)[-1]))


class FrameFinder:
    """Finds frames among the folded stems of one sequence."""

    def __init__(self, stems: Iterable[str]) -> None:
        self._stems = frozenset(stems)

    @cached_property
    def by_key(self) -> dict[FrameKey, list[str]]:
        stems = defaultdict(list)
        for stem in sorted(self._stems):
            stems[frame_key(stem)].append(stem)
        return dict(stems)

    def find(self, name: str) -> str | None:
        """Return the stem of the one frame that a table's cell or a file's name can mean."""
        if (stem := fold(name)) in self._stems or (stem := bare_name(name)) in self._stems:
            return stem
        found = self.by_key.get(frame_key(stem), ()) if stem[:1].isalnum() or stem[:1] == "_" else ()
        return found[0] if len(found) == 1 else None


def files_by_frame(folder: Path | None, suffixes: Collection[str], stems: Iterable[str]) -> dict[str, str]:
    """Return the paths of a folder's files by the stem of their frame, or by their own if they have no frame."""
    finder, paths = FrameFinder(stems), dict[str, str]()
    for name, path in files_by_stem(folder, suffixes).items():
        stem = finder.find(name) or name
        if (other := paths.setdefault(stem, path)) != path:
            cause = f"{Path(other).name} and {Path(path).name} are both for frame {stem}"
            raise DataError(cause, "Remove or rename one.", folder)
    return paths
