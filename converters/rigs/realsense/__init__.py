"""RealSense recordings."""
