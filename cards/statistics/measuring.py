"""Measuring one camera's images of one scene, from the entries that a command has parsed anyway."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bopkit.bop.layout import SceneFolder
from bopkit.bop.scenes import image_names
from bopkit.cards.statistics.coverage import as_seen
from bopkit.codecs.images import read_header
from bopkit.errors import DataError
from bopkit.geometry.arrays import Array, Bools, Floats
from bopkit.storage.documents import Document

_GAP = 1.5  # times the median step between images
_IMAGE = np.dtype([("im_id", "i8"), ("colour", "?"), ("depth", "?"), ("poses", "u4")])
_UNKNOWN_WORLD = [np.nan] * 12


class ParsedImage(NamedTuple):
    """What the scene files say of one image."""

    im_id: int
    camera: Document
    gt: list[Document] | None
    gt_info: list[Document] | None

    @property
    def visible_shares(self) -> list[float]:
        """Each pose's `visib_fract`, or NaN where gt_info is missing or does not match."""
        count, infos = len(self.gt or ()), self.gt_info or []
        return [info["visib_fract"] for info in infos] if len(infos) == count else [np.nan] * count


class Travel(NamedTuple):
    """How far something moved in the world, in the time for which that is known."""

    mm: float = 0
    seconds: float = 0

    @classmethod
    def total(cls, parts: Iterable["Travel"]) -> "Travel":
        return cls(*map(sum, zip(*parts, strict=True)))


@dataclass(frozen=True, slots=True)
class StreamMeasure:
    """What one camera's images of one scene add to the statistics."""

    split: str
    scene_id: int
    sensor: str
    images: Array  # of `_IMAGE`
    seen: Array  # for `describe_coverage`
    shape: tuple[int, int] | None  # of the first picture
    intrinsics: dict[str, Floats]  # by camera model: the least and the most fx, fy, cx and cy
    seconds: float
    camera_travel: Travel
    object_travel: Travel


class StreamMeter:
    """Takes the images in the order of their ids. Unless they are public, it looks at no pose, not even a camera's."""

    def __init__(self, scene: SceneFolder, sensor: str, is_public: bool) -> None:
        self._scene, self._sensor, self._is_public = scene, sensor, is_public
        self._im_ids: list[int] = []
        self._times_s: list[float] = []
        self._counts: list[int] = []
        self._intrinsics: dict[str, set[tuple[float, ...]]] = defaultdict(set)
        self._tracks: dict[tuple[int, str], int] = {}  # a number for each obj_id and instance_id
        self._cameras = [np.empty((0, 12))]  # cam_R_w2c and cam_t_w2c
        self._poses = [np.empty((0, 14))]  # cam_R_m2c, cam_t_m2c, visib_fract and the track

    def add(self, images: Iterable[ParsedImage]) -> None:
        cameras, poses = [], []
        for image in images:
            camera, gt = image.camera, image.gt if image.gt and self._is_public else []
            time_ns = camera.get("timestamp_ns")
            self._im_ids.append(image.im_id)
            self._times_s.append(time_ns / 1e9 if isinstance(time_ns, int | float) else np.nan)
            self._counts.append(len(gt))
            for model, values in _intrinsics(camera):
                self._intrinsics[model].add(values)
            has_world = self._is_public and "cam_R_w2c" in camera and "cam_t_w2c" in camera
            cameras.append(camera["cam_R_w2c"] + camera["cam_t_w2c"] if has_world else _UNKNOWN_WORLD)
            for pose, share in zip(gt, image.visible_shares, strict=False):
                track = self._tracks.setdefault((pose["obj_id"], str(pose.get("instance_id"))), len(self._tracks))
                poses.append([*pose["cam_R_m2c"], *pose["cam_t_m2c"], share, track])
        self._cameras.append(np.array(cameras, float).reshape(-1, 12))
        self._poses.append(np.array(poses, float).reshape(-1, 14))

    def measure(self) -> StreamMeasure:
        images, shape = self._list_images()
        cameras, poses = np.concatenate(self._cameras), np.concatenate(self._poses)
        is_in_view = (poses[:, :12] != -1).any(axis=1)  # HOT3D's mark for an object that the camera does not see
        owners, poses = np.repeat(np.arange(len(images)), self._counts)[is_in_view], poses[is_in_view]
        steps_s = np.diff(self._times_s)
        usual_s = float(np.median(steps_s[steps_s > 0])) if (steps_s > 0).any() else 0
        # How long it is from each image to the next, unless a gap follows it.
        next_s = np.append(np.where((steps_s > 0) & (steps_s <= _GAP * usual_s), steps_s, np.nan), np.nan)
        with np.errstate(over="ignore", invalid="ignore"):
            camera_travel = _travel(_in_world(cameras, np.zeros(3)), np.arange(len(images)), next_s)
            places_mm = _in_world(cameras[owners], poses[:, 9:12])
            object_travel = Travel.total(
                _travel(places_mm[rows], owners[rows], next_s) for rows in _followed(poses[:, 13], owners)
            )
        return StreamMeasure(
            split=self._scene.split,
            scene_id=self._scene.scene_id,
            sensor=self._sensor,
            images=images,
            seen=as_seen(poses[:, :9], poses[:, 9:12], poses[:, 12]),
            shape=shape,
            intrinsics={model: np.quantile(list(rows), [0, 1], axis=0) for model, rows in self._intrinsics.items()},
            seconds=float(np.nan_to_num(next_s[: len(images)], nan=usual_s)[np.isfinite(self._times_s)].sum()),
            camera_travel=camera_travel,
            object_travel=object_travel,
        )

    def _list_images(self) -> tuple[Array, tuple[int, int] | None]:
        images, shape = np.zeros(len(self._im_ids), _IMAGE), None
        images["im_id"], images["poses"] = self._im_ids, self._counts
        folders = self._scene.image_folders().get(self._sensor, {})
        for modality, column in (("rgb", "colour"), ("gray", "colour"), ("depth", "depth")):
            with suppress(DataError):  # finding a damaged image is for `validate`
                if modality in folders and (names := image_names(folder := self._scene.path / folders[modality])):
                    images[column] |= np.array([(im_id,) in names for im_id in self._im_ids], bool)
                    if shape is None:
                        header = read_header(str(folder / names[min(names)]))
                        shape = header.height, header.width
        return images, shape


def _intrinsics(camera: Document) -> Iterator[tuple[str, tuple[float, ...]]]:
    """Yield the camera's model with its fx, fy, cx and cy, if it states them."""
    if model := camera.get("cam_model"):
        if str(model["projection_model_type"]).endswith("FISHEYE624"):
            *focal_lengths, cx, cy = model["projection_params"][:-12]
            yield "Fisheye624", (focal_lengths[0], focal_lengths[-1], cx, cy)
    elif cam_K := camera.get("cam_K"):
        yield "pinhole", (cam_K[0], cam_K[4], cam_K[2], cam_K[5])


def _in_world(cameras: Floats, points_mm: Floats) -> Floats:
    """Take a point from each camera's frame to the world's."""
    moved: Floats = np.einsum("nij,ni->nj", cameras[:, :9].reshape(-1, 3, 3), points_mm - cameras[:, 9:])
    return moved


def _followed(tracks: Array, owners: Array) -> Sequence[Array]:
    """List each instance's rows. Like objects without an instance_id cannot be told apart, and are left out."""
    order = np.argsort(tracks, kind="stable")
    return [rows for rows in np.split(order, 1 + np.flatnonzero(np.diff(tracks[order]))) if np.diff(owners[rows]).all()]


def _travel(places_mm: Floats, images: Array, next_s: Floats) -> Travel:
    """Add up the steps between places in consecutive images."""
    steps_mm, steps_s = np.linalg.norm(np.diff(places_mm, axis=0), axis=1), next_s[images[:-1]]
    counts: Bools = (np.diff(images) == 1) & np.isfinite(steps_mm + steps_s)
    return Travel(float(steps_mm[counts].sum()), float(steps_s[counts].sum()))
