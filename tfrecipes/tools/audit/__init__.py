"""Duplicates, leaks between splits, class balance, and images that show nothing."""
