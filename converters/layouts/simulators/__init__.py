"""What simulators write: a JSON file beside each image."""
