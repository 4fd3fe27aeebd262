"""From a sequence's instances to their poses in each frame, and the account of how they were made."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from bopkit.converters.capture.instances.checks import is_measured
from bopkit.converters.capture.instances.records import UNFIT, Fit, InstanceRecord, SequenceLabels, as_transform
from bopkit.errors import counted
from bopkit.geometry.arrays import Floats
from bopkit.storage.documents import Document


class FramePose(NamedTuple):
    """One instance in one frame: its (4, 4) pose in millimetres, if it has one, and how well that fits the depth."""

    cam_T_model: Floats | None
    verdict: Fit
    residual_mm: float | None = None


LOST = FramePose(None, "lost")


def poses_of(
    record: InstanceRecord, stems: Iterable[str], cam_T_world: Mapping[str, Floats], source_T_model: Floats
) -> dict[str, FramePose]:
    """Give an instance's pose in each frame, from the centred model."""
    poses = dict.fromkeys(stems, LOST)
    world_T_model = None if record.world_T_model is None else as_transform(record.world_T_model) @ source_T_model
    has_residuals = is_measured(record)
    for stem in poses:
        label = record.frames.get(stem)
        if world_T_model is None:
            if label and label.cam_T_model:
                poses[stem] = FramePose(as_transform(label.cam_T_model) @ source_T_model, label.fit, label.residual_mm)
            elif label and label.fit == "doubtful":
                poses[stem] = FramePose(None, label.fit)
        elif stem in cam_T_world and label:
            poses[stem] = FramePose(
                cam_T_world[stem] @ world_T_model, label.fit, label.residual_mm if has_residuals else None
            )
        elif stem in cam_T_world and not record.frames:
            poses[stem] = FramePose(cam_T_world[stem] @ world_T_model, "unmeasured")
    return poses


def unfit_frames(poses: Mapping[str, FramePose]) -> list[str]:
    return [stem for stem, pose in poses.items() if pose.verdict in UNFIT]


class LabelAccount(NamedTuple):
    """How one sequence was labelled."""

    labels: SequenceLabels
    path_source: str | None
    frames: int
    dropped: int
    left_out: int  # besides the dropped ones
    residuals_mm: Floats


def describe_labels(accounts: Sequence[LabelAccount]) -> tuple[str, Document]:
    """Sum up the labelled sequences, in words and in figures. They name no sequence and give away no pose."""
    records = [record for account in accounts for record in account.labels.instances]
    edits = [edit for account in accounts for edit in account.labels.supplied]
    resting = sum(record.world_T_model is not None for record in records)
    residuals_mm = np.concatenate([account.residuals_mm for account in accounts])
    paths = sorted({account.path_source for account in accounts if account.path_source})
    counts = {
        "sequences": len(accounts),
        "clicks": sum(len(record.clicks) for record in records),
        "key_frames": sum(len(record.key_frames) for record in records),
        "resting_instances": resting,
        "tracked_instances": len(records) - resting,
        "corrected_poses": sum(len(edit.key_frames) for edit in edits),
        "frames": sum(account.frames for account in accounts),
        "frames_dropped": sum(account.dropped for account in accounts),
        "frames_left_out": sum(account.left_out for account in accounts),
    }
    how = f"{'made' if records else 'reviewed'} with bopkit label in {counted(len(accounts), 'sequence')}"
    if records:
        how += f", from {counted(counts['clicks'], 'click')} and {counted(counts['key_frames'], 'key frame')}"
        how += f" for {resting:,} resting and {counts['tracked_instances']:,} tracked instances"
    sentences = [how]
    sentences += [f"The camera's path was {', or '.join(paths)}"] * bool(paths)
    sentences += [f"It corrected {counted(counts['corrected_poses'], 'supplied pose')}"] * bool(
        counts["corrected_poses"]
    )
    sentences.append(
        f"Of {counted(counts['frames'], 'frame')}, it left out {counts['frames_left_out']:,} as lost or doubtful"
        f" and {counts['frames_dropped']:,} on request"
    )
    fit = {}
    if len(residuals_mm):
        median_mm, high_mm = np.percentile(residuals_mm, (50, 95)).round(2).tolist()
        fit = {"residual_median_mm": median_mm, "residual_p95_mm": high_mm}
        sentences.append(
            f"The depth residual of a pose has a median of {median_mm} mm, and is under {high_mm} mm for 95%"
        )
    return ". ".join(sentences) + ".", {**counts, "camera_paths": paths, **fit}
