"""The shard folder: BOP-webdataset tars, their index and their manifest."""
