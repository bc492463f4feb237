"""Finds duplicates, leaks between splits, missing classes, and blank or tiny images."""
