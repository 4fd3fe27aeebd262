"""YCB-Video as it was first published: a colour, depth, label and meta file for each frame."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from bopkit.bop.layout import is_number
from bopkit.codecs.text import read_text
from bopkit.converters.capture.masks.own import label_masks
from bopkit.converters.capture.objects import declared_objects
from bopkit.converters.capture.unused import capture_entries, unused_entries
from bopkit.converters.formats.matrices import checked_camera, checked_pose
from bopkit.converters.formats.meshes import read_mesh
from bopkit.converters.importing import Settings, first_child, mask_file, read_images, split_by_lists
from bopkit.converters.layouts import published
from bopkit.errors import DataError
from bopkit.model import Capture, Frame, Instance, ObjectModel, Options, Scene, Survey, Take
from bopkit.storage.files import list_folders, list_names

LOOKS_FOR = "YCB-Video's data/0000/000001-meta.mat"
_META = "-meta.mat"
_FRAME_FILES = (_META, "-color.png", "-depth.png", "-label.png")
_SYNTHETIC_SCENE = 1000  # frames; data_syn/ has 80,000 in one folder


def _videos(raw: Path) -> list[Path]:
    return [raw / "data" / name for name in list_folders(raw / "data") if is_number(name)]


def recognises(raw: Path) -> bool:
    return any(name.endswith(_META) for folder in [*_videos(raw), raw / "data_syn"] for name in list_names(folder))


def read(raw: Path, survey: Survey, options: Options) -> Capture:
    settings = Settings.of(raw, "ycb_video", {"model": "m", "pose": "m"}, ("objects",))
    is_declared = "objects" in settings.config.values
    models, warnings = declared_objects(settings.config) if is_declared else _read_models(raw, settings)
    settings.require_usual_sizes(models)
    read_scenes = partial(_read_scenes, settings, frozenset(model.obj_id for model in models))
    lists = _read_lists(raw / "image_sets")
    takes: list[Take] = []
    for folder in _videos(raw):
        listed = {split: videos.get(int(folder.name), set()) for split, videos in lists.items()}
        takes.append(partial(read_scenes, folder, _stems(folder), "train", int(folder.name), listed))
    blocks = defaultdict(list)
    for stem in _stems(raw / "data_syn"):
        blocks[int(stem) // _SYNTHETIC_SCENE].append(stem)
    takes += [partial(read_scenes, raw / "data_syn", stems, "train_synt", block, {}) for block, stems in blocks.items()]
    warnings += _unused(raw, settings, models)
    about = settings.about("as supplied in YCB-Video's layout, for its own meshes, which BOP's are shifted from")
    return Capture(settings.config.values["name"], about, models, takes, warnings=warnings)


def _unused(raw: Path, settings: Settings, models: Sequence[ObjectModel]) -> list[str]:
    """Name what is not read. A class's folder counts as a whole, since it has the textures of its mesh."""
    folders = [*_videos(raw), raw / "data_syn"]
    used = [raw / "image_sets" / f"{name}.txt" for name in ("classes", "train", "val")]
    used += [*folders, *(raw / "models" / model.name for model in models), *capture_entries(settings.config)]
    warnings = unused_entries(raw, used)
    for folder in folders:
        warnings += unused_entries(
            folder, (f"{folder}/{name}" for name in list_names(folder) if name.endswith(_FRAME_FILES))
        )
    return warnings


def _read_models(raw: Path, settings: Settings) -> tuple[list[ObjectModel], list[str]]:
    """Read the classes' meshes. A class's id is its line in classes.txt."""
    classes = raw / "image_sets" / "classes.txt"
    if not classes.is_file():
        hint = "Add it, or [objects.NAME] with the id and the model of each class."
        raise settings.config.error("[objects]", "there is no image_sets/classes.txt to give the classes' ids", hint)
    models, warnings = [], []
    for obj_id, name in enumerate(read_text(classes).split(), 1):
        path = first_child(raw / "models" / name, ("textured_simple.obj", "textured.obj"))
        if path is None:
            raise DataError("there is no textured.obj", "Download the models too.", raw / "models" / name)
        mesh, mesh_warnings = read_mesh(path, settings.config.mm_per_unit("model"))
        models.append(ObjectModel(obj_id, name, mesh))
        warnings += mesh_warnings
    return models, warnings


def _read_lists(folder: Path) -> dict[str, dict[int, set[int]]]:
    """Read the image ids of each video, by split."""
    lists: dict[str, dict[int, set[int]]] = {}
    for path in filter(Path.is_file, (folder / f"{split}.txt" for split in ("train", "val"))):
        videos = lists[path.stem] = {}
        for line in read_text(path).split():
            video, _, frame = line.removeprefix("data/").partition("/")
            if not (is_number(video) and is_number(frame)):
                raise DataError(f"{line!r} names no frame", "Write 0048/000001.", path)
            videos.setdefault(int(video), set()).add(int(frame))
    return lists


def _stems(folder: Path) -> list[str]:
    stems = {name.rpartition("-")[0] for name in list_names(folder) if name.endswith((_META, "-color.png"))}
    if not all(map(is_number, stems)) or len(set(map(int, stems))) < len(stems):
        raise DataError("each frame needs a number of its own", f"Name files like 000001{_META}.", folder)
    return sorted(stems, key=int)


def _read_scenes(
    settings: Settings,
    obj_ids: frozenset[int],
    folder: Path,
    stems: Sequence[str],
    split: str,
    scene_id: int,
    listed: Mapping[str, Collection[int]],
) -> list[Scene]:
    if not stems:
        raise DataError("the video has no frames", "Download it again, or remove its folder.", folder)
    frames = [_read_frame(settings, folder, stem) for stem in stems]
    for frame in frames:
        published.require_models(frame.instances or (), obj_ids, folder, frame.im_id)
    return split_by_lists(Scene(split, scene_id, folder.name, frames), listed, folder)


def _read_frame(settings: Settings, folder: Path, stem: str) -> Frame:
    from scipy.io import loadmat

    path = folder / f"{stem}{_META}"
    colour, depth, label = (folder / f"{stem}-{kind}.png" for kind in ("color", "depth", "label"))
    if not (colour.exists() and path.exists()):
        raise DataError(f"frame {stem} lacks its colour image or its {_META}", "Download it again.", folder)
    images, shape = read_images(str(colour), str(depth) if depth.exists() else None)
    try:
        meta = loadmat(str(path), variable_names=("cls_indexes", "poses", "intrinsic_matrix", "factor_depth"))
        ids = [int(obj_id) for obj_id in meta["cls_indexes"].ravel()]
        # MATLAB drops the last axis for one object.
        poses = np.atleast_3d(meta["poses"]).astype(float) if ids else np.empty((3, 4, 0))
        matrix = meta["intrinsic_matrix"].astype(float).reshape(3, 3)
        step_mm = 1000 / float(meta["factor_depth"].item()) if "factor_depth" in meta else None
    except Exception as error:  # SciPy raises whatever a damaged file happens to run into
        hint = "It needs cls_indexes, poses, intrinsic_matrix and factor_depth."
        raise DataError(f"it is damaged or incomplete ({error})", hint, path) from None
    if poses.shape != (3, 4, len(ids)):
        raise DataError(f"poses has the shape {poses.shape}", f"Expected (3, 4, {len(ids)}).", path)
    # One label image cannot tell two instances of a class apart.
    has_masks = label.exists() and len(set(ids)) == len(ids)
    masks = label_masks(mask_file(str(label), shape), tuple(ids)) if has_masks else {}
    mm_per_unit = settings.config.mm_per_unit("pose")
    instances = tuple(
        Instance(obj_id, checked_pose(poses[..., index], mm_per_unit, path, f"object {obj_id}"), masks.get(index))
        for index, obj_id in enumerate(ids)
    )
    depth_scale = settings.depth_scale(step_mm, path) if "depth" in images else 1.0
    return Frame(int(stem), checked_camera(matrix, shape, path), images, instances, depth_scale)
