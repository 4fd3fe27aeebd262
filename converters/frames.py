"""The `frames` rig: each sequence is a folder of images with poses, and becomes one scene."""

from functools import partial
from pathlib import Path

from bopkit.converters.config import Config
from bopkit.converters.footage import DepthEncoding, depth_paths, read_image_folders, survey_depth
from bopkit.converters.listing import child
from bopkit.converters.objects import Catalogue, read_objects
from bopkit.converters.pose_table import POSES_FILE, read_poses
from bopkit.converters.sequences import RawSequence, read_sequences
from bopkit.converters.supplied_masks import attach_masks
from bopkit.errors import DataError, counted, some
from bopkit.model import Capture, Frame, Scene, Survey


def is_sequence(folder: Path) -> bool:
    return bool(child(folder, "rgb") or child(folder, POSES_FILE))


def read(config: Config, survey: Survey) -> Capture:
    sequences = read_sequences(config, is_sequence, "rgb/ and poses.csv")
    models, warnings = read_objects(config)
    objects = Catalogue.of(models)
    takes = []
    for sequence in sequences:
        encoding = survey_depth(config, list(depth_paths(child(sequence.folder, "depth")).values()), survey)
        takes.append(partial(_read_scene, config, objects, sequence, encoding))
    return Capture(config.values["name"], config.about("supplied with the capture"), models, takes, warnings=warnings)


def _read_scene(config: Config, objects: Catalogue, sequence: RawSequence, encoding: DepthEncoding) -> list[Scene]:
    footage = read_image_folders(config, sequence, encoding)
    path = child(sequence.folder, POSES_FILE)
    if path is None:
        raise DataError(
            f"there is no {POSES_FILE}",
            "Add it; one with only a header says that no object is in view.",
            sequence.folder,
        )
    stems = dict.fromkeys(shot.stem for shot in footage.shots)
    posed = read_poses(path, stems, config, objects)
    instances = {stem: posed.get(stem, []) for stem in stems}
    if folder := child(sequence.folder, "masks"):
        instances = attach_masks(folder, instances, footage.lens)
    frames = []
    for shot in footage.shots:
        images = {"rgb": footage.lens.undistorted(shot.colour)}
        if shot.depth is not None:
            images["depth"] = footage.lens.undistorted(shot.depth, blend=False)
        own = tuple(instances[shot.stem])
        frames.append(Frame(shot.im_id, footage.lens.camera, images, own, footage.depth_scale, extras=shot.extras))
    warnings = []
    if posed and (empty := [stem for stem in stems if stem not in posed]):
        warnings.append(f"{path}: no row for {counted(len(empty), 'frame')} ({some(empty)}), taken to show no object")
    return [Scene(sequence.split, sequence.number, sequence.name, frames, sequence.conditions, warnings)]
