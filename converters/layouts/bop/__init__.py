"""BOP datasets as input: completed, repaired, cut down or merged."""
