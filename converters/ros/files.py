"""Finding the files of a ROS 2 bag, from a quick look that needs no rosbags."""

import os
import re
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from urllib.parse import quote

from natsort import natsorted

from bopkit.errors import BopkitError, DataError
from bopkit.storage.files import list_folders, list_names

METADATA_FILE = "metadata.yaml"
PACKED_SUFFIX = ".zstd"
UNFINISHED = "Stop the recording before copying it, and copy all of it."
_STORAGE = re.compile(r".+\.(mcap|db3)(\.zstd)?")


@contextmanager
def reading_recording(path: str) -> Iterator[None]:
    """Turn whatever a damaged file makes a parser raise into an error that names it."""
    try:
        yield
    except (BopkitError, FileNotFoundError, PermissionError):
        raise
    except Exception as error:
        raise DataError(f"the recording is damaged or cut short ({error})", UNFINISHED, path) from None


def storage_files(folder: Path) -> list[Path]:
    """List the files of the bag that the folder is, or else of the only bag in it."""
    return _own_files(folder) or nested_files(folder)


def nested_files(folder: Path) -> list[Path]:
    inner = [folder / name for name in list_folders(folder) if os.path.isfile(folder / name / METADATA_FILE)]
    return _own_files(inner[0]) if len(inner) == 1 else []


def _own_files(folder: Path) -> list[Path]:
    names = set(filter(_STORAGE.fullmatch, list_names(folder)))
    names -= {name + PACKED_SUFFIX for name in names}  # somebody has unpacked it
    files = (folder / name for name in natsorted(names))
    return [file for file in files if file.is_file() and not is_realsense_db3(str(file))]


def is_realsense_db3(path: str) -> bool:
    """Tell whether the RealSense SDK wrote a file.

    The RealSense SDK writes ROS 2's container too, but with topics of its own, and never a metadata.yaml.
    """
    if not path.lower().endswith(".db3"):
        return False
    try:
        with open_db3(path) as database:
            query = "SELECT 1 FROM topics WHERE name GLOB '/device_*/sensor_*'"
            return database.execute(query).fetchone() is not None
    except (sqlite3.Error, ValueError):  # its reader will say what is wrong
        return not Path(path).with_name(METADATA_FILE).exists()


def open_db3(path: str) -> closing[sqlite3.Connection]:
    # Even read-only, SQLite would put journal files beside a database that is not marked immutable.
    location = quote(path, safe="")
    database = sqlite3.connect(f"file:{location}?immutable=1", uri=True)
    # A view in the place of a table could make up rows without end.
    database.set_authorizer(lambda *request: sqlite3.SQLITE_DENY if request[-1] else sqlite3.SQLITE_OK)
    return closing(database)


def require_whole_db3(path: str) -> None:
    for journal in map(Path, (f"{path}-wal", f"{path}-journal")):
        if journal.exists() and journal.stat().st_size:
            hint = "Stop the recording. If the recorder crashed, run `sqlite3 FILE vacuum` to recover it."
            raise DataError(f"the recording was not closed: part of it is in {journal.name}", hint, path)
    with open_db3(path) as database:
        for table in ("topics", "messages"):  # a generated column could make up gigabytes that the file does not hold
            if any(is_generated for *_, is_generated in database.execute(f"PRAGMA table_xinfo({table})")):
                raise ValueError(f"the table {table} has a generated column")
        if os.path.getsize(path) % database.execute("PRAGMA page_size").fetchone()[0]:
            raise DataError("the recording is cut short", UNFINISHED, path)
