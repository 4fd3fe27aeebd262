"""Where things are in a BOP dataset."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path

from bopkit.errors import some
from bopkit.storage.files import list_folders, list_names

DATASET_INFO = "dataset_info.json"
LABEL_ACCURACY = "label_accuracy.json"
LICENSE = "LICENSE"
MODELS_INFO = "models_info.json"
SPLITS = "splits"
SPOT_CHECK = "spot_check.json"
MODALITIES = ("rgb", "gray", "depth", "aolp", "dolp")  # the last two are IPD's polarisation images
MASK_KINDS = ("mask", "mask_visib")
FIELDS = (*MODALITIES, *MASK_KINDS)
AREA_KEYS = {"mask": "px_count_all", "mask_visib": "px_count_visib"}  # in gt_info, for each kind of mask
FISHEYE_ONLY = "fisheye_only"  # marks a pose in scene_gt.json that the pinhole version leaves out
PINHOLE_VISIBILITY = "visib_fract_undist"  # in a fisheye's gt_info: the visib_fract of its pinhole version
IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff")
DEFAULT_DELTA_MM = 15.0  # how far behind the measured depth a model still counts as visible
MIN_VISIB_FRACT = 0.1  # below it, an instance is no target and COCO ignores it

# Longer names come first, so that `mask_visib` is not the `mask` of a camera called "visib".
_SCENE_FILE = re.compile(r"scene_(camera|gt_info|gt_coco_modal|gt_coco|gt)(?:_([\w-]+))?\.json")
_IMAGE_FOLDER = re.compile(rf"(mask_visib|mask|{'|'.join(MODALITIES)})(?:_([\w-]+))?")
_LICENSE_FILE = re.compile(r"licen[cs]e(\.txt|\.md)*", re.IGNORECASE)
_ONBOARDING_SCENE = re.compile(r"obj_00([0-9]{4})(_up|_down)?")
_ONBOARDING_IDS, _SIDES = range(900_000, 1_000_000), ("", "_up", "_down")
_MODEL_FILE = re.compile(r"obj_([0-9]+)\.ply")
_OTHER_MESH_FILE = re.compile(r"obj_([0-9]+)\.(obj|stl|glb|gltf|fbx|dae|off|step|stp)", re.IGNORECASE)


def is_number(name: str) -> bool:
    return name.isascii() and name.isdigit() and len(name) <= 18  # it has to fit an int64


def with_sensor(name: str, sensor: str) -> str:
    return f"{name}_{sensor}" if sensor else name


def undistorted_sensor(sensor: str) -> str:
    return f"{sensor}_undist" if sensor else "undist"


def is_undistorted(sensor: str) -> bool:
    return sensor.rpartition("_")[2] == undistorted_sensor("")


def recorded_sensors(sensors: Collection[str]) -> list[str]:
    """Leave out the cameras that are undistorted copies of others."""
    return [sensor for sensor in sensors if sensor not in map(undistorted_sensor, sensors)]


def sample_key(scene_id: int, im_id: int, sensor: str) -> str:
    return with_sensor(f"{scene_id:06d}_{im_id:06d}", sensor)


def parse_key(key: str) -> tuple[int, int, str] | None:
    """Undo `sample_key`, or return None for a key of another form."""
    scene_id, im_id, sensor = (*key.split("_", 2), "", "")[:3]
    return (int(scene_id), int(im_id), sensor) if is_number(scene_id) and is_number(im_id) else None


def in_field_order(fields: Iterable[str]) -> list[str]:
    return sorted(set(fields), key=FIELDS.index)


def is_onboarding(split: str) -> bool:
    """Whether a split shows each object alone, for methods that have no model. HOT3D has its own name for those."""
    return split.startswith(("onboarding", "object_ref"))


def scene_number(split: str, name: str) -> int | None:
    """Return the id of a scene folder, if it is one. The onboarding folder obj_000012_down is scene 900122."""
    if is_onboarding(split) and (match := _ONBOARDING_SCENE.fullmatch(name)):
        return _ONBOARDING_IDS.start + 10 * int(match[1]) + _SIDES.index(match[2] or "")
    return int(name) if is_number(name) else None


def onboarded_object(split: str, scene_id: int) -> int | None:
    """Return the object that an onboarding scene is named after."""
    is_named = is_onboarding(split) and scene_id in _ONBOARDING_IDS and scene_id % 10 < len(_SIDES)
    return (scene_id - _ONBOARDING_IDS.start) // 10 if is_named else None


def scene_path(split: str, scene_id: int) -> str:
    if (obj_id := onboarded_object(split, scene_id)) is not None:
        return f"{split}/{model_file(obj_id, _SIDES[scene_id % 10])}"
    return f"{split}/{scene_id:06d}"


def scene_file(kind: str, sensor: str) -> str:
    """Name the scene file of a `kind`, which is camera, gt, gt_info or gt_coco."""
    return f"{with_sensor(f'scene_{kind}', sensor)}.json"


def image_file(modality: str, sensor: str, im_id: int, suffix: str) -> str:
    return f"{with_sensor(modality, sensor)}/{im_id:06d}{suffix}"


def mask_file(kind: str, sensor: str, im_id: int, gt_index: int) -> str:
    return f"{with_sensor(kind, sensor)}/{im_id:06d}_{gt_index:06d}.png"


def camera_file(sensor: str) -> str:
    return f"{with_sensor('camera', sensor)}.json"


def model_file(obj_id: int, suffix: str = ".ply") -> str:
    return f"obj_{obj_id:06d}{suffix}"


def manifest_file(split: str) -> str:
    return f"{SPLITS}/{split}.json"


@dataclass(frozen=True, slots=True)
class SceneFolder:
    """One scene of a split, on disk."""

    split: str
    scene_id: int
    path: Path

    @property
    def root(self) -> Path:
        return self.path.parent.parent

    @property
    def relative_path(self) -> str:
        return f"{self.split}/{self.path.name}"

    def sensors(self) -> list[str]:
        """Return the camera suffixes that have a scene file here. The camera without one is ""."""
        matches = map(_SCENE_FILE.fullmatch, list_names(self.path))
        return sorted({match[2] or "" for match in matches if match and match[1] in ("camera", "gt")})

    def image_folders(self) -> dict[str, dict[str, str]]:
        """Return the names of the image and mask folders, by sensor and then by modality or mask kind."""
        sensors = self.sensors()
        folders: dict[str, dict[str, str]] = {}
        for name in list_folders(self.path):
            if name in sensors and name.startswith(("rgb", "gray")):  # HOT3D: gray1/ and scene_gt_gray1.json
                folders.setdefault(name, {})["rgb" if name.startswith("rgb") else "gray"] = name
            elif match := _IMAGE_FOLDER.fullmatch(name):
                folders.setdefault(match[2] or "", {})[match[1]] = name
        return folders

    def cameras(self) -> list[str]:
        """A scene without scene files has the cameras of its images, so that reading it names what it lacks."""
        return self.sensors() or sorted(self.image_folders())

    def fields(self) -> set[str]:
        """Return the modalities and mask kinds that any of its cameras has a folder for."""
        folders = self.image_folders()
        return {field for sensor in self.sensors() for field in folders.get(sensor, ())}


def find_scenes(root: Path) -> dict[str, list[SceneFolder]]:
    """Return every split's scenes, in order. A split is a folder of numbered folders, or of onboarding ones."""
    splits = {split: _scenes_in(root, split) for split in list_folders(root)}
    return {
        split: scenes
        for split, scenes in splits.items()
        if any(scene.sensors() or scene.image_folders() for scene in scenes)
    }


def _scenes_in(root: Path, split: str) -> list[SceneFolder]:
    numbers = ((scene_number(split, name), name) for name in list_folders(root / split))
    scenes = (SceneFolder(split, number, root / split / name) for number, name in numbers if number is not None)
    return sorted(scenes, key=lambda scene: scene.scene_id)


def model_folders(folders: Iterable[str]) -> list[str]:
    """Pick `models`, `models_eval`, `models_cad` and the like, with the best one to render from first."""
    preferred = {"models": 0, "models_cad": 1, "models_eval": 3}
    names = [name for name in folders if name == "models" or name.startswith("models_")]
    return sorted(names, key=lambda name: preferred.get(name, 2))


def model_names(names: Iterable[str]) -> dict[int, str]:
    """Pick the meshes among a folder's names, by object id."""
    return {int(match[1]): match[0] for match in map(_MODEL_FILE.fullmatch, names) if match}


def wrong_mesh_format(names: Collection[str], obj_ids: Collection[int] | None = None) -> str:
    """Say which of a folder's files is the mesh of one of these objects, or of any, but no PLY. Empty if none is."""
    found = {int(match[1]): match[0] for match in map(_OTHER_MESH_FILE.fullmatch, names) if match}
    lacking = sorted(found.keys() - model_names(names).keys())
    others = [found[obj_id] for obj_id in lacking if obj_ids is None or obj_id in obj_ids]
    return f"{some(others, 3)} has to be a PLY, which is BOP's only mesh format" if others else ""


def find_models(folder: Path) -> dict[int, Path]:
    return {obj_id: folder / name for obj_id, name in model_names(list_names(folder)).items()}


def find_license(folder: Path) -> Path | None:
    """Find the file with the terms, which may also be called LICENSE.txt, Licence.md or the like."""
    paths = (folder / name for name in sorted(list_names(folder), key=len) if _LICENSE_FILE.fullmatch(name))
    return next(filter(Path.is_file, paths), None)


def is_scene_file(name: str) -> bool:
    return bool(_SCENE_FILE.fullmatch(name))


def picture_modality(modalities: Iterable[str]) -> str:
    """Choose the modality that stands for a frame, among those that it has."""
    return min(modalities, key=MODALITIES.index)


CAMERA_FILE = re.compile(r"camera(_[\w-]+)?\.json")
CHALLENGES = ("bop19", "bop24", "multiview_bop25")  # whose targets have a schema
TARGETS_FILE = re.compile(r"test_targets_(?P<challenge>(?:multiview_)?bop[0-9]+)(?P<suffix>_.+)?\.json")


def is_scored(split: str) -> bool:
    return split.startswith(("test", "val"))


def claim_to_targets(split: str) -> tuple[bool, str]:
    """Make a sort key. BOP has one name for targets, which goes to the first of a new dataset's test splits."""
    return split not in ("test", "test_def"), split


def targets_names(suffix: str) -> dict[str, str]:
    """Name a split's targets files, by challenge."""
    return {challenge: f"test_targets_{challenge}{suffix}.json" for challenge in ("bop19", "bop24")}
