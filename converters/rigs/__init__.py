"""The ways to record a capture that capture.toml can name."""
