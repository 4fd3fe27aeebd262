"""Checks of a shard folder against its manifest."""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path

from bopkit.checks.findings import Finding, finding
from bopkit.checks.registry import Checks, Findings, guarded
from bopkit.errors import DataError
from bopkit.shards.manifest import MANIFEST, read_manifest
from bopkit.storage.documents import Document
from bopkit.storage.files import list_names


@dataclass(frozen=True, slots=True)
class ShardFolder:
    root: Path
    manifest: Document


@dataclass(frozen=True, slots=True)
class ListedFile:
    """A file as the manifest describes it."""

    root: Path
    path: str
    size: int
    sha256: str


shard_folder_check = Checks[ShardFolder]()


def check_listing(root: Path) -> tuple[list[ListedFile], list[Finding]]:
    """The files that are there at their size, and what is wrong with the rest."""
    try:
        manifest = read_manifest(root)
    except DataError as error:
        message = f"{error.place}: {error.cause}" if error.place else error.cause
        return [], [finding("bad-shard-manifest", MANIFEST, message)]
    findings = shard_folder_check.run(ShardFolder(root, manifest), ".")
    intact = []
    for path, listed in manifest["files"].items():
        with guarded("listing", path, findings):
            if not (root / path).is_file():
                findings.append(finding("missing-file", path, f"{MANIFEST} lists this file"))
            elif (size := os.path.getsize(root / path)) != listed["size"]:
                findings.append(finding("file-size", path, f"it has {size:,} bytes, not {listed['size']:,}"))
            else:
                intact.append(ListedFile(root, path, size, listed["sha256"]))
    return intact, findings


def check_checksum(file: ListedFile) -> list[Finding]:
    findings: list[Finding] = []
    with guarded("hashing", file.path, findings), open(file.root / file.path, "rb") as stream:
        if hashlib.file_digest(stream, "sha256").hexdigest() != file.sha256:
            findings.append(finding("file-checksum", file.path, "its content has changed"))
    return findings


@shard_folder_check
def every_tar_is_listed(folder: ShardFolder) -> Findings:
    for split in folder.manifest["splits"]:
        for name in list_names(folder.root / split):
            if name.endswith(".tar") and (path := f"{split}/{name}") not in folder.manifest["files"]:
                yield finding("unlisted-shard", path, f"{MANIFEST} does not list this file")
