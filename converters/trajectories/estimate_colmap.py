"""A camera's path from colour alone, by COLMAP. Its unit of length is arbitrary."""

import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from bopkit.codecs import png
from bopkit.errors import missing_extra
from bopkit.geometry.arrays import Floats
from bopkit.geometry.poses import invert
from bopkit.registration.rgbd import RgbdImage

_LONGEST_SIDE_PX = 1024
_MOST_FEATURES = 2000


def reconstruct_path(images: Sequence[RgbdImage], progress: Callable[[int, int], None]) -> list[Floats | None]:
    """Return each frame's 4x4 cam_T_world, or None for one that is not in the largest reconstruction."""
    try:
        import pycolmap
    except ModuleNotFoundError:
        raise missing_extra("finding a camera's path without depth", "colmap") from None

    pycolmap.logging.minloglevel = pycolmap.logging.FATAL.value
    names = [f"{number:07}.png" for number in range(len(images))]  # COLMAP takes neighbours by name
    with tempfile.TemporaryDirectory(prefix="bopkit-colmap-") as scratch:
        folder, database = Path(scratch), Path(scratch, "database.db")
        fx, fy, cx, cy = _write_with_one_camera(images, [folder / name for name in names], progress)
        # COLMAP has the first pixel's centre at 0.5.
        reading = pycolmap.ImageReaderOptions(camera_model="PINHOLE", camera_params=f"{fx},{fy},{cx + 0.5},{cy + 0.5}")
        extraction = pycolmap.FeatureExtractionOptions(sift={"max_num_features": _MOST_FEATURES})
        pycolmap.extract_features(database, folder, names, pycolmap.CameraMode.SINGLE, reading, extraction)
        pycolmap.match_sequential(database)
        mapping = pycolmap.IncrementalPipelineOptions(ba_refine_focal_length=False, extract_colors=False, random_seed=0)
        models = pycolmap.incremental_mapping(database, folder, folder / "sparse", mapping)
    largest = max(models.values(), key=lambda model: model.num_reg_images(), default=None)
    found = [image for image in largest.images.values() if image.has_pose] if largest else []
    poses = {image.name: np.vstack([image.cam_from_world().matrix(), (0, 0, 0, 1)]) for image in found}
    return [poses.get(name) for name in names]


def _write_with_one_camera(
    images: Sequence[RgbdImage], paths: Sequence[Path], progress: Callable[[int, int], None]
) -> tuple[float, float, float, float]:
    """Save grey images as the first frame's camera would see them, and return its fx, fy, cx and cy."""
    first = images[0].camera
    shrink = -(-max(first.shape) // _LONGEST_SIDE_PX)
    width, height = first.width // shrink, first.height // shrink
    whole = replace(first, width=width * shrink, height=height * shrink)
    for number, (image, path) in enumerate(zip(images, paths, strict=True)):
        assert image.rgb is not None
        first_H_this = whole.matrix @ invert(image.camera.matrix)
        grey = cv2.cvtColor(image.rgb, cv2.COLOR_RGB2GRAY)
        grey = cv2.warpAffine(grey, first_H_this[:2], whole.shape[::-1], borderMode=cv2.BORDER_REPLICATE)
        path.write_bytes(png.encode(cv2.resize(grey, (width, height), interpolation=cv2.INTER_AREA)))
        progress(number + 1, len(images))
    return whole.resized((height, width)).intrinsics
