"""`sweep-capture`, which drives a camera, lamps and a turntable through the grid of a sweep."""
