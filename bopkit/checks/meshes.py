"""Checks that open meshes: against models_info.json, their symmetries and each other."""

import hashlib
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from bopkit.bop import layout
from bopkit.bop.models import cached_mesh, model_info
from bopkit.checks.findings import Finding, by_file, finding, merged
from bopkit.checks.models import symmetries
from bopkit.checks.registry import Findings, guarded
from bopkit.checks.subjects import DatasetFiles
from bopkit.errors import DataError
from bopkit.geometry.arrays import Floats
from bopkit.geometry.mesh import Mesh
from bopkit.storage.documents import Document

# Shares of the diameter. A mesh for scoring is resampled, yet keeps the full model's numbers.
_INFO_TOLERANCE, _EVAL_TOLERANCE = 0.01, 0.03
# For nine tenths of the surface. LM-O's eggbox, a rough scan, is within 0.018, and 0.056 about a wrong axis.
_SYMMETRY_TOLERANCE = 0.04
_SURFACE_POINTS, _MOVED_POINTS = 30_000, 400


@dataclass(frozen=True, slots=True)
class MeshFile:
    """An object's mesh in one models folder."""

    file: Path
    key: str  # in models_info.json
    info: Document  # empty if it has no entry

    @property
    def path(self) -> str:
        return f"{self.file.parent.name}/{self.file.name}"

    @property
    def info_path(self) -> str:
        return f"{self.file.parent.name}/{layout.MODELS_INFO}"


@dataclass(slots=True)
class CheckedObject:
    path: str  # of the object's first mesh
    digest: bytes = b""
    findings: list[Finding] = field(default_factory=list)

    @property
    def has_wrong_info(self) -> bool:
        return any(found.code == "model-info-mismatch" for found in self.findings)


def find_objects(dataset: DatasetFiles) -> list[list[MeshFile]]:
    """Each object's meshes, the one that labels are rendered from first."""
    objects: dict[int, list[MeshFile]] = {}
    for folder, meshes in dataset.meshes.items():
        entries = {int(key): (key, info) for key, info in (dataset.models_info.get(folder) or {}).items()}
        for obj_id, file in meshes.items():
            objects.setdefault(obj_id, []).append(MeshFile(file, *entries.get(obj_id, ("", {}))))
    return [objects[obj_id] for obj_id in sorted(objects)]


def inspect(versions: list[MeshFile]) -> CheckedObject:
    result = CheckedObject(versions[0].path)
    faults: list[Finding] = []
    for version in versions:
        with guarded("mesh", version.path, result.findings), np.errstate(all="ignore"):
            try:
                mesh = cached_mesh(version.file)
            except DataError as error:
                result.findings.append(finding("broken-mesh", version.path, error.cause))
                continue
            result.digest = result.digest or _digest(mesh, version.file)
            if version.info and not faults:  # the other folders mostly repeat the mistake
                measured = model_info(mesh)
                faults += list(_wrong_info(version, measured)) or _false_symmetries(version, mesh, measured["diameter"])
    result.findings += faults
    return result


def conclude(objects: Iterable[CheckedObject], explained: Collection[str]) -> list[Finding]:
    """Without the meshes whose mistake rendering has named."""
    twins: dict[bytes | str, list[CheckedObject]] = {}
    for each in objects:
        if each.path not in explained:
            twins.setdefault(each.digest or each.path, []).append(each)
    findings = []
    for group in twins.values():
        original, *copies = sorted(group, key=lambda each: each.has_wrong_info)
        findings += original.findings
        for copy in copies:
            findings.append(finding("duplicate-mesh", copy.path, f"it is the same as {original.path}"))
            findings += (found for found in copy.findings if found.code != "model-info-mismatch")
    return merged(findings, by_file)


def _digest(mesh: Mesh, file: Path) -> bytes:
    """Of its looks too: two tins of one shape may differ only in their labels."""
    digest = hashlib.sha256()
    for array in (mesh.vertices_mm, mesh.faces, mesh.colors, mesh.texture_uv):
        digest.update(b"" if array is None else array.tobytes())
    if (texture := file.with_suffix(".png")).is_file():
        digest.update(texture.read_bytes())
    return digest.digest()


def _wrong_info(version: MeshFile, measured: Document) -> Findings:
    share = _EVAL_TOLERANCE if version.file.parent.name.endswith("_eval") else _INFO_TOLERANCE
    for name, value in measured.items():
        if abs(version.info.get(name, value) - value) > share * measured["diameter"]:
            message = f"{name} is {version.info[name]:.5g}, but {value:.5g} in {version.file.name}"
            yield finding("model-info-mismatch", version.info_path, message, [f"/{version.key}/{name}"])
            return


def _false_symmetries(version: MeshFile, mesh: Mesh, diameter_mm: float) -> Iterator[Finding]:
    rigid = {place: moves for place, moves in symmetries(version.info) if moves is not None}
    if not rigid or (surface_mm := _surface_points(mesh)) is None:
        return
    from scipy.spatial import KDTree

    tree, points_mm = KDTree(surface_mm), surface_mm[:_MOVED_POINTS]
    for place, moves in rigid.items():
        moved_mm = (points_mm @ move[:3, :3].T + move[:3, 3] for move in moves)
        gap_mm = max(np.quantile(tree.query(each)[0], 0.9) for each in moved_mm)
        if gap_mm > _SYMMETRY_TOLERANCE * diameter_mm:
            message = f"it moves a tenth of the surface {gap_mm:.3g} mm or more off {version.file.name}"
            yield finding("false-symmetry", version.info_path, message, [f"/{version.key}/{place}"])


def _surface_points(mesh: Mesh) -> Floats | None:
    """Spread by area, because a CAD model's vertices are all on its edges."""
    corners = mesh.vertices_mm[mesh.faces].astype(np.float64)
    areas = np.linalg.norm(np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0]), axis=1)
    if not areas.sum() > 0:
        return None
    rng = np.random.default_rng(0)
    chosen = corners[rng.choice(len(areas), _SURFACE_POINTS, p=areas / areas.sum())]
    points: Floats = np.einsum("nc,nck->nk", rng.dirichlet((1, 1, 1), _SURFACE_POINTS), chosen)
    return points
