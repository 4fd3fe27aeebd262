"""`bopkit pull` turns shards back into scene folders."""
