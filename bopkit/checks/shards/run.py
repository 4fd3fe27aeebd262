"""Running the checks of a shard folder, and of tars that another tool wrote."""

from collections.abc import Container, Iterable, Mapping
from itertools import chain
from pathlib import Path

from bopkit.checks.findings import Finding
from bopkit.checks.registry import guarded
from bopkit.checks.report import Report, in_order
from bopkit.checks.shards.counts import against_index, against_key_list, repeated_keys
from bopkit.checks.shards.files import check_checksum, check_listing
from bopkit.checks.shards.tars import Contents, Tar, check_tar
from bopkit.errors import counted
from bopkit.shards.manifest import index_file, key_to_shard_file, read_manifest
from bopkit.storage.documents import Document
from bopkit.storage.executor import Executor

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
        tars = _check_tars([Tar(root, file.path, file.sha256, full=full) for file in listed], executor, findings)
        samples += count_samples(tars)
        findings += check_split(root, manifest, split, tars, sound)
    checked += describe_shards(len(intact), samples, full)
    return Report(in_order(findings), checked, _not_inside(quick, full))


def check_split(
    root: Path, manifest: Document, split: str, tars: list[Contents], sound: Container[str]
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
        tasks = [Tar(root, file.relative_to(root).as_posix(), None, quick, full) for file in files]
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


def _check_tars(tasks: list[Tar], executor: Executor, findings: list[Finding]) -> list[Contents]:
    tars = list(executor.map("checking tars", check_tar, tasks))
    findings += (found for tar in tars for found in tar.findings)
    return tars


def count_samples(tars: Iterable[Contents]) -> int:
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
