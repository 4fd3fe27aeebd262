"""A camera's path from colour and depth alone.

Each frame is aligned densely to a key frame. Key frames are also aligned to earlier ones that saw the same place, with
features for a first guess where the motion is unknown, and a pose graph reconciles all those measurements.
"""

from bopkit.registration.odometry.mapping import estimate_path

__all__ = ["estimate_path"]
