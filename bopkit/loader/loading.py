"""`bopkit.load`: its options, checked and turned into a dataset."""

import operator
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, TypedDict, overload

import numpy as np
from typing_extensions import TypeVar, Unpack

from bopkit.bop.conditions import as_list
from bopkit.errors import BopkitError, require_known
from bopkit.loader.dataset import Dataset
from bopkit.loader.decoder import Decoder
from bopkit.loader.items import choose_items
from bopkit.loader.ranks import Ranks, agreed_commit
from bopkit.loader.sample import Crop, Sample
from bopkit.loader.split_dataset import SplitDataset
from bopkit.storage.executor import usable_threads
from bopkit.storage.files import StrPath
from bopkit.store import opening
from bopkit.store.base import Store
from bopkit.store.shards import ShardSplit

Transformed = TypeVar("Transformed")


def _open_on_all_ranks(source: StrPath, cache: StrPath | None, cache_gb: float) -> Store:
    """Keep all ranks of torch.distributed, if it is initialised, to one commit of a Hub repo."""
    store = opening.open(source, cache=cache, cache_gb=cache_gb)
    commit = agreed_commit(source, store.revision)
    return store if commit == store.revision else opening.open_store(source, cache, cache_gb, commit)


class _LoadOptions(TypedDict, total=False):
    fields: str | Iterable[str] | None
    where: Mapping[str, Any] | None
    objects: int | str | Iterable[int | str] | None
    min_visibility: float | None
    camera: str | Iterable[str] | None
    shuffle: bool
    seed: int
    rank: int | None
    world_size: int | None
    crop: int | None
    crop_margin: float
    threads: int | None
    cache: StrPath | None
    cache_gb: float


@overload
def load(
    source: StrPath,
    split: str | None = None,
    *,
    groups: Literal[False] = False,
    transform: None = None,
    **options: Unpack[_LoadOptions],
) -> Dataset[Sample]: ...
@overload
def load(
    source: StrPath,
    split: str | None = None,
    *,
    groups: Literal[True],
    transform: None = None,
    **options: Unpack[_LoadOptions],
) -> Dataset[list[Sample]]: ...
@overload
def load(
    source: StrPath,
    split: str | None = None,
    *,
    groups: bool = False,
    transform: Callable[[Any], Transformed] | None = None,
    **options: Unpack[_LoadOptions],
) -> Dataset[Transformed]: ...
def load(
    source: StrPath,
    split: str | None = None,
    *,
    fields: str | Iterable[str] | None = None,
    where: Mapping[str, Any] | None = None,
    objects: int | str | Iterable[int | str] | None = None,
    min_visibility: float | None = None,
    camera: str | Iterable[str] | None = None,
    shuffle: bool = False,
    seed: int = 0,
    rank: int | None = None,
    world_size: int | None = None,
    crop: int | None = None,
    crop_margin: float = 1.5,
    groups: bool = False,
    transform: Callable[[Any], Any] | None = None,
    threads: int | None = None,
    cache: StrPath | None = None,
    cache_gb: float = 50,
) -> Dataset[Any]:
    """Open one split as a dataset of samples, in millimetres and OpenCV's axes.

    Args:
        source: Whatever `bopkit.open` takes.
        split: The split's name, unless there is only one.
        fields: The images to decode, such as ["rgb", "mask_visib"]. By default, all there are.
        where: A value, or a list of them, for each condition that a sample's scene has to meet.
        objects, min_visibility: Keep the samples that show one of these (ids or names) at least this much, from 0 to 1.
        camera: One or more camera suffixes. By default, all but undistorted copies.
        shuffle, seed: Give each epoch another order, which depends on the seed and the epoch alone.
        rank, world_size: This process's share. By default those of torch.distributed or torchrun.
        crop, crop_margin: Yield each visible instance instead, as a square of `crop` pixels that shows `crop_margin`
            times its visible box.
        groups: Yield a list of all of a sweep's samples of one pose and brightness instead.
        transform: A function that is applied to each item, in the worker process if there is one.
        threads: How many decode ahead where there are no workers. By default the usable cores, up to 4.
        cache, cache_gb: A folder that keeps what is downloaded, and its limit in gigabytes.
    """
    if crop is not None and not (isinstance(crop, int | np.integer) and 0 < crop <= 1 << 13):
        raise BopkitError(f"crop is {crop!r}", "Give the side of a square in pixels, a whole number from 1 to 8192.")
    if crop is not None and (groups or not crop_margin > 0):
        raise BopkitError("cannot crop so", "Give a crop_margin above 0, and no groups.")
    if threads is not None and not (isinstance(threads, int) and threads > 0):
        raise BopkitError(f"threads is {threads!r}", "Give 1 or more.")
    stored = _open_on_all_ranks(source, cache, cache_gb).split(split)
    if isinstance(stored, ShardSplit):
        stored.store.fetch_descriptions([stored])
    _ = stored.scenes, stored.store.info  # a damaged description is named now, and not in the middle of a pass
    wanted = stored.fields if fields is None else as_list(fields)
    require_known("field", wanted, stored.fields, stored.store.location)
    items = choose_items(stored, stored.chosen(where, camera), objects, min_visibility, crop is not None, groups)
    cut = None if crop is None else Crop(int(crop), crop_margin)
    decoder = Decoder(wanted, cut, groups, transform, usable_threads() if threads is None else threads)
    return SplitDataset(stored, items, decoder, bool(shuffle), operator.index(seed), Ranks(rank, world_size))
