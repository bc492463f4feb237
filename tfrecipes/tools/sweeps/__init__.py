"""Sweeps: many jobs on one input, measured so that they can be compared."""
