"""Fitting models and cameras to RGB-D images. It works on arrays, and knows nothing of files."""
