"""The SIXD Challenge's YAML layout, and Linemod_preprocessed, which holds its scenes in data/."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from bopkit.bop.layout import is_number
from bopkit.codecs.text import read_text
from bopkit.converters.capture.sequences import SPLIT_NAME
from bopkit.converters.capture.unused import capture_entries, unused_entries
from bopkit.converters.formats.images import COLOUR_SUFFIXES
from bopkit.converters.formats.matrices import checked_camera, checked_pose
from bopkit.converters.formats.meshes import read_mesh
from bopkit.converters.importing import Settings, first_child, partner, read_images, split_by_lists
from bopkit.converters.layouts import published
from bopkit.converters.listing import child, files_by_stem, fold
from bopkit.errors import DataError, some
from bopkit.geometry.arrays import Floats
from bopkit.model import Capture, Frame, Instance, ObjectModel, Options, Scene, Survey
from bopkit.storage.files import list_folders
from bopkit.store.scenes import SceneFolders

LOOKS_FOR = "Linemod_preprocessed's data/01/gt.yml or SIXD's test/01/gt.yml"
_LINEMOD = "data"
_INFO, _GT = "info.yml", "gt.yml"
_BOP_FILES = ("scene_camera.json", "scene_gt.json")


def _scene_folders(raw: Path) -> Iterator[Path]:
    for split in filter(lambda name: SPLIT_NAME.fullmatch(name.lower()), list_folders(raw)):
        folders = [raw / split / name for name in list_folders(raw / split) if is_number(name)]
        if any((folder / _GT).exists() or (folder / _INFO).exists() for folder in folders):
            yield from folders


def recognises(raw: Path) -> bool:
    """BOP's own files win, since people keep YAML copies of them for LINEMOD's trainers."""
    folders = [folder for folder in _scene_folders(raw) if (folder / _GT).exists()]
    if not folders:
        return False
    store = SceneFolders(raw)
    posed = {scene.path for scene in store.folders if all((scene.path / name).exists() for name in _BOP_FILES)}
    return not (posed.issuperset(folders) or (posed and store.models_info_file))


def read(raw: Path, survey: Survey, options: Options) -> Capture:
    folders = list(_scene_folders(raw))
    is_linemod = all(folder.parent.name == _LINEMOD for folder in folders)
    units = {"model": "mm", "pose": "mm", **({"depth": "mm"} if is_linemod else {})}
    settings = Settings.of(raw, "linemod_preprocessed" if is_linemod else "sixd", units)
    models, warnings = _read_models(raw, settings)
    settings.require_usual_sizes(models)
    warnings += unused_entries(raw, [*folders, _models_folder(raw), *capture_entries(settings.config)])
    obj_ids = frozenset(model.obj_id for model in models)
    takes = [partial(_read_scenes, settings, obj_ids, folder) for folder in folders]
    about = settings.about("as supplied in gt.yml")
    return Capture(settings.config.values["name"], about, models, takes, warnings=warnings)


def _read_yaml(path: Path) -> dict[str, Any]:
    """Read a table by folded key. Numbers stay text: that is faster, and YAML 1.1 takes 1e-05 for text anyway."""
    import yaml

    if not path.is_file():
        raise DataError("there is no such file", "Download the scene again.", path)
    try:
        document = yaml.load(read_text(path), getattr(yaml, "CBaseLoader", yaml.BaseLoader))
    except (yaml.YAMLError, RecursionError) as error:
        raise DataError(f"not valid YAML: {' '.join(str(error).split())}", "Correct it.", path) from None
    if not isinstance(document, dict) or not all(map(is_number, document)):
        raise DataError("its keys are not whole numbers", "Give one entry for each id.", path)
    return {fold(key): value for key, value in document.items()}


@contextmanager
def _entry(path: Path, place: str, needs: str) -> Iterator[None]:
    try:
        yield
    except (KeyError, TypeError, ValueError, AttributeError):
        raise DataError("the entry is missing or malformed", f"It needs {needs}.", path, place) from None


def _numbers(values: list[str], *shape: int) -> Floats:
    return np.array(list(map(float, values))).reshape(shape)


def _models_folder(raw: Path) -> Path:
    return first_child(raw, ("models", "models_cad")) or raw / "models"


def _read_models(raw: Path, settings: Settings) -> tuple[list[ObjectModel], list[str]]:
    folder = _models_folder(raw)
    named = ((re.fullmatch(r"obj_([0-9]{1,6})", stem), path) for stem, path in files_by_stem(folder, (".ply",)).items())
    paths = {int(match[1]): Path(path) for match, path in named if match}
    if not paths:
        raise DataError("there is no mesh like obj_01.ply", "Download the models too.", folder)
    info_path = folder / "models_info.yml"
    infos = _read_yaml(info_path) if info_path.exists() else {}
    models, warnings = [], []
    for obj_id, path in sorted(paths.items()):
        mesh, mesh_warnings = read_mesh(path, settings.config.mm_per_unit("model"))
        with _entry(info_path, f"object {obj_id}", "symmetries as in BOP's models_info.json, or none"):
            models.append(ObjectModel(obj_id, path.stem, mesh, *published.symmetries(infos.get(str(obj_id), {}))))
        warnings += mesh_warnings
    return models, warnings


def _read_scenes(settings: Settings, obj_ids: frozenset[int], folder: Path) -> list[Scene]:
    """Read a scene without its masks: SIXD's show regions of interest, and Linemod's include hidden parts."""
    infos = _read_yaml(folder / _INFO)
    poses = _read_yaml(folder / _GT) if (folder / _GT).exists() else None
    colours = files_by_stem(child(folder, "rgb"), COLOUR_SUFFIXES)
    depths = files_by_stem(child(folder, "depth"), (".png",))
    if not colours or not all(map(is_number, colours)):
        raise DataError("rgb/ must hold images with numbers for names", "Download the scene again.", folder)
    frames = []
    for stem in sorted(colours, key=int):
        place = f"image {stem}"
        images, shape = read_images(colours[stem], partner(depths, stem, "depth", folder))
        with _entry(folder / _INFO, place, "cam_K of 9 numbers"):
            info = infos[stem]
            camera = checked_camera(_numbers(info["cam_K"], 9), shape, folder / _INFO, place)
            step_mm = float(info["depth_scale"]) if "depth_scale" in info else None
            extras = _camera_extras(info, settings.config.mm_per_unit("pose"))
        depth_scale = settings.depth_scale(step_mm, folder / _INFO) if depths else 1.0
        instances = None if poses is None else _instances(settings, poses, stem, folder / _GT)
        published.require_models(instances or (), obj_ids, folder / _GT, int(stem))
        frames.append(Frame(int(stem), camera, images, instances, depth_scale, extras=extras))
    absent = sorted((poses or infos).keys() - colours.keys(), key=int)
    warnings = [f"{folder}: there is no image for frame {some(absent)}"] if absent else []
    tables = [child(folder, name) for name in (_INFO, _GT, "train.txt", "test.txt")]
    warnings += unused_entries(folder, [*tables, *colours.values(), *(depths.get(stem) for stem in colours)])
    split, name = folder.parent.name.lower(), f"{folder.parent.name}/{folder.name}"
    scene = Scene("test" if split == _LINEMOD else split, int(folder.name), name, frames, warnings=warnings)
    return split_by_lists(scene, _listed(folder), folder)


def _camera_extras(info: dict[str, Any], mm_per_unit: float) -> dict[str, Any]:
    extras: dict[str, Any] = {"view_level": int(info["view_level"])} if "view_level" in info else {}
    if "cam_R_w2c" in info:
        extras["cam_R_w2c"] = _numbers(info["cam_R_w2c"], 9).tolist()
        extras["cam_t_w2c"] = (_numbers(info["cam_t_w2c"], 3) * mm_per_unit).tolist()
    return extras


def _instances(settings: Settings, poses: dict[str, Any], stem: str, path: Path) -> tuple[Instance, ...]:
    place, mm_per_unit, instances = f"image {stem}", settings.config.mm_per_unit("pose"), []
    with _entry(path, place, "a list with obj_id, cam_R_m2c and cam_t_m2c for each object"):
        for gt in poses[stem]:
            matrix = np.hstack([_numbers(gt["cam_R_m2c"], 3, 3), _numbers(gt["cam_t_m2c"], 3, 1)])
            instances.append(Instance(int(gt["obj_id"]), checked_pose(matrix, mm_per_unit, path, place)))
    return tuple(instances)


def _listed(folder: Path) -> dict[str, set[int]]:
    listed = {}
    for split in ("train", "test"):
        if path := child(folder, f"{split}.txt"):
            with _entry(path, "", "one frame number on each line"):
                listed[split] = set(map(int, read_text(path).split()))
    return listed
