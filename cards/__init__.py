"""Templates for dataset cards."""
