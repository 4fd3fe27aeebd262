"""Choosing the files that go into a shard folder beside the tars. Whatever is not known stays at home."""

import os
from collections.abc import Iterable, Iterator, Mapping
from copy import deepcopy
from pathlib import Path
from typing import NamedTuple

from bopkit.bop import layout
from bopkit.checks.spot.record import SpotRecord
from bopkit.checks.spot.upkeep import current_figures, with_figures
from bopkit.codecs.meshes.ply import texture_names
from bopkit.codecs.meshes.textures import MeshFolder
from bopkit.converters.capture.personal import Row, made_public
from bopkit.storage.documents import Document, dumps
from bopkit.storage.files import is_clutter
from bopkit.store.scenes import SceneFolders


class SideFiles(NamedTuple):
    """Files by their paths from the top of the dataset."""

    copied: list[str]
    textures: list[str]  # which lose their metadata
    rewritten: dict[str, bytes]
    left_out: list[str]  # with whole folders that hold neither scenes nor models
    warnings: list[str]


def choose_side_files(store: SceneFolders, broken: set[str]) -> SideFiles:
    """Take the meshes, their textures, and the descriptions but those that are `broken` by their schemas."""
    root, present = store.root, list(_listing(store))
    meshes = [path for folder in store.model_folders for path in layout.find_models(root / folder).values()]
    named = (MeshFolder(mesh).find(name) for mesh in meshes for name in texture_names(mesh))
    textures = sorted({path.relative_to(root).as_posix() for path in named if path})
    known = {
        layout.DATASET_INFO,
        layout.LABEL_ACCURACY,
        store.models_info_file,
        *filter(layout.CAMERA_FILE.fullmatch, present),
        *(
            match[0]
            for match in map(layout.TARGETS_FILE.fullmatch, present)
            if match and match["challenge"] in layout.CHALLENGES
        ),
        *map(layout.manifest_file, store.splits),
        *(f"{folder}/{layout.MODELS_INFO}" for folder in store.model_folders),
        *(mesh.relative_to(root).as_posix() for mesh in meshes),
    } - broken
    manifests, warnings = _public_manifests(store)
    rewritten = {
        layout.manifest_file(name): dumps(manifest)
        for name, manifest in manifests.items()
        if manifest != store.splits[name].manifest.document
    }
    if layout.LABEL_ACCURACY in known:
        rewritten |= _public_accuracy(store, manifests.values(), warnings)
    warnings += (line for split in store.splits.values() for line in split.masks_without_poses())
    if store.official and "official" not in store.info.document:  # shards lack the name and files that tell it
        rewritten[layout.DATASET_INFO] = dumps({**store.info.document, "official": store.official.name})
    copied = [path for path in present if path in known and path not in rewritten]
    terms = [path.name] if (path := layout.find_license(root)) else []
    left_out = set(present).difference(known, textures, terms, [layout.SPOT_CHECK])  # which goes as figures
    return SideFiles(copied, textures, rewritten, sorted(left_out), warnings)


def _listing(store: SceneFolders) -> Iterator[str]:
    """List all that is not a scene."""
    for top in store.names():
        if top in store.splits:
            scenes = {scene.path.name for scene in store.splits[top].folders}
            yield from (f"{top}/{name}" for name in store.names(top) if name not in scenes)
        elif top in (*store.model_folders, layout.SPLITS) and (store.root / top).is_dir():
            for folder, folders, names in os.walk(store.root / top):
                folders[:] = sorted(name for name in folders if not is_clutter(name))
                relative = Path(folder).relative_to(store.root).as_posix()
                yield from (f"{relative}/{name}" for name in sorted(names) if not is_clutter(name))
        else:
            yield top


def _public_manifests(store: SceneFolders) -> tuple[Mapping[str, Document], list[str]]:
    """Return the manifests without personal values, which those of an older release or another tool may hold."""
    manifests = {name: deepcopy(split.manifest.document) for name, split in store.splits.items()}
    scenes = [scene for manifest in manifests.values() for scene in manifest.get("scenes", ())]
    scenes.sort(key=lambda scene: scene["scene_id"])
    rows = [Row(scene.get("sequence", ""), scene["scene_id"], scene["conditions"]) for scene in scenes]
    public = made_public(rows, store.info.public_columns, {})
    for scene, row in zip(scenes, public.rows, strict=True):
        scene.update({"conditions": row.conditions} | ({"sequence": row.name} if row.name else {}))
    changed = [name for name, manifest in manifests.items() if manifest != store.splits[name].manifest.document]
    hint = f'"public_columns" in {layout.DATASET_INFO} publishes a condition as it is'
    warnings = [f"{store.root / layout.SPLITS}: {public.changes}; {hint}"] if changed else []
    return manifests, warnings


def _public_accuracy(store: SceneFolders, manifests: Iterable[Document], warnings: list[str]) -> dict[str, bytes]:
    """Rewrite label_accuracy.json if it is behind the clicks, or names private instances or personal conditions."""
    stored = store.document(layout.LABEL_ACCURACY, "label_accuracy") or {}
    report = deepcopy(dict(stored))
    if masks := report.get("supplied_masks"):
        public = {name for name, split in store.splits.items() if not split.is_private}
        masks["worst"] = [mask for mask in masks["worst"] if mask["path"].partition("/")[0] in public]
    if SpotRecord.read(store.root).has_clicks:
        figures, uncounted = current_figures(store.root)
        report = with_figures(report, figures)
        warnings += uncounted
    if spot := report.get("spot_check"):
        shown = {pair for each in manifests for scene in each.get("scenes", ()) for pair in scene["conditions"].items()}
        spot["conditions"] = [part for part in spot["conditions"] if (part["name"], part["value"]) in shown]
    return {} if report == stored else {layout.LABEL_ACCURACY: dumps(report)}
