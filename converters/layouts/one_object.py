"""Layouts in which each sequence shows one object, with one camera and a pose file for each frame."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from bopkit.converters.capture.footage import require_shape
from bopkit.converters.capture.masks import Foreground
from bopkit.converters.capture.objects import declared_objects
from bopkit.converters.capture.poses import idle_exclusions, read_excluded, stem_extras, unposed_warning
from bopkit.converters.capture.sequences import RawSequence
from bopkit.converters.formats.matrices import checked_camera, read_pose
from bopkit.converters.formats.meshes import read_mesh
from bopkit.converters.importing import Settings, mask_file, partner, read_images
from bopkit.converters.listing import fold, number_names
from bopkit.errors import DataError, some
from bopkit.geometry.arrays import Floats
from bopkit.model import Capture, Frame, Instance, ObjectModel, Scene
from bopkit.storage.digest import digest

KEYS = ("objects", "splits")


@dataclass(frozen=True, slots=True)
class SequenceFiles:
    """The files of one sequence. The paths are by folded stem."""

    camera_path: Path
    camera_matrix: Floats
    colours: Mapping[str, str]
    poses: Mapping[str, str]
    depths: Mapping[str, str] = field(default_factory=dict)
    masks: Mapping[str, str] = field(default_factory=dict)  # of what is visible
    depth_scale: float | None = None  # if a file says it
    shape: tuple[int, int] | None = None  # if a file says what size the camera matrix is for


def read(
    settings: Settings,
    sequences: Sequence[RawSequence],
    find_meshes: Callable[[Path], list[Path]],
    list_files: Callable[[Path], SequenceFiles],
    poses: str,
) -> Capture:
    """Read such a layout. `poses` says how they were obtained, and `list_files` runs in a worker."""
    if "objects" in settings.config.values:
        models, warnings = declared_objects(settings.config)
        obj_ids = [_declared_id(settings, sequence, models) for sequence in sequences]
    else:
        models, obj_ids, warnings = _found_objects(settings, sequences, find_meshes)
    settings.require_usual_sizes(models)
    takes = [partial(_read_scene, settings, list_files, *pair) for pair in zip(sequences, obj_ids, strict=True)]
    return Capture(settings.config.values["name"], settings.about(poses), models, takes, warnings=warnings)


def _declared_id(settings: Settings, sequence: RawSequence, models: Sequence[ObjectModel]) -> int:
    name = fold(str(sequence.conditions.get("object") or sequence.name))
    for model in models:
        if len(models) == 1 or name == fold(model.name):
            return model.obj_id
    hint = "Name the object as its folder is named, or give sequences.csv a column called object."
    raise settings.config.error("[objects]", f"nothing says which of them {sequence.name} shows", hint)


def _found_objects(
    settings: Settings, sequences: Sequence[RawSequence], find_meshes: Callable[[Path], list[Path]]
) -> tuple[list[ObjectModel], list[int], list[str]]:
    """Read the sequences' meshes. Those with the same mesh show one object, named after the first of them."""
    models: dict[str, ObjectModel] = {}
    obj_ids, warnings = [], []
    for sequence in sequences:
        paths = find_meshes(sequence.folder)
        if len(paths) != 1:
            found = f"several meshes ({some(path.name for path in paths)})" if paths else "no mesh"
            hint = "Add [objects.NAME] with an id and the model that the poses are for."
            raise settings.config.error("[objects]", f"{sequence.name} has {found}", hint)
        mesh, mesh_warnings = read_mesh(paths[0], settings.config.mm_per_unit("model"))
        warnings += mesh_warnings
        key = digest(mesh.vertices_mm, mesh.faces, mesh.colors, mesh.texture_png)  # boxes may differ only in print
        obj_ids.append(models.setdefault(key, ObjectModel(len(models) + 1, sequence.name, mesh)).obj_id)
    return list(models.values()), obj_ids, warnings


def _read_scene(
    settings: Settings, list_files: Callable[[Path], SequenceFiles], sequence: RawSequence, obj_id: int
) -> list[Scene]:
    folder = sequence.folder
    files, excluded = list_files(folder), read_excluded(folder)
    if strays := sorted(files.poses.keys() - files.colours.keys() - excluded):
        hint = "Poses and images are paired by name. exclude.txt leaves frames out."
        raise DataError(f"there is a pose but no image for frame {some(strays)}", hint, folder)
    numbers = number_names(files.colours, excluded)
    mm_per_unit = settings.config.mm_per_unit("pose")
    depth_scale = settings.depth_scale(files.depth_scale, files.camera_path) if files.depths else 1.0
    frames, camera = [], None
    for stem in filter(files.poses.__contains__, numbers):
        images, shape = read_images(files.colours[stem], partner(files.depths, stem, "depth", folder))
        camera = camera or checked_camera(files.camera_matrix, files.shape or shape, files.camera_path)
        require_shape(files.colours[stem], shape, camera.shape, "Give every image the size that the camera is for.")
        mask = Foreground(mask_file(files.masks[stem], shape)) if stem in files.masks else None
        instance = Instance(obj_id, read_pose(files.poses[stem], mm_per_unit), mask)
        extras = stem_extras(stem, numbers[stem])
        frames.append(Frame(numbers[stem], camera, images, (instance,), depth_scale, extras=extras))
    if not frames:
        raise DataError("no frame has both an image and a pose", "Add them, or remove the sequence.", folder)
    warnings = idle_exclusions(folder, excluded, files.colours)
    warnings += unposed_warning(folder, numbers, files.poses)
    return [Scene(sequence.split, sequence.number, sequence.name, frames, sequence.conditions, warnings)]
