"""Readers: each lists the samples of one kind of input, and reads one on request."""
