"""From misfits and causes to findings: one for each cause, however many scenes it touches."""

import shlex
import subprocess
import sys
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from bopkit.checks.findings import Finding, FrameId, finding, finding_in_files
from bopkit.checks.poses.comparison import Comparison, RenderTask, seeded_sample
from bopkit.checks.poses.corrections import Correction
from bopkit.checks.poses.diagnosis import SUSPECT, Cause, suspect_channels
from bopkit.checks.poses.evidence import DEPTH, OUTLINE, SEEN_THROUGH, VISIBLE, pooled
from bopkit.checks.subjects import CameraStream
from bopkit.errors import counted
from bopkit.geometry.arrays import Array, Floats

_DIAGNOSED_IMAGES = 6
_WORST_IMAGES = 4
_ASTRAY = 0.5
_ENOUGH_INSTANCES = 8


@dataclass(frozen=True, slots=True)
class SuspectStream:
    """A stream whose poses may not fit."""

    task: RenderTask  # with the images to diagnose it by
    pictures: tuple[FrameId, ...]  # the worst
    fallback: list[Finding]  # what to say if no cause is found


def review(task: RenderTask, parts: Sequence[Comparison]) -> SuspectStream | None:
    """Of all that was compared in one stream."""
    places, table = np.concatenate([part.places for part in parts]), np.concatenate([part.misfits for part in parts])
    if not len(places):
        return None
    is_off = (table[:, list(SUSPECT)] > list(SUSPECT.values())).any(axis=1) | np.isnan(table).all(axis=1)
    suspects = frozenset(
        each for each in np.unique(places[:, 2]).tolist() if is_off[places[:, 2] == each].mean() >= 0.5
    )
    off_masks = np.fmax(table[:, OUTLINE], table[:, VISIBLE])
    is_unseen = sum(part.unseen for part in parts) > len(places) / 2
    if not (suspects or suspect_channels(table) or (off_masks > _ASTRAY).any()):
        return None
    badness = np.nan_to_num(
        np.where(np.isnan(off_masks), table[:, DEPTH], off_masks + 0.1 * np.nan_to_num(table[:, DEPTH]))
    )
    order = np.argsort(-badness, kind="stable")
    pictures = tuple(map(task.picture, list(dict.fromkeys(places[order, 0].tolist()))[:_WORST_IMAGES]))
    # Images that miss their masks are no accident of occlusion, so those may be chosen. Otherwise, none in particular.
    astray = np.unique(places[off_masks > _ASTRAY, 0])
    im_ids = seeded_sample(
        task.stream, (astray if len(astray) else np.unique(places[:, 0])).tolist(), _DIAGNOSED_IMAGES
    )
    fallback = [
        replace(found, pictures=pictures) for found in _unexplained(task, places[order], table[order], is_unseen)
    ]
    return SuspectStream(replace(task, im_ids=im_ids, suspects=suspects), pictures, fallback)


def _unexplained(task: RenderTask, places: Array, table: Floats, is_unseen: bool) -> Iterator[Finding]:
    path, off_masks = task.stream.file("gt"), np.fmax(table[:, OUTLINE], table[:, VISIBLE])
    pointers = np.array([f"/{im_id}/{index}" for im_id, index, _ in places.tolist()])
    if (astray := off_masks > _ASTRAY).any():
        compared = int((~np.isnan(off_masks)).sum())
        message = f"{astray.sum():,} of {counted(compared, 'rendered pose')} miss their mask or box by over half"
        yield finding(
            "poses-miss-masks" if astray.sum() > compared / 4 else "stray-pose",
            path,
            message,
            pointers[astray].tolist(),
        )
        return
    measured = int((~np.isnan(table[:, DEPTH])).sum())
    if (floating := table[:, SEEN_THROUGH] > _ASTRAY).sum() > measured / 2:
        message = f"the depth lies well behind {floating.sum():,} of {counted(measured, 'rendered pose')}"
        yield finding("poses-miss-depth", path, message, pointers[floating].tolist())
    elif measured >= _ENOUGH_INSTANCES and pooled(table, DEPTH) > 0.8:
        message = f"the depth touches hardly any of {counted(measured, 'rendered pose')}"
        yield finding("poses-miss-depth", path, message, pointers[table[:, DEPTH] > 0.8].tolist())
    elif np.isnan(table).all() and is_unseen and len(places) >= _ENOUGH_INSTANCES:
        yield finding("nothing-in-view", path, f"most of {counted(len(places), 'rendered pose')} are outside the image")


def named(causes: Sequence[tuple[SuspectStream, Cause]], model_paths: Mapping[int, str]) -> list[Finding]:
    """A mistake in a mesh is found at that mesh, and any other at the scene file that has to change."""
    groups: dict[tuple[str, str], tuple[Finding, dict[str, None]]] = {}
    for misfit, cause in causes:
        for code, what, fix in cause.correction.verdicts():
            scene_file = "camera" if code.startswith(("depth-", "intrinsics-")) else "gt"
            is_mesh = code.startswith("mesh-")
            paths = [model_paths[each] for each in cause.obj_ids] if is_mesh else [misfit.task.stream.file(scene_file)]
            first = replace(finding(code, paths[0], f"{what}: {cause.evidence}"), hint=fix, pictures=misfit.pictures)
            # Each mesh has a shift of its own, and symmetries allow several turns; the mistake is still one.
            key = code, "" if code in ("mesh-origin", "mesh-axes") else fix
            groups.setdefault(key, (first, {}))[1].update(dict.fromkeys(paths))
    return [
        replace(finding_in_files(first.code, list(paths), first.message), hint=first.hint, pictures=first.pictures)
        for first, paths in groups.values()
    ]


REPAIRED_CODES = (
    "mesh-units",
    "translation-units",
    "transposed-rotation",
    "inverted-pose",
    "opengl-axes",
    "depth-scale",
)
_MOST_PLACES = 50


def repair_command(
    root: Path, causes: Sequence[tuple[SuspectStream, Cause]], streams: Sequence[CameraStream], obj_ids: Collection[int]
) -> str | None:
    """None if a mistake is in only some cameras of a scene, or in too many scenes to list but not in all."""
    meshes: dict[float, set[int]] = defaultdict(set)
    scenes: dict[str, set[CameraStream]] = defaultdict(set)
    for misfit, cause in causes:
        if (factor := cause.correction.mesh_scale) != 1:
            meshes[factor].update(cause.obj_ids)
        for fix in _scene_fixes(cause.correction):
            scenes[fix].add(misfit.task.stream)
    fixes = [_scoped(f"mesh={factor:g}", blamed, obj_ids) for factor, blamed in meshes.items()]
    for fix, blamed in scenes.items():
        paths = {stream.path for stream in blamed}
        everywhere = {stream.path for stream in streams}
        if any(stream.path in paths and stream not in blamed for stream in streams):
            return None
        if len(everywhere) > len(paths) > _MOST_PLACES:
            return None
        fixes.append(_scoped(fix, paths, everywhere))
    out = root.resolve().with_name(f"{root.resolve().name}-fixed")
    join = subprocess.list2cmdline if sys.platform == "win32" else shlex.join  # cmd.exe knows no single quotes
    return join(["bopkit", "convert", str(root), str(out), *(word for fix in fixes for word in ("--fix", fix))])


def _scene_fixes(correction: Correction) -> Iterator[str]:
    factors = {"translation": correction.translation_scale, "depth": correction.depth_factor}
    flags = {"transposed": correction.transposes, "inverted": correction.inverts, "opengl": correction.from_opengl}
    yield from (f"{name}={factor:.6g}" for name, factor in factors.items() if factor != 1)
    yield from (name for name, is_set in flags.items() if is_set)


def _scoped(fix: str, places: Collection[int] | Collection[str], everywhere: Collection[object]) -> str:
    return fix if len(places) == len(everywhere) else f"{fix}@{','.join(map(str, sorted(places)))}"
