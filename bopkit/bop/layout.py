"""Where things are in a BOP dataset."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from bopkit.errors import BopkitError
from bopkit.storage.files import list_folders, list_names
from bopkit.storage.output import require_finished

DATASET_INFO = "dataset_info.json"
LABEL_ACCURACY = "label_accuracy.json"
MODELS_INFO = "models_info.json"
SPLITS = "splits"
MODALITIES = ("rgb", "gray", "depth", "aolp", "dolp")  # the last two are IPD's polarisation images
MASK_KINDS = ("mask", "mask_visib")
IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff")
MIN_VISIB_FRACT = 0.1  # below it, an instance is no target and COCO ignores it

# Longer names come first, so that `mask_visib` is not the `mask` of a camera called "visib".
_SCENE_FILE = re.compile(r"scene_(camera|gt_info|gt_coco_modal|gt_coco|gt)(?:_([\w-]+))?\.json")
_IMAGE_FOLDER = re.compile(rf"(mask_visib|mask|{'|'.join(MODALITIES)})(?:_([\w-]+))?")
_MODEL_FILE = re.compile(r"obj_([0-9]+)\.ply")


def is_number(name: str) -> bool:
    return name.isascii() and name.isdigit() and len(name) <= 18  # it has to fit an int64


def with_sensor(name: str, sensor: str) -> str:
    return f"{name}_{sensor}" if sensor else name


def undistorted_sensor(sensor: str) -> str:
    return f"{sensor}_undist" if sensor else "undist"


def scene_path(split: str, scene_id: int) -> str:
    return f"{split}/{scene_id:06d}"


def scene_file(kind: str, sensor: str) -> str:
    """`kind` is camera, gt, gt_info or gt_coco."""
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


def targets_files(splits: Iterable[str]) -> dict[str, dict[str, str]]:
    """The name of each test and validation split's targets, by challenge.

    BOP has one name for them, which goes to the first test split. The others add their own name.
    """
    scored = sorted(split for split in splits if split.startswith(("test", "val")))
    main = next((split for split in scored if split.startswith("test")), None)
    return {
        split: {
            challenge: f"test_targets_{challenge}{'' if split == main else f'_{split}'}.json"
            for challenge in ("bop19", "bop24")
        }
        for split in scored
    }


@dataclass(frozen=True, slots=True)
class SceneFolder:
    split: str
    scene_id: int
    path: Path

    def sensors(self) -> list[str]:
        """The camera suffixes that have a scene file here. The camera without one is ""."""
        matches = map(_SCENE_FILE.fullmatch, list_names(self.path))
        return sorted({match[2] or "" for match in matches if match and match[1] in ("camera", "gt")})

    def image_folders(self) -> dict[str, dict[str, str]]:
        """The names of the image and mask folders, by sensor and then by modality or mask kind."""
        sensors = self.sensors()
        folders: dict[str, dict[str, str]] = {}
        for name in list_folders(self.path):
            if name in sensors and name.startswith(("rgb", "gray")):  # HOT3D: gray1/ and scene_gt_gray1.json
                folders.setdefault(name, {})["rgb" if name.startswith("rgb") else "gray"] = name
            elif match := _IMAGE_FOLDER.fullmatch(name):
                folders.setdefault(match[2] or "", {})[match[1]] = name
        return folders


def find_scenes(root: Path) -> dict[str, list[SceneFolder]]:
    """Every split's scenes, in order. A split is a folder of numbered folders."""
    splits = {
        split: [SceneFolder(split, int(name), root / split / name) for name in names]
        for split in list_folders(root)
        if (names := sorted(filter(is_number, list_folders(root / split)), key=int))
    }
    return {
        split: scenes
        for split, scenes in splits.items()
        if any(scene.sensors() or scene.image_folders() for scene in scenes)
    }


def require_dataset(root: Path) -> dict[str, list[SceneFolder]]:
    """`find_scenes`, for a folder that has to be a finished BOP dataset."""
    require_finished(root)
    if splits := find_scenes(root):
        return splits
    hint = "Give the folder that holds the splits, such as test/000001/scene_gt.json."
    if (root / "capture.toml").exists():
        hint = "It is a raw capture: run `bopkit convert` on it first."
    if (root / "manifest.json").exists():
        hint = "It is a shard folder: `bopkit pull` turns it into one."
    raise BopkitError("this is not a BOP dataset: it has no scene folders", hint, root)


def model_folders(root: Path) -> list[str]:
    """`models`, `models_eval`, `models_cad` and the like, with the best one to render from first."""
    preferred = {"models": 0, "models_cad": 1, "models_eval": 3}
    names = [name for name in list_folders(root) if name == "models" or name.startswith("models_")]
    return sorted(names, key=lambda name: preferred.get(name, 2))


def find_models(folder: Path) -> dict[int, Path]:
    matches = map(_MODEL_FILE.fullmatch, list_names(folder))
    return {int(match[1]): folder / match[0] for match in matches if match}


def main_models(root: Path) -> dict[int, Path]:
    """The meshes that labels are rendered from."""
    return next(filter(None, (find_models(root / name) for name in model_folders(root))), {})


def picture_modality(modalities: Iterable[str]) -> str:
    """Of the modalities that a frame has, the one that stands for it."""
    return min(modalities, key=MODALITIES.index)
