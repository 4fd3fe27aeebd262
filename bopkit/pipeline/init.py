"""`bopkit init`: draft the files that describe a raw capture."""

from pathlib import Path

from bopkit.converters.config import CAPTURE_FILE, read_config
from bopkit.converters.listing import child
from bopkit.converters.registry import RIGS, converter, known_layout
from bopkit.converters.sequences import SEQUENCES_FILE, find_folders
from bopkit.converters.starter import draft_config, draft_sequences
from bopkit.errors import BopkitError
from bopkit.storage.files import StrPath, write_bytes
from bopkit.storage.output import require_folder


def init(raw: StrPath) -> list[Path]:
    """Write those of capture.toml and sequences.csv that are missing, and return them."""
    require_folder(Path(raw), "Give the folder that holds your sequences.")
    raw = Path(raw).resolve()
    if layout := known_layout(raw):
        raise BopkitError(
            f"this looks like {layout.LOOKS_FOR}, which needs no such files", "Run `bopkit convert`.", raw
        )
    found = {rig: find_folders(raw, converter(rig).is_sequence) for rig in RIGS}
    rig = max(reversed(RIGS), key=lambda rig: len(found[rig]))  # a sweep's poses.csv alone looks like `frames`
    sequences = found[rig]
    if not sequences:
        hint = "Put each sequence's images in a folder like SEQUENCE/rgb/, with SEQUENCE/poses.csv beside it."
        raise BopkitError("found no sequence", hint, raw)
    config = child(raw, CAPTURE_FILE)
    split = "" if config and "splits" in read_config(config).values else "train"
    drafts = {
        CAPTURE_FILE: draft_config(raw, rig, sequences),
        SEQUENCES_FILE: draft_sequences(sequences, split),
    }
    missing = [raw / name for name in drafts if not child(raw, name)]
    for path in missing:
        write_bytes(path, drafts[path.name].encode())
    return missing
