"""Following a moving object through a video."""

from bopkit.registration.tracking.tracker import ObjectTracker, TrackedPose, track

__all__ = ["ObjectTracker", "TrackedPose", "track"]
