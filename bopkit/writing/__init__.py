"""The commands that write a dataset or a shard folder."""
