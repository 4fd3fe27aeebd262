"""The corrections that `convert --fix` makes."""

import math
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from bopkit.codecs.text import parse_number
from bopkit.errors import BopkitError, some
from bopkit.geometry.arrays import Floats
from bopkit.geometry.mesh import Mesh
from bopkit.geometry.poses import corrected_pose, rigid
from bopkit.model import ObjectModel

_FACTORS, _FLAGS = ("mesh", "translation", "depth"), ("transposed", "inverted", "opengl")
_FIX = re.compile(r"(?P<name>[a-zA-Z]+)(?:=(?P<factor>[^@]*))?(?:@(?P<places>.+))?")


@dataclass(frozen=True, slots=True)
class Fix:
    name: str
    factor: float
    places: frozenset[str]  # object ids for a mesh, else scene paths; none: everywhere


def parse_fixes(texts: Iterable[str], scene_paths: Collection[str], obj_ids: Collection[int]) -> tuple[Fix, ...]:
    fixes = []
    for text in texts:
        match = _FIX.fullmatch(text.strip())
        name = match["name"].lower() if match else ""
        factor = parse_number(match["factor"] or "", False) if match and name in _FACTORS else 1.0
        if not match or not (0 < factor < math.inf if name in _FACTORS else name in _FLAGS and not match["factor"]):
            hint = f"Give {some(_FLAGS)}, or a factor as in {some(f'{name}=1000' for name in _FACTORS)}."
            raise BopkitError(f"cannot read --fix {text!r}", hint)
        places = frozenset(match["places"].split(",") if match["places"] else ())
        known = list(map(str, obj_ids)) if name == "mesh" else scene_paths
        if unknown := sorted(places.difference(known)):
            raise BopkitError(f"--fix {name} names {some(unknown)}", f"The dataset has {some(known)}.")
        fixes.append(Fix(name, factor, places))
    return tuple(fixes)


def factors_at(fixes: Sequence[Fix], place: str, of_mesh: bool = False) -> dict[str, float]:
    """Return the fixes of a scene, or of an object."""
    of_kind = (fix for fix in fixes if (fix.name == "mesh") == of_mesh)
    return {fix.name: fix.factor for fix in of_kind if not fix.places or place in fix.places}


def repaired_pose(cam_T_model: Floats, factors: dict[str, float]) -> Floats:
    transposes, inverts, from_opengl = (name in factors for name in _FLAGS)
    return corrected_pose(cam_T_model, factors.get("translation", 1.0), transposes, inverts, from_opengl)


def rescaled(model: ObjectModel, factor: float, stated_diameter: float | None) -> ObjectModel:
    """The mesh for scoring and the symmetries follow only if they are in the same wrong unit."""

    def size(mesh: Mesh) -> float:
        return float(np.linalg.norm(np.ptp(mesh.vertices_mm, axis=0)))

    def factor_for(length: float) -> float:
        return min((1.0, factor), key=lambda choice: abs(choice * length - factor * size(model.mesh)))

    def scaled(mesh: Mesh) -> Mesh:
        return replace(mesh, vertices_mm=mesh.vertices_mm * np.float32(factor_for(size(mesh))))

    stated = factor_for(stated_diameter) if stated_diameter else factor
    return replace(
        model,
        mesh=scaled(model.mesh),
        eval_mesh=model.eval_mesh and scaled(model.eval_mesh),
        symmetries_discrete=tuple(
            rigid(symmetry[:3, :3], symmetry[:3, 3] * stated) for symmetry in model.symmetries_discrete
        ),
        symmetries_continuous=tuple(
            replace(symmetry, offset_mm=symmetry.offset_mm * stated) for symmetry in model.symmetries_continuous
        ),
    )
