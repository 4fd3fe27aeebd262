"""The optional capture.toml of a tree: reading it, and writing the one by which an export converts back."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from msgspec import structs

from bopkit.bop import layout
from bopkit.codecs.toml import toml_key, toml_value
from bopkit.converters.capture.config import Config
from bopkit.converters.importing import Settings
from bopkit.converters.rigs.sweep.grids import SENSESHIFT6D
from bopkit.storage.documents import Document
from bopkit.store.scenes import SceneFolders

OBJECTS = dict(enumerate(("spray", "pringles", "tincase", "sandwich", "mouse", "duck"), 1))
_CREDITS = "SenseShift6D by its authors, https://github.com/yegyu-han/SenseShift6D"


def read_description(raw: Path) -> Config:
    """Read the optional capture.toml. One that names objects says that the tree is not the authors'."""
    config = Settings.of(raw, "senseshift6d", {}, ("grids", "protocol", "objects")).config
    if config.section("units"):
        raise config.error("[units]", "this layout states its own units", "Remove the section.")
    for name, values in config.section("objects").items():
        if "id" not in values or values.keys() - {"id", "model"}:
            hint = "Give only id and model. The rest is read from models/."
            raise config.error(f"[objects.{name}]", "here an object's section only names its id", hint)
    usual: Document = {"name": "senseshift6d", "credits": _CREDITS, "labels": "as published with SenseShift6D"}
    stated = {key: value for key, value in config.values.items() if (key, value) != ("name", raw.resolve().name)}
    values = config.values if config.section("objects") else {**usual, **stated}
    has_protocol = not (config.section("objects") and config.section("grids"))
    return replace(config, values={**values, "rig": "sweep", **({"protocol": "senseshift6d"} if has_protocol else {})})


def describe_tree(store: SceneFolders, splits: Sequence[str], names: Mapping[int, str]) -> str:
    """Say in TOML what the tree itself does not: the dataset's texts, its objects' names and its `splits`."""
    info, manifests = store.info, {split: store.splits[split].manifest for split in splits}
    built_in = SENSESHIFT6D if info.protocol == "senseshift6d" else {}
    top = {key: getattr(info, key) for key in ("name", "license", "description", "citation", "credits")}
    labels = info.labels.poses or ""
    for change in filter(None, (info.labels.masks, info.labels.images)):  # capture.toml has no keys for these
        labels = f"{labels.rstrip('.')}. {change}".lstrip(". ")
    top |= {"labels": labels, "visibility_delta_mm": info.labels.delta_mm}
    top |= {"protocol": built_in and info.protocol, "card": info.document.get("card")}
    sections = {"": top | {"private_splits": [split for split in splits if store.splits[split].is_private]}}
    if info.credits != _CREDITS or not names.items() <= OBJECTS.items():
        for obj_id, name in names.items():
            sections[f"[objects.{toml_key(name)}]"] = {"id": obj_id, "model": f"models/{layout.model_file(obj_id)}"}
    for split, manifest in manifests.items():
        if manifest.grid and split not in built_in:
            within = manifest.grid.within if manifest.grid.within in splits else None
            values = {"title": manifest.title, **structs.asdict(manifest.grid), "within": within}
            sections[f"[grids.{toml_key(split)}]"] = values
    return "".join(
        f"{heading}\n" + "".join(f"{key} = {toml_value(value)}\n" for key, value in values.items() if value) + "\n"
        for heading, values in sections.items()
    ).lstrip()
