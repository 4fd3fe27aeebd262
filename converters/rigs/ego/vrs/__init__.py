"""Aria's VRS recordings."""
