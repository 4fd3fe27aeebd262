"""Corrections whose numbers have to be measured: the scale of the depth, and the shift of a mesh."""

from collections.abc import Iterator, Sequence

import numpy as np

from bopkit.checks.poses.evidence import FEWEST_PIXELS, Sighting, View
from bopkit.checks.poses.misfit import depth_shares
from bopkit.checks.poses.mistakes import Correction
from bopkit.geometry.arrays import Floats
from bopkit.geometry.masks import Window
from bopkit.geometry.poses import rigid, transform_points
from bopkit.labels.derive import nearest_surface

_USUAL_FACTORS = np.outer((1, 1.25, 2, 2.5, 4, 5, 8), 10.0 ** np.arange(-4, 5)).ravel()
_ENOUGH_INSTANCES = 6
_LEAST_SHIFT_MM = 2.0


def depth_ratios(views: Sequence[View]) -> list[float]:
    """Measured over rendered depth, for each instance."""
    ratios = []
    for view in (view for view in views if view.depth is not None):
        patches = [Correction().render(view, sighting) for sighting in view.posed]
        nearest = nearest_surface(patches)
        shares = (depth_shares(view, patch, nearest) for patch in patches)
        # Occluders are nearer than the object, so the truth is among the larger values.
        ratios += [1 + float(np.percentile(own.astype(float), 70)) for own in shares if len(own) >= FEWEST_PIXELS]
    return ratios


def depth_corrections(views: Sequence[View]) -> Iterator[Correction]:
    ratios = depth_ratios(views)
    if not ratios or (ratio := float(np.median(ratios))) <= 0 or abs(ratio - 1) < 0.05:
        return
    usual = float(_USUAL_FACTORS[np.abs(np.log(_USUAL_FACTORS * ratio)).argmin()])
    if abs(usual * ratio - 1) < 0.03:
        yield Correction(depth_factor=usual)
    elif len(ratios) >= _ENOUGH_INSTANCES:  # with fewer, a hand in front of the object would do
        yield Correction(depth_factor=float(f"{1 / ratio:.3g}"))


def shift_corrections(cases: Sequence[tuple[View, Sighting]]) -> Iterator[Correction]:
    """For one object: centring its mesh, and the shift that brings its renders onto its boxes or its depth."""
    mesh = cases[0][1].mesh
    assert mesh is not None
    centre_mm = (mesh.vertices_mm.min(axis=0).astype(float) + mesh.vertices_mm.max(axis=0)) / 2
    for shift_mm in (-centre_mm, _fit_to_boxes(cases, centre_mm)):
        if np.linalg.norm(shift_mm) > _LEAST_SHIFT_MM:
            yield Correction(mesh_shift_mm=tuple(shift_mm.round(1).tolist()))


def _stated_box(view: View, sighting: Sighting) -> Window | None:
    """Only one that is whole."""
    mask = sighting.masks.get("mask") or (None if sighting.box else sighting.masks.get("mask_visib"))
    box = mask.window if mask else sighting.box
    inner = Window(1, 1, view.camera.width - 1, view.camera.height - 1)
    return box if box and not box.is_empty and box.intersection(inner) == box else None


def _fit_to_boxes(cases: Sequence[tuple[View, Sighting]], centre_mm: Floats) -> Floats:
    """Gauss-Newton on the four edges of each box, from the centred mesh."""
    boxed = [(view, sighting, box) for view, sighting in cases if (box := _stated_box(view, sighting))]
    shift_mm = -centre_mm
    for _ in range(4 if boxed else 0):
        errors = np.hstack([_edges_px(view, sighting, shift_mm) - box for view, sighting, box in boxed])
        if not np.isfinite(jacobian := (errors[1:] - errors[0]).T).all():
            break
        shift_mm = shift_mm - np.linalg.lstsq(jacobian, errors[0])[0]
    return shift_mm if boxed else np.zeros(3)


def _edges_px(view: View, sighting: Sighting, shift_mm: Floats) -> Floats:
    """The box of the shifted mesh, and then where a further millimetre along each axis takes its edges."""
    assert sighting.mesh is not None
    vertices_mm, cam_T_shifted = sighting.mesh.vertices_mm, sighting.cam_T_model @ rigid(np.eye(3), shift_mm)
    x, y = view.camera.project(transform_points(cam_T_shifted, vertices_mm)).T
    outermost_mm = vertices_mm[[x.argmin(), y.argmin(), x.argmax(), y.argmax()]] + np.eye(4, 3, -1)[:, None]
    edges: Floats = view.camera.project(transform_points(cam_T_shifted, outermost_mm))[:, range(4), (0, 1, 0, 1)]
    return edges
