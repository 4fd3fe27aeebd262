"""Running the checks of a shard folder on the Hub or a web server. Only `full` downloads tars."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from tqdm import tqdm

from bopkit.checks.findings import Finding, finding
from bopkit.checks.report import Report, in_order
from bopkit.checks.shards.run import POSES, check_split, count_samples, describe_shards
from bopkit.checks.shards.tars import Contents, Tar, check_tar
from bopkit.errors import DataError, counted
from bopkit.remote.address import parse_address
from bopkit.remote.folder import RemoteFolder
from bopkit.shards.manifest import MANIFEST
from bopkit.storage.executor import Executor
from bopkit.storage.files import StrPath

_THREADS = 16
_UNLISTED = f"whether there are tars that {MANIFEST} does not list"


def check_remote_folder(source: StrPath, executor: Executor, quick: bool, full: bool) -> Report:
    address = parse_address(source).shown
    try:
        folder = RemoteFolder(source)
    except DataError as error:
        findings = [finding("bad-shard-manifest", f"{address}/{MANIFEST}", error.cause)]
        return Report(findings, [MANIFEST], ["everything else (repeat once the folder is mended)"])
    report = _check(folder, executor, quick, full)
    return replace(report, findings=[_at(address, folder.root, found) for found in in_order(report.findings)])


def _at(address: str, copy: Path, found: Finding) -> Finding:
    also = tuple(place if place.startswith("/") else f"{address}/{place}" for place in found.also)
    return replace(found, path=f"{address}/{found.path}", message=found.message.replace(str(copy), address), also=also)


def _check(folder: RemoteFolder, executor: Executor, quick: bool, full: bool) -> Report:
    manifest, version = folder.manifest, f" at commit {folder.commit[:10]}" if folder.commit else ""
    findings = _for_files(partial(_check_size, folder), list(manifest["files"]))
    checked = [f"{MANIFEST} of {folder.address.shown}{version}, and the presence and size of the files that it lists"]
    if quick:
        return Report(findings, checked, ["checksums and the samples inside the tars (add --full)", _UNLISTED, POSES])
    intact = manifest["files"].keys() - {found.path for found in findings}
    splits = {
        split: [shard["path"] for shard in entry["shards"] if shard["path"] in intact]
        for split, entry in manifest["splits"].items()
    }
    small = intact.difference(*splits.values())
    findings += _for_files(partial(_download, folder, folder.root), sorted(small))
    sound, samples = small - {found.path for found in findings}, 0
    for split, names in splits.items():
        tars = list(executor.map("checking tars", partial(_check_tar, folder), names if full else []))
        findings += (found for tar in tars for found in tar.findings)
        findings += check_split(folder.root, manifest, split, tars, sound)
        samples += count_samples(tars)
    if not full:
        checked += [f"the SHA-256 of {counted(len(small), 'file')} besides the tars", "the index against the manifest"]
        size = tqdm.format_sizeof(sum(manifest["files"][name]["size"] for name in intact - small), "B")
        inside = f"the checksums and content of the tars (add --full, which downloads {size})"
        return Report(findings, checked, [inside, _UNLISTED, POSES])
    checked += describe_shards(len(intact), samples, full)
    return Report(findings, checked, [_UNLISTED, POSES])


def _for_files(check: Callable[[str], list[Finding]], names: list[str]) -> list[Finding]:
    """In threads, since these checks only wait for the server."""
    with ThreadPoolExecutor(_THREADS) as threads:
        return [found for findings in threads.map(check, names) for found in findings]


def _check_size(folder: RemoteFolder, name: str) -> list[Finding]:
    """A file has its size if its last byte is there, and the next is not."""
    if not (size := folder.manifest["files"][name]["size"]):
        return []  # servers differ on ranges of an empty file
    if _has_byte(folder, name, size - 1):
        if not _has_byte(folder, name, size):
            return []
        return [finding("file-size", name, f"it has more than {size:,} bytes")]
    if _has_byte(folder, name, 0):
        return [finding("file-size", name, f"it has fewer than {size:,} bytes")]
    return [finding("missing-file", name, f"{MANIFEST} lists this file")]


def _has_byte(folder: RemoteFolder, name: str, offset: int) -> bool:
    try:
        return bool(folder.read(name, offset, 1))
    except DataError:  # trouble with the connection or the login is another kind, and ends the run
        return False


def _download(folder: RemoteFolder, root: Path, name: str) -> list[Finding]:
    try:
        folder.download(name, root / name)
    except DataError:
        return [finding("file-checksum", name, "its content has changed")]
    return []


def _check_tar(folder: RemoteFolder, name: str) -> Contents:
    """Each worker has one tar on disk at a time."""
    with TemporaryDirectory(dir=folder.root) as scratch:
        if findings := _download(folder, Path(scratch), name):
            return Contents(name, findings)
        contents = check_tar(Tar(Path(scratch), name, None, full=True))
    contents.findings = [
        replace(found, message=found.message.replace(scratch, folder.address.shown)) for found in contents.findings
    ]
    return contents
