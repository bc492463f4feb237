"""Reads finished datasets for training: `Dataset`, with its `stream` and `to_tf`."""
