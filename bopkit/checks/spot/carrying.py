"""Taking a spot check along into a dataset that `convert` or `merge` makes from the one that was checked."""

from msgspec.structs import replace

from bopkit.bop.layout import SPOT_CHECK
from bopkit.checks.spot.keypoints import MarkedObject
from bopkit.checks.spot.record import Point, SpotRecord, StoredKeypoint
from bopkit.checks.spot.sample import find_frames, look_of
from bopkit.errors import counted
from bopkit.model import NewIds
from bopkit.store.scenes import SceneFolders


def carry(record: SpotRecord, source: SceneFolders, out: SceneFolders, new_ids: NewIds) -> list[str]:
    """Add the source's keypoints, and those of its frames that were kept. Answers given in `out` go first."""
    joined = SpotRecord.read(out.root)
    points = _carry_keypoints(record, joined, source, out, new_ids)
    frames = {(each.split, each.scene_id, each.camera, each.im_id): each for each in joined.frames}
    current = {id(joined.frames[place]) for place, _, _ in find_frames(out, joined.frames)}
    lost = 0
    for place, view, reader in find_frames(source, record.frames):
        old, split = record.frames[place], reader.scene.split
        if (scene_id := new_ids.scenes.get((split, view.scene_id))) is None:
            continue
        copy = out.splits[split].view(scene_id, old.im_id, old.camera, [])
        if not (copy and copy.images):
            continue
        clicks = [
            replace(click, obj_id=new_ids.objects[click.obj_id], source_mm=points[click.obj_id, click.source_mm])
            for click in old.clicks
            if (click.obj_id, click.source_mm) in points
        ]
        lost += sum(click.obj_id not in new_ids.objects for click in old.clicks)
        obj_ids = sorted(new_ids.objects[obj_id] for obj_id in old.obj_ids if obj_id in new_ids.objects)
        # No pixel moves in a conversion, so a picture that has lost its board still serves.
        new = replace(old, split=split, scene_id=scene_id, obj_ids=obj_ids, look=look_of(copy), clicks=clicks)
        if (own := frames.get(key := (split, scene_id, old.camera, old.im_id))) and id(own) in current:
            answers = {click.subject: click for click in (*clicks, *own.clicks)}
            new = replace(own, clicks=list(answers.values()))
        if obj_ids:
            frames[key] = new
    replace(joined, frames=list(frames.values())).write(out.root)
    return [f"{source.root / SPOT_CHECK}: left out {counted(lost, 'click')} on meshes that have changed"] * bool(lost)


def _carry_keypoints(
    record: SpotRecord, joined: SpotRecord, source: SceneFolders, out: SceneFolders, new_ids: NewIds
) -> dict[tuple[int, Point], Point]:
    """Return each keypoint's place in `out`, where the same mesh may have been centred from elsewhere."""
    points = {}
    for obj_id in sorted(record.keypoints.keys() & new_ids.objects.keys()):
        before, after = MarkedObject(source.objects[obj_id]), MarkedObject(out.objects[new_ids.objects[obj_id]])
        listed = joined.keypoints.setdefault(new_ids.objects[obj_id], [])
        for keypoint in record.keypoints[obj_id]:
            point = points[obj_id, keypoint.source_mm] = after.source_mm(before.point_mm(keypoint.source_mm))
            if all(each.source_mm != point for each in listed):
                is_taken = any(each.name == keypoint.name for each in listed)
                listed.append(
                    StoredKeypoint(f"{keypoint.name} ({len(listed) + 1})" if is_taken else keypoint.name, point)
                )
    return points
