"""Samples for training, from shards or scene folders."""
