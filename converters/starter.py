"""`bopkit init`: writing the first draft of the files that describe a capture."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from bopkit.converters.capture.config import CAPTURE_FILE, Config, find_config
from bopkit.converters.capture.drafts import draft_config, draft_imported
from bopkit.converters.capture.drafts.objects import find_objects, objects_for_classes
from bopkit.converters.capture.drafts.table import draft_sequences, with_new_sequences
from bopkit.converters.capture.identities import (
    IDS_FILE,
    dataset_identities,
    identities_document,
    read_identities,
)
from bopkit.converters.capture.instances.file import labels_file
from bopkit.converters.capture.sequences import SEQUENCES_FILE, find_folders
from bopkit.converters.capture.supplied.placements import IN_WORLD, ON_BOARD
from bopkit.converters.capture.supplied.reading import supplied_poses
from bopkit.converters.layouts.simulators.reading import SimulatorLayout
from bopkit.converters.layouts.unread import require_not_unread
from bopkit.converters.listing import child, fold
from bopkit.converters.registry import RIGS, known_layout, load_rig
from bopkit.errors import BopkitError, some
from bopkit.storage.documents import write_json
from bopkit.storage.files import StrPath, list_folders, write_bytes
from bopkit.storage.output import require_folder


def init(raw: StrPath, *, ids_from: StrPath | None = None) -> list[Path]:
    """Draft the capture.toml and sequences.csv of a raw capture, and return the paths of the files written.

    `raw` is the folder that holds the sequences. The rig, the sequences, the meshes and the intrinsics are taken from
    what is in it. Anything else that would change a pose, such as a unit, is left as a comment for you to complete.
    A capture.toml that exists is left alone, and a sequences.csv only gains rows for new sequences. Raises
    `BopkitError` if there is no sequence, or if the folder's layout needs no such files.

    With `ids_from`, a dataset converted from this capture, it only writes scene_ids.json. That gives the sequences
    the same scene ids, seeded splits and pseudonyms in any other output.
    """
    require_folder(Path(raw), "Give the folder that holds your sequences.")
    raw = Path(raw).resolve()
    if ids_from is not None:
        return [_carry_ids(raw, Path(ids_from))]
    config = find_config(raw)
    layout = known_layout(raw, config)
    if isinstance(layout, SimulatorLayout) and config is None:
        drafts = {raw / CAPTURE_FILE: draft_imported(raw, objects_for_classes(raw, layout.first_classes(raw))).encode()}
    elif layout and not (config and child(raw, SEQUENCES_FILE) and hasattr(layout, "is_sequence")):
        cause = f"this looks like {layout.LOOKS_FOR}, which needs no such files"
        raise BopkitError(cause, "Run `bopkit convert`.", raw)
    else:
        drafts = _draft(raw, config, layout)
    for path, content in drafts.items():
        write_bytes(path, content)
    return list(drafts)


def next_command(raw: StrPath) -> str:
    """Name the command that follows `init`: "label" if a sequence has nothing that places its objects, or "convert"."""
    config = find_config(raw := Path(raw).resolve())
    return "convert" if known_layout(raw, config) else _next_command(config, *_find_sequences(raw, config))


def _next_command(config: Config | None, rig: str, sequences: Sequence[Path]) -> str:
    is_placed = config and any(values.keys() & {IN_WORLD, ON_BOARD} for values in config.section("objects").values())
    is_posed = (
        rig == "ego" or is_placed or all(supplied_poses(each) or labels_file(each).exists() for each in sequences)
    )
    return "convert" if is_posed else "label"


def _find_sequences(raw: Path, config: Config | None) -> tuple[str, list[Path]]:
    """Return the rig and its sequence folders."""
    if config is None:
        require_not_unread(raw)
    names = [config.values["rig"]] if config else RIGS
    found = {name: find_folders(raw, load_rig(name).is_sequence) for name in names if load_rig(name).recognises(raw)}
    if not found:
        hint = "Put each sequence's images in a folder like SEQUENCE/rgb/, or a whole recording in SEQUENCE/."
        raise BopkitError("found no sequence", hint, raw)
    # The later rig wins a tie, since a sweep's poses.csv alone looks like `frames`.
    return max(reversed(found.items()), key=lambda item: len(item[1]))


def _draft(raw: Path, config: Config | None, layout: Any) -> dict[Path, bytes]:
    """`layout` is the importer of a folder that has both files already, if it has one."""
    rig, sequences = ("", find_folders(raw, layout.is_sequence)) if layout else _find_sequences(raw, config)
    drafts, objects, identities = {}, [], read_identities(raw, None)
    if config is None:
        objects, command = find_objects(raw, sequences), _next_command(None, rig, sequences)
        drafts[raw / CAPTURE_FILE] = draft_config(raw, rig, objects, load_rig(rig).draft(sequences), command).encode()
    has_ratios = bool(config and "splits" in config.values)
    if (table := child(raw, SEQUENCES_FILE)) is None:
        drafts[raw / SEQUENCES_FILE] = draft_sequences(sequences, objects, has_ratios, identities, raw)
    elif longer := with_new_sequences(sequences, has_ratios, identities, table):
        drafts[table] = longer
    return drafts


def _carry_ids(raw: Path, dataset: Path) -> Path:
    require_folder(dataset, "Give the dataset that was converted from this capture.")
    identities, folders = dataset_identities(dataset), set(map(fold, [raw.name, *list_folders(raw)]))
    if folders.isdisjoint(identities):
        hint = "Give the dataset that was converted from this capture."
        raise BopkitError("it has none of this capture's sequences", hint, dataset)
    # Without a fingerprint, a sequence that goes by another name here would get a second id.
    if lost := [known.sequence for key, known in identities.items() if key not in folders and not known.fingerprint]:
        hint = "Give its folder that name, or make an empty one if the sequence is gone."
        raise BopkitError(f"there is no folder for the dataset's sequence {some(lost)}", hint, raw)
    path = child(raw, IDS_FILE) or raw / IDS_FILE
    write_json(path, identities_document(read_identities(raw, dataset)))
    return path
