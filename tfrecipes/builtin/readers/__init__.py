"""Readers: each lists the samples of one layout of input, and reads one on request."""
