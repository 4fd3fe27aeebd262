"""GigaPose and CNOS know only BOP's datasets and count objects from 1, so a dataset takes the place of one of those."""

from importlib.resources import files
from typing import NamedTuple

from typing_extensions import Self

from bopkit.exports.contents import Files
from bopkit.exports.plan import Selection
from bopkit.storage.documents import dumps

_LMO_IDS = [1, 5, 6, 8, 9, 10, 11, 12]  # the only ones with gaps that they can handle


class StandIn(NamedTuple):
    """The name and the object ids under which a dataset is exported."""

    name: str
    ids: dict[int, int]  # by the dataset's own

    @classmethod
    def of(cls, selection: Selection) -> Self:
        own = list(selection.models())
        if own == _LMO_IDS:
            return cls("lmo", dict(zip(own, own, strict=True)))
        return cls("ycbv", {obj_id: number for number, obj_id in enumerate(own, 1)})

    @property
    def is_renumbered(self) -> bool:
        return any(own != new for own, new in self.ids.items())

    def files(self) -> Files:
        if not self.is_renumbered:
            return {}
        script = files("bopkit.exports").joinpath("restore_ids.py").read_bytes()
        return {"restore_ids.py": script, "obj_ids.json": dumps({new: own for own, new in self.ids.items()})}

    def steps(self) -> list[str]:
        step = "The objects are numbered from 1 here, so before you score: python restore_ids.py RESULTS NEW_FILE"
        return [step] if self.is_renumbered else []
