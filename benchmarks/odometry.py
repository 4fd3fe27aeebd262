"""Finding a camera's path in a rendered take, beside Open3D's RGB-D odometry.

Run: python -m benchmarks.odometry --peer-python PYTHON, with a Python that has open3d.
"""

import sys
from pathlib import Path

import numpy as np

from benchmarks import measure
from bopkit.demo.unlabelled import SEQUENCE, TableTake, write_capture
from tests.support.takes import worst_errors

# Each is given a sequence's folder, a number of frames, and the file in which to save their cam_T_world.
_OURS = """
import sys, pathlib, dataclasses, numpy as np
from bopkit.converters.capture.config import require_config
from bopkit.converters.rigs.frames import reference_footage
from bopkit.converters.capture.rgbd import LazyImages
from bopkit.registration.odometry import estimate_path
((_, footage),) = reference_footage(require_config(pathlib.Path(sys.argv[1]).parent), None)
path = estimate_path(LazyImages(dataclasses.replace(footage, frames=footage.frames[: int(sys.argv[2])])))
np.save(sys.argv[3], [np.full((4, 4), np.nan) if pose is None else pose for pose in path])
"""
# The tensor API is the quicker of Open3D's two, and its hybrid method also uses both colour and depth.
_OPEN3D = """
import sys, numpy as np, open3d as o3d
odometry, matrix = o3d.t.pipelines.odometry, o3d.core.Tensor({matrix})
criteria = [odometry.OdometryConvergenceCriteria(steps) for steps in (10, 5, 3)]
path, before, motion = [np.eye(4)], None, o3d.core.Tensor(np.eye(4))
for frame in range(int(sys.argv[2])):
    files = f"{{sys.argv[1]}}/rgb/{{frame}}.jpg", f"{{sys.argv[1]}}/depth/{{frame}}.png"
    image = o3d.t.geometry.RGBDImage(*map(o3d.t.io.read_image, files))
    if before is not None:
        motion = odometry.rgbd_odometry_multi_scale(
            before, image, matrix, motion, 1000.0, 3.0, criteria, odometry.Method.Hybrid
        ).transformation
        path.append(motion.numpy() @ path[-1])
    before = image
path = np.array(path)
path[:, :3, 3] *= 1000
np.save(sys.argv[3], path)
"""


def _accuracy(file: Path, take: TableTake) -> str:
    path = [None if np.isnan(pose).any() else pose for pose in np.load(file)]
    error_mm, error_deg = worst_errors(path, take.cam_T_world[: len(path)])
    return f"{error_mm:.1f} mm, {error_deg:.2f} degrees, {sum(pose is None for pose in path)} lost"


def main() -> None:
    parser = measure.parser(__doc__)
    parser.add_argument("--frames", type=int, default=300, help="the longer take; the shorter is its first tenth")
    parser.add_argument("--peer-python", default=sys.executable, help="a Python that has open3d")
    arguments = parser.parse_args()
    with measure.table(arguments.scratch, "job | bopkit | Open3D | ratio") as scratch:
        take = write_capture(scratch / "raw", TableTake.of(arguments.frames, arc_deg=1.2 * arguments.frames))
        folder, ours, theirs = scratch / "raw" / SEQUENCE, scratch / "ours.npy", scratch / "theirs.npy"
        peer = arguments.peer_python, "-c", _OPEN3D.format(matrix=take.camera.matrix.tolist())
        measure.run((sys.executable, "-c", _OURS, folder, 2, ours))  # compiles, once for each installation
        for frames in (arguments.frames // 10, arguments.frames):
            timings = (
                measure.run((sys.executable, "-c", _OURS, folder, frames, ours)),
                measure.run((*peer, folder, frames, theirs)),
            )
            measure.show(f"the path of {frames} frames of 640x480", *timings)
            print(f"| the worst error of a resting object | {_accuracy(ours, take)} | {_accuracy(theirs, take)} | |")


if __name__ == "__main__":
    main()
