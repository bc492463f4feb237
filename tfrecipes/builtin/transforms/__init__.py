"""Transforms: what happens to each sample between reading and encoding."""
