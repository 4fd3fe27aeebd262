"""`bopkit shard` packs a dataset into tars."""
