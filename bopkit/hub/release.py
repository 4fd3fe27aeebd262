"""The files of a release, and what must be true of them before they leave the machine."""

import hashlib
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import msgspec
import yaml

from bopkit.bop.layout import LICENSE
from bopkit.cards.metadata import NO_LICENSE
from bopkit.cards.write import FRONT_MATTER, empty_sections, with_repo
from bopkit.checks.findings import Finding
from bopkit.checks.shards.folders import ListedFile, check_listing
from bopkit.errors import BopkitError, DataError, some
from bopkit.shards.manifest import CARD, MANIFEST, RESTORE, key_to_shard_file
from bopkit.storage.documents import Document
from bopkit.storage.files import read_bytes, write_bytes
from bopkit.storage.output import require_folder
from bopkit.store.base import Store
from bopkit.store.opening import open_shards

_FOLDER_ENTRIES = 10_000
_FILE_BYTES = 500 * 10**9
_ADVISED_FILES = 100_000
_GROUND_TRUTH = {"gt", "gt_info", "mask", "mask_visib"}
_NO_MESH_CODES = ("no-models", "missing-model")
_TOKEN = re.compile(r"\bhf_[A-Za-z0-9]{30,}")
_HOME = r"(?<![\w./~-])/(?:home|Users)/[^/\s]+/|\b[A-Za-z]:[\\/]+Users[\\/]"


@dataclass(frozen=True, slots=True)
class Release:
    root: Path
    files: dict[str, ListedFile]  # the card, the manifest, and what that lists
    modified_ns: dict[str, int]
    private_splits: list[str]
    warnings: list[str]
    empty_sections: list[str]

    def require_untouched(self, path: str) -> None:
        if (self.root / path).stat().st_mtime_ns != self.modified_ns[path]:
            raise BopkitError("this file changed while it was being published", "Repeat the command.", self.root / path)


def read_release(root: Path, repo: str, public: bool, scratch: Path) -> Release:
    """Makes every check but the checksums, which take long. The card that names the repo goes into `scratch`."""
    require_folder(root)
    store = open_shards(root)
    manifest, (listed, findings) = store.manifest, check_listing(store)
    require_sound(root, [found for found in findings if found.code != "unlisted-shard"])
    warnings = [f"{found.path} is not in {MANIFEST}, so it is left out" for found in findings]
    # Meshes are often proprietary, so a release may go without them all. One that lacks only some has lost them.
    codes = manifest.validation.errors if manifest.validation else []
    if errors := [code for code in codes if store.model_files or code not in _NO_MESH_CODES]:
        hint = "Mend what `bopkit validate` finds in the dataset, and repeat `bopkit shard`."
        raise DataError(f"the dataset had errors when it was sharded ({some(errors)})", hint, root)
    if not (root / CARD).is_file():
        raise DataError("the card is missing", "Run `bopkit card`.", root / CARD)
    modified_ns = {path: (root / path).stat().st_mtime_ns for path in (CARD, MANIFEST, *manifest.files)}
    card = with_repo(read_bytes(root / CARD).decode(errors="surrogateescape"), repo)
    write_bytes(scratch / CARD, card.encode(errors="surrogateescape"))
    files = {file.path: file for file in (_measure(scratch, CARD), _measure(root, MANIFEST), *listed)}
    warnings += _check_limits(root, files)
    private_splits = [name for name, split in store.splits.items() if split.is_private]
    if exposed := splits_with_ground_truth(msgspec.to_builtins(manifest), private_splits):
        raise DataError(f"the tars of {some(exposed)} hold private ground truth", "Repeat `bopkit shard`.", root)
    key_lists = {key_to_shard_file(split) for split in manifest.splits}
    for path in files:
        if path.endswith((".md", ".json", LICENSE)) and path not in key_lists:
            _require_no_secret(root, path)
    if not _has_license(store):
        hint = "Set `license` or add a LICENSE file, in the capture or the dataset, and make the shards again."
        if public:
            raise DataError("a public release needs a licence", hint, root)
        warnings.append(f"the dataset has no licence, which a public release needs. {hint}")
    if codes:
        warnings.append("the release has no meshes, so its readers need their own to render or to score")
    return Release(root, files, modified_ns, private_splits, warnings, empty_sections(card, store.info))


def require_sound(root: Path, findings: list[Finding]) -> None:
    if findings:
        faults = some((f"{found.path} ({found.message})" for found in findings), 3)
        raise DataError(f"the folder does not match its manifest: {faults}", RESTORE, root)


def splits_with_ground_truth(manifest: Document, among: list[str]) -> list[str]:
    """Look into a manifest as plain JSON, since that of an earlier release may be of any version."""
    members = {split: manifest["splits"][split]["members"] for split in among if split in manifest["splits"]}
    return [split for split, names in members.items() if _GROUND_TRUTH & {name.partition(".")[0] for name in names}]


def _measure(root: Path, path: str) -> ListedFile:
    data = read_bytes(root / path)
    return ListedFile(root, path, len(data), hashlib.sha256(data).hexdigest())


def _check_limits(root: Path, files: dict[str, ListedFile]) -> list[str]:
    entries = {entry for path in map(PurePosixPath, files) for entry in (path, *path.parents[:-1])}
    [(folder, count)] = Counter(entry.parent for entry in entries).most_common(1)
    if count > _FOLDER_ENTRIES:
        cause = f"this folder has {count:,} entries, and the Hub allows {_FOLDER_ENTRIES:,}"
        raise DataError(cause, "Shard with a larger --shard-size-mb, or divide the split.", root / folder)
    if large := [path for path, file in files.items() if file.size > _FILE_BYTES]:
        raise DataError("the Hub allows 500 GB for a file", "Shard with a smaller --shard-size-mb.", root / large[0])
    return [f"the Hub advises at most {_ADVISED_FILES:,} files"] if len(files) > _ADVISED_FILES else []


def _require_no_secret(root: Path, path: str) -> None:
    text = read_bytes(root / path).decode(errors="replace")
    local = re.compile(rf"{_HOME}|(?<![\w./~-]){re.escape(str(root.resolve()))}(?![\w-])")
    for what, pattern in (("an access token", _TOKEN), ("a path on this machine", local)):
        if found := pattern.search(text):
            hint = "Remove it." if path == CARD else "Remove it from the dataset and repeat `bopkit shard`."
            line = text.count("\n", 0, found.start()) + 1
            raise DataError(f"this would publish {what}", hint, root / path, f"line {line}")


def _has_license(store: Store) -> bool:
    root = store.root
    try:
        front = FRONT_MATTER.match(read_bytes(root / CARD).decode("utf-8-sig"))
        metadata = yaml.safe_load(front[1]) if front else None
    except (UnicodeDecodeError, yaml.YAMLError):
        raise DataError("the card is not UTF-8 with valid YAML at its top", "Correct it.", root / CARD) from None
    keys = metadata if isinstance(metadata, dict) else {}
    stated = (store.info.license, keys.get("license"), keys.get("license_link"))
    return any(str(name or "").strip().lower() not in NO_LICENSE for name in stated)
