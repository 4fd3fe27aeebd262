"""The poses that the user brings: for each frame, or one placement for each object."""
