"""README.md, the dataset card.

bopkit owns two marked blocks, one in the front matter and one in the text. A block's mark holds a hash of
what bopkit wrote there, so a rewrite can tell an author's edit and leave it.
"""

import glob
import hashlib
import json
import re
from functools import reduce
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Any

import yaml
from tqdm import tqdm

from bopkit.bop.description import read_dataset_info
from bopkit.shards.json_types import JsonType, merge_types
from bopkit.shards.manifest import CARD
from bopkit.storage.documents import Document
from bopkit.storage.files import read_bytes, write_bytes

_COMMENTS = {"metadata": ("# ", ""), "contents": ("<!-- ", " -->")}
_HUB_LICENSE = re.compile(r"[a-z0-9][a-z0-9.+-]*")


def write_card(folder: Path, manifest: Document) -> list[str]:
    """Write the card, or bring its blocks up to date. Returns a warning for each that it could not."""
    info = read_dataset_info(folder)
    # Without bopkit's dataset_info.json the name is only a folder's, which must not change the output.
    name = info["name"] if "format_version" in info else "BOP dataset"
    license_name = info["license"] if isinstance(info.get("license"), str) else ""
    blocks = {
        "metadata": _metadata(name, license_name, manifest),
        "contents": _contents(license_name, manifest),
    }
    path = folder / CARD
    if not path.exists():
        marked = {kind: _marked(kind, block) for kind, block in blocks.items()}
        write_bytes(path, _fill("dataset.md", title=_as_text(name), **marked).encode())
        return []
    card = before = read_bytes(path).decode(errors="surrogateescape")
    warnings = []
    for kind, block in blocks.items():
        if (updated := _update(card, kind, block)) is None:
            warnings.append(
                f"{path}: the {kind} block has been edited or removed, so it was not brought up to date. "
                "Move the file away, repeat the command, and copy your text outside the new marks."
            )
        card = updated or card
    if card != before:
        write_bytes(path, card.encode(errors="surrogateescape"))
    return warnings


def _fingerprint(block: str) -> str:
    return hashlib.sha256(" ".join(block.split()).encode(errors="replace")).hexdigest()[:12]


def _marked(kind: str, block: str) -> str:
    opening, closing = _COMMENTS[kind]
    begin = f"{opening}bopkit:begin {_fingerprint(block)}{closing}"
    return f"{begin}\n\n{block}\n{opening}bopkit:end{closing}"


def _update(card: str, kind: str, block: str) -> str | None:
    """The card with this block in it, or None if that would take away an author's text."""
    opening, closing = _COMMENTS[kind]
    marks = rf"^{opening}bopkit:begin (\w+){closing}(.*?)^{opening}bopkit:end{closing}"
    found = re.search(marks, card, re.DOTALL | re.MULTILINE)
    if found and found[1] == _fingerprint(block):
        return card
    if found and found[1] == _fingerprint(found[2]):
        return card[: found.start()] + _marked(kind, block) + card[found.end() :]
    return None


def _fill(template: str, **values: str) -> str:
    return Template((files("bopkit.cards") / template).read_text(encoding="utf-8")).substitute(values)


def _as_text(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|#&!~$]", r"\\\g<0>", " ".join(text.split()))


def _hub_splits(manifest: Document) -> dict[str, str]:
    """Each split's name for `datasets`, which allows only word characters and keeps "all" for itself."""
    names: dict[str, str] = {}
    for split in manifest["splits"]:
        name = re.sub(r"\W", "_", split)
        while name.lower() == "all" or name in names.values() or (name != split and name in manifest["splits"]):
            name += "_"
        names[split] = name
    return names


def _tars(split: str) -> str:
    return f"{glob.escape(split)}/shard-*.tar"


def _metadata(name: str, license_name: str, manifest: Document) -> str:
    members = reduce(merge_types, (split["members"] for split in manifest["splits"].values()))
    data_files = [{"split": hub, "path": _tars(split)} for split, hub in _hub_splits(manifest).items()]
    features = _feature({**members, "__key__": "string", "__url__": "string"})["struct"]
    metadata: dict[str, Any] = {"pretty_name": " ".join(name.split())}
    if license_name:
        metadata["license"] = license_name.lower() if _HUB_LICENSE.fullmatch(license_name.lower()) else "other"
    metadata["configs"] = [{"config_name": "default", "data_files": data_files}]
    metadata["dataset_info"] = [{"config_name": "default", "features": features}]
    return yaml.safe_dump(metadata, sort_keys=False, allow_unicode=True)


def _feature(kind: JsonType) -> dict[str, Any]:
    """A type as `datasets` spells it. It silently drops whatever is not declared."""
    if isinstance(kind, list):
        item = _feature(kind[0])
        return {"list": item.get("dtype") or item.get("struct") or item}
    if isinstance(kind, dict) and kind:
        return {"struct": [{"name": name, **_feature(value)} for name, value in kind.items()]}
    return {"dtype": kind or "json"}


def _contents(license_name: str, manifest: Document) -> str:
    rows = []
    for name, split in manifest["splits"].items():
        size = sum(manifest["files"][shard["path"]]["size"] for shard in split["shards"])
        numbers = f"{split['samples']:,} | {len(split['shards']):,} | {tqdm.format_sizeof(size, 'B')}"
        rows.append(f"| {_as_text(name)} | {numbers} | {_as_text(', '.join(split['fields']))} |")
    split, hub_split = next(iter(_hub_splits(manifest).items()))
    return _fill(
        "contents.md",
        license=_as_text(license_name) or "not stated",
        splits="\n".join(rows),
        split=json.dumps(split, ensure_ascii=False),
        hub_split=json.dumps(hub_split, ensure_ascii=False),
        pattern=json.dumps(f"./{_tars(split)}", ensure_ascii=False),
    )
