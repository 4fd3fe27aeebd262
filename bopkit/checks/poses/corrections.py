"""The mistakes that people make, each as the correction that would undo it."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from bopkit.checks.pixels import FEWEST_PIXELS
from bopkit.checks.poses.evidence import Evidence, Sighting, depth_shares
from bopkit.geometry.arrays import Floats
from bopkit.geometry.cameras import Camera
from bopkit.geometry.masks import Window
from bopkit.geometry.poses import corrected_pose, rigid, transform_points
from bopkit.geometry.render import DepthPatch, nearest_surface, render_depth

_UNITS: dict[float, str] = {
    1000: "in metres",
    10: "in centimetres",
    0.001: "1000 times too large",
    0.1: "10 times too large",
}
_RESIZINGS = (2, 1 / 2, 3 / 2, 2 / 3, 3, 1 / 3, 4, 1 / 4, 4 / 3, 3 / 4)
_USUAL_SIZES = [(320, 240), (640, 360), (640, 480), (848, 480), (960, 540), (1280, 720), (1280, 960), (1920, 1080)]
_USUAL_SIZES += [(1920, 1440), (3840, 2160)]
_USUAL_FACTORS = np.outer((1, 1.25, 2, 2.5, 4, 5, 8), 10.0 ** np.arange(-4, 5)).ravel()
_ENOUGH_INSTANCES = 6
_LEAST_SHIFT_MM = 2.0


@dataclass(frozen=True, slots=True)
class Remedy:
    """A change to the meshes, poses, intrinsics or depth that would undo a mistake. By default it changes nothing."""

    mesh_scale: float = 1.0
    mesh_axes: tuple[int, ...] = (1, 2, 3)  # the old axis, counted from 1 and signed, that each new one takes
    mesh_shift_mm: tuple[float, ...] = (0.0, 0.0, 0.0)
    translation_scale: float = 1.0
    transposes: bool = False
    inverts: bool = False
    from_opengl: bool = False
    frame_step: int = 0
    intrinsics_scale: tuple[float, float] = (1.0, 1.0)
    depth_factor: float = 1.0
    from_distance: bool = False

    def pose(self, sighting: Sighting) -> Floats:
        """Give the corrected cam_T_model, with any correction of the mesh folded into it."""
        pose = sighting.neighbours.get(self.frame_step, sighting.cam_T_model)
        pose = corrected_pose(pose, self.translation_scale, self.transposes, self.inverts, self.from_opengl)
        return pose @ rigid(_turn(self.mesh_axes) * self.mesh_scale, self.mesh_shift_mm) if self.changes_mesh else pose

    def camera(self, camera: Camera) -> Camera:
        x, y = self.intrinsics_scale
        if x == y == 1:
            return camera
        return replace(camera, fx=camera.fx * x, fy=camera.fy * y, cx=camera.cx * x, cy=camera.cy * y)

    def render(self, view: Evidence, sighting: Sighting) -> DepthPatch:
        """Render what the depth image would hold, were this the mistake."""
        assert sighting.mesh is not None
        camera = self.camera(view.camera)
        patch = render_depth(sighting.mesh, self.pose(sighting), camera)
        depth_mm = patch.depth_mm
        if self.from_distance and not patch.window.is_empty:
            depth_mm = np.nan_to_num(depth_mm * camera.distance_per_depth(patch.window))
        return DepthPatch(patch.window, depth_mm / np.float32(self.depth_factor))

    @property
    def changes_mesh(self) -> bool:
        return (self.mesh_scale, self.mesh_axes, self.mesh_shift_mm) != (1, (1, 2, 3), (0, 0, 0))

    def verdicts(self) -> Iterator[tuple[str, str, str, str | None]]:
        """Name each part: its code, its cause, the advice, and the `convert --fix` that undoes it, if one does."""
        if (factor := self.mesh_scale) != 1:
            advice = f"Multiply its vertices by {factor:g}."
            yield "mesh-units", f"the mesh is {_UNITS[factor]}", advice, f"mesh={factor:g}"
        if (factor := self.translation_scale) != 1:
            advice = f"Multiply it by {factor:g}."
            yield "translation-units", f"cam_t_m2c is {_UNITS[factor]}", advice, f"translation={factor:g}"
        if self.mesh_axes != (1, 2, 3):
            axes = ", ".join("-" * (axis < 0) + "xyz"[abs(axis) - 1] for axis in self.mesh_axes)
            advice = f"Replace each vertex (x, y, z) by ({axes})."
            yield "mesh-axes", "the mesh's axes are not those of its poses", advice, None
        if any(self.mesh_shift_mm):
            advice = "Add about ({:.1f}, {:.1f}, {:.1f}) mm to its vertices.".format(*self.mesh_shift_mm)
            yield "mesh-origin", "the mesh's origin is not that of its poses", advice, None
        if self.transposes:
            yield "transposed-rotation", "cam_R_m2c is transposed", "Write it row by row.", "transposed"
        if self.inverts:
            advice = "Invert them: R becomes Rᵀ, and t becomes -Rᵀt."
            yield "inverted-pose", "the poses go from camera to model", advice, "inverted"
        if self.from_opengl:
            verb = "After inverting, negate" if self.inverts else "Negate"
            advice = f"{verb} the second and third rows of R and of t."
            yield "opengl-axes", "the poses are for a camera with y up and z backward", advice, "opengl"
        if step := self.frame_step:
            cause = f"each image fits the poses of the {'next' if step > 0 else 'previous'} one"
            yield "frame-offset", cause, "Pair images and labels by name, not by order.", None
        if self.intrinsics_scale != (1, 1):
            advice = "Multiply fx and cx by {:.4g}, and fy and cy by {:.4g}.".format(*self.intrinsics_scale)
            yield "intrinsics-size", "the intrinsics are for images of another size", advice, None
        if (factor := self.depth_factor) != 1:
            unit = {1000: " (metres)", 10: " (centimetres)"}.get(round(factor), "")
            off = f"{factor:.4g} times too small{unit}" if factor > 1 else f"{1 / factor:.4g} times too large"
            advice = f"Multiply depth_scale by {factor:.4g}."
            yield "depth-scale", f"the depth comes out {off}", advice, f"depth={factor:g}"
        if self.from_distance:
            advice = "Divide each value by sqrt(1 + ((x - cx) / fx)² + ((y - cy) / fy)²)."
            yield "depth-is-distance", "the depth images hold distance along the ray, not z", advice, None


def _turn(axes: tuple[int, ...]) -> Floats:
    turn: Floats = np.eye(3)[np.abs(axes) - 1] * np.sign(axes)[:, None]
    return turn


def scene_corrections(views: Sequence[Evidence]) -> Iterator[Remedy]:
    """Yield the corrections of mistakes that all objects share, the likelier first."""
    yield from (Remedy(mesh_scale=1000), Remedy(translation_scale=1000))
    yield from (Remedy(mesh_scale=10), Remedy(translation_scale=10))
    conventions = [Remedy(from_opengl=True), Remedy(transposes=True), Remedy(inverts=True)]
    conventions.append(Remedy(inverts=True, from_opengl=True))
    yield from conventions
    for factor in (0.001, 0.1):
        yield from (Remedy(mesh_scale=factor), Remedy(translation_scale=factor))
    yield from (Remedy(mesh_scale=factor, translation_scale=factor) for factor in (1000.0, 10.0))
    # Tools with another convention, such as Blender, mostly work in metres as well.
    yield from (replace(convention, translation_scale=1000) for convention in conventions)
    for step in (1, -1):
        if any(step in sighting.neighbours for view in views for sighting in view.sightings):
            yield Remedy(frame_step=step)
    camera = views[0].camera
    # The principal point is near the middle of the image that the intrinsics are for.
    sizes = [(camera.width / factor, camera.height / factor) for factor in _RESIZINGS] + list(_USUAL_SIZES)
    for width, height in dict.fromkeys(sizes):
        off_centre = max(abs(camera.cx / width - 0.5), abs(camera.cy / height - 0.5))
        if (width, height) != camera.shape[::-1] and off_centre < 0.1:
            yield Remedy(intrinsics_scale=(camera.width / width, camera.height / height))
    if any(view.depth is not None for view in views):
        yield Remedy(from_distance=True)


def mesh_corrections() -> Iterator[Remedy]:
    """Yield other units, then every way to swap and flip axes, with the turns before the mirrorings."""
    yield from (Remedy(mesh_scale=factor) for factor in _UNITS)
    orders = itertools.product(itertools.permutations((1, 2, 3)), itertools.product((1, -1), repeat=3))
    signed = [tuple(axis * sign for axis, sign in zip(order, signs, strict=True)) for order, signs in orders][1:]
    signed.sort(key=lambda axes: np.linalg.det(_turn(axes)) < 0)
    yield from (Remedy(mesh_axes=axes) for axes in signed)


def depth_ratios(views: Sequence[Evidence]) -> list[float]:
    """Give measured over rendered depth for each instance."""
    ratios = []
    for view in (view for view in views if view.depth is not None):
        patches = [Remedy().render(view, sighting) for sighting in view.posed]
        nearest = nearest_surface(patches)
        shares = (depth_shares(view, patch, nearest) for patch in patches)
        # Occluders are nearer than the object, so the truth is among the larger values.
        ratios += [1 + float(np.percentile(part.astype(float), 70)) for part in shares if len(part) >= FEWEST_PIXELS]
    return ratios


def depth_corrections(views: Sequence[Evidence]) -> Iterator[Remedy]:
    ratios = depth_ratios(views)
    if not ratios or (ratio := float(np.median(ratios))) <= 0 or abs(ratio - 1) < 0.05:
        return
    usual = float(_USUAL_FACTORS[np.abs(np.log(_USUAL_FACTORS * ratio)).argmin()])
    if abs(usual * ratio - 1) < 0.03:
        yield Remedy(depth_factor=usual)
    elif len(ratios) >= _ENOUGH_INSTANCES:  # with fewer, a hand in front of the object would do
        yield Remedy(depth_factor=float(f"{1 / ratio:.3g}"))


def shift_corrections(cases: Sequence[tuple[Evidence, Sighting]]) -> Iterator[Remedy]:
    """Yield the shift that centres one object's mesh, and the one that brings its renders onto its boxes."""
    mesh = cases[0][1].mesh
    assert mesh is not None
    centre_mm = (mesh.vertices_mm.min(axis=0).astype(float) + mesh.vertices_mm.max(axis=0)) / 2
    for shift_mm in (-centre_mm, _fit_to_boxes(cases, centre_mm)):
        if np.linalg.norm(shift_mm) > _LEAST_SHIFT_MM:
            yield Remedy(mesh_shift_mm=tuple(shift_mm.round(1).tolist()))


def _stated_box(view: Evidence, sighting: Sighting) -> Window | None:
    """Give the box of an instance's labels, unless the image's border cuts it."""
    mask = sighting.masks.get("mask") or (None if sighting.box else sighting.masks.get("mask_visib"))
    box = mask.window if mask else sighting.box
    inner = Window(1, 1, view.camera.width - 1, view.camera.height - 1)
    return box if box and not box.is_empty and box.intersection(inner) == box else None


def _fit_to_boxes(cases: Sequence[tuple[Evidence, Sighting]], centre_mm: Floats) -> Floats:
    """Fit the shift by Gauss-Newton on the four edges of each box, from the centred mesh."""
    boxed = [(view, sighting, box) for view, sighting in cases if (box := _stated_box(view, sighting))]
    shift_mm = -centre_mm
    for _ in range(4 if boxed else 0):
        errors = np.hstack([_edges_px(view, sighting, shift_mm) - box for view, sighting, box in boxed])
        if not np.isfinite(jacobian := (errors[1:] - errors[0]).T).all():
            break
        shift_mm = shift_mm - np.linalg.lstsq(jacobian, errors[0], rcond=None)[0]
    return shift_mm if boxed else np.zeros(3)


def _edges_px(view: Evidence, sighting: Sighting, shift_mm: Floats) -> Floats:
    """Give the box of the shifted mesh, and then where a further millimetre along each axis takes its edges."""
    assert sighting.mesh is not None
    vertices_mm, cam_T_shifted = sighting.mesh.vertices_mm, sighting.cam_T_model @ rigid(np.eye(3), shift_mm)
    x, y = view.camera.project(transform_points(cam_T_shifted, vertices_mm)).T
    outermost_mm = vertices_mm[[x.argmin(), y.argmin(), x.argmax(), y.argmax()]] + np.eye(4, 3, -1)[:, None]
    edges: Floats = view.camera.project(transform_points(cam_T_shifted, outermost_mm))[:, range(4), (0, 1, 0, 1)]
    return edges
