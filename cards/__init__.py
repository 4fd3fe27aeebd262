"""What bopkit says about a dataset: its card, its Croissant file, its preview and `bopkit info`."""
