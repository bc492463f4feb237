"""Shares the work between ranks and workers."""
