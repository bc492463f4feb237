"""Containers: the kinds of file that hold records."""
