"""Metrics: how much of an image its encoding has kept."""
