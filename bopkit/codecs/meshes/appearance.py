"""The colours of a mesh, as the renderer takes them."""

import numpy as np

from bopkit.codecs.images import as_rgb8, decode_image
from bopkit.geometry.mesh import GREY, Appearance, Mesh
from bopkit.storage.files import StrPath


def appearance_of(mesh: Mesh, path: StrPath = "the mesh's texture") -> Appearance:
    """A texture wins over vertex colours, as in bop_toolkit. An error in it is said to be at `path`."""
    if mesh.texture_png is not None and mesh.texture_uv is not None:
        return Appearance(mesh.faces, mesh.texture_uv, as_rgb8(decode_image(mesh.texture_png, path)))
    colors = np.full(mesh.vertices_mm.shape, GREY) if mesh.colors is None else mesh.colors
    return Appearance(mesh.faces, colors.astype(np.float32))
