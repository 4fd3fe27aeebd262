"""Turning tickets into items. This is all that a worker process gets, so it needs no index."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from bopkit.loader.crops import Crop, cut_instance
from bopkit.loader.sample import build_sample
from bopkit.loader.sources import Address, Ticket


@dataclass(frozen=True, slots=True)
class Decoder:
    fields: list[str]
    crop: Crop | None
    groups: bool
    transform: Callable[[Any], Any] | None

    def decode(self, tickets: Iterable[Ticket]) -> Iterator[Any]:
        last: tuple[Address, ...] = ()
        samples: list[Any] = []
        for ticket in tickets:
            if ticket.instance is None or ticket.addresses != last:
                shared: dict[object, Any] | None = {} if self.groups else None
                pairs = zip(ticket.addresses, ticket.conditions, strict=True)
                samples = [build_sample(address.open(), self.fields, own, shared) for address, own in pairs]
                last = ticket.addresses
            item = samples if self.groups else samples[0]
            if self.crop and ticket.instance is not None:
                item = cut_instance(samples[0], ticket.instance, self.crop)
            yield self.transform(item) if self.transform else item

    def __getitems__(self, tickets: list[Ticket]) -> list[Any]:
        """How torch asks for a batch."""
        return list(self.decode(tickets))
