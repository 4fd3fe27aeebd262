"""The record of each sequence's scene id and split, by which they stay put from one conversion to the next."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import msgspec

from bopkit.bop.description import SWEEP_AXES, SceneEntry, SplitManifest
from bopkit.bop.layout import is_number
from bopkit.converters.capture.personal import pseudonym_number
from bopkit.converters.formats.images import COLOUR_SUFFIXES
from bopkit.converters.formats.video import VIDEO_SUFFIXES
from bopkit.converters.listing import child, fold, is_id, number_names, require_exact_name
from bopkit.errors import DataError
from bopkit.storage.documents import Document, as_struct, read_json
from bopkit.storage.files import is_clutter, list_names
from bopkit.storage.output import STATE

IDS_FILE = "scene_ids.json"  # in an output's state folder, and in a capture that takes it along
NEW_FOLDER_HINT = f"To start afresh, convert into a new folder, without {IDS_FILE} in the capture."
_FOOTAGE_SUFFIXES = (*COLOUR_SUFFIXES, *VIDEO_SUFFIXES, ".vrs", ".bag", ".db3", ".mcap", ".zstd", ".r3d")
_FINGERPRINT_BYTES = 1 << 20


class Identity(msgspec.Struct, frozen=True, omit_defaults=True):
    """What a sequence was when it was last converted. It outlasts the sequence, so that its id is not used again."""

    sequence: str
    scene_id: int  # a sweep multiplies it by `sweep_stride`
    split: str = ""
    seed: int | None = None  # with which the split was dealt
    fingerprint: str = ""  # by which it is known again after a renaming
    combinations: tuple[str, ...] = ()  # of a sweep, in the order of their scene ids
    pseudonyms: dict[str, int] = {}  # the number of its person, by column
    im_ids: dict[str, int] = {}  # by folded stem, unless the stems in its rgb/ are the ids

    def is_placed_as(self, other: "Identity | None") -> bool:
        if other is None or (other.combinations and other.combinations != self.combinations):
            return False
        if not other.im_ids.items() <= self.im_ids.items() or (self.im_ids and not other.im_ids):
            return False
        return (self.scene_id, self.split, self.pseudonyms) == (other.scene_id, other.split, other.pseudonyms)


Identities = dict[str, Identity]  # by folded name


def identities_document(identities: Identities) -> Document:
    return {"sequences": msgspec.to_builtins(sorted(identities.values(), key=lambda known: known.scene_id))}


def sweep_stride(combinations: int) -> int:
    return int(10 ** max(3, len(str(combinations - 1))))


def combination_name(conditions: Mapping[str, object]) -> str:
    return "/".join(str(conditions.get(axis)) for axis in SWEEP_AXES)


def fingerprint(folder: Path) -> str:
    """Digest a part of the sequence's footage, which stays the same when its labels are corrected."""
    for place, folders, files in os.walk(folder, followlinks=True):
        folders[:] = sorted((name for name in folders if not is_clutter(name)), key=lambda name: (name != "rgb", name))
        footage = sorted(name for name in files if name.lower().endswith(_FOOTAGE_SUFFIXES) and not is_clutter(name))
        if footage and "rgb" not in folders:
            with open(Path(place, footage[len(footage) // 2]), "rb") as file:
                return hashlib.sha256(file.read(_FINGERPRINT_BYTES)).hexdigest()[:32]
    return ""


def dataset_identities(dataset: Path) -> Identities:
    """Read the record that `convert` left in a dataset, or else what its manifests tell."""
    if (dataset / STATE / IDS_FILE).exists():
        return _read(dataset / STATE / IDS_FILE)
    scenes: dict[str, dict[int, SceneEntry]] = defaultdict(dict)
    manifests = {}
    for folder in (dataset / "splits", dataset / STATE / "staging/splits"):
        for name in (name for name in list_names(folder) if name.endswith(".json")):
            manifest = SplitManifest.of(read_json(folder / name, "split"))
            for scene in manifest.scenes:
                if scene.sequence:
                    scenes[scene.sequence][scene.scene_id], manifests[scene.sequence] = scene, manifest
    return {fold(name): _from_manifest(name, manifests[name], scenes[name]) for name in scenes}


def _from_manifest(name: str, manifest: SplitManifest, scenes: Mapping[int, SceneEntry]) -> Identity:
    first = min(scenes)
    conditions = scenes[first].conditions
    pseudonyms = {column: number for column in conditions if (number := pseudonym_number(column, conditions[column]))}
    if manifest.grid is None:
        return Identity(name, first, manifest.name, pseudonyms=pseudonyms)
    combinations = tuple(combination_name(scenes[scene_id].conditions) for scene_id in sorted(scenes))
    number = first // sweep_stride(len(scenes))
    return Identity(name, number, manifest.grid.sequences, combinations=combinations, pseudonyms=pseudonyms)


def _read(path: Path) -> Identities:
    entries = [as_struct(entry, Identity) for entry in read_json(path, "scene_ids")["sequences"]]
    identities = {fold(known.sequence): known for known in entries}
    if len({known.scene_id for known in identities.values()}) < len(entries):
        raise DataError(
            "a sequence or a scene id is listed twice", "Write it again with `bopkit init --ids-from`.", path
        )
    return identities


def read_identities(raw: Path, dataset: Path | None) -> Identities:
    """Join the record of the dataset that is being updated with the one that travels with the capture."""
    identities = dataset_identities(dataset) if dataset else {}
    require_exact_name(raw, IDS_FILE, (".json", ".json.txt"))
    path = child(raw, IDS_FILE)
    by_id = {known.scene_id: known for known in identities.values()}
    for key, carried in _read(path).items() if path else ():
        held = identities.get(key) or by_id.get(carried.scene_id)
        if held is None:
            identities[key] = carried
            continue
        held_key = fold(held.sequence)
        is_same = held_key == key or (held.fingerprint and held.fingerprint == carried.fingerprint)
        shorter, longer = sorted((held.combinations, carried.combinations), key=len)
        is_dealt_again = carried.seed is not None and held.seed is not None and carried.split != held.split
        if not is_same or held.scene_id != carried.scene_id or is_dealt_again or longer[: len(shorter)] != shorter:
            cause = f"{_described(carried)} here, but {_described(held)} in {dataset}"
            hint = "Convert into a new folder to follow this file, or delete the file to follow that dataset."
            raise DataError(
                cause + (", with other combinations" if longer[: len(shorter)] != shorter else ""), hint, path
            )
        identities[held_key] = msgspec.structs.replace(held, combinations=longer, im_ids=held.im_ids or carried.im_ids)
    return identities


def _described(known: Identity) -> str:
    return f"{known.sequence} is scene {known.scene_id} of {known.split}"


def follow_renamings(identities: Identities, fingerprints: Mapping[str, str]) -> Identities:
    """Give a sequence that has gone the name of the new folder with its footage. `fingerprints` has every folder."""
    gone, new = defaultdict(list), defaultdict(list)
    for key, known in identities.items():
        if key not in fingerprints:
            gone[known.fingerprint].append(key)
    for key, mark in fingerprints.items():
        if mark and key not in identities:
            new[mark].append(key)
    renamed = {gone[mark][0]: keys[0] for mark, keys in new.items() if len(keys) == len(gone[mark]) == 1}
    return {renamed.get(key, key): known for key, known in identities.items()}


def number_sequences(
    names: Sequence[str], skipped: Sequence[bool], pins: Sequence[int | None], identities: Identities, path: Path
) -> dict[int, int]:
    """Return the scene id of each row that is not skipped: the one it has, the one it is pinned to, or a new one."""
    holders = {known.scene_id: key for key, known in identities.items()}
    numbers = {key: known.scene_id for key, known in identities.items()}

    def claim(name: str, number: int) -> None:
        key = fold(name)
        if numbers.setdefault(key, number) != number:
            cause = f"{name} has the scene_id {number}, but was converted as {numbers[key]}"
            raise DataError(cause, f"Give it {numbers[key]}. {NEW_FOLDER_HINT}", path)
        if (holder := holders.setdefault(number, key)) != key:
            cause = f"{name} cannot be scene {number}, which belongs to {holder}"
            raise DataError(cause, f"Give it {max(holders) + 1} in the column scene_id. {NEW_FOLDER_HINT}", path)

    for name, pin in zip(names, pins, strict=True):
        if pin is not None:
            claim(name, pin)
    rows = {fold(name): row for row, name in enumerate(names)}
    # A gap may be a removed sequence's, unless the table still has every sequence in the row of its id.
    are_in_place = all(rows.get(key) == number for key, number in numbers.items())
    are_numbered, next_number = all(map(is_number, names)), max(holders, default=-1) + 1
    for row, name in enumerate(names):
        if not skipped[row] and fold(name) not in numbers:
            claim(name, int(name) if are_numbered else row if are_in_place else next_number)
            next_number = max(next_number, numbers[fold(name)] + 1)
    return {row: numbers[fold(name)] for row, name in enumerate(names) if not skipped[row]}


def number_frames(stems: Collection[str], excluded: Collection[str], known: Identity | None) -> dict[str, int]:
    """Return the image id of each stem that the sequence has or had, or nothing if the stems are the ids."""
    counted, im_ids = number_names(stems, excluded), {}
    if known and known.fingerprint:
        im_ids = dict(known.im_ids) or {stem: int(stem) for stem in counted if is_id(stem)}
    if im_ids.keys().isdisjoint(counted):  # all of its files have been renamed
        im_ids = {}
    taken, highest = set(im_ids.values()), max(im_ids.values(), default=-1)
    for stem, im_id in counted.items():
        if stem not in im_ids:
            im_ids[stem] = highest + 1 if im_id in taken else im_id
            taken.add(im_ids[stem])
            highest = max(highest, im_ids[stem])
    return {} if all(stem == str(im_id) for stem, im_id in im_ids.items()) else im_ids
