"""Reads the output folder's state, decides which shards to reuse, and publishes new ones."""
