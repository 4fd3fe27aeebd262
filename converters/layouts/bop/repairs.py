"""Which `Correction` the words of `convert --fix` make for each mesh, frame and instance."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache

from bopkit.bop.corrections import Correction
from bopkit.bop.places import Place, PlacesByImage, read_places
from bopkit.converters.layouts.bop.places import existing_places
from bopkit.errors import BopkitError
from bopkit.store.scenes import SceneFolders

NO_CORRECTION = Correction()
Fixes = Mapping[Place, Sequence[Correction]]  # each correction is one word
_OBJECT_IDS = re.compile(r"[0-9]{1,18}(?: *, *[0-9]{1,18})*")


def parse_fixes(texts: Iterable[str], source: SceneFolders) -> Fixes:
    """Read texts such as `opengl`, `mesh=1000@3,5` and `transposed@test/2/17`, and refuse what the dataset lacks."""
    pairs = []
    for text in texts:
        word, has_places, where = map(str.strip, text.partition("@"))
        fix = Correction.parse([word])
        if _OBJECT_IDS.fullmatch(where):
            where = ",".join(f"obj_{obj_id.strip()}" for obj_id in where.split(","))
        for place in read_places(where) if has_places else [Place()]:
            if fix.changes_mesh and replace(place, obj_id=None) != Place():
                raise place.error(f"{word} changes a mesh for all of its frames", "Name objects, as in @3,5.")
            if (fix.changes_depth or fix.depth != 1 or fix.intrinsics) and place.is_of_instances:
                raise place.error(f"{word} changes whole frames", "Name splits, scenes, cameras or frames.")
            pairs.append((place, fix))
        existing_places([Place(obj_id=obj_id) for obj_id in fix.swap], source)
    fixes: dict[Place, list[Correction]] = {}
    for place, (_, fix) in zip(existing_places((place for place, _ in pairs), source), pairs, strict=True):
        fixes.setdefault(place, []).append(fix)
    return fixes


@lru_cache(maxsize=1024)
def _joined(fixes: tuple[Correction, ...]) -> Correction:
    joined = NO_CORRECTION
    for fix in dict.fromkeys(fixes):
        if joined.parts().keys() & fix.parts().keys():
            cause = f"--fix {next(fix.words())} meets another value of that fix in one place"
            raise BopkitError(cause, "Give each its own places after @.")
        joined = replace(joined, **fix.parts())
    return joined


def mesh_correction(fixes: Fixes, obj_id: int) -> Correction:
    named = (*fixes.get(Place(), ()), *fixes.get(Place(obj_id=obj_id), ()))
    return _joined(tuple(fix for fix in named if fix.changes_mesh or fix.centred))


class ImageFixes:
    """The fixes of one camera's image. Those of meshes are not among them."""

    def __init__(self, fixes: Fixes, places: PlacesByImage, sensor: str, im_id: int) -> None:
        self._pairs = [
            (place, fix) for place in places.of(sensor, im_id) for fix in fixes[place] if not fix.changes_mesh
        ]

    @property
    def of_frame(self) -> Correction:
        """What applies to the whole frame, and so to its camera."""
        return _joined(tuple(fix for place, fix in self._pairs if not (place.is_of_instances or fix.swap)))

    def of_instance(self, index: int, obj_id: int) -> Correction:
        named = (fix for place, fix in self._pairs if place.has_instance(index, obj_id))
        return _joined(tuple(fix for fix in named if not fix.swap or obj_id in fix.swap))

    @property
    def delays(self) -> set[int]:
        return {fix.delay for _, fix in self._pairs if fix.delay}
