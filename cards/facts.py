"""What a shard folder says of itself."""

from contextlib import suppress
from dataclasses import dataclass

from msgspec import structs

from bopkit.bop import layout
from bopkit.bop.description import DatasetInfo, SplitManifest
from bopkit.cards.info import DatasetSummary, summarise
from bopkit.errors import DataError
from bopkit.shards.manifest import ShardManifest
from bopkit.storage.documents import Document
from bopkit.storage.executor import Executor
from bopkit.store.base import Store
from bopkit.store.shards import ShardFolder


@dataclass(frozen=True, slots=True)
class Facts:
    """All that a card is written from."""

    store: ShardFolder
    about: DatasetInfo
    manifest: ShardManifest
    counts: DatasetSummary
    listings: dict[str, SplitManifest]
    private: set[str]
    models: Document  # models_info.json
    accuracy: Document

    @classmethod
    def of(cls, store: ShardFolder) -> "Facts":
        models = (_optional(store, f"{folder}/{layout.MODELS_INFO}", "models_info") for folder in store.model_folders)
        return cls(
            store=store,
            about=tidy_info(store),
            manifest=store.manifest,
            counts=summarise(store, False, Executor(1)),
            listings={name: split.manifest for name, split in store.splits.items()},
            private={name for name, split in store.splits.items() if split.is_private},
            models=next(filter(None, models), {}),
            accuracy=_optional(store, layout.LABEL_ACCURACY, "label_accuracy"),
        )

    @property
    def is_ego(self) -> bool:
        return self.about.rig == "ego"

    @property
    def fields(self) -> set[str]:
        return {field for split in self.manifest.splits.values() for field in split.fields}


def tidy_info(store: Store) -> DatasetInfo:
    """Return the author's words without the space around them."""
    info = store.info
    texts = {
        key: (getattr(info, key) or "").strip() for key in ("license", "description", "citation", "credits", "rig")
    }
    # A name that is only the folder's must not change the output.
    is_named = isinstance(info.document.get("name"), str) and info.name.strip()
    return structs.replace(info, name=" ".join(info.name.split()) if is_named else "BOP dataset", **texts)


def _optional(store: ShardFolder, name: str, schema: str) -> Document:
    """`shard` takes a dataset with such a file broken, so the card does without it. A changed one is an error."""
    if store.has(name):
        store.read(name)
    with suppress(DataError):
        return store.document(name, schema) or {}
    return {}
