"""Deriving what follows from a dataset's meshes: models_info.json, and the meshes for scoring."""

from collections.abc import Iterable
from pathlib import Path

from bopkit.bop import layout
from bopkit.bop.description import read_models_info
from bopkit.bop.models import model_info
from bopkit.codecs.meshes.ply import encode_ply, read_ply
from bopkit.geometry.mesh import with_normals
from bopkit.geometry.resample import resample
from bopkit.storage.documents import Document, write_json
from bopkit.storage.executor import Executor
from bopkit.storage.files import write_bytes
from bopkit.store.scenes import SceneFolders


def _measure_model(path: Path) -> Document:
    return model_info(read_ply(path))


def resample_eval_meshes(store: SceneFolders, obj_ids: Iterable[int]) -> list[str]:
    """Make the scoring meshes of reshaped objects again, where bopkit made them and they were not replaced too."""
    written, eval_meshes = [], layout.find_models(store.root / "models_eval") if store.info.is_ours else {}
    for obj_id in sorted(eval_meshes.keys() & obj_ids):
        source, path = store.models[obj_id], eval_meshes[obj_id]
        if path.stat().st_mtime_ns < source.stat().st_mtime_ns:
            write_bytes(path, encode_ply(with_normals(resample(read_ply(source))), binary=True))
            written.append(f"models_eval/{path.name}")
    return written


def add_models_info(store: SceneFolders, overwrite: bool | set[int], executor: Executor) -> list[str]:
    """Symmetries cannot be derived, so they stay, and pass from the main models to their other versions.

    `overwrite` says whether the entries that exist are measured again, or those of which objects.
    """
    root, written = store.root, []
    main: Document = {}
    for folder in store.model_folders:
        path = root / folder / layout.MODELS_INFO
        known = read_models_info(path) if path.exists() else {}
        meshes = {
            obj_id: mesh
            for obj_id, mesh in layout.find_models(root / folder).items()
            if overwrite is True or obj_id in (overwrite or ()) or obj_id not in known
        }
        if folder == "models_eval":  # BOP scores with the full model's diameter
            known |= {obj_id: main[str(obj_id)] for obj_id in meshes if str(obj_id) in main}
        unmeasured = {
            obj_id: mesh for obj_id, mesh in meshes.items() if folder != "models_eval" or str(obj_id) not in main
        }
        measured = executor.map("Models", _measure_model, unmeasured.values())
        for obj_id, info in zip(unmeasured, measured, strict=True):
            known[obj_id] = {**main.get(str(obj_id), {}), **known.get(obj_id, {}), **info}
        infos = {str(obj_id): info for obj_id, info in sorted(known.items())}
        if meshes:
            write_json(path, infos)
            written.append(f"{folder}/{layout.MODELS_INFO}")
        main = main or infos
    return written
