"""`bopkit init`: draft the files that describe a raw capture."""

from pathlib import Path

from bopkit.converters import frames
from bopkit.converters.config import CAPTURE_FILE
from bopkit.converters.listing import child
from bopkit.converters.sequences import SEQUENCES_FILE, find_folders
from bopkit.converters.starter import draft_config, draft_sequences
from bopkit.errors import BopkitError
from bopkit.storage.files import StrPath, write_bytes


def init(raw: StrPath) -> list[Path]:
    """Write those of capture.toml and sequences.csv that are missing, and return them."""
    raw = Path(raw).resolve()
    if not raw.is_dir():
        raise BopkitError("no such folder", "Give the folder that holds your sequences.", raw)
    sequences = find_folders(raw, frames.is_sequence)
    if not sequences:
        hint = "Put each sequence's images in a folder like SEQUENCE/rgb/, with SEQUENCE/poses.csv beside it."
        raise BopkitError("found no sequence", hint, raw)
    drafts = {
        CAPTURE_FILE: draft_config(raw, "frames", sequences),
        SEQUENCES_FILE: draft_sequences(sequences),
    }
    missing = [raw / name for name in drafts if not child(raw, name)]
    for path in missing:
        write_bytes(path, drafts[path.name].encode())
    return missing
