"""`bopkit.Writer`, which makes a capture of the frames of a Python loop."""
