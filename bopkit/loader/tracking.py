"""`bopkit.track`: EgoXtreme's four ways to start a pose refiner, round a user's estimator."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import groupby
from time import perf_counter
from typing import Any, Literal, NamedTuple, get_args

import numpy as np

from bopkit.errors import BopkitError, require_known
from bopkit.geometry.arrays import as_array
from bopkit.geometry.poses import is_rotation
from bopkit.loader.dataset import Dataset
from bopkit.loader.sample import INSTANCE_KEYS
from bopkit.loader.split_dataset import SplitDataset

Strategy = Literal["per-frame", "direct", "fusion", "hybrid"]
_Dict = dict[str, Any]
_Stream = tuple[int, str]  # a scene and a camera
_SIZES = {"cam_R_m2c": (3, 3), "cam_t_m2c": (3,), "score": ()}
_POSE = ("cam_R_m2c", "cam_t_m2c")
_NO_MATCH = 1e12  # in square pixels


class _Likeness(NamedTuple):
    """What an instance is recognised by in the next image."""

    obj_id: int
    instance_id: int | None
    corners_px: Any  # (2, 2), of its box in the whole image; NaN without one

    @classmethod
    def of(cls, target: _Dict) -> "_Likeness":
        x, y, width, height = as_array(target.get("bbox_visib", [np.nan] * 4))
        image_T_crop = np.linalg.inv(as_array(target.get("crop_T_image", np.eye(3))))
        corners_px = np.array([[x, y, 1], [x + width, y + height, 1]]) @ image_T_crop[:2].T
        return cls(int(target["obj_id"]), int(target["instance_id"]) if "instance_id" in target else None, corners_px)


@dataclass(frozen=True, slots=True)
class _Estimator:
    coarse: Callable[[Any], Any]
    refine: Callable[[Any, _Dict], Any]
    strategy: Strategy
    threshold: float | None

    def estimate(self, target: _Dict, previous: _Dict | None) -> _Dict | None:
        """Return an instance's pose and score, or None if it is lost."""
        needs_coarse = previous is None or self.strategy != "direct"
        rough = _checked(self.coarse(target), "coarse", target) if needs_coarse else None
        if not (start := self._start(rough, previous)):
            return None
        final = _checked(self.refine(target, {key: start[key].copy() for key in _POSE}), "refine", target)
        return final and {"score": float(target.get("score", 1)), **(rough or {}), **final}

    def _start(self, rough: _Dict | None, previous: _Dict | None) -> _Dict | None:
        if rough and self.threshold is not None:
            if "score" not in rough:
                raise BopkitError("coarse gave no score", "The hybrid strategy compares it with the threshold.")
            if rough["score"] >= self.threshold:
                return rough
        if rough and previous:
            return {"cam_R_m2c": previous["cam_R_m2c"], "cam_t_m2c": rough["cam_t_m2c"]}
        return rough or previous


def track(
    data: Iterable[Mapping[str, Any]],
    coarse: Callable[[Any], Mapping[str, Any] | None],
    refine: Callable[[Any, dict[str, Any]], Mapping[str, Any] | None],
    strategy: Strategy = "fusion",
    *,
    threshold: float | None = None,
    max_step: int | None = None,
) -> list[dict[str, Any]]:
    """Estimate each instance's pose from image to image, and return dicts for `write_results` and `evaluate`.

    Args:
        data: Crops or whole frames of one split from `bopkit.load`, or any samples in the order of their images.
        coarse: Takes a crop, or a whole frame with one instance's labels. Returns a dict with the (3, 3) `cam_R_m2c`,
            the (3,) `cam_t_m2c` in millimetres and optionally a `score`, or None if it finds nothing.
        refine: Takes the same sample and a dict with the pose to start from, and returns what `coarse` does.
        strategy: What `refine` starts from. "per-frame" is the coarse pose, and "direct" the previous image's pose.
            "fusion" is the previous rotation with the coarse translation. "hybrid" is the coarse pose if its score
            is at least `threshold`, and else fusion.
        max_step: Tracking starts afresh where the image id grows by more. By default, this is the scene's usual
            step for a dataset from `load`, and 1 for other samples.
    """
    require_known("strategy", [strategy], get_args(Strategy))
    if (strategy == "hybrid") != (threshold is not None):
        hint = 'Give strategy="hybrid" and the least score at which to trust the coarse pose, or neither.'
        raise BopkitError("the hybrid strategy and a threshold go together", hint)
    if max_step is not None and not max_step >= 1:
        raise BopkitError(f"max_step is {max_step}", "Give 1 or more.")
    estimator, (samples, usual_steps) = _Estimator(coarse, refine, strategy, threshold), _in_time_order(data)
    last: dict[_Stream, tuple[int, list[_Likeness], list[_Dict | None]]] = {}
    estimates, gaps = [], []
    for (scene_id, sensor, im_id), of_image in groupby(samples, _image_of):
        stream, targets = (scene_id, sensor), [target for sample in of_image for target in _targets(sample)]
        likenesses, previous = list(map(_Likeness.of, targets)), dict[int, _Dict | None]()
        if stream in last:
            last_id, known, poses = last[stream]
            if im_id <= last_id:
                cause = f"image {im_id} of scene {scene_id} comes after image {last_id}"
                raise BopkitError(cause, "Give the samples in order, or a dataset from `load` without shuffle.")
            gaps.append(im_id - last_id > (max_step or usual_steps.get(stream, 1)))
            if not gaps[-1] and strategy != "per-frame":
                previous = {now: poses[before] for now, before in _matches(likenesses, known)}
        began = perf_counter()
        poses = [estimator.estimate(target, previous.get(number)) for number, target in enumerate(targets)]
        time_s = perf_counter() - began + _detector_time_s(targets)
        last[stream] = im_id, likenesses, poses
        image = {"scene_id": scene_id, "im_id": im_id, "sensor": sensor, "time": time_s}
        estimates += [
            {**image, "obj_id": likeness.obj_id, **pose}
            for likeness, pose in zip(likenesses, poses, strict=True)
            if pose
        ]
    if gaps and all(gaps) and strategy != "per-frame":
        warnings.warn("every image came after a gap, so nothing was tracked. Give a larger max_step.", stacklevel=2)
    return estimates


def _in_time_order(data: Any) -> tuple[Iterable[Any], Mapping[_Stream, int]]:
    """Return the samples, and the usual step of the image ids in each scene, where that is known."""
    if not isinstance(data, Dataset):
        return data, {}
    if data.shuffle:
        raise BopkitError("shuffled data cannot be tracked", "Load it without shuffle.")
    if not isinstance(data, SplitDataset):
        raise BopkitError("a mix or several splits cannot be tracked together", "Track each split on its own.")
    return data.in_time_order(), data.usual_steps()


def _image_of(sample: Any) -> tuple[int, str, int]:
    if not isinstance(sample, Mapping) or any(as_array(sample.get(key, ())).size != 1 for key in ("scene_id", "im_id")):
        hint = "Give single samples, not batches or groups, and let a transform keep their keys."
        raise BopkitError("an item is no dict with one scene_id and im_id", hint)
    return int(sample["scene_id"]), sample.get("sensor", ""), int(sample["im_id"])


def _targets(sample: Mapping[str, Any]) -> Iterator[_Dict]:
    """Yield a crop as it is, or a whole frame once for each instance that it shows, labelled as a crop is."""
    if "obj_id" not in sample:
        hint = "Load the split with crop and detections, which say where the objects are."
        raise BopkitError(f"scene {sample['scene_id']} has no labels to name the objects to track", hint)
    if not as_array(sample["obj_id"]).ndim:
        yield dict(sample)
        return
    for index in range(len(sample["obj_id"])):
        labels = {key: sample[key][index] for key in INSTANCE_KEYS.intersection(sample)}
        if labels.get("visib_fract", 1) > 0:
            yield {**sample, **labels, "gt_index": index}


def _matches(now: list[_Likeness], before: list[_Likeness]) -> Iterator[tuple[int, int]]:
    """Pair the places of the same instances: by their ids, and where those are alike, by their boxes."""
    from scipy.optimize import linear_sum_assignment

    for ids in {likeness[:2] for likeness in now}:
        rows, columns = ([place for place, seen in enumerate(image) if seen[:2] == ids] for image in (now, before))
        if len(rows) == len(columns) == 1:
            yield rows[0], columns[0]
        elif columns:
            new = np.array([now[row].corners_px for row in rows])[:, None]
            old = np.array([before[column].corners_px for column in columns])[None]
            moves = np.square((new - old).mean(axis=2)).sum(axis=2)
            # A box that has moved by more than its diagonal is another object's.
            reach = np.maximum(*(np.square(np.ptp(boxes, axis=2)).sum(axis=2) for boxes in (new, old)))
            pairs = zip(*linear_sum_assignment(np.where(is_near := moves <= reach, moves, _NO_MATCH)), strict=True)
            yield from ((rows[row], columns[column]) for row, column in pairs if is_near[row, column])


def _detector_time_s(targets: list[_Dict]) -> float:
    """BOP counts the detector's time too, which each of an image's detections states."""
    return max((seconds for target in targets if (seconds := float(target.get("time", 0))) > 0), default=0)


def _checked(result: Any, function: str, target: _Dict) -> _Dict | None:
    """Copy the pose that a user's function gave. One that has diverged to NaN or infinity counts as none."""
    if result is None:
        return None
    place = f"scene {target['scene_id']}, image {target['im_id']}"
    hint = "Return a dict with the (3, 3) cam_R_m2c, the (3,) cam_t_m2c and optionally a score, or None."
    if not isinstance(result, Mapping) or any(key not in result for key in _POSE):
        raise BopkitError(f"{function} gave {result!r:.60}", hint, place=place)
    pose = {}
    for key in filter(result.__contains__, _SIZES):
        values = as_array(result[key])
        if values.dtype.kind not in "iuf" or values.size != np.prod(_SIZES[key]):
            raise BopkitError(f"{function} gave {result[key]!r:.60} as {key}", hint, place=place)
        pose[key] = values.astype(float).reshape(_SIZES[key])[()]
    if not all(np.isfinite(values).all() for values in pose.values()):
        return None
    if not is_rotation(pose["cam_R_m2c"]):
        raise BopkitError(f"the cam_R_m2c that {function} gave is not a rotation", hint, place=place)
    return pose
