"""Reads finished datasets for training: `Dataset` and its `to_tf`."""
