"""A capture for the `frames` rig: a camera that circles three objects on a table."""

from pathlib import Path

import numpy as np

from bopkit.codecs import png
from bopkit.converters.formats.pose_rows import MATRIX, TRANSLATION
from bopkit.demo.scenery import BRACKET, CAN, TABLE, WEDGE, describe_capture, looking_at, photograph, turned
from bopkit.geometry.cameras import Pinhole
from bopkit.storage.files import write_bytes

CAMERA = Pinhole(320, 240, 300.0, 301.0, 161.5, 118.0)
_SEQUENCES = {"morning": ("train", "bright", 1.0), "evening": ("train", "dim", 0.5), "noon": ("test", "bright", 1.0)}
_CONFIG = f"""\
name = "bopkit-demo"
license = "cc0-1.0"
description = "Three shapes on a table, rendered by bopkit's demo."
labels = "exact, because the images are rendered"
rig = "frames"

[units]
model = "mm"
pose = "m"
depth = "mm"

[camera]
fx = {CAMERA.fx}
fy = {CAMERA.fy}
cx = {CAMERA.cx}
cy = {CAMERA.cy}

[objects.bracket]
id = 1
model = "models/bracket.ply"

[objects.wedge]
id = 2
model = "models/wedge.ply"

[objects.can]
id = 3
model = "models/can.ply"
symmetries_continuous = [{{ axis = [0, 0, 1] }}]
"""


def write_capture(raw: Path, frames: int = 8) -> None:
    props = (BRACKET, WEDGE, CAN)
    listed = [f"{name},{split},{light}" for name, (split, light, _) in _SEQUENCES.items()]
    describe_capture(raw, _CONFIG, ["sequence,split,light", *listed], props)
    for number, (name, (_, _, brightness)) in enumerate(_SEQUENCES.items()):
        world_T_models = [turned(120 * place + 50 * number) @ turned(70 * number, (105, 0, 0)) for place in range(3)]
        rows = [",".join(("frame", "object", *TRANSLATION, *MATRIX))]
        for frame in range(frames):
            cam_T_world = looking_at((0, 0, 30), (turned(360 * frame / frames) @ (520, 0, 260 + 40 * number, 1))[:3])
            placed = [(prop, cam_T_world @ pose) for prop, pose in zip(props, world_T_models, strict=True)]
            colour, depth_mm = photograph(CAMERA, [*placed, (TABLE, cam_T_world)])
            write_bytes(raw / name / "rgb" / f"{frame}.png", png.encode((colour * brightness).astype(np.uint8)))
            write_bytes(raw / name / "depth" / f"{frame}.png", png.encode(np.rint(depth_mm).astype(np.uint16)))
            for prop, cam_T_model in placed:
                numbers = (*cam_T_model[:3, 3] / 1000, *cam_T_model[:3, :3].ravel())
                rows.append(",".join((str(frame), prop.name, *(f"{value:.9f}" for value in numbers))))
        write_bytes(raw / name / "poses.csv", "".join(f"{row}\n" for row in rows).encode())
