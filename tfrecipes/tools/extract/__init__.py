"""Turns records back into files, through an exporter."""
