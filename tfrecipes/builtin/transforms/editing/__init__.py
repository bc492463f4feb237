"""Transforms that choose samples and change their classes, and touch no pixels."""
