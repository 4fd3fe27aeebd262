"""Which of a scene's cameras is meant."""

from collections.abc import Collection

from bopkit.bop import layout
from bopkit.errors import BopkitError, some
from bopkit.storage.files import StrPath
from bopkit.store.split import StoredSplit


def camera_of_each_scene(split: StoredSplit, wanted: str | None) -> dict[int, str]:
    """Choose the camera that results and detections are of, by scene."""
    store, sensors = split.store, {}
    offered = split.offered_cameras() if layout.is_undistorted(wanted or "") else split.scene_cameras()
    for scene_id, cameras in offered.items():
        official = store.official.camera_of(scene_id) if store.official else ""
        place = f"{store.location}/{layout.scene_path(split.name, scene_id)}"
        sensors[scene_id] = choose_camera(cameras, wanted, place, official)
    return sensors


def choose_camera(cameras: Collection[str], wanted: str | None, location: StrPath, official: str = "") -> str:
    """Choose one camera: by default the `official` one, the only one that recorded, or the unnamed one."""
    if wanted is None and official and "" not in cameras:  # rendered scenes have only the unnamed one
        wanted = official
    if wanted is None and len(recorded := layout.recorded_sensors(cameras)) == 1:
        return recorded[0]
    if (wanted or "") in cameras:
        return wanted or ""
    if not cameras:
        raise BopkitError("this scene is empty", "Fill or remove it.", location)
    cause = "there are several cameras" if wanted is None else f"there is no camera {wanted!r}"
    raise BopkitError(cause, f"Choose one with --camera: {some(map(repr, cameras), 20)}.", location)
