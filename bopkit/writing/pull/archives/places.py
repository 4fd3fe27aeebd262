"""Where an archive's files go. Archives differ in the folders at their top, so these are found and not assumed."""

import posixpath
import re
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache, partial

from bopkit.errors import DataError
from bopkit.storage.files import is_clutter
from bopkit.writing.pull.archives.catalogue import ALWAYS, SPLIT_NAME, folder_of
from bopkit.writing.pull.archives.zips import ZipMember

Placed = tuple[str, ZipMember]  # with its path from the dataset's root

_UNSAFE = re.compile(r"^/|[:\x00-\x1f]|(^|/)\.\.(/|$)")
_LONGEST_PATH, _LONGEST_NAME = 1024, 240  # in bytes; a file is first written under a somewhat longer name
_SPLIT = re.compile(rf"(?:^|/)({SPLIT_NAME})/", re.ASCII)
_SCENE = re.compile(r"(?:^|/)((?:[0-9]+|obj_[0-9]+\w*)/)", re.ASCII)
_MODELS = re.compile(r"(?:.*/)?(?:object_)?(models(?:_\w+)?/.*)", re.ASCII)


def safe_name(name: str, location: str) -> str | None:
    """Return a member's name with forward slashes, or None for clutter. Refuse one that could lead anywhere else."""
    path = name.replace("\\", "/")
    folder, _, file = path.rpartition("/")
    size = len(path.encode())
    is_long = size > _LONGEST_NAME and (
        size > _LONGEST_PATH or max(map(len, path.encode().split(b"/"))) > _LONGEST_NAME
    )
    if is_long or not file or _UNSAFE.search(path):
        cause = f"the name {name[:200]!r} leads out of the folder, or cannot be a file's"
        raise DataError(cause, "Use the archive as BOP publishes it.", location)
    tidy = _tidy(folder)
    return None if tidy is None or is_clutter(file) else tidy + file


@lru_cache(maxsize=256)
def _tidy(folder: str) -> str | None:
    names = [name for name in folder.split("/") if name not in ("", ".")]
    return None if any(map(is_clutter, names)) else "".join(f"{name}/" for name in names)


def placed(members: Iterable[ZipMember], dataset: str, part: str, location: str) -> Iterator[Placed]:
    """Give each of a zip's files its place in the dataset."""
    named: Iterable[Placed] = ((name, one) for one in members if (name := safe_name(one.name, location)))
    place: Callable[[str], str]
    if part in ALWAYS:
        named = list(named)
        shared = posixpath.commonpath([posixpath.dirname(name) for name, _ in named] or [""])
        place = partial(_of_models if part == "models" else _of_base, len(shared) + 1 if shared else 0)
    else:
        place = lru_cache(maxsize=256)(partial(_of_split, dataset, part))
    for name, member in named:
        folder, slash, file = name.rpartition("/")
        yield place(folder + slash) + file, member


def _of_base(shared_length: int, folder: str) -> str:
    return folder[shared_length:]


def _of_models(shared_length: int, folder: str) -> str:
    return match[1] if (match := _MODELS.fullmatch(folder)) else f"models/{folder[shared_length:]}"


def _of_split(dataset: str, part: str, folder: str) -> str:
    if split := _SPLIT.search(folder):
        rest = folder[split.end() :]
        return _of_split(dataset, split[1], rest) if _SPLIT.match(rest) else f"{folder_of(dataset, split[1])}/{rest}"
    if scene := _SCENE.search(folder):
        return f"{folder_of(dataset, part)}/{folder[scene.start(1) :]}"
    return folder.partition("/")[2] if folder.startswith(dataset) else folder  # such as a camera file beside the split


def in_scene(name: str) -> str:
    """Return the path inside its scene folder of a file from an archive of one scene."""
    return name[scene.end() :] if (scene := _SCENE.search(name)) else name
