"""Compressed notes that only save work, so that one which is missing, damaged or too large counts for nothing."""

import os
from typing import Any

import msgspec
import zstandard

from bopkit.storage.files import StrPath, write_bytes


def read_note(path: StrPath, kind: Any, most_bytes: int) -> Any:
    """Read the JSON value as a `kind`, or return None."""
    try:
        with open(path, "rb", buffering=0) as file:
            data = file.read() if os.fstat(file.fileno()).st_size <= most_bytes else b""
        if zstandard.frame_content_size(data) > most_bytes:
            return None
        return msgspec.json.decode(zstandard.decompress(data), type=kind)
    except (OSError, ValueError, RecursionError, msgspec.DecodeError, zstandard.ZstdError):
        return None


def write_note(path: StrPath, json: bytes) -> None:
    write_bytes(path, zstandard.ZstdCompressor(1, write_checksum=True).compress(json))
