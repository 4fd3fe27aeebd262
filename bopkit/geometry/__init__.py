"""Poses, cameras, meshes, masks and the depth renderer. Millimetres and OpenCV axes throughout."""
