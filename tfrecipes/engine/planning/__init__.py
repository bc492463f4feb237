"""Decides, before anything is written, what goes into which shard and at what quality."""
