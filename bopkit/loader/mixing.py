"""`bopkit.mix`: one dataset that draws from several."""

import math
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from bopkit.errors import BopkitError, some
from bopkit.geometry.arrays import Array
from bopkit.loader.dataset import Dataset, Item
from bopkit.loader.decoder import Decoder, ItemRef
from bopkit.loader.split_dataset import SplitDataset

_TAKEN_AT_ONCE = 128  # references, which hold their bytes if they are streamed


class _Ingredient(NamedTuple):
    data: SplitDataset[Any]
    tags: Mapping[str, Any]  # the keys that tell its samples from the others'


class MixedDataset(Dataset[Item]):
    """So many items of each source in every epoch. A source goes on where the epoch before left it.

    An item's number holds its ingredient, that ingredient's own epoch, and its own number there.
    """

    def __init__(
        self, sources: Mapping[Any, Dataset[Item]], tag: str, counts: Sequence[int], is_weighted: bool
    ) -> None:
        first, self._sources, self._counts = next(iter(sources.values())), list(sources.values()), counts
        super().__init__(any(source.shuffle for source in self._sources), first.seed, first._ranks)
        self._kind, self._mixes_crops = first._kind, first._kind == "crops"
        self._is_interleaved = self.shuffle or is_weighted
        self._ingredients = [
            _Ingredient(data, {**tags, tag: name}) for name, source in sources.items() for data, tags in _of(source)
        ]
        self._stride = max(1, *(data._count for data, _ in self._ingredients))
        revisions = {data.revision for data, _ in self._ingredients}
        self.revision = revisions.pop() if len(revisions) == 1 else ""

    def __repr__(self) -> str:
        return f"<bopkit dataset of {len(self):,} items from {len(self._sources)} sources>"

    @property
    def _count(self) -> int:
        return sum(self._counts)

    @property
    def _selection(self) -> int:
        sources = [(source._selection, source.shuffle, source.seed) for source in self._sources]
        return zlib.crc32(repr((sources, self._counts, self._is_interleaved)).encode())

    def _order(self, epoch: int) -> Array:
        drawn: list[Array] = [np.empty(0, np.int64)]
        first = 0  # of this source's ingredients
        for source, count in zip(self._sources, self._counts, strict=True):
            start, size = epoch * count, source._count
            for turn in range(start // size, -(-(start + count) // size)) if count else ():
                items = source._order(turn)[max(0, start - turn * size) : start + count - turn * size]
                epochs, ingredients, items = (
                    source._parts(items) if isinstance(source, MixedDataset) else (turn, 0, items)
                )
                drawn.append(self._number(epochs, first + ingredients, items))
            first += len(_of(source))
        # Each source is spread evenly, so every batch and every rank has about its share of it.
        times = np.concatenate([(np.arange(count) + 0.5) / max(1, count) for count in self._counts])
        return np.concatenate(drawn)[np.argsort(times, kind="stable") if self._is_interleaved else slice(None)]

    def _images(self, items: Array) -> Array:
        _, ingredients, own = self._parts(items)
        images = np.empty_like(items)
        for number, (data, _) in enumerate(self._ingredients):
            images[ingredients == number] = data._images(own[ingredients == number])
        numbers: Array = items // self._stride * (images.max(initial=0) + 1) + images
        return numbers

    def _find(self, key: str, epoch: int) -> int:
        found: dict[int, int] = {}
        for number, (data, _) in enumerate(self._ingredients):
            try:
                found[number] = int(self._number(epoch, number, data._find(key, epoch)))
            except KeyError:
                continue
        if len(found) > 1:
            places = some((str(dict(self._ingredients[number].tags)) for number in found), 4)
            raise BopkitError(f"the key {key!r} is in each of {places}", "Look it up in the dataset of one of them.")
        if not found:
            raise KeyError(key)
        return found.popitem()[1]

    def _refs(self, items: Array, epoch: int) -> Iterator[tuple[int, ItemRef]]:
        epochs, ingredients, own = self._parts(items)
        refs = [data._refs(own[ingredients == number], epoch) for number, (data, _) in enumerate(self._ingredients)]
        for number, own_epoch in zip(map(int, ingredients), map(int, epochs), strict=True):
            yield number, next(refs[number])._replace(epoch=own_epoch)  # so a repeated sample is augmented anew
        for finished in refs:
            next(finished, None)  # which waits for the last downloads to reach the cache

    def _decoding(self, has_threads: bool = True, packs_masks: bool = False) -> "_MixedDecoder":
        decoders = [
            data._decoding(has_threads, packs_masks and not data._decoder.transform) for data, _ in self._ingredients
        ]
        return _MixedDecoder(
            [replace(decoder, transform=None) for decoder in decoders],
            [tags for _, tags in self._ingredients],
            [decoder.transform for decoder in decoders],
        )

    def _join_ranks(self) -> None:
        for source in self._sources:
            source._join_ranks()

    def _number(self, epochs: Any, ingredients: Any, items: Any) -> Any:
        return (epochs * len(self._ingredients) + ingredients) * self._stride + items

    def _parts(self, numbers: Array) -> tuple[Any, Any, Array]:
        turns, items = np.divmod(numbers, self._stride)
        epochs, ingredients = np.divmod(turns, len(self._ingredients))
        return epochs, ingredients, items


def _of(source: Dataset[Any]) -> list[_Ingredient]:
    """List a source's ingredients. A mix can be a source of another."""
    if isinstance(source, MixedDataset):
        return source._ingredients
    assert isinstance(source, SplitDataset)
    return [_Ingredient(source, {})]


@dataclass(frozen=True, slots=True)
class _MixedDecoder:
    """Each ingredient's own decoder and transform. The tags come between the two, so that a transform can read them."""

    decoders: list[Decoder]
    tags: list[Mapping[str, Any]]
    transforms: list[Callable[[Any], Any] | None]

    def decode(self, refs: Iterable[tuple[int, ItemRef]]) -> Iterator[Any]:
        remaining = iter(refs)
        while taken := list(islice(remaining, _TAKEN_AT_ONCE)):
            decoded = [
                decoder.decode([ref for number, ref in taken if number == own])
                for own, decoder in enumerate(self.decoders)
            ]
            for number, _ in taken:
                item, transform = next(decoded[number]), self.transforms[number]
                for sample in item if isinstance(item, list) else [item]:
                    sample.update(self.tags[number])
                yield transform(item) if transform else item


def mix(
    sources: Sequence[Dataset[Item]] | Mapping[str, Dataset[Item]],
    weights: Sequence[float] | Mapping[str, float] | None = None,
    *,
    samples: int | None = None,
) -> Dataset[Item]:
    """Make one dataset of several. Each keeps its own options, and its samples gain the key `source`.

    Args:
        sources: Datasets from `bopkit.load`, in a list or by name. `source` is the place in the list, or the name.
        weights: The share of an epoch that each source gets, whatever its size. [31, 1] gives a batch of 32 one sample
            of the second. By default each has the weight of its size, so an epoch has every sample once.
        samples: The length of an epoch over all ranks. By default, the sum of the sources' sizes.
    """
    if not isinstance(sources, Mapping | list | tuple):
        raise BopkitError("mix takes several datasets", "Give a list, as in mix([synthetic, real], weights=[31, 1]).")
    named: dict[Any, Dataset[Item]] = dict(sources if isinstance(sources, Mapping) else enumerate(sources))
    if not named or not all(isinstance(source, Dataset) for source in named.values()):
        raise BopkitError("mix takes datasets", "Give one or more of what `bopkit.load` returns.")
    if len(kinds := sorted({source._kind for source in named.values()})) > 1:
        raise BopkitError(f"cannot mix {' with '.join(kinds)}", "Give `crop` or `groups` to all sources or to none.")
    if len({source._ranks.given for source in named.values()}) > 1:
        raise BopkitError("the sources are of different ranks", "Give all of them the same rank and world_size.")
    if samples is not None and not (isinstance(samples, Integral) and samples > 0):
        raise BopkitError(f"samples is {samples!r}", "Give a whole number above 0.")
    sizes = [source._count for source in named.values()]
    shares = sizes if weights is None else _weights(weights, list(named))
    length = sum(sizes) if samples is None else int(samples)
    counts = np.diff(np.round(np.cumsum([0, *shares]) / (sum(shares) or 1) * length)).astype(int).tolist()
    for name, size, share, count in zip(named, sizes, shares, counts, strict=True):
        if share and not size:
            raise BopkitError(f"source {name!r} has no samples", "Leave it out, or give it the weight 0.")
        if share and not count:
            raise BopkitError(
                f"source {name!r} would get none of an epoch's {length:,} samples", "Give more `samples`."
            )
    return MixedDataset(named, "source", counts, weights is not None)


def _weights(weights: Any, names: list[Any]) -> Sequence[float]:
    if isinstance(weights, Mapping):
        shares = [weights[name] for name in names] if weights.keys() == set(names) else []
    else:
        shares = list(weights) if isinstance(weights, Iterable) else []
    are_numbers = all(isinstance(share, Real) and 0 <= float(share) < math.inf for share in shares)
    if not (len(shares) == len(names) and are_numbers and any(shares)):
        hint = f"Give a number of 0 or more for each of the {len(names)} sources, and not 0 for all."
        raise BopkitError(f"weights is {weights!r}", hint)
    return list(map(float, shares))
