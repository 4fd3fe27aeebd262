"""What a dataset says about how to score it."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from bopkit.bop import layout
from bopkit.bop.layout import SceneFolder
from bopkit.bop.scenes import SensorReader, image_names
from bopkit.errors import BopkitError, some
from bopkit.scoring.plan import Targets, read_targets, stored_shape
from bopkit.storage.documents import read_json

Splits = Mapping[str, Sequence[SceneFolder]]
_VGA = (480, 640)
_CENTRED_WITHIN = 0.1  # of the image


def chosen_split(root: Path, splits: Splits, name: str | None) -> str:
    """Without a choice, a sweep's test_var, or the only test split."""
    if (wanted := name or "test_var") in splits:
        return wanted
    if name:
        matches = [split for split in splits if split.lower() == name.lower().replace("-", "_")]
    else:
        matches = [split for split in splits if split.startswith("test")] or list(splits)
    if len(matches) == 1:
        return matches[0]
    cause = f"there is no split {name!r}" if name else "there are several splits"
    raise BopkitError(cause, f"Choose one with --split: {some(splits, 20)}.", root)


def chosen_sensor(scene: SceneFolder, camera: str | None) -> str:
    """Without a choice, the camera that has no suffix, or the only one."""
    sensors = scene.sensors()
    if camera is None and ("" in sensors or len(sensors) == 1):
        return sensors[0]
    if camera is not None and camera in sensors:
        return camera
    cause = "there are several cameras" if camera is None else f"there is no camera {camera!r}"
    raise BopkitError(cause, f"Choose one with --camera: {some(map(repr, sensors), 20)}.", scene.path)


def listed_targets(
    root: Path, splits: Splits, split: str, sensor: str
) -> tuple[dict[int, Targets] | None, dict[int, Targets] | None]:
    """BOP19's targets and BOP24's images, each None where no file lists them."""
    names = _targets_files(root, splits, split)
    if not names or sensor.endswith(layout.undistorted_sensor("")):  # that camera sees fewer instances
        return None, None
    targets = read_targets(root / names["bop19"], "targets_bop19", splits[split])
    return targets, read_targets(root / names["bop24"], "targets_bop24", splits[split]) or targets


def _targets_files(root: Path, splits: Splits, split: str) -> dict[str, str]:
    own = layout.targets_files(splits).get(split, {})
    if not split.startswith("test") or any((root / name).exists() for name in own.values()):
        return own
    # An official dataset has no manifests, and one list for all its test splits (T-LESS has one for each sensor).
    return {} if (root / layout.SPLITS).exists() else layout.targets_files([split])[split]


def usual_groups(protocol: str | None, conditions: Sequence[str]) -> list[str]:
    return [name for name in ("scenario", "light_class", "smoke") if protocol == "egoxtreme" and name in conditions]


def usual_metrics(
    protocol: str | None,
    scenes: Sequence[SceneFolder],
    sensor: str,
    targets: Mapping[int, Targets] | None,
    warnings: list[str],
) -> list[str]:
    """The protocol's, or those of BOP19 that the data allows."""
    if protocol in ("senseshift6d", "egoxtreme"):
        return [protocol]
    has_depth = ["depth" in scene.image_folders().get(sensor, {}) for scene in scenes]
    if all(has_depth) and all(_has_every_depth(scene, sensor, targets) for scene in scenes):
        return ["bop19"]
    if any(has_depth):
        warnings.append("VSD was left out, because some images have no depth")
    return ["mssd", "mspd"]


def _has_every_depth(scene: SceneFolder, sensor: str, targets: Mapping[int, Targets] | None) -> bool:
    stored = image_names(scene.path / scene.image_folders()[sensor]["depth"])
    wanted = SensorReader(scene, sensor, (), False).im_ids if targets is None else targets.get(scene.scene_id, ())
    return all((im_id,) in stored for im_id in wanted)


def usual_shape(
    folders: Sequence[Path], scene: SceneFolder, sensor: str, warnings: list[str]
) -> tuple[int, int] | None:
    """The size of the images in scenes that have none."""
    if shape := stored_shape(scene, sensor):
        return shape
    if (record := next(iter(SensorReader(scene, sensor, (), False)), None)) is None:
        return None
    entry = record.camera
    if model := entry.get("cam_model"):
        return model["image_height"], model["image_width"]
    for path in (folder / layout.camera_file(sensor) for folder in folders):
        if path.exists():
            camera = read_json(path, "camera")
            return int(camera["height"]), int(camera["width"])
    centre = entry["cam_K"][5], entry["cam_K"][2]
    if all(abs(position / size - 0.5) < _CENTRED_WITHIN for position, size in zip(centre, _VGA, strict=True)):
        warnings.append("nothing tells the size of the images, so 640x480 was taken from the principal point")
        return _VGA
    return None
