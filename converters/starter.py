"""`bopkit init`: writing the first draft of the files that describe a capture."""

from pathlib import Path

from bopkit.converters.capture.config import CAPTURE_FILE, find_config
from bopkit.converters.capture.drafts import draft_config, draft_sequences
from bopkit.converters.capture.identities import (
    IDS_FILE,
    dataset_identities,
    identities_document,
    number_sequences,
    read_identities,
)
from bopkit.converters.capture.sequences import SEQUENCES_FILE, find_folders
from bopkit.converters.layouts.unread import require_not_unread
from bopkit.converters.listing import child, fold
from bopkit.converters.registry import RIGS, known_layout, load_rig
from bopkit.errors import BopkitError, some
from bopkit.storage.documents import write_json
from bopkit.storage.files import StrPath, list_folders, write_bytes
from bopkit.storage.output import require_folder


def init(raw: StrPath, *, ids_from: StrPath | None = None) -> list[Path]:
    """Draft the capture.toml and sequences.csv of a raw capture, and return the paths of the files written.

    `raw` is the folder that holds the sequences. The rig, the sequences and the meshes are taken from what is in it.
    Anything that would change a pose, such as a unit, is left as a comment for you to complete. A file that exists
    is left alone. Raises `BopkitError` if there is no sequence, or if the folder's layout needs no such files.

    With `ids_from`, a dataset converted from this capture, it only writes scene_ids.json. That gives the sequences
    the same scene ids, seeded splits and pseudonyms in any other output.
    """
    require_folder(Path(raw), "Give the folder that holds your sequences.")
    raw = Path(raw).resolve()
    if ids_from is not None:
        return [_carry_ids(raw, Path(ids_from))]
    config = find_config(raw)
    if layout := known_layout(raw, config):
        cause = f"this looks like {layout.LOOKS_FOR}, which needs no such files"
        raise BopkitError(cause, "Run `bopkit convert`.", raw)
    if config is None:
        require_not_unread(raw)
    found = {name: find_folders(raw, load_rig(name).is_sequence) for name in RIGS if load_rig(name).recognises(raw)}
    if not found:
        hint = "Put each sequence's images in a folder like SEQUENCE/rgb/, with SEQUENCE/poses.csv beside it."
        raise BopkitError("found no sequence", hint, raw)
    # The later rig wins a tie, since a sweep's poses.csv alone looks like `frames`.
    rig, sequences = max(reversed(found.items()), key=lambda item: len(item[1]))
    names = [folder.name for folder in sequences]
    scene_ids = number_sequences(names, [False] * len(names), [None] * len(names), read_identities(raw, None), raw)
    split = "" if config and "splits" in config.values else "train"
    drafts = {
        CAPTURE_FILE: draft_config(raw, rig, sequences, load_rig(rig).draft(sequences)),
        SEQUENCES_FILE: draft_sequences(sequences, split, list(scene_ids.values())),
    }
    missing = [raw / name for name in drafts if not child(raw, name)]
    for path in missing:
        write_bytes(path, drafts[path.name].encode())
    return missing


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
