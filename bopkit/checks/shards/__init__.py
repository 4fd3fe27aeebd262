"""Checks of shard folders, here or on a server, and of other tools' tars."""
