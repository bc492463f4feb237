"""Codecs: who decodes and encodes the pixels."""
