"""Whether undistorted images have followed the edits to their fisheye images, such as a blurred face."""

import os
from collections.abc import Iterable
from pathlib import Path

from bopkit.bop import layout
from bopkit.bop.layout import SceneFolder
from bopkit.bop.origin import read_scene_note
from bopkit.bop.pinhole_origin import PinholeOrigin, pinhole_note
from bopkit.bop.scenes import SensorReader
from bopkit.errors import DataError
from bopkit.storage.output import journal_of
from bopkit.storage.seals import is_unchanged


def require_current_undistortion(root: Path, streams: Iterable[tuple[SceneFolder, str]]) -> None:
    """Check fisheye cameras that have a pinhole version, by the notes of `undistort` and else by the journal."""
    twins: dict[str, tuple[str, set[int]]] = {}  # by folder: the undistorted one, and its images that a note covers
    for scene, sensor in streams:
        added = read_scene_note(pinhole_note(scene, sensor), PinholeOrigin) or PinholeOrigin()
        for view in SensorReader(scene, sensor, ()) if added.images else ():
            if view.images and (image := added.images.get(view.im_id)) and not image.is_from(view):
                cause = "this image or its lens has changed since it was undistorted"
                raise DataError(cause, "Run `bopkit undistort` first.", view.picture_path)
        place, pinhole, noted = scene.relative_path, layout.undistorted_sensor(sensor), set(added.images)
        for modality in layout.MODALITIES:
            source, twin = (f"{place}/{layout.with_sensor(modality, name)}" for name in (sensor, pinhole))
            twins[source] = twin, noted
    if not twins:
        return
    journal, edited = journal_of(root), {}  # the fisheye images, by their twins' paths without a suffix
    for path, _, seal in journal.sealed_files():
        folder, _, stem = os.path.splitext(path)[0].rpartition("/")
        is_source = folder in twins and layout.is_number(stem) and int(stem) not in twins[folder][1]
        if is_source and os.path.exists(file := f"{root}/{path}") and not is_unchanged(file, seal):
            edited[f"{twins[folder][0]}/{stem}"] = file
    for path, _, seal in journal.sealed_files() if edited else ():
        if os.path.splitext(path)[0] in edited and (root / path).exists() and is_unchanged(root / path, seal):
            hint = "Make the same edit there, or delete that file and run `bopkit undistort`."
            raise DataError(f"this image has been edited, but {path} has not", hint, edited[os.path.splitext(path)[0]])
