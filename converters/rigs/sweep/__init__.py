"""Sensor sweeps: each pose under many lights and settings."""
