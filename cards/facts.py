"""What a shard folder says of itself."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from bopkit.bop import description, layout
from bopkit.errors import DataError
from bopkit.shards.manifest import read_verified
from bopkit.storage.documents import Document, read_json


@dataclass(frozen=True, slots=True)
class About:
    """The author's words. Each is empty if the dataset does not have it."""

    name: str
    license: str
    description: str
    citation: str
    credits: str
    rig: str
    labels: Document


@dataclass(frozen=True, slots=True)
class Facts:
    about: About
    manifest: Document
    counts: Document  # as `bopkit.info` gives them
    listings: dict[str, Document]  # each split's manifest, or {}
    private: set[str]
    models: Document  # models_info.json
    accuracy: Document

    @property
    def is_ego(self) -> bool:
        return self.about.rig == "ego"

    @property
    def fields(self) -> set[str]:
        return {field for split in self.manifest["splits"].values() for field in split["fields"]}


def read_about(folder: Path) -> About:
    info = description.read_dataset_info(folder)
    is_ours = "format_version" in info
    keys = ("license", "description", "citation", "credits", "rig")
    texts = {key: info[key].strip() if isinstance(info.get(key), str) else "" for key in keys}
    # Without bopkit's dataset_info.json the name may be only a folder's, which must not change the output.
    name = " ".join(info["name"].split()) if is_ours else "BOP dataset"
    return About(name=name, labels=info.get("labels", {}) if is_ours else {}, **texts)


def read_facts(folder: Path, manifest: Document, counts: Document) -> Facts:
    splits = manifest["splits"]
    for name in (layout.DATASET_INFO, *map(layout.manifest_file, splits)):
        if name in manifest["files"]:
            read_verified(folder, manifest, name)
    models = (f"{name}/{layout.MODELS_INFO}" for name in layout.model_folders(folder))
    return Facts(
        about=read_about(folder),
        manifest=manifest,
        counts=counts,
        listings={split: description.read_manifest(folder, split) or {} for split in splits},
        private={split for split in splits if description.is_private(folder, split)},
        models=next(filter(None, (_optional(folder, manifest, name, "models_info") for name in models)), {}),
        accuracy=_optional(folder, manifest, layout.LABEL_ACCURACY, "label_accuracy"),
    )


def _optional(folder: Path, manifest: Document, name: str, schema: str) -> Document:
    """`shard` takes a dataset with such a file broken, so the card does without it."""
    document: Document = {}
    if name in manifest["files"]:
        read_verified(folder, manifest, name)
        with suppress(DataError):
            document = read_json(folder / name, schema)
    return document
