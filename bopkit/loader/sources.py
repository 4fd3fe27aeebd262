"""What the loader needs of any store of samples."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple, Protocol

import numpy as np

from bopkit.bop.layout import is_number
from bopkit.geometry.arrays import Array
from bopkit.loader.order import Mixing
from bopkit.loader.sample import StoredView
from bopkit.storage.documents import Document


class Address(Protocol):
    """All it takes to read one sample, in any process."""

    @property
    def scene_id(self) -> int: ...

    def open(self) -> StoredView: ...


class Ticket(NamedTuple):
    """Where one item is stored."""

    addresses: tuple[Address, ...]
    conditions: tuple[Document, ...]  # for each address
    instance: int | None = None


class Source(ABC):
    """One split. Picklable, and holds no open file."""

    location: str  # for errors
    sensors: list[str]
    fields: list[str]
    table: Array  # a row for each sample, with scene_id, im_id and sensor (a place in `sensors`)
    mixing: Mixing
    scenes: Mapping[int, Document]  # from the split's manifest, if it has one
    object_names: Mapping[int, str]
    revision = ""  # the commit, on the Hub

    @abstractmethod
    def address(self, row: int) -> Address: ...

    @abstractmethod
    def instances(self) -> tuple[Array, Array]:
        """How many each row has, and the obj_id and visib_fract of them all."""

    def fetched(self, tickets: Iterable[Ticket]) -> Iterator[Ticket]:
        """The tickets, ready to be opened in any process."""
        return iter(tickets)

    def rows_with_key(self, key: str) -> Array:
        scene, im_id, sensor = (*key.split("_", 2), "", "")[:3]
        if not (is_number(scene) and is_number(im_id) and sensor in self.sensors):
            return np.empty(0, int)
        rows = np.flatnonzero(self.table["im_id"] == int(im_id))
        own = self.table[rows]
        matching: Array = rows[(own["scene_id"] == int(scene)) & (own["sensor"] == self.sensors.index(sensor))]
        return matching
