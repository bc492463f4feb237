"""Decides a layout from evidence: declarations, sidecars, standard keys, and a sample of values."""
