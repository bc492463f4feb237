"""Turns recipes, arguments and installed plugins into a job."""
