"""The `convert` command that undoes the mistakes that were named."""

import shlex
import subprocess
import sys
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from bopkit.checks.poses.diagnosis import Cause
from bopkit.checks.poses.mistakes import Correction
from bopkit.checks.poses.verdicts import Misfit
from bopkit.checks.subjects import Stream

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
    root: Path, causes: Sequence[tuple[Misfit, Cause]], streams: Sequence[Stream], obj_ids: Collection[int]
) -> str | None:
    """None if a mistake is in only some cameras of a scene, or in too many scenes to list but not in all."""
    meshes: dict[float, set[int]] = defaultdict(set)
    scenes: dict[str, set[Stream]] = defaultdict(set)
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
