"""Checks that open meshes: against models_info.json, their symmetries and each other."""

import hashlib
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from bopkit.bop import layout
from bopkit.bop.models import cached_mesh, model_info
from bopkit.checks.findings import Finding, by_file, finding, merged
from bopkit.checks.models import symmetries, unlikely_sizes
from bopkit.checks.registry import Checks, Findings, guarded
from bopkit.checks.subjects import DatasetFiles
from bopkit.checks.symmetries import undeclared_symmetries
from bopkit.errors import BopkitError, DataError
from bopkit.geometry.mesh import Mesh
from bopkit.geometry.surface import SurfacePoints
from bopkit.storage.documents import Document
from bopkit.storage.executor import Executor

# Shares of the diameter. A mesh for scoring is resampled, yet keeps the full model's numbers.
_INFO_TOLERANCE, _EVAL_TOLERANCE = 0.01, 0.03
# For nine tenths of the surface. LM-O's eggbox, a rough scan, is within 0.018, and 0.056 about a wrong axis.
_SYMMETRY_TOLERANCE = 0.04
_SYMMETRY_KEYS = "symmetries_discrete", "symmetries_continuous"


@dataclass
class MeshFile:
    """An object's mesh in one models folder, with its entry in that folder's models_info.json."""

    file: Path
    key: str  # in models_info.json
    info: Document  # empty if it has no entry
    shift_mm: Sequence[float] | None = None  # what centring added to it, if it came from a capture
    has_symmetric_fellow: bool = False  # some entry of the file declares a symmetry
    is_info_broken: bool = False  # so nobody knows what it declares

    @property
    def path(self) -> str:
        return f"{self.file.parent.name}/{self.file.name}"

    @property
    def mesh(self) -> Mesh:
        return cached_mesh(self.file)

    @cached_property
    def measured(self) -> Document:
        """The diameter and box, as its entry should state them."""
        return model_info(self.mesh)

    def in_info(self, code: str, place: str, message: str) -> Finding:
        """Make a finding at a place in its entry."""
        return finding(code, f"{self.file.parent.name}/{layout.MODELS_INFO}", message, [f"/{self.key}/{place}"])


@dataclass(frozen=True, slots=True)
class CheckedObject:
    """What is left of an object's meshes once they are checked."""

    path: str  # of its first mesh
    digest: bytes  # empty if no mesh of it can be read
    findings: list[Finding]

    @property
    def has_wrong_info(self) -> bool:
        return any(found.code == "model-info-mismatch" for found in self.findings)


mesh_check = Checks[MeshFile](first_only=True)
twins_check = Checks[list[CheckedObject]]()  # of objects with the same mesh, the likeliest original first


def check_objects(dataset: DatasetFiles, executor: Executor) -> list[CheckedObject]:
    files: dict[int, list[MeshFile]] = {}  # the one that labels are rendered from comes first
    shifts_mm = {}
    with suppress(BopkitError, OSError):  # a broken dataset_info.json has been reported
        shifts_mm = {entry.id: entry.shift_mm for entry in dataset.store.info.objects if dataset.store.info.rig}
    for folder, meshes in dataset.meshes.items():
        entries = {int(key): (key, info) for key, info in (dataset.models_info.get(folder) or {}).items()}
        declares = any(info.get(key) for _, info in entries.values() for key in _SYMMETRY_KEYS)
        is_broken = dataset.models_info.get(folder, {}) is None
        for obj_id, file in meshes.items():
            model = MeshFile(file, *entries.get(obj_id, ("", {})), shifts_mm.get(obj_id), declares, is_broken)
            files.setdefault(obj_id, []).append(model)
    return list(executor.map("checking meshes", _check_object, [files[obj_id] for obj_id in sorted(files)]))


def _check_object(models: list[MeshFile]) -> CheckedObject:
    unread: list[Finding] = []
    faults: list[Finding] = []
    digest = b""
    for model in models:
        with guarded("mesh", model.path, unread), np.errstate(all="ignore"):
            try:
                mesh = model.mesh
            except DataError as error:
                unread.append(finding("broken-mesh", model.path, error.cause))
                continue
            digest = digest or _digest(mesh, model.file)
            faults = faults or mesh_check.run(model, model.path)  # the other folders mostly repeat the mistake
    if not (unread or faults or models[0].is_info_broken):
        with guarded("symmetries", (model := models[0]).path, faults), np.errstate(all="ignore"):
            # An author who declares symmetries and leaves out a lone half turn has mostly decided so.
            diameter_mm, fewest_turns = model.measured["diameter"], 1 + model.has_symmetric_fellow
            faults += undeclared_symmetries(model.file, model.info, diameter_mm, model.shift_mm, fewest_turns)
    return CheckedObject(models[0].path, digest, unread + faults)


def conclude(objects: Iterable[CheckedObject], explained: Collection[str]) -> list[Finding]:
    """Gather the findings of the objects, but for those whose mistake rendering has named."""
    groups: dict[bytes | str, list[CheckedObject]] = {}
    for checked in objects:
        if checked.path not in explained:
            groups.setdefault(checked.digest or checked.path, []).append(checked)
    findings = []
    for group in groups.values():
        original, *copies = twins = sorted(group, key=lambda checked: checked.has_wrong_info)
        findings += original.findings + twins_check.run(twins, original.path)
        findings += (found for copy in copies for found in copy.findings if found.code != "model-info-mismatch")
    return merged(findings, by_file)


@twins_check
def meshes_are_distinct(twins: list[CheckedObject]) -> Findings:
    for copy in twins[1:]:
        yield finding("duplicate-mesh", copy.path, f"it is the same as {twins[0].path}")


@mesh_check
def size_is_likely(model: MeshFile) -> Findings:
    if not model.info:  # or else its stated size has been checked, without opening it
        yield from unlikely_sizes({model.path: model.measured["diameter"]})


@mesh_check
def info_describes_the_mesh(model: MeshFile) -> Findings:
    share = _EVAL_TOLERANCE if model.file.parent.name.endswith("_eval") else _INFO_TOLERANCE
    for name, value in model.measured.items() if model.info else ():
        if abs(model.info.get(name, value) - value) > share * model.measured["diameter"]:
            message = f"{name} is {model.info[name]:.5g}, but {value:.5g} in {model.file.name}"
            yield model.in_info("model-info-mismatch", name, message)
            return


@mesh_check
def symmetries_keep_the_shape(model: MeshFile) -> Findings:
    rigid = {place: moves for place, moves in symmetries(model.info) if moves}
    if not rigid or (surface := SurfacePoints.of(model.mesh)) is None:
        return
    for place, moves in rigid.items():
        gap_mm = surface.gap_mm(moves)
        if gap_mm > _SYMMETRY_TOLERANCE * model.measured["diameter"]:
            message = f"it moves a tenth of the surface {gap_mm:.3g} mm or more off {model.file.name}"
            yield model.in_info("false-symmetry", place, message)


def _digest(mesh: Mesh, file: Path) -> bytes:
    """Hash the shape and its looks: two tins of one shape may differ only in their labels."""
    digest = hashlib.sha256()
    for array in (mesh.vertices_mm, mesh.faces, mesh.colors, mesh.texture_uv):
        digest.update(b"" if array is None else array.tobytes())
    if (texture := file.with_suffix(".png")).is_file():
        digest.update(texture.read_bytes())
    return digest.digest()
