"""`bopkit refine`: fitting the poses that a capture gives for resting objects to the depth of its frames."""
