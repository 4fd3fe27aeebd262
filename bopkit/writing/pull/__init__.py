"""`bopkit pull` turns shards and official archives into scene folders."""
