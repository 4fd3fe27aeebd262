"""Places in a dataset as `--drop` and `--fix` name them, from a whole split down to one instance."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from bopkit.bop import layout
from bopkit.codecs.text import read_text
from bopkit.errors import BopkitError

_NUMBER = r"[0-9]{1,18}"
_PLACE = re.compile(
    rf"(?:(?!obj_[0-9]|[0-9]+[/:])(?P<split>[^/:]+)/"
    rf"(?:(?P<scene>{_NUMBER})/(?:(?P<first>{_NUMBER})(?:-(?P<last>{_NUMBER}))?/(?:(?P<index>{_NUMBER})/)?)?)?)?"
    rf"(?:obj_(?P<object>{_NUMBER})/)?",
    re.IGNORECASE,
)
FORM = "Write SPLIT/SCENE/IMAGE or SPLIT/SCENE/IMAGE/INSTANCE, as in test/2/17, or give a file with one on each line."


@dataclass(frozen=True, slots=True)
class Place:
    """A part of a dataset. Whatever is None is not narrowed down, and `str` gives the words that name it."""

    split: str | None = None
    scene_id: int | None = None
    im_ids: range | None = None
    index: int | None = None  # of an instance in its image's list, from 0
    obj_id: int | None = None
    sensor: str | None = None  # a camera's suffix; its undistorted copy goes with it
    written_at: tuple[Path | None, str] = field(default=(None, ""), compare=False)  # the file and line

    def __str__(self) -> str:
        images = self.im_ids and "-".join(map(str, dict.fromkeys((self.im_ids[0], self.im_ids[-1]))))
        scene = None if self.scene_id is None else f"{self.scene_id:06d}"
        parts = (self.split, scene, images, self.index, None if self.obj_id is None else f"obj_{self.obj_id}")
        camera = "" if self.sensor is None else f":{self.sensor}"
        return "/".join(str(part) for part in parts if part is not None) + camera

    @property
    def is_of_instances(self) -> bool:
        """Whether it names some labels, and not whole frames."""
        return self.index is not None or self.obj_id is not None

    def has_camera(self, sensor: str) -> bool:
        twin = layout.undistorted_sensor
        return self.sensor is None or sensor in (self.sensor, twin(self.sensor)) or twin(sensor) == self.sensor

    def has_instance(self, index: int, obj_id: int) -> bool:
        return self.index in (None, index) and self.obj_id in (None, obj_id)

    def error(self, cause: str, hint: str) -> BopkitError:
        return BopkitError(f"{self}: {cause}", hint, *self.written_at)


def read_places(text: str) -> list[Place]:
    """Read places between commas, or those in the file of that name, which may have comments after #."""
    if os.path.isfile(path := os.path.expanduser(text)):
        lines = enumerate(read_text(Path(path)).splitlines(), 1)
        places = [
            place for number, line in lines for place in _parse(line.partition("#")[0], Path(path), f"line {number}")
        ]
        if not places:
            raise BopkitError("the file names no place", FORM, path)
        return places
    if not (places := list(_parse(text, None, ""))):
        raise BopkitError(f"{text!r} names no place", FORM)
    return places


def _parse(text: str, path: Path | None, line: str) -> Iterator[Place]:
    for word in filter(None, (part.strip().strip("\"'").strip() for part in re.split("[,;\t]", text))):
        name, colon, sensor = word.replace("\\", "/").partition(":")
        if not (match := _PLACE.fullmatch(f"{name.rstrip('/')}/")):
            raise BopkitError(f"{word!r} is not a place{'' if path else ', nor a file'}", FORM, path, line)
        scene_id, first, last, index, obj_id = (None if part is None else int(part) for part in match.groups()[1:])
        im_ids = None if first is None else range(first, (first if last is None else last) + 1)
        if im_ids is not None and not im_ids:
            raise BopkitError(f"the range in {word!r} runs backwards", "Give the lower id first.", path, line)
        yield Place(match["split"], scene_id, im_ids, index, obj_id, sensor if colon else None, (path, line))


class PlacesByScene:
    """Many places, of which each scene is quickly given its own."""

    def __init__(self, places: Iterable[Place]) -> None:
        self._places: dict[tuple[str | None, int | None], list[Place]] = defaultdict(list)
        for place in places:
            self._places[place.split, place.scene_id].append(place)

    def of(self, split: str, scene_id: int) -> list[Place]:
        keys = (None, None), (split, None), (split, scene_id)
        return [place for key in keys for place in self._places.get(key, ())]


class PlacesByImage:
    """The places in one scene, of which each image is quickly given its own."""

    def __init__(self, places: Iterable[Place]) -> None:
        self._places: dict[int | None, list[Place]] = defaultdict(list)
        for place in places:
            self._places[place.im_ids[0] if place.im_ids and len(place.im_ids) == 1 else None].append(place)

    def of(self, sensor: str, im_id: int) -> list[Place]:
        wide = (place for place in self._places.get(None, ()) if place.im_ids is None or im_id in place.im_ids)
        return [place for place in (*wide, *self._places.get(im_id, ())) if place.has_camera(sensor)]
