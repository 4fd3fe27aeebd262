"""Reading a dataset, wherever and however it is stored."""
