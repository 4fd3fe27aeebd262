"""Which archives a source has, and which of them the names of splits mean.

An archive is called NAME_PART.zip. A part is `base`, `models`, or a split with perhaps a further word: both
`test_bop19` and `test_all` fill the folder `test`. Each of HOT3D's clips is an archive too.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass

from bopkit.errors import BopkitError, some
from bopkit.writing.pull.archives.sources import BORROWED, BORROWER, LENDER, Offer, SourceFile

ALWAYS = ("base", "models")
SPLIT_NAME = r"(?:train|val|test|onboarding)(?:_\w+)?"
MOST_UNASKED_BYTES = 10 * 10**9

_ZIP = re.compile(
    rf"(?P<dataset>[a-z0-9]+)_(?P<part>base|models|{SPLIT_NAME}|[a-z]+_onboarding)\.(?P<volume>zip|z[0-9]{{2,5}})",
    re.ASCII,
)
_CLIP = re.compile(
    r"(?:(?P<part>(?:train|test)_(?:aria|quest3))(?P<converted>_bop_format)?/)?clip-(?P<id>[0-9]{1,9})\.tar"
)
_CLIP_PARTS = {"train_quest3": 1288, "test_quest3": 1849, "train_aria": 3365, "test_aria": 3832}  # ids end before
_CHALLENGE = re.compile(r"_bop[0-9]+$")
_NO_PART_OF_FOLDER = re.compile(r"(_all|_bop[0-9]+|_patch)$")
_DEVICES = {"hope": re.compile(r"_(realsense|vicon)$"), "hot3d": re.compile(r"_(aria|quest3)(_bop_format)?$")}
_REPO_FILES = ("readme.md", ".gitattributes")


@dataclass(frozen=True, slots=True)
class Archive:
    """A zip with all its volumes, or one clip."""

    name: str  # the same from every source, and usable as a file name
    part: str
    files: Mapping[str, SourceFile]  # by suffix: "zip", "z01" and so on, or "tar"
    scene_id: int | None = None  # of a clip
    is_converted: bool = False  # whether a clip is in BOP's layout already

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files.values())


def folder_of(dataset: str, part: str) -> str:
    """Name the folder that bop_toolkit reads a part from."""
    folder = _NO_PART_OF_FOLDER.sub("", part)
    return _DEVICES[dataset].sub("", folder) if dataset in _DEVICES else folder


def precedence(part: str) -> int:
    """Of the parts that have a file, the one with the lowest number gives it."""
    return 0 if part in ALWAYS else 1 if part.endswith("_patch") else 3 if _CHALLENGE.search(part) else 2


def size_text(size: int) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 10**9 else f"{size / 1e6:,.0f} MB"


@dataclass(frozen=True, slots=True)
class Catalogue:
    """The archives of one dataset."""

    dataset: str
    archives: list[Archive]
    offer: Offer

    @property
    def sizes(self) -> dict[str, int]:
        """The bytes of each part's archives."""
        sizes: dict[str, int] = defaultdict(int)
        for archive in self.archives:
            sizes[archive.part] += archive.size
        return dict(sorted(sizes.items()))

    @property
    def unused(self) -> list[str]:
        """The files and folders at the source's top that hold none of the archives."""
        used = {file.name.partition("/")[0] for archive in self.archives for file in archive.files.values()}
        tops = {file.name.partition("/")[0] for file in self.offer.files}
        return sorted(name for name in tops - used if name.lower() not in _REPO_FILES)

    def folder(self, part: str) -> str:
        return folder_of(self.dataset, part)

    def chosen(self, words: Collection[str]) -> set[str]:
        """Return the parts that some names of splits mean, or the default ones, with the base and the models."""
        parts = {part for word in words for part in self._meant(word)} if words else self._default()
        return parts | self.sizes.keys() & ALWAYS

    def without_subsets(self, parts: Collection[str]) -> set[str]:
        """Leave out a challenge's choice of images where the whole split is among the parts."""
        return {part for part in parts if not (_CHALLENGE.search(part) and _CHALLENGE.sub("_all", part) in parts)}

    def adds_to(self, parts: Collection[str], part: str) -> bool:
        return part not in parts and part in self.without_subsets({part, *parts})

    def _default(self) -> set[str]:
        if not self.offer.commit:  # the user has chosen by downloading
            return set(self.sizes)
        parts = self._meant("test") if any(part.startswith("test") for part in self.sizes) else set()
        size = sum(self.sizes[part] for part in parts)
        if not parts or size > MOST_UNASKED_BYTES:
            cause = f"its test split takes {size_text(size)}" if parts else "it has no test split"
            raise self._refusal(f"{cause}, so nothing is downloaded unasked")
        return parts

    def _meant(self, word: str) -> set[str]:
        name, parts = str(word).strip().lower().replace("-", "_"), self.sizes
        folders = {self.folder(part) for part in parts}
        if name in parts and name not in folders:
            return {name}
        longer = {folder for folder in folders if folder.startswith(f"{name}_")}
        if name != "train" and f"{name}_primesense" in longer:  # the challenges' sensor of T-LESS and HB
            longer = {f"{name}_primesense"}
        if name not in folders and len(longer) != 1:
            raise self._refusal(
                f"{word!r} may mean {some(sorted(longer))}" if longer else f"there is no split {word!r}"
            )
        folder = name if name in folders else longer.pop()
        of_folder = {part for part in parts if self.folder(part) == folder}
        return set(sorted(filter(_CHALLENGE.search, of_folder))[-1:]) or of_folder

    def _refusal(self, cause: str) -> BopkitError:
        choices = (f"{part} ({size_text(size)})" for part, size in self.sizes.items() if part != "base")
        return BopkitError(cause, f"Choose with --split: {some(choices, 60)}.", self.offer.location)


def find_archives(offer: Offer) -> dict[str, list[Archive]]:
    """Return a source's archives, by dataset."""
    zips: dict[tuple[str, str], dict[str, SourceFile]] = defaultdict(dict)
    for file in offer.files:
        if match := _ZIP.fullmatch(file.name.lower()):
            zips[match["dataset"], match["part"]][match["volume"]] = file
    found: dict[str, list[Archive]] = defaultdict(list)
    for (dataset, part), files in sorted(zips.items()):
        label = re.sub(r"([a-z]+)_onboarding", r"onboarding_\1", part)
        if any(name == dataset and other != part == _CHALLENGE.sub("", other) for name, other in zips):
            label += "_all"  # so that the split's plain name means the same in every dataset
        found[dataset].append(Archive(f"{dataset}_{part}", label, files))
    converted_first = sorted(_clips(offer.files), key=lambda clip: not clip.is_converted)
    if clips := {clip.name: clip for clip in converted_first}:  # so the original counts, where there are both
        found["hot3d"] += clips.values()
    lent = [archive for archive in found.get(LENDER, ()) if archive.name == BORROWED]
    if lent and BORROWER in found and all(archive.part != "train_pbr" for archive in found[BORROWER]):
        found[BORROWER] += lent
        if found[LENDER] == lent:
            del found[LENDER]
    return dict(found)


def _clips(files: Iterable[SourceFile]) -> Iterator[Archive]:
    for file in files:
        if match := _CLIP.fullmatch(file.name):
            scene_id = int(match["id"])
            if part := match["part"] or next((part for part, end in _CLIP_PARTS.items() if scene_id < end), None):
                yield Archive(f"clip-{scene_id:06d}", part, {"tar": file}, scene_id, bool(match["converted"]))


def catalogue_of(offer: Offer, out_name: str) -> Catalogue | None:
    """Return None if the source has no archives. Of several datasets, the one that the output is named after counts."""
    found = find_archives(offer)
    if not found:
        return None
    dataset = next(iter(found)) if len(found) == 1 else out_name.lower().replace("hopev2", "hope")
    if dataset not in found:
        cause = f"there are archives of several datasets: {some(sorted(found), 20)}"
        raise BopkitError(cause, f"Name the folder to write after one, as in datasets/{min(found)}.", offer.location)
    return Catalogue(dataset, found[dataset], offer)
