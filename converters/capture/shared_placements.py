"""Noticing that the objects were rearranged between sequences that share the placements of capture.toml."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from bopkit.converters.capture.config import Config
from bopkit.converters.capture.footage import Footage
from bopkit.converters.capture.objects import ObjectIndex
from bopkit.converters.capture.poses import PoseSources
from bopkit.converters.capture.rgbd import read_rgbd
from bopkit.converters.capture.sequences import RawSequence
from bopkit.converters.capture.supplied.placements import label_hint, placement_key
from bopkit.errors import DataError, some
from bopkit.model import ObjectModel

_VIEWS = 6  # of each sequence
_ON_EDGES, _OFF_EDGES = 0.45, 0.7  # misfits of an outline


class SourcedTake(NamedTuple):
    sequence: RawSequence
    read_footage: Callable[[], Footage]
    sources: PoseSources


def check_shared_placements(config: Config, models: Sequence[ObjectModel], takes: Sequence[SourcedTake]) -> list[str]:
    """Refuse a placement that one sequence bears out and another never does. Warn where the images cannot tell."""
    sharing: dict[tuple[int, str | None], list[SourcedTake]] = defaultdict(list)
    for take in takes:
        for obj_id in take.sources.placed:
            assert take.sources.path
            sharing[obj_id, placement_key(take.sources.path)].append(take)
    unchecked: dict[str, None] = {}
    for (obj_id, key), its_takes in sharing.items():
        if len(its_takes) < 2:
            continue
        model = next(model for model in models if model.obj_id == obj_id)
        verdicts = dict(_verdicts(model, its_takes))
        fitting = [name for name, found in verdicts.items() if found["good"] > found["doubtful"]]
        moved = [name for name, found in verdicts.items() if found["doubtful"] and not found["good"]]
        if fitting and moved:
            cause = f"this fits the images of {some(fitting)} but not of {some(moved)}, where it was moved"
            hint = f"Each sequence can have placements of its own: {label_hint(config)}"
            raise DataError(cause, hint, config.path, f"[objects.{model.name}] {key}")
        unchecked |= dict.fromkeys(name for name, found in verdicts.items() if not (found["good"] or found["doubtful"]))
    cause = f"one placement serves several sequences, and no image shows that it holds in {some(unchecked)}"
    return [f"{config.path}: {cause}; if the objects were rearranged, place them with `bopkit label`"] * bool(unchecked)


def _verdicts(model: ObjectModel, takes: Sequence[SourcedTake]) -> Iterator[tuple[str, Counter[str]]]:
    from bopkit.registration.edges import Picture
    from bopkit.registration.fit import fit_of  # Numba is slow to start, and most captures never come here
    from bopkit.registration.model import PreparedModel

    prepared, source_T_model = PreparedModel.of(model), ObjectIndex.of([model]).source_T_model[model.obj_id]
    for sequence, read_footage, sources in takes:
        assert sources.path
        footage, cam_T_world = read_footage(), sources.path.cam_T_world
        frames = [frame for frame in footage.frames if frame.stem in cam_T_world and not model.is_transparent]
        frames = [frame for frame in frames if frame.depth] or frames
        world_T_model = sources.placed[model.obj_id] @ source_T_model
        verdicts = Counter[str]()
        for row in np.linspace(0, len(frames) - 1, min(_VIEWS, len(frames))).astype(int):
            image = read_rgbd(footage, frames[row], with_colour=not frames[row].depth)
            cam_T_model = cam_T_world[frames[row].stem] @ world_T_model
            if image.rgb is None:
                verdicts[fit_of(prepared, image, cam_T_model).verdict] += 1
            else:
                patch = prepared.rendered(cam_T_model, image.camera)
                misfit = Picture(image.rgb).misfit(patch, patch, image.camera)
                verdicts["good" if misfit < _ON_EDGES else "doubtful" if misfit > _OFF_EDGES else "unseen"] += 1
        if not any(frame.depth for frame in frames) and 2 * verdicts["doubtful"] <= verdicts.total():
            del verdicts["doubtful"]  # in a few pictures, an occluder or a like background may take the outline away
        yield sequence.name, verdicts
