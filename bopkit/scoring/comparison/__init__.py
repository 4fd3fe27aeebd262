"""Several methods side by side, with what a reader needs to tell a gain from noise."""
