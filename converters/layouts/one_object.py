"""The layouts of FoundationPose, ObjectDatasetTools and PVNet: one object, one camera, and a pose file a frame."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np
from natsort import natsorted

from bopkit.converters.capture.exclusions import idle_exclusions, read_excluded, require_strided, stepped_over
from bopkit.converters.capture.footage import require_shape
from bopkit.converters.capture.identities import identities_document
from bopkit.converters.capture.masks.own import Foreground
from bopkit.converters.capture.objects import declared_objects
from bopkit.converters.capture.poses import stem_extras
from bopkit.converters.capture.sequences import RawSequence, find_folders, read_sequences
from bopkit.converters.capture.unused import overlooked_folders, unused_in_sequence
from bopkit.converters.formats.images import COLOUR_SUFFIXES
from bopkit.converters.formats.intrinsics import StatedIntrinsics
from bopkit.converters.formats.matrices import checked_camera, read_numbers, read_pose
from bopkit.converters.formats.meshes import MESH_SUFFIXES, read_mesh
from bopkit.converters.importing import (
    SEQUENCE_KEYS,
    Settings,
    first_child,
    mask_file,
    partner,
    read_images,
)
from bopkit.converters.listing import child, files_by_stem, fold, number_names
from bopkit.converters.trajectories.pose_files import unposed_warning
from bopkit.errors import DataError, some
from bopkit.geometry.arrays import Floats
from bopkit.geometry.poses import invert
from bopkit.model import Capture, Frame, Instance, ObjectModel, Options, Scene, Survey
from bopkit.storage.digest import digest
from bopkit.storage.documents import parse_json, read_json_bytes
from bopkit.storage.files import StrPath, list_names

_CAMERA_KEYS = ("camera", "cameras")  # which `init` drafts for a folder that has no poses yet
_METRES = {"model": "m", "pose": "m"}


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
    is_inverse: bool = False  # whether the layout's poses run from the camera to the model

    def runs_to_model(self, settings: Settings) -> bool:
        direction = settings.config.section("poses").get("direction")
        return self.is_inverse if direction is None else bool(direction == "camera_to_model")

    def cam_T_model(self, settings: Settings, stem: str) -> Floats:
        pose = read_pose(self.poses[stem], settings.config.mm_per_unit("pose"))
        return invert(pose) if self.runs_to_model(settings) else pose


@dataclass(frozen=True, slots=True)
class OneObjectLayout:
    """The converter of one such layout."""

    name: str
    LOOKS_FOR: str
    units: Mapping[str, str]
    is_sequence: Callable[[Path], bool]
    check: Callable[[Settings, Sequence[RawSequence]], str]  # refuses what is unfit, and says where the poses are from
    find_meshes: Callable[[Path], list[Path]]
    list_files: Callable[[Path], SequenceFiles]  # runs in a worker
    poses_folders: tuple[str, ...] = ()  # if given, some sequence must have one of them
    object_id: Callable[[Path], int | None] | None = None  # if a sequence's folder tells
    keys: tuple[str, ...] = ()  # its further keys of capture.toml

    def recognises(self, raw: Path) -> bool:
        folders = find_folders(raw, self.is_sequence)
        return any(not self.poses_folders or first_child(folder, self.poses_folders) for folder in folders)

    def read(self, raw: Path, survey: Survey, options: Options) -> Capture:
        settings = Settings.of(raw, self.name, self.units, (*SEQUENCE_KEYS, *_CAMERA_KEYS, *self.keys))
        roster = read_sequences(settings.config, self.is_sequence, self.LOOKS_FOR, options.dataset)
        sequences = [replace(sequence, stride=options.stride) for sequence in roster.sequences]
        poses = self.check(settings, sequences)
        if "objects" in settings.config.values:
            models, warnings = declared_objects(settings.config)
            obj_ids = [_declared_id(settings, sequence, models) for sequence in sequences]
        else:
            models, obj_ids, warnings = _found_objects(settings, sequences, self)
        settings.require_usual_sizes(models)
        takes = [partial(_read_scene, settings, self, *pair) for pair in zip(sequences, obj_ids, strict=True)]
        warnings += roster.all_warnings(settings.config) + overlooked_folders(settings.config, self.is_sequence)
        name, record = settings.config.values["name"], identities_document(roster.identities)
        return Capture(
            name, settings.about(poses), models, takes, warnings=warnings, identities=record, is_strided=True
        )


def _declared_id(settings: Settings, sequence: RawSequence, models: Sequence[ObjectModel]) -> int:
    name = fold(str(sequence.conditions.get("object") or sequence.name))
    for model in models:
        if len(models) == 1 or name == fold(model.name):
            return model.obj_id
    hint = "Name the object as its folder is named, or give sequences.csv a column called object."
    raise settings.config.error("[objects]", f"nothing says which of them {sequence.name} shows", hint)


def _found_objects(
    settings: Settings, sequences: Sequence[RawSequence], layout: OneObjectLayout
) -> tuple[list[ObjectModel], list[int], list[str]]:
    """Read the sequences' meshes. Those with the same mesh show one object, named after the first of them."""
    models: dict[str, ObjectModel] = {}
    obj_ids, warnings = {}, []
    named = {sequence.name: layout.object_id(sequence.folder) if layout.object_id else None for sequence in sequences}
    are_named = len(set(named.values()) - {None}) == len(sequences)
    for sequence in sorted(sequences, key=lambda sequence: sequence.number):  # so that a new one renumbers no object
        paths = layout.find_meshes(sequence.folder)
        if len(paths) != 1:
            found = f"several meshes ({some(path.name for path in paths)})" if paths else "no mesh"
            hint = "Add [objects.NAME] with an id and the model that the poses are for."
            raise settings.config.error("[objects]", f"{sequence.name} has {found}", hint)
        mesh, mesh_warnings = read_mesh(paths[0], settings.config.mm_per_unit("model"))
        warnings += mesh_warnings
        key = digest(mesh.vertices_mm, mesh.faces, mesh.colors, mesh.texture_png)  # boxes may differ only in print
        obj_id = named[sequence.name] if are_named else None
        model = ObjectModel(len(models) + 1 if obj_id is None else obj_id, sequence.public_name, mesh)
        obj_ids[sequence.name] = models.setdefault(sequence.name if are_named else key, model).obj_id
    return list(models.values()), [obj_ids[sequence.name] for sequence in sequences], warnings


def _read_scene(settings: Settings, layout: OneObjectLayout, sequence: RawSequence, obj_id: int) -> list[Scene]:
    folder = sequence.folder
    files = layout.list_files(folder)
    _require_same_camera(settings, sequence, files)
    excluded, skipped = read_excluded(folder, files.colours), stepped_over(files.colours, sequence.stride)
    if strays := sorted(files.poses.keys() - files.colours.keys() - excluded):
        hint = "Poses and images are paired by name. exclude.txt leaves frames out."
        raise DataError(f"there is a pose but no image for frame {some(strays)}", hint, folder)
    numbers = number_names(files.colours, excluded, sequence.im_ids)
    depth_scale = settings.depth_scale(files.depth_scale, files.camera_path) if files.depths else 1.0
    frames, camera = [], None
    for stem in (stem for stem in numbers if stem in files.poses and stem not in skipped):
        images, shape = read_images(files.colours[stem], partner(files.depths, stem, "depth", folder))
        camera = camera or checked_camera(files.camera_matrix, files.shape or shape, files.camera_path)
        require_shape(files.colours[stem], shape, camera.shape, "Give every image the size that the camera is for.")
        mask = Foreground(mask_file(files.masks[stem], shape)) if stem in files.masks else None
        instance = Instance(obj_id, files.cam_T_model(settings, stem), mask)
        extras = stem_extras(stem, numbers[stem])
        frames.append(Frame(numbers[stem], camera, images, (instance,), depth_scale, extras=extras))
    if skipped:
        require_strided(frames, folder)
    if not frames:
        raise DataError("no frame has both an image and a pose", "Add them, or remove the sequence.", folder)
    warnings = idle_exclusions(folder, excluded, files.colours)
    warnings += unposed_warning(folder, numbers, files.poses)
    warnings += unused_in_sequence(settings.config, folder, _used(layout, folder, files), layout.is_sequence)
    return [Scene(sequence.split, sequence.number, sequence.public_name, frames, sequence.conditions, warnings)]


def _require_same_camera(settings: Settings, sequence: RawSequence, files: SequenceFiles) -> None:
    stated = StatedIntrinsics(files.camera_path, "", tuple(files.camera_matrix[[0, 4, 2, 5]]))
    if (section := settings.config.camera_section(sequence.name)) and not stated.agrees_with(section):
        hint = 'Remove it, or set rig = "frames" if the folder is not to be imported.'
        raise settings.config.error("camera", f"this has no effect, and differs from {files.camera_path}", hint)


def _used(layout: OneObjectLayout, folder: Path, files: SequenceFiles) -> Iterator[StrPath | None]:
    yield from (path for paths in (files.colours, files.poses, files.depths, files.masks) for path in paths.values())
    yield from (files.camera_path, child(folder, "diameter.txt"))
    for mesh in layout.find_meshes(folder):
        yield from (
            (mesh, *mesh.parent.glob("*.mtl"), *mesh.parent.glob("material*"))
            if mesh.parent == folder
            else [mesh.parent]
        )


_ANNOTATED, _ESTIMATED = "annotated_poses", "ob_in_cam"


def _check_foundationpose(settings: Settings, sequences: Sequence[RawSequence]) -> str:
    estimated = sum(not child(sequence.folder, _ANNOTATED) for sequence in sequences)
    poses = "estimates by FoundationPose or BundleSDF, not ground truth"
    if 0 < estimated < len(sequences):
        poses += f", in {estimated} of {len(sequences)} sequences; supplied annotations in the others"
    return poses if estimated else "annotations supplied with the capture"


def meshes_in(folder: Path, subfolder: str) -> list[Path]:
    given = child(folder, subfolder) or folder / subfolder
    return [given / name for name in list_names(given) if name.lower().endswith(MESH_SUFFIXES)]


def _foundationpose_meshes(folder: Path) -> list[Path]:
    meshes = meshes_in(folder, "mesh")
    # BundleSDF's reconstruction is in the frame of its own estimates, not in that of any annotation.
    rebuilt = None if child(folder, _ANNOTATED) else child(folder, "textured_mesh.obj")
    return [*meshes, rebuilt] if rebuilt else meshes


def _foundationpose_files(folder: Path) -> SequenceFiles:
    colours = files_by_stem(first_child(folder, ("rgb", "color")), COLOUR_SUFFIXES)
    if annotated := child(folder, _ANNOTATED):
        poses = _in_order(files_by_stem(annotated, (".txt",)), colours, annotated)
    else:
        poses = files_by_stem(child(folder, _ESTIMATED), (".txt",))
    camera = child(folder, "cam_K.txt")
    assert camera is not None
    depths = files_by_stem(child(folder, "depth"), (".png",))
    masks = files_by_stem(first_child(folder, ("masks", "mask", "gt_mask")), (".png",))
    return SequenceFiles(camera, read_numbers(camera, (9,)), colours, poses, depths, masks)


def _in_order(poses: Mapping[str, str], colours: Mapping[str, str], folder: Path) -> Mapping[str, str]:
    """Pair poses with images. YCBInEOAT names images by time and poses by number, and pairs them in order."""
    hint = "Give each pose file the name of its image."
    if poses.keys() <= colours.keys():
        return poses
    if len(poses) != len(colours):
        raise DataError(f"{len(poses)} poses cannot be paired in order with {len(colours)} images", hint, folder)
    if any(sorted(paths.values()) != natsorted(paths.values()) for paths in (poses, colours)):
        raise DataError("the names are not padded with zeros, so their order is open", hint, folder)
    return dict(zip(sorted(colours, key=colours.__getitem__), sorted(poses.values()), strict=True))


FOUNDATIONPOSE = OneObjectLayout(
    name="foundationpose",
    LOOKS_FOR="FoundationPose's or BundleSDF's cam_K.txt with ob_in_cam/ or annotated_poses/",
    units={**_METRES, "depth": "mm"},
    is_sequence=lambda folder: bool(child(folder, "cam_K.txt")),
    check=_check_foundationpose,
    find_meshes=_foundationpose_meshes,
    list_files=_foundationpose_files,
    poses_folders=(_ANNOTATED, _ESTIMATED),
)


def _check_odt(settings: Settings, sequences: Sequence[RawSequence]) -> str:
    for sequence in sequences:
        if not child(sequence.folder, "transforms"):
            hint = "Run ObjectDatasetTools' create_label_files.py, which writes the object's poses there."
            raise DataError("there is no folder transforms/", hint, sequence.folder)
    return "estimates by ObjectDatasetTools, from markers and the registration of depth images"


def _odt_meshes(folder: Path) -> list[Path]:
    """Find the object's mesh. It is never registeredScene.ply, which is in the first camera's frame."""
    if named := child(folder, f"{folder.name}.ply"):
        return [named]
    return [Path(path) for stem, path in files_by_stem(folder, (".ply",)).items() if stem != "registeredscene"]


def _odt_files(folder: Path) -> SequenceFiles:
    """List a sequence's files. Its masks are painted with wide dots, so they are left to be rendered."""
    path = folder / "intrinsics.json"
    values = parse_json(read_json_bytes(path), path)
    try:
        fx, fy, cx, cy = (float(values[key]) for key in ("fx", "fy", "ppx", "ppy"))
        shape = int(values["height"]), int(values["width"])
        # The SDK gives metres as a 32-bit float: 0.0010000000474974513.
        depth_scale = float(f"{float(values['depth_scale']) * 1000:.7g}") if "depth_scale" in values else None
    except (KeyError, TypeError, ValueError):
        raise DataError("it needs the numbers fx, fy, ppx, ppy, width and height", "Add them.", path) from None
    return SequenceFiles(
        path,
        np.array([fx, 0, cx, 0, fy, cy, 0, 0, 1]),
        files_by_stem(child(folder, "JPEGImages"), COLOUR_SUFFIXES),
        files_by_stem(child(folder, "transforms"), (".npy",)),
        files_by_stem(child(folder, "depth"), (".png",)),
        depth_scale=depth_scale,
        shape=shape,
    )


OBJECTDATASETTOOLS = OneObjectLayout(
    name="objectdatasettools",
    LOOKS_FOR="ObjectDatasetTools' JPEGImages/ with intrinsics.json",
    units=_METRES,
    is_sequence=lambda folder: (folder / "intrinsics.json").is_file() and bool(child(folder, "JPEGImages")),
    check=_check_odt,
    find_meshes=_odt_meshes,
    list_files=_odt_files,
)


_LARGEST_M = 3.0
_SLACK = 1.1  # diameter.txt is typed by hand


def _check_pvnet(settings: Settings, sequences: Sequence[RawSequence]) -> str:
    for sequence in sequences:
        if not settings.stated_units >= {"model", "pose"} and not _is_in_metres(sequence.folder):
            cause = f"no diameter.txt shows that {sequence.name} is in metres, and bopkit does not guess units"
            raise settings.config.error("[units]", cause, 'Set both model and pose to "mm", "cm" or "m".')
    return "supplied with the capture"


def _is_in_metres(folder: Path) -> bool:
    """Say whether diameter.txt confirms metres. PVNet trains in any unit that the mesh and the poses share."""
    path = child(folder, "diameter.txt")
    if path is None:
        return False
    (diameter_m,) = read_numbers(path, (1,))
    sides = np.ptp(read_mesh(folder / "model.ply", 1.0)[0].vertices_mm, axis=0)
    return bool(sides.max() / _SLACK <= diameter_m <= min(float(np.linalg.norm(sides)) * _SLACK, _LARGEST_M))


def _pvnet_files(folder: Path) -> SequenceFiles:
    named = files_by_stem(folder / "pose", (".npy",))
    poses = {fold(stem.removeprefix("pose")): path for stem, path in named.items()}
    if len(poses) < len(named):
        raise DataError("a frame has two pose files", "Keep only those named like pose0.npy.", folder / "pose")
    colours = files_by_stem(child(folder, "rgb"), COLOUR_SUFFIXES)
    camera, masks = folder / "camera.txt", files_by_stem(child(folder, "mask"), (".png",))
    return SequenceFiles(camera, read_numbers(camera, (9,)), colours, poses, masks=masks)


PVNET: OneObjectLayout = OneObjectLayout(
    name="pvnet",
    LOOKS_FOR="PVNet's camera.txt with pose/ and model.ply",
    units=_METRES,
    is_sequence=lambda folder: all((folder / name).exists() for name in ("camera.txt", "pose", "model.ply")),
    check=_check_pvnet,
    find_meshes=lambda folder: [folder / "model.ply"],
    list_files=_pvnet_files,
)
