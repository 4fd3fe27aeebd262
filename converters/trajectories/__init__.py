"""The path of a camera through a sequence, from whatever the user has."""
