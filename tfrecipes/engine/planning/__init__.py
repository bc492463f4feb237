"""Assigns samples to splits and shards, and chooses the quality, before anything is written."""
