"""croissant.json: the tars and their members in MLCommons Croissant 1.0."""

from bopkit.cards.facts import tidy_info
from bopkit.cards.metadata import hub_splits
from bopkit.shards.manifest import FileEntry
from bopkit.storage.documents import Document
from bopkit.store.shards import ShardFolder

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


def describe(store: ShardFolder) -> Document:
    about, manifest = tidy_info(store), store.manifest
    distribution, record_sets = [], []
    for name, split_id in hub_splits(manifest).items():
        split = manifest.splits[name]
        tars = {f"{split_id}-tar-{number}": shard.path for number, shard in enumerate(split.shards)}
        distribution += [_tar(tar_id, path, manifest.files[path]) for tar_id, path in tars.items()]
        distribution += [_files(split_id, member, list(tars)) for member in split.members]
        record_sets += [_records(split_id, member) for member in split.members]
    optional = {"license": about.license, "citeAs": about.citation, "creditText": about.credits}
    return {
        "@context": _CONTEXT,
        "@type": "sc:Dataset",
        "conformsTo": "http://mlcommons.org/croissant/1.0",
        "name": about.name,
        "description": about.description or "A 6D object pose dataset in the BOP-webdataset format.",
        **{key: text for key, text in optional.items() if text},
        "distribution": distribution,
        "recordSet": record_sets,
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
