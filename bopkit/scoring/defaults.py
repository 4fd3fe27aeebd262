"""What a dataset says about how to score it."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from bopkit.bop import layout
from bopkit.bop.layout import SceneFolder
from bopkit.bop.records import declared_shape
from bopkit.bop.scenes import SensorReader, image_names
from bopkit.scoring.plan import Targets, read_targets, stored_shape
from bopkit.store.scenes import SceneSplit

_VGA = (480, 640)
_CENTRED_WITHIN = 0.1  # of the image


def listed_targets(split: SceneSplit, sensor: str) -> tuple[dict[int, Targets] | None, dict[int, Targets] | None]:
    """Return BOP19's targets and BOP24's images, each None where no file lists them."""
    root, names = split.store.root, split.targets_files
    if not names or sensor.endswith(layout.undistorted_sensor("")):  # that camera sees fewer instances
        return None, None
    targets = read_targets(root / names["bop19"], "targets_bop19", split.folders)
    return targets, read_targets(root / names["bop24"], "targets_bop24", split.folders) or targets


def usual_groups(protocol: str, conditions: Sequence[str]) -> list[str]:
    return [name for name in ("scenario", "light_class", "smoke") if protocol == "egoxtreme" and name in conditions]


def usual_metrics(
    protocol: str,
    scenes: Sequence[SceneFolder],
    sensor: str,
    targets: Mapping[int, Targets] | None,
    warnings: list[str],
) -> list[str]:
    """Choose the protocol's metrics, or those of BOP19 that the data allows."""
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
    """Find the size of the images in scenes that have none."""
    if shape := stored_shape(scene, sensor):
        return shape
    if (view := next(iter(SensorReader(scene, sensor, (), False)), None)) is None:
        return None
    entry = view.camera
    if shape := declared_shape(entry, (folder / layout.camera_file(sensor) for folder in folders)):
        return shape
    centre = entry["cam_K"][5], entry["cam_K"][2]
    if all(abs(position / size - 0.5) < _CENTRED_WITHIN for position, size in zip(centre, _VGA, strict=True)):
        warnings.append("nothing tells the size of the images, so 640x480 was taken from the principal point")
        return _VGA
    return None
