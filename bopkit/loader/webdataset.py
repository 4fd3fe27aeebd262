"""bopkit's samples in webdataset's pipelines: `bopkit.decode`, and the pipeline of `Dataset.webdataset`."""

import os
import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from bopkit.bop import layout
from bopkit.bop.conditions import as_list
from bopkit.bop.view import View
from bopkit.errors import BopkitError, DataError, require_known
from bopkit.loader import order
from bopkit.loader.decoder import guard_shared
from bopkit.loader.pixels import Pixels
from bopkit.loader.progress import Start
from bopkit.loader.sample import Sample, build_sample
from bopkit.model import Conditions
from bopkit.remote.address import is_remote
from bopkit.shards.manifest import MANIFEST, index_file
from bopkit.shards.members import SCENES_MEMBER, split_group
from bopkit.storage.files import InputFile
from bopkit.store.foreign import identify
from bopkit.store.opening import open_store

if TYPE_CHECKING:
    from bopkit.loader.dataset import Dataset

_TAR_PATH = re.compile(r"[\w./-]*\.tar\b")  # the rest of an address or a command may hold secrets


def decode(sample: Mapping[str, Any], fields: str | Iterable[str] | None = None) -> Sample | list[Sample]:
    """Turn a raw sample of webdataset into the `Sample` that `bopkit.load` gives.

    Args:
        sample: What `webdataset.WebDataset` yields for a tar of bopkit or of another BOP tool, still undecoded.
        fields: The images and masks to decode, such as ["rgb", "mask_visib"]. By default, all there are.

    Returns:
        The sample, with `conditions` if its tar lies in a shard folder. A sample of a grouped shard holds many
        views, and gives a list of them, which webdataset's `unlisted()` takes apart.
    """
    members = {name: data for name, data in sample.items() if name[:2] != "__"} if isinstance(sample, Mapping) else {}
    if not (members and "__key__" in sample and all(isinstance(data, bytes) for data in members.values())):
        raise BopkitError("this is not a raw sample of webdataset", "Map bopkit.decode before any other decoder.")
    key, url = sample["__key__"], str(sample.get("__url__", ""))
    tar = "".join(_TAR_PATH.findall(url)[:1]) if ":" in url else url
    split, (scene_id, im_id, sensor) = _split_around(url), identify(key, tar)
    wanted = as_list(fields) if fields is not None else split.fields if split else _fields_of(members)
    require_known("field", wanted, split.fields if split else layout.FIELDS, tar)
    is_group = SCENES_MEMBER in members
    try:
        scenes = split_group(members) if is_group else [(scene_id, {}, members)]
        views = [(View.of_members(scene_id, im_id, sensor, part, tar), stated) for scene_id, stated, part in scenes]
    except ValueError as error:
        raise DataError(f"this sample is damaged: {error}", "Run `bopkit validate` on its folder.", tar, key) from None
    shared: dict[object, Any] = {}
    samples: list[Sample] = []
    for view, stated in views:
        conditions = split.conditions.get(view.scene_id, stated) if split else stated
        view = view if split or is_group else replace(view, foreign_key=key)
        samples.append(build_sample(Pixels(view), wanted, conditions, shared))
    return guard_shared(samples) if is_group else samples[0]


def _fields_of(members: Iterable[str]) -> list[str]:
    return layout.in_field_order({name.partition(".")[0] for name in members}.intersection(layout.FIELDS))


class _SplitFacts(NamedTuple):
    fields: list[str]
    conditions: dict[int, Conditions]  # by scene id


def _split_around(url: str) -> _SplitFacts | None:
    """Look up the split of the shard folder that a tar lies in, if it does."""
    if is_remote(url):
        path, mark, query = url.partition("?")
        folder, _, name = path.rpartition("/")[0].rpartition("/")
        return _remote_split(folder + mark + query, name) if "://" in folder else None
    path = os.path.abspath(url.removeprefix("file:"))
    folder, name = os.path.split(os.path.dirname(path))
    if not all(map(os.path.isfile, (path, f"{folder}/{index_file(name)}", f"{folder}/{MANIFEST}"))):
        return None
    return _local_split(folder, name, InputFile.at(f"{folder}/{MANIFEST}"))


@lru_cache(64)
def _local_split(folder: str, name: str, manifest: InputFile) -> _SplitFacts:
    """`manifest` makes the cache forget a folder that has been sharded again."""
    return _read_split(folder, name)


@lru_cache(64)
def _remote_split(address: str, name: str) -> _SplitFacts | None:
    from bopkit.remote.transfer import Unreachable

    with tempfile.TemporaryDirectory() as cache:  # a forked worker ends without cleaning up
        try:
            return _read_split(address, name, cache)
        except Unreachable:
            raise
        except BopkitError:  # the server has no shard folder there
            return None


def _read_split(source: str, name: str, cache: str | None = None) -> _SplitFacts:
    split = open_store(source, cache).split(name)
    return _SplitFacts(split.fields, {scene_id: scene.conditions for scene_id, scene in split.scenes.items()})


class WorkerShare:
    """The first stage of a pipeline. It yields one worker's part of its rank's items, an epoch for each call."""

    def __init__(self, data: "Dataset[Any]") -> None:
        self._data, self._changes, self._passes, self._owner_id = data, data._progress.changes, 0, os.getpid()

    def __call__(self) -> Iterator[Any]:
        from webdataset.utils import pytorch_worker_info

        *_, worker, workers = pytorch_worker_info()
        data, progress = self._data, self._data._progress
        progress.note_uncounted()
        if progress.changes != self._changes:
            self._changes, self._passes = progress.changes, 0
        start = Start(data.epoch + self._passes) if self._passes else progress.start
        # A look at the first sample must not put one rank an epoch ahead. But persistent workers have to agree on
        # the epoch, though only some of them may reach the end of a pass that is cut short.
        is_worker = os.getpid() != self._owner_id
        self._passes += is_worker
        shares = data._shares(start)
        items = shares[data.rank]
        if data.shuffle and len(items) < len(shares[0]):  # a rank that ends early would leave the others waiting
            items = np.append(items, shares[0][0])
        for item in data._decoded(order.shares(items, workers)[worker], start.epoch, data._decoding(not is_worker)):
            yield {**item, "__key__": item["key"]} if isinstance(item, dict) and "key" in item else item
        self._passes += not is_worker
