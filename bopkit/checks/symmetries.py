"""Proposing the symmetries that a mesh has and its entry in models_info.json lacks."""

import json
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from bopkit.bop.models import cached_mesh
from bopkit.checks.findings import finding
from bopkit.checks.registry import Findings
from bopkit.codecs.toml import toml_value
from bopkit.errors import DataError, counted
from bopkit.geometry.poses import rigid
from bopkit.geometry.symmetry import Symmetries, find_symmetries
from bopkit.storage.documents import Document
from bopkit.store.objects import appearance


def undeclared_symmetries(
    file: Path, info: Document, diameter_mm: float, shift_mm: Sequence[float] | None, fewest_turns: int = 1
) -> Findings:
    """Propose symmetries. `shift_mm` is what centring added to the mesh, if that came from a capture."""
    declared = info.get("symmetries_discrete")
    if info.get("symmetries_continuous") or declared == []:  # the author has looked, and a can's lid is their choice
        return
    try:
        found = find_symmetries(cached_mesh(file), diameter_mm, partial(appearance, file))
    except DataError:  # without its texture, nobody can say how it looks
        return
    if not found.axes and len(found.discrete) < max(fewest_turns, len(declared or ()) + 1):
        return
    turns = "any turn about an axis" if found.axes else counted(len(found.discrete), "turn")
    stated = f"only {len(declared):,}" if declared else "none"
    message = f"the mesh looks the same after {turns}, and has {stated} declared"
    entry = json.dumps(_entries(found, (0, 0, 0)))[1:-1]
    hint = f"If the real object does too, put this into its entry in each models_info.json: {entry}"
    if shift_mm is not None:
        toml = " and ".join(f"{key} = {toml_value(value)}" for key, value in _entries(found, shift_mm).items())
        hint += f". Or add to its table in capture.toml, with a line for each key: {toml}"
    yield replace(finding("undeclared-symmetry", f"{file.parent.name}/{file.name}", message), hint=hint)


def _entries(found: Symmetries, shift_mm: Sequence[float]) -> Document:
    """Write the symmetries for the mesh as it was before the shift."""
    model_T_source, source_T_model = rigid(translation=shift_mm), rigid(translation=np.negative(shift_mm))
    entries = {
        "symmetries_discrete": [_rounded(source_T_model @ turn @ model_T_source) for turn in found.discrete],
        "symmetries_continuous": [
            {"axis": _rounded(axis), "offset": _rounded(found.centre_mm - shift_mm)} for axis in found.axes
        ],
    }
    return {key: value for key, value in entries.items() if value}


def _rounded(values: ArrayLike) -> list[float]:
    return [int(value) if value.is_integer() else value for value in np.ravel(values).round(5).tolist()]
