"""Decides which samples go into which shard."""
