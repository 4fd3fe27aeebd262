"""Bringing a headset's SLAM trajectory into the world and the clock of a motion capture."""
