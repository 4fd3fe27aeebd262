"""`bopkit.load`: its options, checked and turned into a dataset."""

import operator
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any, Literal, TypedDict, overload

from typing_extensions import TypeVar, Unpack

from bopkit.bop.conditions import as_list
from bopkit.errors import BopkitError, some
from bopkit.loader.dataset import Dataset
from bopkit.loader.decoder import Decoder
from bopkit.loader.items import choose_items, detection_items
from bopkit.loader.mixing import MixedDataset
from bopkit.loader.ranks import Ranks, agreed_commit
from bopkit.loader.sample import Sample
from bopkit.loader.selection import choose_rows
from bopkit.loader.split_dataset import SplitDataset
from bopkit.loader.training.detections import DetectedItems, open_detections
from bopkit.loader.training.options import (
    XYZ,
    checked_crop,
    checked_fields,
    checked_recipe,
    require_fitting_filters,
    require_path,
)
from bopkit.storage.executor import usable_threads
from bopkit.storage.files import StrPath
from bopkit.store import opening
from bopkit.store.base import Store
from bopkit.store.shards import ShardFolder
from bopkit.store.split import StoredSplit

Transformed = TypeVar("Transformed")


def _open_on_all_ranks(source: StrPath, cache: StrPath | None, cache_gb: float) -> Store:
    """Keep all ranks of torch.distributed, if it is initialised, to one commit of a Hub repo."""
    store = opening.open(source, cache=cache, cache_gb=cache_gb)
    commit = agreed_commit(source, store.revision)
    return store if commit == store.revision else opening.open_store(source, cache, cache_gb, commit)


def _open_splits(store: Store, names: list[str | None]) -> list[StoredSplit]:
    if not names:
        raise BopkitError("no split is named", f"Choose from {some(map(repr, store.splits), 60)}.", store.location)
    splits: list[Any] = list(dict.fromkeys(map(store.split, names)))
    if isinstance(store, ShardFolder):
        store.fetch_descriptions(splits)
    _ = store.info, [split.scenes for split in splits]  # a damaged description is named now, and not within a pass
    return splits


class _LoadOptions(TypedDict, total=False):
    fields: str | Iterable[str] | None
    where: Mapping[str, Any] | None
    scenes: int | Iterable[int] | None
    sequences: str | Iterable[str] | None
    objects: int | str | Iterable[int | str] | None
    min_visibility: float | None
    camera: str | Iterable[str] | None
    shuffle: bool
    seed: int
    rank: int | None
    world_size: int | None
    crop: int | None
    crop_margin: float
    jitter: float
    keypoints: int | None
    augment: str | None
    backgrounds: StrPath | Iterable[StrPath] | None
    background_share: float
    detections: StrPath | None
    min_score: float | None
    threads: int | None
    cache: StrPath | None
    cache_gb: float


@overload
def load(
    source: StrPath,
    split: str | Iterable[str] | None = None,
    *,
    groups: Literal[False] = False,
    transform: None = None,
    **options: Unpack[_LoadOptions],
) -> Dataset[Sample]: ...
@overload
def load(
    source: StrPath,
    split: str | Iterable[str] | None = None,
    *,
    groups: Literal[True],
    transform: None = None,
    **options: Unpack[_LoadOptions],
) -> Dataset[list[Sample]]: ...
@overload
def load(
    source: StrPath,
    split: str | Iterable[str] | None = None,
    *,
    groups: bool = False,
    transform: Callable[[Any], Transformed] | None = None,
    **options: Unpack[_LoadOptions],
) -> Dataset[Transformed]: ...
def load(
    source: StrPath,
    split: str | Iterable[str] | None = None,
    *,
    fields: str | Iterable[str] | None = None,
    where: Mapping[str, Any] | None = None,
    scenes: int | Iterable[int] | None = None,
    sequences: str | Iterable[str] | None = None,
    objects: int | str | Iterable[int | str] | None = None,
    min_visibility: float | None = None,
    camera: str | Iterable[str] | None = None,
    shuffle: bool = False,
    seed: int = 0,
    rank: int | None = None,
    world_size: int | None = None,
    crop: int | None = None,
    crop_margin: float = 1.5,
    jitter: float = 0,
    keypoints: int | None = None,
    augment: str | None = None,
    backgrounds: StrPath | Iterable[StrPath] | None = None,
    background_share: float = 1,
    detections: StrPath | None = None,
    min_score: float | None = None,
    groups: bool = False,
    transform: Callable[[Any], Any] | None = None,
    threads: int | None = None,
    cache: StrPath | None = None,
    cache_gb: float = 50,
) -> Dataset[Any]:
    """Open a split as a dataset of samples, in millimetres and OpenCV's axes.

    Args:
        source: Whatever `bopkit.open` takes.
        split: The split's name, unless there is only one. With a list of names, each sample says its `split`.
        fields: The images to decode, such as ["rgb", "mask_visib"]. By default, all there are.
            A crop can also have "xyz", the point of the model that each pixel shows.
        where: A value, or a list of them, for each condition that a sample's scene has to meet.
        scenes, sequences: Keep the scenes with these ids, or those that were made of these sequences.
        objects, min_visibility: Keep the samples that show one of these (ids or names) at least this much, from 0 to 1.
        camera: One or more camera suffixes. By default, all but undistorted copies.
        shuffle, seed: Give each epoch another order, which depends on the seed and the epoch alone.
        rank, world_size: This process's share. By default those of torch.distributed or torchrun.
        crop, crop_margin: Yield each visible instance instead, as a square of `crop` pixels that shows `crop_margin`
            times its visible box.
        jitter: Shift each crop by up to this share of its box, and change its side by up to this share.
        keypoints: Add this many points of each object's mesh, and where the camera sees them.
        augment: "senseshift6d" for that paper's colour augmentation.
        backgrounds, background_share: A folder of photographs that replace all but the objects, in this share of items.
        detections, min_score: Crop from the boxes in this BOP file that have at least this score, and give no poses.
        groups: Yield a list of all of a sweep's samples of one pose and brightness instead.
        transform: A function that is applied to each item, in the worker process if there is one.
        threads: How many decode ahead where there are no workers. By default the usable cores, up to 4.
        cache, cache_gb: A folder that keeps what is downloaded and decoded, and its limit in gigabytes.
    """
    cut = checked_crop(crop, crop_margin, jitter, groups, detections is not None)
    require_fitting_filters(detections is not None, min_visibility, min_score)
    if detections is not None:
        require_path("detections", detections, "Give the path of a JSON file in BOP's format.")
    if cache is not None:
        require_path("cache", cache, "Give a folder's path, or None.")
    if not hasattr(seed, "__index__"):
        raise BopkitError(f"seed is {seed!r}", "Give a whole number.")
    if threads is not None and not (isinstance(threads, int) and threads > 0):
        raise BopkitError(f"threads is {threads!r}", "Give 1 or more.")
    store, ranks = _open_on_all_ranks(source, cache, cache_gb), Ranks(rank, world_size)
    camera = None if camera is None else as_list(camera)
    splits = [stored.with_cameras(camera) for stored in _open_splits(store, as_list(split))]
    if detections is not None and len(splits) > 1:
        raise BopkitError("detections are of one split", "Load each split with its own, and join them with `mix`.")
    found = None if detections is None else open_detections(detections, store)
    cameras = camera if found is None else splits[0].cameras  # detections choose their camera themselves
    named = None if fields is None else as_list(fields)
    others = store.model_files if len(splits) > 1 else ()  # objects that only another split may show
    datasets: dict[str, Dataset[Any]] = {}
    for stored, rows in zip(splits, choose_rows(splits, where, cameras, scenes, sequences), strict=True):
        lacking = {field for other in splits for field in other.fields}.difference(stored.fields)
        wanted = checked_fields(stored, named and [name for name in named if name not in lacking], bool(cut), found)
        if found is None:
            items = choose_items(stored, rows, objects, min_visibility, cut is not None, groups, others)
        else:
            detected = DetectedItems(found, with_masks="mask_visib" in wanted or backgrounds is not None)
            items = detection_items(stored, detected, rows, camera, objects, min_score)
        recipe = checked_recipe(stored, items, wanted, keypoints, augment, backgrounds, background_share)
        stored_fields = [field for field in wanted if field != XYZ]
        decoder = Decoder(stored_fields, cut, groups, transform, threads or usable_threads(), recipe=recipe)
        if cache is not None:
            from bopkit.loader.cache.views import open_view_cache

            decoder = replace(decoder, cache=open_view_cache(cache, cache_gb, stored, items, decoder.fields_read, cut))
        datasets[stored.name] = SplitDataset(stored, items, decoder, bool(shuffle), operator.index(seed), ranks)
    if split is None or isinstance(split, str):
        return datasets[splits[0].name]
    return MixedDataset(datasets, "split", [data._count for data in datasets.values()], is_weighted=False)
