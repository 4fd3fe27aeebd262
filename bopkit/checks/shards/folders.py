"""Running the checks of a shard folder, and of tars that another tool wrote."""

import os
from collections.abc import Callable, Container, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory

from tqdm import tqdm

from bopkit.checks.findings import Finding, Report, finding, in_order
from bopkit.checks.registry import Checks, Findings, guarded
from bopkit.checks.shards.tars import CheckedTar, TarTask, against_index, against_key_list, check_tar, repeated_keys
from bopkit.errors import DataError, counted
from bopkit.remote.address import parse_address
from bopkit.remote.folder import RemoteFolder
from bopkit.shards.manifest import MANIFEST, index_file, key_to_shard_file, read_manifest
from bopkit.storage.documents import Document
from bopkit.storage.executor import Executor
from bopkit.storage.files import StrPath, file_hash, list_names

_KEY_LIST = "key_to_shard.json"
POSES = "whether poses fit the images (validate the dataset that the tars were made from)"


def check_shard_folder(root: Path, executor: Executor, quick: bool, full: bool) -> Report:
    intact, findings = check_listing(root)
    checked = ["manifest.json, and the presence and size of the files that it lists"]
    if quick or not intact:
        reason = "leave out --quick" if quick else "repeat once the folder is mended"
        return Report(in_order(findings), checked, [f"checksums and the samples inside the tars ({reason})", POSES])
    manifest, files = read_manifest(root), {file.path: file for file in intact}
    splits = {
        split: [files.pop(shard["path"]) for shard in entry["shards"] if shard["path"] in files]
        for split, entry in manifest["splits"].items()
    }
    results = executor.map("checking checksums", check_checksum, files.values(), size=lambda file: file.size)
    findings += chain.from_iterable(results)
    sound = files.keys() - {found.path for found in findings}
    samples = 0
    for split, listed in splits.items():
        tars = _check_tars([TarTask(root, file.path, file.sha256, full=full) for file in listed], executor, findings)
        samples += count_samples(tars)
        findings += check_split(root, manifest, split, tars, sound)
    checked += describe_shards(len(intact), samples, full)
    return Report(in_order(findings), checked, _not_inside(quick, full))


def check_split(
    root: Path, manifest: Document, split: str, tars: list[CheckedTar], sound: Container[str]
) -> list[Finding]:
    """The tars that have been read against the index and the list of keys, if those are among the `sound` files."""
    findings: list[Finding] = []
    with guarded("counting", split, findings):
        faults = list(against_index(root, manifest, split, tars)) if index_file(split) in sound else []
        is_whole = len(tars) == len(manifest["splits"][split]["shards"]) and not any(tar.findings for tar in tars)
        if is_whole and not faults and key_to_shard_file(split) in sound:
            faults += against_key_list(root, key_to_shard_file(split), tars)
        findings += faults or repeated_keys(tars)
    return findings


def check_foreign_tars(
    path: Path, folders: Mapping[Path, list[Path]], executor: Executor, quick: bool, full: bool
) -> Report:
    root = path if path.is_dir() else path.parent
    findings: list[Finding] = []
    samples, key_lists = 0, 0
    for folder, files in folders.items():
        tasks = [TarTask(root, file.relative_to(root).as_posix(), None, quick, full) for file in files]
        tars = _check_tars(tasks, executor, findings)
        samples += count_samples(tars)
        key_list = (folder / _KEY_LIST).relative_to(root).as_posix()
        with guarded("counting", key_list, findings):
            findings += (repeats := list(repeated_keys(tars)))
            if path.is_dir() and not repeats and (root / key_list).is_file():
                findings += against_key_list(root, key_list, tars)
                key_lists += 1
    checked = [
        f"truncation of {counted(sum(map(len, folders.values())), 'tar')}",
        _describe_inside(samples, quick, full),
    ]
    not_checked = ["checksums, as there is no manifest.json"]
    if key_lists:
        checked.append(f"the tars against {counted(key_lists, f'{_KEY_LIST} file')}")
    if key_lists < len(folders):
        not_checked.append(f"whether tars or samples are absent, which takes a folder's {_KEY_LIST}")
    return Report(in_order(findings), checked, not_checked + _not_inside(quick, full))


def _check_tars(tasks: list[TarTask], executor: Executor, findings: list[Finding]) -> list[CheckedTar]:
    tars = list(executor.map("checking tars", check_tar, tasks))
    findings += (found for tar in tars for found in tar.findings)
    return tars


def count_samples(tars: Iterable[CheckedTar]) -> int:
    return sum(len(tar.keys) for tar in tars if tar.keys is not None)


def describe_shards(files: int, samples: int, full: bool) -> list[str]:
    against = f"the tars against the manifest, the index and {_KEY_LIST}"
    return [f"the SHA-256 of {counted(files, 'file')}", _describe_inside(samples, False, full), against]


def _describe_inside(samples: int, quick: bool, full: bool) -> str:
    what = "keys and members" if quick else f"keys, members, labels{', images' if full else ''} and run lengths"
    return f"{what} of {counted(samples, 'sample')}"


def _not_inside(quick: bool, full: bool) -> list[str]:
    if quick:
        return ["the content of members (leave out --quick)", POSES]
    return [POSES] if full else ["the content of images (add --full)", POSES]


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
    with guarded("hashing", file.path, findings):
        if file_hash(file.root / file.path) != file.sha256:
            findings.append(finding("file-checksum", file.path, "its content has changed"))
    return findings


@shard_folder_check
def every_tar_is_listed(folder: ShardFolder) -> Findings:
    for split in folder.manifest["splits"]:
        for name in list_names(folder.root / split):
            if name.endswith(".tar") and (path := f"{split}/{name}") not in folder.manifest["files"]:
                yield finding("unlisted-shard", path, f"{MANIFEST} does not list this file")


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


def _check_tar(folder: RemoteFolder, name: str) -> CheckedTar:
    """Each worker has one tar on disk at a time."""
    with TemporaryDirectory(dir=folder.root) as scratch:
        if findings := _download(folder, Path(scratch), name):
            return CheckedTar(name, findings)
        contents = check_tar(TarTask(Path(scratch), name, None, full=True))
    contents.findings = [
        replace(found, message=found.message.replace(scratch, folder.address.shown)) for found in contents.findings
    ]
    return contents
