"""The layouts that bopkit knows of and does not read, so that a refusal can name them."""

from pathlib import Path

from bopkit.errors import BopkitError

# By name, the files that give it away. Each pattern is also tried one and two folders down.
_MARKS = {
    "Unity Perception's SOLO format": ("sequence.*/step*.frame_data.json",),
    "Unity Perception's older format": ("Dataset*/captures_*.json",),
    "GraspNet": ("kinect/camK.npy", "realsense/camK.npy"),
    "NOCS": ("*_coord.png", "*/0000_coord.png"),
    "the output of Isaac Replicator's BasicWriter": ("camera_params_*.json", "bounding_box_3d_*.npy"),
    "the output of Kubric": ("rgba_00000.png",),
    "BlenderProc's HDF5 output": ("0.hdf5",),
    "Objectron": ("geometry.pbdata", "*/*/geometry.pbdata"),
    "DexYCB": ("labels_000000.npz", "*/labels_000000.npz"),
    "HO-3D": ("meta/0000.pkl",),
    "OnePose": ("intrin_ba/*.txt", "*/intrin_ba/*.txt"),
    "the original LINEMOD": ("data/rot0.rot",),
}


def require_not_unread(raw: Path) -> None:
    for name, patterns in _MARKS.items():
        if any(any(raw.glob("*/" * depth + pattern)) for pattern in patterns for depth in range(3)):
            hint = "Read its frames in a Python loop and give them to `bopkit.Writer`, as docs/writer.md shows."
            raise BopkitError(f"this looks like {name}, which bopkit does not read", hint, raw)
