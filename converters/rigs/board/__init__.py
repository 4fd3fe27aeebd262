"""Poses from a ChArUco board, and their refinement against depth."""
