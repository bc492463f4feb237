"""Finds duplicates, leaks between splits, and faulty classes, images and boxes."""
