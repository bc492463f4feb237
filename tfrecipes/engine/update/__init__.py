"""Builds on a previous output: its splits and class numbers hold, and its records are copied."""
