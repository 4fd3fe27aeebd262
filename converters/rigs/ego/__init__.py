"""Aria glasses with motion capture."""
