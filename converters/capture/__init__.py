"""What every rig reads from a raw capture: capture.toml, sequences, images and poses."""
