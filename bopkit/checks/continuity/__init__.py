"""Checks of poses against one another: their neighbours in time, and other views. No image is opened."""
