"""Pictures of one mesh: on its own, to be turned and clicked on, and as a frame's camera sees it.

Places in a picture are as in OpenCV's calibration, with the centres of the pixels at whole numbers.
"""

from dataclasses import replace
from functools import cache, partial
from itertools import product

import cv2
import numpy as np

from bopkit.codecs.meshes.appearance import appearance_of
from bopkit.errors import BopkitError
from bopkit.geometry.arrays import Array, Floats
from bopkit.geometry.cameras import Pinhole
from bopkit.geometry.masks import Window
from bopkit.geometry.mesh import Mesh, box_corners, unit
from bopkit.geometry.poses import rigid, transform_points
from bopkit.geometry.render import Rendering, render_depth
from bopkit.storage.documents import Document
from bopkit.viewer.loopback import Reply
from bopkit.viewer.queries import Query, array, optional_whole

_SIDE_PX = 640
_DISTANCE_RADII = 6.0
_TO_LIGHT = unit(np.array([-0.3, -0.5, -1.0]))
_AMBIENT = 0.4


class Portrait:
    """Draws one mesh, and answers the page's `MeshPicker`. A `turn` is a (3, 3) rotation from model to camera."""

    def __init__(self, mesh: Mesh) -> None:
        self._mesh, self._appearance = mesh, cache(partial(appearance_of, mesh))
        self._corners_mm = box_corners(mesh.vertices_mm)
        self.centre_mm = self._corners_mm.mean(axis=0)
        self.radius_mm = float(np.linalg.norm(mesh.vertices_mm - self.centre_mm, axis=1).max())

    def answer(self, name: str, query: Query) -> Reply:
        """Answer a request to /mesh/NAME."""
        side_px = min(optional_whole(query, "size") or _SIDE_PX, _SIDE_PX)
        focal_px = side_px * (_DISTANCE_RADII - 0.2) / 2
        camera = Pinhole(side_px, side_px, focal_px, focal_px, side_px / 2, side_px / 2)
        if name == "facing":
            return Reply.json(self._facing(camera, array(query, "point", 3)).tolist())
        cam_T_model = self._placed(array(query, "turn", 3, 3))
        match name:
            case "picture":
                return self._lit(cam_T_model, camera)
            case "point":
                return Reply.json(self._point_mm(cam_T_model, camera, array(query, "pixel", 2)))
            case "marks":
                return Reply.json(self._marks(cam_T_model, camera, array(query, "points", -1, 3)))
        raise BopkitError("there is no such page")

    def _placed(self, turn: Floats) -> Floats:
        return rigid(turn, (0, 0, _DISTANCE_RADII * self.radius_mm) - turn @ self.centre_mm)

    def _facing(self, camera: Pinhole, point_mm: Floats) -> Floats:
        """Return a slanting turn that shows a point, if any does."""
        forwards = unit(np.array(list(product((-1.0, -0.4, 0.4, 1.0), repeat=3))))
        sides_mm = np.ptp(self._corners_mm, axis=0)
        breadths = np.abs(forwards) @ unit(np.roll(sides_mm, 1) * np.roll(sides_mm, 2))  # a rod is not shown end on
        forwards = forwards[np.argsort(forwards @ unit(point_mm - self.centre_mm) - 2 * breadths)]
        rights = unit(np.cross(forwards, (0, 0, 1)))
        turns = list(np.stack([rights, np.cross(forwards, rights), forwards], axis=1))
        clear = (turn for turn in turns if not self._marks(self._placed(turn), camera, point_mm[None])[0]["is_hidden"])
        facing: Floats = next(clear, turns[0])
        return facing

    def _point_mm(self, cam_T_model: Floats, camera: Pinhole, pixel: Floats) -> list[float] | None:
        """Return the model's point that is seen at a place, or None beside the mesh."""
        ray = replace(camera, width=1, height=1, cx=camera.cx - pixel[0], cy=camera.cy - pixel[1])
        seen = Rendering(self._mesh, cam_T_model, ray, self._appearance)
        return seen.xyz[0, 0].astype(float).round(3).tolist() if seen.mask.any() else None

    def _marks(self, cam_T_model: Floats, camera: Pinhole, points_mm: Floats) -> list[Document]:
        points_cam = transform_points(cam_T_model, points_mm)
        pixels = camera.project(points_cam)
        columns, rows = pixels.astype(int).clip(0, camera.width - 1).T
        surface_mm = render_depth(self._mesh, cam_T_model, camera).within(camera.window)[rows, columns]
        hidden = (surface_mm > 0) & (surface_mm < points_cam[:, 2] - 0.05 * self.radius_mm)
        return [{"pixel": pixel - 0.5, "is_hidden": bool(flag)} for pixel, flag in zip(pixels, hidden, strict=True)]

    def in_frame(self, cam_T_model: Floats, camera: Pinhole) -> Document:
        """Return the pose's rows, its outline, the origin and tips of the axes, and the box that `surface` fills."""
        window, close_up = self._close_up(cam_T_model, camera)
        patch = render_depth(self._mesh, cam_T_model, close_up)
        covered = np.pad(patch.depth_mm > 0, 1).astype(np.uint8)
        contours, _ = cv2.findContours(covered, cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)
        corners = (
            cv2.approxPolyDP(contour, 1.0, True)[:, 0] + np.subtract(patch.window[:2], 0.5) for contour in contours
        )
        to_frame = np.divide(window.shape, close_up.shape)[::-1]
        axes = transform_points(cam_T_model, self.centre_mm + np.eye(4, 3, -1) * 0.6 * self.radius_mm)
        return {
            "pose": cam_T_model[:3].ravel().tolist(),
            "outline": [(points * to_frame + window[:2] - 0.5).round(2) for points in corners],
            "axes": camera.project(axes).round(2) if (axes[:, 2] > 0).all() else None,
            "box": [window.left - 0.5, window.top - 0.5, *window.shape[::-1]],
        }

    def surface(self, cam_T_model: Floats, camera: Pinhole) -> Reply:
        return self._lit(cam_T_model, self._close_up(cam_T_model, camera)[1])

    def _close_up(self, cam_T_model: Floats, camera: Pinhole) -> tuple[Window, Pinhole]:
        """Return the mesh's part of a frame, and a camera that sees just that, finely enough to zoom in."""
        corners, window = transform_points(cam_T_model, self._corners_mm), camera.window
        if (corners[:, 2] > 0).all():
            pixels = camera.project(corners).round().clip(0, (camera.width - 1, camera.height - 1)).astype(int)
            window = Window(*pixels.min(axis=0).tolist(), *(pixels.max(axis=0) + 1).tolist())
        height, width = (max(1, side * _SIDE_PX // max(window.shape)) for side in window.shape)
        by_x, by_y = width / window.shape[1], height / window.shape[0]
        centre = (camera.cx + 0.5 - window.left) * by_x, (camera.cy + 0.5 - window.top) * by_y
        return window, Pinhole(width, height, camera.fx * by_x, camera.fy * by_y, *centre, camera.skew * by_x)

    def _lit(self, cam_T_model: Floats, camera: Pinhole) -> Reply:
        """Draw on a clear background. The light shows the shape of a mesh that has only one colour."""
        seen = Rendering(self._mesh, cam_T_model, camera, self._appearance)
        across, down = (cv2.Sobel(seen.xyz, -1, *order, ksize=1) for order in ((1, 0), (0, 1)))
        facing = np.abs(unit(np.cross(across, down)) @ (_TO_LIGHT @ cam_T_model[:3, :3]).astype(np.float32))
        colours: Array = (seen.rgb * (_AMBIENT + facing[..., None])).clip(0, 255).astype(np.uint8)
        pixels = np.dstack([colours[..., ::-1], seen.mask * np.uint8(255)])
        return Reply("image/png", cv2.imencode(".png", pixels)[1].tobytes())
