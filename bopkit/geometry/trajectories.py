"""A body's poses over time."""

from dataclasses import dataclass

from bopkit.geometry.arrays import Floats


@dataclass(frozen=True, slots=True)
class Trajectory:
    """Only what was measured: where tracking was lost, there are no samples."""

    times_s: Floats  # (N,), strictly rising, by the recorder's own clock
    world_T_body: Floats  # (N, 4, 4), in millimetres
