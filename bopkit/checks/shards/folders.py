"""Checking a shard folder, here or on a server, and folders of tars that another tool wrote."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from bopkit.checks.findings import Finding, Report, finding, in_order
from bopkit.checks.registry import Checks, Findings, guarded
from bopkit.checks.shards.tars import CheckedTar, SplitTars, TarTask, check_tar, split_tars_check, tars_share_no_key
from bopkit.errors import DataError, counted
from bopkit.shards.manifest import MANIFEST, index_file, key_to_shard_file
from bopkit.storage.executor import Executor
from bopkit.storage.files import file_hash, list_names
from bopkit.store.foreign import ForeignTars
from bopkit.store.shards import ShardFolder

if TYPE_CHECKING:
    from bopkit.remote.folder import RemoteFolder

_THREADS = 16
_KEY_LIST = "key_to_shard.json"
_SIZES = "and the presence and size of the files that it lists"
_INSIDE = "checksums and the samples inside the tars"
_MEND = "repeat once the folder is mended"
_UNLISTED = f"whether there are tars that {MANIFEST} does not list"
_POSES = "whether poses fit the images (validate the dataset that the tars were made from)"

shard_folder_check = Checks[ShardFolder]()


@dataclass(frozen=True, slots=True)
class ListedFile:
    """A file as the manifest describes it."""

    root: Path
    path: str
    size: int
    sha256: str


def check_shard_folder(folder: ShardFolder, executor: Executor, quick: bool, full: bool) -> Report:
    """Findings in a remote folder name each file by its address."""
    try:
        _ = folder.manifest
    except DataError as error:
        findings = [finding("bad-shard-manifest", MANIFEST, ": ".join(filter(None, (error.place, error.cause))))]
        skipped = f"{_INSIDE} ({'leave out --quick' if quick else _MEND})"
        return Report(findings, [f"{MANIFEST}, {_SIZES}"], [skipped, _POSES])
    report = _check_folder(folder, executor, quick, full)
    if not folder.remote:
        return report
    return replace(report, findings=[_at(folder.location, folder.root, found) for found in report.findings])


def _at(address: str, copy: Path, found: Finding) -> Finding:
    also = tuple(place if place.startswith("/") else f"{address}/{place}" for place in found.also)
    return replace(found, path=f"{address}/{found.path}", message=found.message.replace(str(copy), address), also=also)


def _check_folder(folder: ShardFolder, executor: Executor, quick: bool, full: bool) -> Report:
    """Of a remote folder, the files besides the tars are downloaded unless `quick`, and the tars only if `full`."""
    remote, splits = folder.remote, folder.manifest.splits
    intact, findings = check_listing(folder)
    version = f" at commit {remote.commit[:10]}" if remote and remote.commit else ""
    checked = [f"{MANIFEST}{f' of {folder.location}{version}' if remote else ''}, {_SIZES}"]
    unseen = [_UNLISTED, _POSES] if remote else [_POSES]
    if quick or not (intact or remote):
        advice = "add --full" if remote else "leave out --quick" if quick else _MEND
        return Report(in_order(findings), checked, [f"{_INSIDE} ({advice})", *unseen])

    small = {file.path: file for file in intact}
    tar_files = {
        split: [small.pop(shard.path) for shard in entry.shards if shard.path in small]
        for split, entry in splits.items()
    }
    if remote:
        findings += _in_threads(partial(_download, remote, remote.root), small)
    else:
        results = executor.map("checking checksums", check_checksum, small.values(), size=lambda file: file.size)
        findings += chain.from_iterable(results)
    sound, samples = small.keys() - {found.path for found in findings}, 0
    for split, files in tar_files.items():
        tasks = [TarTask(file.root, file.path, file.sha256, False, full) for file in files if full or not remote]
        tars = list(executor.map("checking tars", partial(_check_remote_tar, remote) if remote else check_tar, tasks))
        findings += (faults := [found for tar in tars for found in tar.findings])
        samples += _count_samples(tars)
        is_whole = len(tars) == len(splits[split].shards) and not faults
        key_list = key_to_shard_file(split) if is_whole and key_to_shard_file(split) in sound else None
        stored = folder.splits[split] if index_file(split) in sound else None
        findings += split_tars_check.run(SplitTars(folder.root, split, tars, stored, key_list), split)

    if remote and not full:
        from tqdm import tqdm

        checked += [f"the SHA-256 of {counted(len(small), 'file')} besides the tars", "the index against the manifest"]
        size = tqdm.format_sizeof(sum(file.size for file in chain(*tar_files.values())), "B")
        skipped = [f"the checksums and content of the tars (add --full, which downloads {size})"]
    else:
        inside, skipped = _describe_samples(samples, False, full)
        against = f"the tars against the manifest, the index and {_KEY_LIST}"
        checked += [f"the SHA-256 of {counted(len(intact), 'file')}", inside, against]
    return Report(in_order(findings), checked, skipped + unseen)


@shard_folder_check
def every_tar_is_listed(folder: ShardFolder) -> Findings:
    for split in () if folder.remote else folder.manifest.splits:
        for name in list_names(folder.root / split):
            if name.endswith(".tar") and (path := f"{split}/{name}") not in folder.manifest.files:
                yield finding("unlisted-shard", path, f"{MANIFEST} does not list this file")


def check_listing(folder: ShardFolder) -> tuple[list[ListedFile], list[Finding]]:
    """Return the files that are there at their size, and what is wrong with the rest and with the folder."""
    listed = folder.manifest.files.items()
    files = [ListedFile(folder.root, path, entry.size, entry.sha256) for path, entry in listed]
    if folder.remote:
        faults = _in_threads(partial(_check_remote_size, folder.remote), files)
    else:
        faults = [found for file in files for found in _check_size(file)]
    faulty = {found.path for found in faults}
    return [file for file in files if file.path not in faulty], shard_folder_check.run(folder, ".") + faults


def _check_size(file: ListedFile) -> list[Finding]:
    findings: list[Finding] = []
    with guarded("listing", file.path, findings):
        if not (path := file.root / file.path).is_file():
            findings.append(finding("missing-file", file.path, f"{MANIFEST} lists this file"))
        elif (size := path.stat().st_size) != file.size:
            findings.append(finding("file-size", file.path, f"it has {size:,} bytes, not {file.size:,}"))
    return findings


def check_checksum(file: ListedFile) -> list[Finding]:
    findings: list[Finding] = []
    with guarded("hashing", file.path, findings):
        if file_hash(file.root / file.path) != file.sha256:
            findings.append(finding("file-checksum", file.path, "its content has changed"))
    return findings


def _in_threads(check: Callable[[Any], list[Finding]], files: Iterable[Any]) -> list[Finding]:
    """These checks only wait for the server. Trouble with the connection or the login ends the run."""
    with ThreadPoolExecutor(_THREADS) as threads:
        return list(chain.from_iterable(threads.map(check, files)))


def _check_remote_size(remote: "RemoteFolder", file: ListedFile) -> list[Finding]:
    """A file has its size if its last byte is there, and the next is not."""

    def has_byte(offset: int) -> bool:
        try:
            return bool(remote.read(file.path, offset, 1))
        except DataError:
            return False

    if not file.size:
        return []  # servers differ on ranges of an empty file
    if has_byte(file.size - 1):
        return [finding("file-size", file.path, f"it has more than {file.size:,} bytes")] if has_byte(file.size) else []
    if has_byte(0):
        return [finding("file-size", file.path, f"it has fewer than {file.size:,} bytes")]
    return [finding("missing-file", file.path, f"{MANIFEST} lists this file")]


def _download(remote: "RemoteFolder", root: Path, name: str) -> list[Finding]:
    try:
        remote.download(name, root / name)
    except DataError:
        return [finding("file-checksum", name, "its content has changed")]
    return []


def _check_remote_tar(remote: "RemoteFolder", task: TarTask) -> CheckedTar:
    """Each worker has one tar on disk at a time."""
    with TemporaryDirectory(dir=remote.root) as scratch:
        if findings := _download(remote, Path(scratch), task.path):
            return CheckedTar(task.path, findings)
        tar = check_tar(replace(task, root=Path(scratch), sha256=None))
    findings = [replace(found, message=found.message.replace(scratch, remote.address.shown)) for found in tar.findings]
    return replace(tar, findings=findings)


def check_foreign_tars(store: ForeignTars, executor: Executor, quick: bool, full: bool) -> Report:
    root, folders = store.root, store.tars
    findings: list[Finding] = []
    samples = key_lists = 0
    for folder, files in folders.items():
        tasks = [TarTask(root, file.relative_to(root).as_posix(), None, quick, full) for file in files]
        tars = list(executor.map("checking tars", check_tar, tasks))
        findings += (found for tar in tars for found in tar.findings)
        samples += _count_samples(tars)
        split, key_list = SplitTars(root, folder.name, tars, None, None), (folder / _KEY_LIST).relative_to(root)
        with guarded("counting", key_list.as_posix(), findings):
            if not store.is_one_tar and (root / key_list).is_file() and not any(tars_share_no_key(split)):
                split, key_lists = split._replace(key_list=key_list.as_posix()), key_lists + 1
            findings += split_tars_check.run(split, key_list.as_posix())
    inside, skipped = _describe_samples(samples, quick, full)
    checked = [f"truncation of {counted(sum(map(len, folders.values())), 'tar')}", inside]
    not_checked = [f"checksums, as there is no {MANIFEST}"]
    if key_lists:
        checked.append(f"the tars against {counted(key_lists, f'{_KEY_LIST} file')}")
    if key_lists < len(folders):
        not_checked.append(f"whether tars or samples are absent, which takes a folder's {_KEY_LIST}")
    return Report(in_order(findings), checked, [*not_checked, *skipped, _POSES])


def _count_samples(tars: Iterable[CheckedTar]) -> int:
    return sum(len(tar.keys) for tar in tars if tar.keys is not None)


def _describe_samples(count: int, quick: bool, full: bool) -> tuple[str, list[str]]:
    """Say what was checked inside the tars, and what was not."""
    samples = counted(count, "sample")
    if quick:
        return f"keys and members of {samples}", ["the content of members (leave out --quick)"]
    if full:
        return f"keys, members, labels, images and run lengths of {samples}", []
    return f"keys, members, labels and run lengths of {samples}", ["the content of images (add --full)"]
