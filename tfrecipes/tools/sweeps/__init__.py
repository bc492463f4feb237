"""Runs many jobs on one input, and compares their size, speed and quality."""
