"""What machines read of a dataset: the card's front matter for the Hub and `datasets`, and Croissant 1.0."""

import glob
import re
from collections.abc import Collection
from functools import reduce
from typing import Any

import yaml

from bopkit.bop.description import DatasetInfo
from bopkit.bop.layout import LICENSE
from bopkit.cards.facts import Facts, tidy_info
from bopkit.cards.markdown import joined
from bopkit.shards.manifest import FileEntry, JsonType, ShardManifest, merge_types
from bopkit.storage.documents import Document
from bopkit.store.shards import ShardFolder

# The Hub refuses a card with an identifier that it does not know. These are the ones in use for data.
_HUB_LICENSES = re.compile(
    r"cc0-1\.0|cc-by-(2\.0|2\.5)|cc-by(-sa|-nc|-nc-sa|-nc-nd)?-[34]\.0|cc-by-nd-4\.0|cc-by-nc(-sa)?-2\.0"
    r"|mit|apache-2\.0|bsd-[23]-clause|gpl-[23]\.0|[al]gpl-3\.0|mpl-2\.0|unlicense"
    r"|odbl|odc-by|pddl|c-uda|cdla-sharing-1\.0|cdla-permissive-[12]\.0"
)
NO_LICENSE = ("", "unknown", "other")  # these state no terms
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
        **({} if "license" in authors_keys else _license(facts.about.license or "", LICENSE in facts.manifest.files)),
        "task_categories": ["object-detection", "robotics"],
        "tags": ["6d-pose-estimation", "bop", "webdataset"],
        "size_categories": [_size_category(sum(split.samples for split in splits))],
        "configs": [{"config_name": "default", "data_files": data_files}],
        "dataset_info": [{"config_name": "default", "features": features}],
    }
    ours = {key: value for key, value in keys.items() if key not in authors_keys}
    return yaml.safe_dump(ours, sort_keys=False, allow_unicode=True) if ours else ""


def _license(text: str, has_file: bool) -> dict[str, str]:
    if identifier := hub_license(text):
        return {"license": identifier}
    if not (text or has_file):
        return {}
    name = "-".join(re.findall(r"[a-z0-9.]+", text.partition("\n")[0].lower()))[:60].strip("-.")  # as the Hub allows
    return {"license": "other", "license_name": name or "other"} | ({"license_link": LICENSE} if has_file else {})


def hub_license(text: str) -> str | None:
    """Return the Hub's identifier for a licence, if it has one."""
    identifier = "-".join(text.lower().split())
    return identifier if _HUB_LICENSES.fullmatch(identifier) else None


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


_TERMS = (
    *("citeAs", "column", "extract", "field", "fileProperty", "fileObject", "fileSet", "format", "includes"),
    *("isLiveDataset", "jsonPath", "key", "md5", "parentField", "path", "recordSet", "references", "regex"),
    *("repeated", "replace", "samplingRate", "separator", "source", "subField", "transform", "equivalentProperty"),
)
_CONTEXT = {
    "@language": "en",
    "@vocab": "https://schema.org/",
    "sc": "https://schema.org/",
    "cr": "http://mlcommons.org/croissant/",
    "rai": "http://mlcommons.org/croissant/RAI/",
    "dct": "http://purl.org/dc/terms/",
    "conformsTo": "dct:conformsTo",
    "data": {"@id": "cr:data", "@type": "@json"},
    "dataType": {"@id": "cr:dataType", "@type": "@vocab"},
    "examples": {"@id": "cr:examples", "@type": "@json"},
    **{term: f"cr:{term}" for term in _TERMS},
}
_FORMATS = {"json": "application/json", "png": "image/png", "jpg": "image/jpeg", "tiff": "image/tiff"}


def croissant(store: ShardFolder) -> Document:
    about, manifest = tidy_info(store), store.manifest
    distribution, record_sets = [], []
    for name, split_id in hub_splits(manifest).items():
        split = manifest.splits[name]
        tars = {f"{split_id}-tar-{number}": shard.path for number, shard in enumerate(split.shards)}
        distribution += [_tar(tar_id, path, manifest.files[path]) for tar_id, path in tars.items()]
        distribution += [_files(split_id, member, list(tars)) for member in split.members]
        record_sets += [_records(split_id, member) for member in split.members]
    return {
        "@context": _CONTEXT,
        "@type": "sc:Dataset",
        "conformsTo": "http://mlcommons.org/croissant/1.0",
        "name": about.name,
        "description": about.description or "A 6D object pose dataset in the BOP-webdataset format.",
        **{key: value for key, value in _stated(about).items() if value},
        "distribution": distribution,
        "recordSet": record_sets,
    }


def _stated(about: DatasetInfo) -> Document:
    """Give what the authors have said under Croissant's names, and those of its responsible-AI extension."""
    card, numbers = about.card, [*map(int, re.findall(r"\d+", about.card.version))]
    made = (("Poses", about.labels.poses), ("Masks", about.labels.masks))
    return {
        "license": about.license,
        "citeAs": about.citation,
        "creditText": about.credits,
        "creator": [{"@type": "sc:Person", "name": name} for name in map(str.strip, card.authors) if name],
        "url": card.url.strip(),
        "version": numbers and ".".join(map(str, [*numbers, 0, 0][:3])),  # which has to have three parts
        "datePublished": card.date,
        "rai:dataCollection": joined(card.collection, card.sensor and f"Sensor: {card.sensor}", card.splitting),
        "rai:dataAnnotationProtocol": joined(*(f"{kind}: {text}" for kind, text in made if text)),
        "rai:dataUseCases": card.intended_use.strip(),
        "rai:dataLimitations": card.limitations.strip(),
        "rai:personalSensitiveInformation": card.consent.strip(),
    }


def _node(kind: str, node_id: str, **properties: object) -> Document:
    return {"@type": f"cr:{kind}", "@id": node_id, "name": node_id, **properties}


def _tar(tar_id: str, path: str, file: FileEntry) -> Document:
    content = {"contentUrl": path, "contentSize": f"{file.size} B", "sha256": file.sha256}
    return _node("FileObject", tar_id, encodingFormat="application/x-tar", **content)


def _files(split_id: str, member: str, tar_ids: list[str]) -> Document:
    return _node(
        "FileSet",
        f"{split_id}-{member}-files",
        containedIn=[{"@id": tar_id} for tar_id in tar_ids],
        encodingFormat=_FORMATS[member.rpartition(".")[2]],
        includes=f"*.{member}",
    )


def _records(split_id: str, member: str) -> Document:
    """Make one set for each member, as a sample need not have them all. Their keys join them."""
    set_id, files = f"{split_id}-{member}", {"fileSet": {"@id": f"{split_id}-{member}-files"}}
    key = {**files, "extract": {"fileProperty": "filename"}, "transform": {"regex": r"^([^.]+)\..*$"}}
    content = {**files, "extract": {"fileProperty": "content"}}
    content_type = "sc:Text" if member.endswith(".json") else "sc:ImageObject"
    fields = [
        _node("Field", f"{set_id}/key", dataType="sc:Text", source=key),
        _node("Field", f"{set_id}/content", dataType=content_type, source=content),
    ]
    return _node("RecordSet", set_id, key={"@id": f"{set_id}/key"}, field=fields)
