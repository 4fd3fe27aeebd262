"""Versions of one small dataset, whose sequences can be put under any split and id."""

import shutil

import bopkit
from tests.support.shard_data import pass_as_valid, save_json, write_scene

_SEEDS = {"morning": 1, "noon": 2, "evening": 3, "night": 4}


def write_version(root, places, *, frames=None, names=None, private=(), objects=("cup", "saw", "pen"), **options):
    """Write and shard `places`, such as {"noon": "train/2"}. `names` renames sequences, and None leaves one unnamed."""
    splits = {}
    for sequence, place in places.items():
        (split, scene_id), count = place.split("/"), (frames or {}).get(sequence, 2)
        write_scene(root / "made", "any", _SEEDS[sequence], [1] * count)
        (root / "bop" / split).mkdir(parents=True, exist_ok=True)
        shutil.move(root / f"made/any/{_SEEDS[sequence]:06d}", root / f"bop/{split}/{int(scene_id):06d}")
        entry = {"scene_id": int(scene_id), "samples": count, "conditions": {"lamps": _SEEDS[sequence]}}
        name = (names or {}).get(sequence, sequence)
        splits.setdefault(split, []).append(entry | ({"sequence": name} if name else {}))
    for split, scenes in splits.items():
        samples = sum(scene["samples"] for scene in scenes)
        save_json(root / f"bop/splits/{split}.json", {"name": split, "samples": samples, "scenes": scenes})
    about = {"format_version": 1, "name": "parts", "license": "CC-BY-4.0", "private_splits": list(private)}
    listed = [{"id": obj_id, "name": name} for obj_id, name in enumerate(objects, 1)]
    save_json(root / "bop/dataset_info.json", about | {"objects": listed})
    bopkit.shard(root / "bop", root / "shards", workers=1, **options)
    pass_as_valid(root / "shards")
    return root / "shards"
