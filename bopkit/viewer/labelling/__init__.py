"""The page of `bopkit label`: what it can ask of a `LabelSession`, and what it can change."""
