"""A shard folder on the Hub or on any web server, read by byte range."""
