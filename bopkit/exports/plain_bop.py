"""BOP's folders as the oldest readers expect them: one camera without a suffix, one type of picture, text meshes."""

from collections.abc import Mapping
from functools import partial

from bopkit.bop import layout
from bopkit.errors import DataError
from bopkit.exports.contents import Files, Original, colour_image, depth_image, model_files
from bopkit.exports.plan import ExportedScene, Part, Selection, mask_files
from bopkit.storage.documents import Document, dumps


def scene_files(folder: str, suffixes: tuple[str, ...], streams: Mapping[int, ExportedScene]) -> Files:
    """Make one scene of several, or of none. Each one's key is added to its image ids."""
    files: Files = {}
    tables: dict[str, dict[int, Document | list[Document]]] = {"camera": {}, "gt": {}, "gt_info": {}}
    for offset, stream in streams.items():
        for view in stream.views():
            if (im_id := view.im_id + offset) in tables["camera"]:
                raise DataError(f"image {im_id} has too high an id to share a folder", "Renumber it.", view.origin)
            tables["camera"][im_id] = camera = {"depth_scale": 1.0, **view.camera}
            tables["gt"][im_id], tables["gt_info"][im_id] = view.gt or [], view.gt_info or []
            suffix, colour = colour_image(view, suffixes)
            files[layout.image_file("rgb", "", im_id, suffix)] = colour
            if "depth" in view.images:
                depth = depth_image(view, camera["depth_scale"])
                files[layout.image_file("depth", "", im_id, ".png")] = depth
            for kind in layout.MASK_KINDS:
                for index, file in enumerate(mask_files(view, kind)):
                    files[layout.mask_file(kind, "", im_id, index)] = file
    files |= {layout.scene_file(kind, ""): dumps(table) for kind, table in tables.items()}
    return {f"{folder}/{name}": content for name, content in files.items()}


def model_parts(selection: Selection, prefix: str) -> dict[str, Part]:
    """Plan models/ and models_eval/. Where the dataset has no meshes for scoring, the others stand in."""
    models, parts = selection.models(), dict[str, Part]()
    for_scoring = models | layout.find_models(selection.store.root / "models_eval")
    for name, meshes in (("models", models), ("models_eval", for_scoring)):
        folder = f"{prefix}{name}"
        parts[name] = partial(dict, {f"{folder}/{layout.MODELS_INFO}": Original.at(selection.models_info())})
        for obj_id in models:
            parts[f"{name}/{obj_id}"] = partial(model_files, folder, obj_id, meshes[obj_id], binary=False)
    return parts
