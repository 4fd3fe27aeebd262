"""The visible masks in a capture: the user's own, and those that `bopkit segment` made."""
