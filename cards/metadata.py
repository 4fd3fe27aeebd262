"""The card's front matter, from which the Hub and `datasets` learn the splits and the members' types."""

import glob
import re
from collections.abc import Collection
from functools import reduce
from typing import Any

import yaml

from bopkit.cards.facts import Facts
from bopkit.shards.json_types import JsonType, merge_types
from bopkit.shards.manifest import ShardManifest

# The Hub refuses a card with an identifier that it does not know. These are the ones in use for data.
_HUB_LICENSES = re.compile(
    r"cc0-1\.0|cc-by-(2\.0|2\.5)|cc-by(-sa|-nc|-nc-sa|-nc-nd)?-[34]\.0|cc-by-nd-4\.0|cc-by-nc(-sa)?-2\.0"
    r"|mit|apache-2\.0|bsd-[23]-clause|gpl-[23]\.0|[al]gpl-3\.0|mpl-2\.0|unlicense"
    r"|odbl|odc-by|pddl|c-uda|cdla-sharing-1\.0|cdla-permissive-[12]\.0"
)
_SIZES = ("1K", "10K", "100K", "1M", "10M", "100M", "1B")


def hub_splits(manifest: ShardManifest) -> dict[str, str]:
    """Name each split for `datasets`, which allows only word characters and keeps "all" for itself."""
    names: dict[str, str] = {}
    for split in manifest.splits:
        name = re.sub(r"\W", "_", split)
        while name.lower() == "all" or name in names.values() or (name != split and name in manifest.splits):
            name += "_"
        names[split] = name
    return names


def tar_pattern(split: str) -> str:
    return f"{glob.escape(split)}/shard-*.tar"


def metadata(facts: Facts, authors_keys: Collection[str]) -> str:
    """Write the front matter without the author's own keys, since `datasets` refuses a key that occurs twice."""
    splits = facts.manifest.splits.values()
    members: JsonType = reduce(merge_types, (split.members for split in splits), {})
    data_files = [{"split": hub, "path": tar_pattern(split)} for split, hub in hub_splits(facts.manifest).items()]
    features = _feature({**members, "__key__": "string", "__url__": "string"})["struct"]
    keys = {
        "pretty_name": facts.about.name,
        **({} if "license" in authors_keys else _license(facts.about.license or "")),
        "task_categories": ["object-detection", "robotics"],
        "tags": ["6d-pose-estimation", "bop", "webdataset"],
        "size_categories": [_size_category(sum(split.samples for split in splits))],
        "configs": [{"config_name": "default", "data_files": data_files}],
        "dataset_info": [{"config_name": "default", "features": features}],
    }
    ours = {key: value for key, value in keys.items() if key not in authors_keys}
    return yaml.safe_dump(ours, sort_keys=False, allow_unicode=True) if ours else ""


def _license(name: str) -> dict[str, str]:
    identifier = "-".join(name.lower().split())
    return {"license": identifier if _HUB_LICENSES.fullmatch(identifier) else "other"} if name else {}


def _size_category(samples: int) -> str:
    step = len(str(samples)) - 3
    return "n<1K" if step < 1 else "<n<".join(_SIZES[step - 1 : step + 1])


def _feature(kind: JsonType) -> dict[str, Any]:
    """Spell a type as `datasets` does, which silently drops whatever is not declared."""
    if isinstance(kind, list):
        item = _feature(kind[0])
        return {"list": item.get("dtype") or item.get("struct") or item}
    if isinstance(kind, dict) and kind:
        return {"struct": [{"name": name, **_feature(value)} for name, value in kind.items()]}
    return {"dtype": kind or "json"}
