"""`bopkit init`: writing the first draft of the files that describe a capture."""

from pathlib import Path

from bopkit.converters.capture.config import CAPTURE_FILE, find_config
from bopkit.converters.capture.drafts import draft_config, draft_sequences
from bopkit.converters.capture.sequences import SEQUENCES_FILE, find_folders
from bopkit.converters.listing import child, require_live_links
from bopkit.converters.registry import RIGS, known_layout, load_rig
from bopkit.errors import BopkitError
from bopkit.storage.files import StrPath, write_bytes
from bopkit.storage.output import require_folder


def init(raw: StrPath) -> list[Path]:
    """Draft the capture.toml and sequences.csv of a raw capture, and return the paths of the files written.

    `raw` is the folder that holds the sequences. The rig, the sequences and the meshes are taken from what is in it.
    Anything that would change a pose, such as a unit, is left as a comment for you to complete. A file that exists
    is left alone. Raises `BopkitError` if there is no sequence, or if the folder's layout needs no such files.
    """
    require_folder(Path(raw), "Give the folder that holds your sequences.")
    raw = Path(raw).resolve()
    require_live_links(raw)
    config = find_config(raw)
    if layout := known_layout(raw, config):
        cause = f"this looks like {layout.LOOKS_FOR}, which needs no such files"
        raise BopkitError(cause, "Run `bopkit convert`.", raw)
    found = {name: find_folders(raw, load_rig(name).is_sequence) for name in RIGS if load_rig(name).recognises(raw)}
    if not found:
        hint = "Put each sequence's images in a folder like SEQUENCE/rgb/, with SEQUENCE/poses.csv beside it."
        raise BopkitError("found no sequence", hint, raw)
    # The later rig wins a tie, since a sweep's poses.csv alone looks like `frames`.
    rig, sequences = max(reversed(found.items()), key=lambda item: len(item[1]))
    drafts = {
        CAPTURE_FILE: draft_config(raw, rig, sequences, load_rig(rig).draft(sequences)),
        SEQUENCES_FILE: draft_sequences(sequences, "" if config and "splits" in config.values else "train"),
    }
    missing = [raw / name for name in drafts if not child(raw, name)]
    for path in missing:
        write_bytes(path, drafts[path.name].encode())
    return missing
