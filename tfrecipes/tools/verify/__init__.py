"""Checks every record of a dataset."""
