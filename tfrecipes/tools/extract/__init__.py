"""Turns records back into image and annotation files, through an exporter."""
