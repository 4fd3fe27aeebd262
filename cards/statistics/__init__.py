"""What papers report of a dataset: its cameras, distinct images, minutes and speeds, and figures of its poses."""
