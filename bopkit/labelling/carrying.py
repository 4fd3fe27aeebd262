"""Bringing a take's instances up to date with their key frames, and deciding whether each rests or moves."""

from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from bopkit.converters.capture.instances.checks import is_measured, is_same, keys_check
from bopkit.converters.capture.instances.records import UNFIT, InstanceRecord, KeyFrame, SavedClick, SuppliedEdit
from bopkit.errors import noting
from bopkit.geometry.arrays import Floats
from bopkit.labelling.moving import follow
from bopkit.labelling.resting import leaves_before_still_camera, rest, resting_pose
from bopkit.labelling.take import OpenTake
from bopkit.registration.fit import fit_of
from bopkit.registration.icp import snap_to_depth
from bopkit.registration.search import propose
from bopkit.storage.executor import Progress

_MOST_DOUBTFUL = 0.05  # of the frames that show a resting object; with more, tracking is tried too
_MOST_OFF_PATH = 0.5  # of all frames
_LEAST_AWAY = 2  # frames


def is_due(take: OpenTake, record: InstanceRecord) -> bool:
    present = take.present()
    has_new_frames = any(stem not in record.frames for stem in take.stems)
    if record.world_T_model is not None:
        has_new_frames |= any(
            label.path_check is None for stem, label in record.frames.items() if stem in present.cam_T_world
        )
    is_other_motion = record.motion == ("resting" if record.world_T_model is None else "moving")
    return bool(present.outdated(record)) or has_new_frames or is_other_motion or not is_measured(record)


def carried(
    take: OpenTake, due: Sequence[InstanceRecord], progress: Progress, notes: list[str]
) -> dict[int, InstanceRecord]:
    """Return by id the instances that could be brought up to date."""
    records = [record for record in (_startable(take, record) for record in due) if record]
    may_rest = [record for record in records if _may_rest(take, record)]
    if may_rest and take.lacks_path():
        with noting(None if take.has_depth else notes):  # colour alone needs an extra, and key frames do without
            take.estimate_path(may_rest, progress)
    placed: list[tuple[InstanceRecord, Floats]] = []
    for done, record in enumerate(may_rest if take.present().path else ()):
        progress("Fitting to all views", done, len(may_rest))
        if (pose := resting_pose(take, record)) is not None:
            placed.append((record, pose))
    results = {record.id: record for record in rest(take, placed, progress)}
    moving = [
        replace(record, world_T_model=None, frames={}) if record.world_T_model else record
        for record in records
        if record.motion != "resting" and (record.id not in results or _may_have_moved(results[record.id]))
    ]
    trackable = [record for record in moving if record.frames or record.key_frames.keys() & take.rows]
    for record in follow(take, trackable, progress):
        if record.id not in results or _is_better_tracked(take, record, results[record.id]):
            results[record.id] = record
    return results


def _startable(take: OpenTake, record: InstanceRecord) -> InstanceRecord | None:
    """Make the key frames hold for the capture as it is now, or return None if none can."""
    is_hand_placed = not is_measured(record) and is_same(record.checks.key_frames, keys_check(record.key_frames))
    if record.world_T_model and (is_hand_placed or not record.key_frames):
        return replace(record, key_frames={})
    if not take.present().changed_input(record):
        return replace(record, frames={}) if take.present().has_other_images(record) else record
    key_frames = refitted_keys(take, record, record.clicks)
    return replace(record, key_frames=key_frames, world_T_model=None, frames={}) if key_frames else None


def refitted_keys(
    take: OpenTake, record: InstanceRecord | SuppliedEdit, clicks: Sequence[SavedClick] = ()
) -> dict[str, KeyFrame]:
    """Fit key frames to a changed mesh, camera or image: from their old poses, or else from their clicks."""
    model, key_frames = take.objects.prepared(record.object), {}
    for stem, key in record.key_frames.items():
        if stem in take.rows and take.is_measurable(record.object):
            image = take.image(stem)
            poses = [snap_to_depth(model, image, take.objects.from_file(record.object, key.cam_T_model))]
            if fit_of(model, image, poses[0]).verdict != "good":
                pixels = [(click.x, click.y) for click in clicks if click.frame == stem]
                proposals = propose(model, image, pixels[-1], 1) if pixels else []
                poses = [proposal.cam_T_model for proposal in proposals if proposal.fit.verdict == "good"]
            if poses:
                key_frames[stem] = take.key_frame(record.object, stem, poses[0])
    return key_frames


def _may_rest(take: OpenTake, record: InstanceRecord) -> bool:
    if record.motion or record.world_T_model:
        return record.motion != "moving"
    is_tracked = record.frames and take.is_measurable(record.object)
    if is_tracked or not record.key_frames:
        return False
    return not (take.lacks_path() and take.is_measurable(record.object) and leaves_before_still_camera(take, record))


def _fits_poorly(rested: InstanceRecord) -> bool:
    fits = Counter(label.fit for label in rested.frames.values())
    is_doubtful = fits["doubtful"] > _MOST_DOUBTFUL * (fits["good"] + fits["doubtful"])
    return is_doubtful or fits["lost"] > _MOST_OFF_PATH * len(rested.frames)


def _may_have_moved(rested: InstanceRecord) -> bool:
    """Tell whether tracking is worth a try. A pose that was set by hand stays, however it fits."""
    if not rested.key_frames or list(rested.key_frames.values())[-1].is_exact:
        return False
    # An object that is lifted towards the camera hides its own place, which then never shows again.
    fits = [label.fit for label in rested.frames.values() if label.fit in ("good", "doubtful")]
    return _fits_poorly(rested) or "doubtful" in fits[:1] + fits[-1:]


def _is_better_tracked(take: OpenTake, tracked: InstanceRecord, rested: InstanceRecord) -> bool:
    """Tell whether the track shows the object away from its place, or labels more where that place fits poorly."""
    assert rested.world_T_model
    name, cam_T_world = rested.object, take.present().cam_T_world
    model, world_T_model = take.objects.prepared(name), take.objects.from_file(name, rested.world_T_model)
    away = sum(
        not model.is_same_pose(take.objects.from_file(name, label.cam_T_model), cam_T_world[stem] @ world_T_model)
        for stem, label in tracked.frames.items()
        if label.cam_T_model and label.fit == "good" and stem in cam_T_world and rested.frames[stem].fit == "unseen"
    )
    return away >= _LEAST_AWAY or (_fits_poorly(rested) and _kept(tracked) > _kept(rested))


def _kept(record: InstanceRecord) -> int:
    return sum(label.fit not in UNFIT for label in record.frames.values())
