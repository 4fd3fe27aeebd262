"""A triangle mesh."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, slots=True)
class Mesh:
    vertices_mm: NDArray[np.float32]  # (V, 3), C-contiguous
    faces: NDArray[np.int32]  # (F, 3), C-contiguous; every index is below V
    normals: NDArray[np.float32] | None = None  # (V, 3), of unit length
    colors: NDArray[np.uint8] | None = None  # (V, 3)
    texture_uv: NDArray[np.float32] | None = None  # (V, 2)
    texture_png: bytes | None = None
