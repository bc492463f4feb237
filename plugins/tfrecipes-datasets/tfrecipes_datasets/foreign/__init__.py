"""Tells what the columns and members of other people's datasets are."""
