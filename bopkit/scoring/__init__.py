"""Scoring pose estimates against a dataset."""
